"""A short trial on the labelled images, to choose how the backbone should see them.

Each choice is scored by a ridge classifier's leave-one-group-out predictions, which have a closed
form. An alternative has to win by a margin, so the usual choice stands where labels are few.
"""

import dataclasses
import logging
from typing import Any

import numpy as np
import torch

from newkind.features.ridge import RELATIVE_ALPHA, leave_group_out
from newkind.features.vectors import standardised, sums, unit
from newkind.runs.training_set import TrainingSet
from newkind.trainer.config.schema import Model
from newkind.trainer.data.encoder import Encoder, blocks
from newkind.trainer.model.backbone import Tail
from newkind.trainer.model.readout import frozen_features
from newkind.trainer.prepare.inputs import load_backbone
from newkind.trainer.prepare.sample import Sample

CLASSES, IMAGES_A_CLASS = 24, 16  # that go through the backbone once for each alternative
CACHED_IMAGES = 1000  # whose features are at hand anyway
STIFF_RIDGE = 0.01  # an image; with it, the classifier is little more than the class means

log = logging.getLogger(__name__)


class Trial:
    def __init__(self, labels: np.ndarray, groups: np.ndarray) -> None:
        """labels and groups: [n], of labelled images."""
        self._classes = np.unique(labels, return_inverse=True)[1]
        self._groups = np.unique(groups, return_inverse=True)[1]

    def errors(
        self, features: np.ndarray, copies: np.ndarray | None = None, ridge: float = RELATIVE_ALPHA
    ) -> np.ndarray:
        """[n, 2] each image's squared error, and whether it is misclassified.

        Args:
            features: [n, B, D].
            copies: the same for altered copies of the images, which are learnt from as well.
        """
        parts = [features] if copies is None else [features, copies]
        points = unit(standardised(np.concatenate(parts))).astype(float)
        classes, groups = (np.tile(part, len(parts)) for part in (self._classes, self._groups))
        targets = np.eye(classes.max() + 1)[classes]
        centred = targets - targets.mean(axis=0)
        predicted = leave_group_out(points, centred, alpha=len(parts) * ridge, groups=groups)
        residuals = centred - predicted
        wrong = (targets - residuals).argmax(axis=1) != classes
        return np.column_stack([np.square(residuals).sum(axis=1), wrong])[: len(features)]

    def beats(self, challenger: np.ndarray, holder: np.ndarray, *, strictly: bool = False) -> bool:
        """Whether it gains over one standard error; `strictly`, over two, in images right too."""
        gains = sums(holder - challenger, self._groups)
        totals, errors = gains.sum(axis=0), gains.std(axis=0) * np.sqrt(len(gains))
        return bool((totals > 2 * errors).all() if strictly else totals[0] > errors[0])


def can_try(labels: np.ndarray, groups: np.ndarray) -> bool:
    """Whether two classes have something to learn from when a group is left out."""
    pairs = np.unique(np.column_stack([labels, groups])[labels >= 0], axis=0)
    return bool((np.unique_counts(pairs[:, 0]).counts > 1).sum() > 1)


def some_rows(labels: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Some labelled rows of some classes, from as many groups as there are."""
    random, chosen = np.random.default_rng(seed), []
    for label in random.permutation(np.unique(labels[labels >= 0]))[:CLASSES]:
        rows = random.permutation(np.flatnonzero(labels == label))
        rows = rows[np.argsort(groups[rows], kind="stable")]
        place_in_group = np.arange(len(rows)) - np.searchsorted(groups[rows], groups[rows])
        chosen.append(rows[np.lexsort((random.random(len(rows)), place_in_group))[:IMAGES_A_CLASS]])
    return np.sort(np.concatenate(chosen)) if chosen else np.empty(0, int)


def best_view(
    data: TrainingSet, keys: set[str], encoder: Encoder, tail: Tail, larger: Model, seed: int
) -> dict[str, Any]:
    """The changes to the encoder's centre crop, flips and size that win, by config key.

    Args:
        keys: those that are open to change.
        larger: the backbone at the other image size.
    """
    rows = data.rows[some_rows(data.given[data.rows], data.group_of(data.rows), seed)]
    if not can_try(data.given[rows], data.group_of(rows)):
        return {}
    log.info("Trying views on %d labelled images. The share that is right:", len(rows))
    trial, changes = Trial(data.given[rows], data.group_of(rows)), dict[str, Any]()
    features = features_of(rows, encoder, tail)
    held = trial.errors(features)
    if "data.framing" in keys:
        whole = _reframed(encoder, framing="whole")
        errors = trial.errors(tried := features_of(rows, whole, tail))
        wins = trial.beats(errors, held, strictly=True)
        _say("framing", ("whole", errors), ("centre", held), wins)
        if wins:
            changes["data.framing"], encoder, features, held = "whole", whole, tried, errors
    if "data.flip" in keys:
        errors = trial.errors(features, features_of(rows, encoder, tail, mirrored=True))
        wins = trial.beats(held, errors)
        _say("flips", ("none", held), ("half of the views", errors), wins)
        if wins:
            changes["data.flip"] = False
    if "model.image_size" in keys:
        prefix, tail = load_backbone(larger).to(encoder.device)
        large = dataclasses.replace(_reframed(encoder, size=larger.image_size), prefix=prefix)
        errors = trial.errors(features_of(rows, large, tail))
        wins = trial.beats(errors, held, strictly=True)
        sizes = (f"{one.views.preprocessing.size} px" for one in (large, encoder))
        _say("size", (next(sizes), errors), (next(sizes), held), wins)
        if wins:
            changes["model.image_size"] = larger.image_size
    return changes


def best_middle_blocks(sample: Sample) -> tuple[int, ...]:
    """None of them, or the deepest few."""
    rows = np.flatnonzero(sample.labels >= 0)
    rows = rows[np.argsort(sample.labels[rows], kind="stable")][:: len(rows) // CACHED_IMAGES + 1]
    offered, labels, groups = sample.middle_blocks, sample.labels[rows], sample.groups[rows]
    if not (offered and can_try(labels, groups)):
        return ()
    trial, choices = Trial(labels, groups), [offered[i:] for i in range(len(offered) + 1)]
    errors = {one: trial.errors(sample.blocks[rows][:, sample.columns(one)]) for one in choices}
    best = min(choices[:-1], key=lambda one: errors[one][:, 0].sum())
    # A classifier can ignore what misleads, and clustering cannot. So class means have a veto.
    stiff = STIFF_RIDGE * len(rows)
    means = [
        trial.errors(sample.blocks[rows][:, sample.columns(c)], ridge=stiff) for c in ((), best)
    ]
    wins = trial.beats(errors[best], errors[()]) and not trial.beats(
        means[0], means[1], strictly=True
    )
    log.info("Trying features on %d labelled images. The share that is right:", len(rows))
    _say("middle blocks", (str(list(best)), errors[best]), ("none", errors[()]), wins)
    return best if wins else ()


@torch.no_grad()
def features_of(
    rows: np.ndarray, encoder: Encoder, tail: Tail, *, mirrored: bool = False
) -> np.ndarray:
    """[n, 1 + M, D] the frozen features of the rows' centre views."""
    parts = []
    for block in blocks(rows):
        images = torch.from_numpy(encoder.views.numbered(block)).to(encoder.device)
        tokens = encoder.encode(images.flip(2) if mirrored else images)
        parts.append(frozen_features(tail, tokens.float()).cpu().numpy())
    return np.concatenate(parts)


def _reframed(encoder: Encoder, **changes: Any) -> Encoder:
    preprocessing = encoder.views.preprocessing.model_copy(update=changes)
    views = dataclasses.replace(encoder.views, preprocessing=preprocessing)
    return dataclasses.replace(encoder, views=views)


def _say(
    what: str, challenger: tuple[str, np.ndarray], holder: tuple[str, np.ndarray], wins: bool
) -> None:
    pair = (challenger, holder) if wins else (holder, challenger)
    chosen, other = (f"{name} ({1 - errors[:, 1].mean():.0%})" for name, errors in pair)
    log.info("  %s: chose %s over %s", what, chosen, other)
