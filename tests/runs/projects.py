"""Rounds with real shards and no training: an image's embedding comes from a table."""

import hashlib
from pathlib import Path

import numpy as np
from PIL import Image

from newkind.core.card import ModelCard
from newkind.core.images import Preprocessing
from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from newkind.review import steps
from newkind.runs.decisions import Rejection, Step
from newkind.runs.results import (
    IMAGE_FIELDS,
    Block,
    Summary,
    write_earlier_part,
    write_part,
)
from newkind.runs.rounds import complete_results, next_round
from newkind.runs.run import Run
from newkind.runs.training_set import first_round
from tests.runs.synthetic import unit

KINDS = ("cat", "dog", "owl", "fox", "elk")


class Project:
    """A folder of runs. An image is called `owl-3.png`, and lies near the axis of its kind."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def training_set(self, name, labelled, pile, previous=None):
        """`labelled` maps a folder's name to its images."""
        photos = self.root / "photos" / name
        for folder, images in labelled.items():
            write_images(photos / "labelled" / folder, images)
        write_images(photos / "pile", pile)
        shards = self.root / name / "shards"
        pack(photos / "labelled" if labelled else None, photos / "pile", shards)
        if previous is None:
            return first_round(Dataset(shards), held_out_share=0, seed=0)
        return next_round(Dataset(shards), self.root / previous, held_out_share=0, seed=0)

    def discover(self, name, labelled, pile, previous=None, new=()):
        """A finished run, which has found a cluster for each kind in `new`."""
        data = self.training_set(name, labelled, pile, previous)
        embeddings = np.array([embedding(data.images.path(r)) for r in range(len(data.given))])
        centres = [
            embeddings[data.pseudo_labels == at].mean(axis=0) for at in range(len(data.known))
        ]
        centres += [np.eye(16)[KINDS.index(kind)] for kind in new]
        clusters = data.clusters(data.known_classes + len(new))
        return finish(self.root / name, data, embeddings, unit(np.array(centres)), clusters)


def images(kind, start, stop):
    return [f"{kind}-{number}.png" for number in range(start, stop)]


def write_images(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        pixels = _random(name).integers(256, size=(16, 16, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / name)


def embedding(path):
    name = Path(path).name
    return unit(np.eye(16)[KINDS.index(name.split("-")[0])] + 0.08 * _random(name).normal(size=16))


def finish(folder, data, embeddings, prototypes, clusters, readout=None, pooled=False) -> Run:
    """What training does at its end. `embeddings` has a row for each of `data.images`."""

    def block(rows, labels):
        found = np.zeros(len(rows), IMAGE_FIELDS)
        found["row"], found["digest"], found["label"] = rows, data.images.digests[rows], labels
        found["held_out"] = (data.given[rows] >= 0) & (data.labels[rows] < 0)
        paths = [data.images.path(row) for row in rows]
        return Block(found, paths, embeddings[rows], data.group_of(rows), embeddings[rows])

    grouped = data.groups is not None
    own = np.arange(len(data.dataset))
    write_part(folder, 0, block(own, data.given[own]), grouped=grouped)
    if data.carried:
        sources = [part.source(row) for part, row in map(_locator(data), data.carried.rows)]
        earlier = block(data.carried.rows, data.carried.labels)
        write_earlier_part(folder, 0, earlier, sources, grouped=grouped)
    shared = {"run_id": folder.name, "backbone": "none", "preprocessing": Preprocessing(size=32)}
    summary = Summary(
        **shared,
        shards=data.dataset.location,
        clusters=clusters,
        parts=1,
        grouped=grouped,
        pooled=grouped and pooled,
    )
    complete_results(folder, data, summary, prototypes, readout)
    without_images = data.carried.without_images if data.carried else ()
    ModelCard(**shared, clusters=clusters + without_images).save(folder / "model")
    run = Run(folder)
    run.write_outputs()
    return run


def item(run, name):
    return next(at for at, path in enumerate(run.items.paths) if Path(path).name == name)


def labels(run, **options):
    """File name -> label, for the pile and the labelled images."""
    found = [*run.assignments(**options), *run.assignments(labelled=True, **options)]
    return {Path(assignment.path).name: assignment.label for assignment in found}


def decide(run, names, label):
    return run.take(lambda state: steps.decide(state, {item(run, name): label for name in names}))


def reject(run, name, label):
    at, items = item(run, name), run.items
    rejection = Rejection(int(items.rows[at]), int(items.digests[at]), items.paths[at], label)
    return run.take(lambda _: Step("Reject", rejections=[rejection]))


def rename(run, label, name):
    """The name of another class merges, and None dissolves."""
    names = {id: name for id, now in run.state.names.items() if now == label}
    assert names
    return run.take(lambda _: Step(f"Rename {label} to {name}", names=names))


def _locator(data):
    return lambda row: data.images.locate(int(row))


def _random(name):
    return np.random.default_rng(list(hashlib.sha256(name.encode()).digest()))
