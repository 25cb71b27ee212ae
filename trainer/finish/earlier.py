"""Embedding the items that a later round knows of, but has not trained on.

With this round's embedding of every earlier item, review, publishing and the exports work on all
rounds as one data set.
"""

from pathlib import Path

import numpy as np

from newkind.datasets.joined import Joined
from newkind.runs.results import IMAGE_FIELDS, Block, write_earlier_part
from newkind.runs.training_set import TrainingSet
from newkind.trainer.data.feed import Feed
from newkind.trainer.model.backbone import Tail
from newkind.trainer.model.readout import Readout
from newkind.trainer.passes import embed
from newkind.trainer.runtime.distributed import World


def with_set_aside(
    block: Block, data: TrainingSet, feed: Feed, tail: Tail | Readout, world: World
) -> Block:
    """One rank's items, and after them its share of this round's items in the test set."""
    if not len(data.set_aside):
        return block
    rows = data.set_aside[world.rank :: world.size]
    views = feed.encoder.centre_views(rows)
    embedded = embed(tail, views, len(rows), world, "Embedding the test set").numpy()
    added = _block(data, rows, data.given[rows], embedded)
    embeddings = np.concatenate([block.embeddings, embedded])
    return Block(
        images=np.concatenate([block.images, added.images]),
        paths=block.paths + added.paths,
        embeddings=embeddings,
        groups=np.concatenate([block.groups, added.groups]),
        pooled=embeddings,
    )


def write_earlier(
    run: Path, data: TrainingSet, feed: Feed, tail: Tail | Readout, world: World
) -> None:
    """All ranks call this together. Each saves the earlier items that it trained on, and more."""
    carried = data.carried
    if carried is None:
        return
    trained = feed.rows[feed.rows >= len(data.dataset)]
    others = np.array_split(np.setdiff1d(carried.rows, data.rows), world.size)[world.rank]
    parts = [
        embed(tail, feed.centre_views(trained), len(trained), world),
        embed(
            tail, feed.encoder.centre_views(others), len(others), world, "Embedding earlier rounds"
        ),
    ]
    rows = np.concatenate([trained, others])
    labels = carried.labels[np.searchsorted(carried.rows, rows)]
    block = _block(data, rows, labels, np.concatenate([part.numpy() for part in parts]))
    sources = [_source(data, row) for row in rows.tolist()]
    grouped = data.groups is not None
    world.on_each(lambda: write_earlier_part(run, world.rank, block, sources, grouped=grouped))


def _block(data: TrainingSet, rows: np.ndarray, labels: np.ndarray, embedded: np.ndarray) -> Block:
    images = np.zeros(len(rows), IMAGE_FIELDS)
    images["row"] = rows
    images["digest"] = data.images.digests[rows]
    images["label"] = labels
    paths = [data.images.path(row) for row in rows.tolist()]
    return Block(images, paths, embedded, data.group_of(rows), embedded)


def _source(data: TrainingSet, row: int) -> str | None:
    assert isinstance(data.images, Joined)
    shards, row = data.images.locate(row)
    return shards.source(row)
