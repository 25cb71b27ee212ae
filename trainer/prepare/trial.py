"""How a trial judges frozen features, from the labelled items alone.

A ridge classifier predicts each item without its group, which has a closed form. An alternative
has to win by a margin, so the usual choice stands where labels are few.
"""

import logging
from typing import NamedTuple

import numpy as np

from newkind.features.ridge import RELATIVE_ALPHA, leave_group_out
from newkind.features.vectors import Floats, Groups, Labels, rank_within, standardised, unit
from newkind.trainer.prepare.sample import Sample

# The items that go through the backbone once for each alternative.
CLASSES = 24
ITEMS_PER_CLASS = 16

CACHED_ITEMS = 1000  # that choose the middle blocks, whose features are at hand anyway
STIFF_RIDGE = 0.01  # for each item; with it, the classifier is little more than the class means

log = logging.getLogger(__name__)


class Errors(NamedTuple):
    """Of each item's prediction."""

    squared: Floats  # [n]
    wrong: Floats  # [n] 1 where the item is misclassified, and otherwise 0


class Trial:
    def __init__(self, labels: Labels, groups: Groups) -> None:
        """labels and groups: [n], of labelled items."""
        self._classes = np.unique(labels, return_inverse=True)[1]
        self._groups = np.unique(groups, return_inverse=True)[1]

    def errors(
        self, features: Floats, copies: Floats | None = None, ridge: float = RELATIVE_ALPHA
    ) -> Errors:
        """Predict each item from the other groups.

        Args:
            features: [n, B, D].
            copies: the same for altered copies of the items, which are learnt from as well.
        """
        parts = [features] if copies is None else [features, copies]
        points = unit(standardised(np.concatenate(parts))).astype(float)
        classes = np.tile(self._classes, len(parts))
        groups = np.tile(self._groups, len(parts))
        targets = np.eye(classes.max() + 1)[classes]
        shares = targets.mean(axis=0)
        centred = leave_group_out(points, targets - shares, alpha=len(parts) * ridge, groups=groups)

        originals = slice(len(features))
        predictions = centred[originals] + shares
        return Errors(
            squared=np.square(predictions - targets[originals]).sum(axis=1),
            wrong=(predictions.argmax(axis=1) != self._classes).astype(float),
        )

    def beats(self, challenger: Errors, holder: Errors) -> bool:
        """Whether the squared error is lower by a standard error."""
        return self._is_lower(challenger.squared, holder.squared, sigmas=1)

    def clearly_beats(self, challenger: Errors, holder: Errors) -> bool:
        """Whether the squared error and the mistakes are both lower by two standard errors."""
        closer = self._is_lower(challenger.squared, holder.squared, sigmas=2)
        return closer and self._is_lower(challenger.wrong, holder.wrong, sigmas=2)

    def _is_lower(self, challenger: Floats, holder: Floats, *, sigmas: float) -> bool:
        """A paired test, in which a group is one piece of evidence."""
        gains = np.bincount(self._groups, holder - challenger)
        standard_error = gains.std() * np.sqrt(len(gains))
        return bool(gains.sum() > sigmas * standard_error)


def can_try(labels: Labels, groups: Groups) -> bool:
    """Whether two classes have something to learn from when a group is left out."""
    pairs = np.unique(np.column_stack([labels, groups])[labels >= 0], axis=0)
    groups_per_class = np.unique_counts(pairs[:, 0]).counts
    return bool((groups_per_class > 1).sum() > 1)


def some_rows(labels: Labels, groups: Groups, seed: int) -> np.ndarray:
    """Some labelled rows of some classes, ascending, from as many groups as there are."""
    random = np.random.default_rng(seed)
    chosen = [np.empty(0, int)]
    for label in random.permutation(np.unique(labels[labels >= 0]))[:CLASSES]:
        rows = random.permutation(np.flatnonzero(labels == label))
        rows = rows[np.argsort(groups[rows], kind="stable")]
        place_in_group = rank_within(groups[rows])
        one_of_each_group_first = np.lexsort((random.random(len(rows)), place_in_group))
        chosen.append(rows[one_of_each_group_first[:ITEMS_PER_CLASS]])
    return np.sort(np.concatenate(chosen))


def best_middle_blocks(sample: Sample) -> tuple[int, ...]:
    """None of them, or the deepest few."""
    rows = np.flatnonzero(sample.labels >= 0)
    by_class = rows[np.argsort(sample.labels[rows], kind="stable")]
    rows = by_class[:: len(rows) // CACHED_ITEMS + 1]
    offered = sample.middle_blocks
    if not offered or not can_try(sample.labels[rows], sample.groups[rows]):
        return ()
    trial = Trial(sample.labels[rows], sample.groups[rows])

    def errors_with(middle: tuple[int, ...], ridge: float = RELATIVE_ALPHA) -> Errors:
        return trial.errors(sample.blocks[rows][:, sample.columns(middle)], ridge=ridge)

    choices = [offered[first:] for first in range(len(offered))]
    errors = {choice: errors_with(choice) for choice in choices}
    best = min(choices, key=lambda choice: errors[choice].squared.sum())
    with_middle = (list(best), errors[best])
    without = ("none", errors_with(()))

    # A classifier can ignore features that mislead, and clustering cannot. So they must not
    # clearly harm a classifier that is little more than the class means.
    stiff = STIFF_RIDGE * len(rows)
    misleads = trial.clearly_beats(errors_with((), stiff), errors_with(best, stiff))
    log.info("A trial on %d labelled items, with the share that is right:", len(rows))
    if misleads or not trial.beats(with_middle[1], without[1]):
        log_choice("middle blocks", winner=without, loser=with_middle)
        return ()
    log_choice("middle blocks", winner=with_middle, loser=without)
    return best


def log_choice(what: str, *, winner: tuple[object, Errors], loser: tuple[object, Errors]) -> None:
    """Each side is a name and its errors."""
    sides = [f"{name} ({1 - errors.wrong.mean():.0%})" for name, errors in (winner, loser)]
    log.info("  %s: chose %s over %s", what, *sides)
