"""What would change for clients if one model replaced another, and whether for the worse."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from rich.console import Console
from rich.table import Table
from scipy.optimize import linear_sum_assignment
from scipy.special import bdtr

from newkind.core.card import ModelCard, unnamed_label
from newkind.core.errors import UserError
from newkind.serving.predict import Prediction

MOVES_SHOWN = 10
FALSE_REJECTIONS = 0.05  # of a model that is no worse: half overall, half shared by the classes


@dataclass(frozen=True)
class Side:
    """One model on the images."""

    card: ModelCard
    labels: dict[str, str]  # by path
    clusters_in_use: int
    new_share: float
    unfamiliar_share: float

    @classmethod
    def of(cls, card: ModelCard, predictions: Iterable[Prediction]) -> "Side":
        seen = {p.path: (p.label, p.cluster, p.status == "new", p.unfamiliar) for p in predictions}
        if not seen:
            raise UserError("None of the images can be read. The lines above say why.")
        labels, clusters, new, unfamiliar = zip(*seen.values(), strict=True)
        shares = sum(new) / len(seen), sum(unfamiliar) / len(seen)
        return cls(card, dict(zip(seen, labels, strict=True)), len(set(clusters)), *shares)

    @property
    def names(self) -> set[str]:
        """The labels that a person gave. The others are numbers, which mean nothing elsewhere."""
        return {c.label for c in self.card.clusters if c.label != unnamed_label(c.id)}

    def right(self, truth: Mapping[str, str]) -> np.ndarray:
        """A label that is a true class stands for it. The others are matched to what is left."""
        pairs = Counter((self.labels[path], true) for path, true in truth.items())
        meaning = _match(pairs, fixed=self.names & set(truth.values()))
        return np.array([meaning.get(self.labels[path]) == true for path, true in truth.items()])


@dataclass(frozen=True)
class Changes:
    images: int
    moves: Counter[tuple[str, str]]  # (old label, new label) -> images
    renamed: int  # images whose class only goes by another label

    @classmethod
    def between(cls, old: Side, new: Side) -> "Changes":
        paths = old.labels.keys() & new.labels.keys()
        pairs = Counter((old.labels[path], new.labels[path]) for path in sorted(paths))
        heirs = _match(pairs, fixed=old.names & new.names)
        moves = Counter({(a, b): count for (a, b), count in pairs.items() if heirs.get(a) != b})
        return cls(len(paths), moves, sum(pairs[a, b] for a, b in heirs.items() if a != b))

    @property
    def share(self) -> float:
        return self.moves.total() / max(1, self.images)


@dataclass(frozen=True)
class Score:
    """Both models on the images of one class, or of all."""

    name: str
    images: int
    old: float
    new: float
    worse: bool  # beyond chance

    @classmethod
    def of(cls, name: str, before: np.ndarray, after: np.ndarray, level: float) -> "Score":
        """McNemar's exact test, one-sided: could so few of the changes be gains by chance?"""
        gained, changed = (after & ~before).sum(), (after != before).sum()
        worse = bool(bdtr(gained, changed, 0.5) < level)
        return cls(name, len(before), before.mean(), after.mean(), worse)


def scores(old: Side, new: Side, truth: Mapping[str, str]) -> list[Score]:
    """Accuracy over all images, and then by class. `truth` is by path."""
    truth = {path: true for path, true in truth.items() if path in new.labels}
    if not truth:
        raise UserError("None of the images that the truth file names can be read.")
    before, after, classes = old.right(truth), new.right(truth), np.array(list(truth.values()))
    names, level = sorted(set(truth.values())), FALSE_REJECTIONS / 2
    return [
        Score.of("all classes", before, after, level),
        *(
            Score.of(name, before[classes == name], after[classes == name], level / len(names))
            for name in names
        ),
    ]


def _match(pairs: Counter[tuple[str, str]], fixed: Collection[str]) -> dict[str, str]:
    """Each fixed label to itself, and the rest one to one, so that the most images agree."""
    rows, columns = (sorted({pair[side] for pair in pairs}.difference(fixed)) for side in (0, 1))
    counts = np.array([pairs[a, b] for a in rows for b in columns]).reshape(len(rows), len(columns))
    best = zip(*linear_sum_assignment(counts, maximize=True), strict=True)
    return {rows[a]: columns[b] for a, b in best} | {label: label for label in fixed}


def show(old: Side, new: Side, changes: Changes, by_class: list[Score]) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    sides = Table("", "Model", "Clusters in use", "Called new", "Unfamiliar", box=None)
    for title, side in (("old", old), ("new", new)):
        in_use = f"{side.clusters_in_use} of {len(side.card.clusters)}"
        sides.add_row(
            title, side.card.id, in_use, f"{side.new_share:.1%}", f"{side.unfamiliar_share:.1%}"
        )
    console.print(sides)
    console.print(
        f"\nChanged answers: {changes.share:.1%} "
        f"({changes.moves.total():,} of {changes.images:,} images)"
    )
    if changes.renamed:
        console.print(f"{changes.renamed:,} more are in a class that was only renamed.")
    if changes.moves:
        moves = Table("From", "To", "Images", box=None)
        for (before, after), count in changes.moves.most_common(MOVES_SHOWN):
            moves.add_row(before, after, f"{count:,}")
        console.print(moves)
    if by_class:
        table = Table("Accuracy", "Images", "Old", "New", "", box=None)
        for score in by_class:
            shares = f"{score.old:.1%}", f"{score.new:.1%}"
            table.add_row(score.name, f"{score.images:,}", *shares, "worse" * score.worse)
        console.print("", table)
