"""The frozen features of a bounded sample of all ranks' images, which has every known class."""

from dataclasses import dataclass

import numpy as np

from newkind.datasets.details import read_details
from newkind.features.bursts import shares_frame
from newkind.features.vectors import rank_within, standardised
from newkind.runs.training_set import TrainingSet
from newkind.trainer.data.feed import Feed
from newkind.trainer.model.backbone import Tail
from newkind.trainer.model.readout import frozen_features
from newkind.trainer.passes import gathered, map_tokens
from newkind.trainer.runtime.distributed import World

SAMPLE_IMAGES = 20_000  # about all that one rank ever holds of the others' features
SAMPLE_A_CLASS = 20  # labelled images of each class that join them


@dataclass(frozen=True)
class Sample:
    rows: np.ndarray  # [n], ascending
    blocks: np.ndarray  # [n, 1 + M, D] the class token, then the middle blocks' mean tokens
    middle_blocks: tuple[int, ...]  # [M] which blocks those are
    labels: np.ndarray  # [n] a person's, or -1. Those held out are hidden.
    training_labels: np.ndarray  # [n] those, and the members of classes that a person named
    pseudo_labels: np.ndarray  # [n] those, and the sure members of unnamed clusters
    held_out: np.ndarray  # [n] the hidden labels, or -1
    groups: np.ndarray  # [n]
    drawn: np.ndarray  # [n] booleans; false for an image that is there only to place its class
    shares_frame: np.ndarray | None = None  # [n] true for a box in an image that has other boxes

    def columns(self, middle_blocks: tuple[int, ...]) -> list[int]:
        return [0, *(1 + self.middle_blocks.index(block) for block in middle_blocks)]

    def features(self, middle_blocks: tuple[int, ...]) -> np.ndarray:
        """[n, F] the class token beside these middle blocks."""
        return standardised(self.blocks[:, self.columns(middle_blocks)])


def read_sample(data: TrainingSet, feed: Feed, tail: Tail, seed: int, world: World) -> Sample:
    """All ranks call this together, before the tail has trained."""
    shuffled = np.random.default_rng(seed).permutation(data.rows)
    place_in_class = rank_within(data.pseudo_labels[shuffled])
    drawn = shuffled[:SAMPLE_IMAGES]
    rows = np.union1d(drawn, shuffled[place_in_class < SAMPLE_A_CLASS])

    own = np.intersect1d(feed.rows, rows)
    blocks = map_tokens(
        lambda tokens: frozen_features(tail, tokens),
        feed.centre_views(own),
        (len(own), 1 + len(tail.middle_blocks), tail.width),
        world,
        "Reading frozen features",
    )
    person_labels = data.given[rows]
    training_labels = data.labels[rows]
    return Sample(
        rows,
        gathered(own, blocks, world).numpy(),
        tail.middle_blocks,
        labels=np.where(person_labels >= 0, training_labels, -1),
        training_labels=training_labels,
        pseudo_labels=data.pseudo_labels[rows],
        held_out=np.where(training_labels < 0, person_labels, -1),
        groups=data.group_of(rows),
        drawn=np.isin(rows, drawn),
        shares_frame=None if data.groups is None else _shares_frame(data, rows),
    )


def _shares_frame(data: TrainingSet, rows: np.ndarray) -> np.ndarray:
    """`rows` may go past this round's own, whose frames alone are known."""
    shared = shares_frame(read_details(data.dataset).frames)
    return np.isin(rows, np.flatnonzero(shared))
