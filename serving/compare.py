"""What would change for clients if one model replaced another."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text
from scipy.optimize import linear_sum_assignment

from newkind.core.card import unnamed_label
from newkind.core.errors import UserError
from newkind.datasets.sources import Source
from newkind.serving.model import Model
from newkind.serving.predict import OnSkip, predict_sources

MOVES_SHOWN = 10


@dataclass(frozen=True)
class Side:
    """One model on the images."""

    model: str
    clusters: int
    clusters_in_use: int
    new_share: float
    unfamiliar_share: float


@dataclass(frozen=True)
class Comparison:
    old: Side
    new: Side
    images: int
    moves: Counter[tuple[str, str]]  # (old label, new label) -> images, where they differ
    renamed: int  # of those, the images whose unnamed cluster only goes by another label

    @property
    def changed_share(self) -> float:
        return self.moves.total() / self.images


def compare(old: Model, new: Model, sources: list[Source], on_skip: OnSkip) -> Comparison:
    old_side, before = _survey(old, sources, on_skip)
    new_side, after = _survey(new, [s for s in sources if s.path in before], on_skip)
    pairs = Counter((before[path], label) for path, label in after.items())
    moves = Counter({(a, b): count for (a, b), count in pairs.items() if a != b})
    unnamed = [c.label for c in old.card.clusters if c.label == unnamed_label(c.id)]
    return Comparison(old_side, new_side, len(after), moves, _renamed(pairs, unnamed))


def _survey(model: Model, sources: list[Source], on_skip: OnSkip) -> tuple[Side, dict[str, str]]:
    """The model's summary, and its label for each path."""
    seen = {
        p.path: (p.label, p.cluster, p.status == "new", p.unfamiliar)
        for p in predict_sources(model, sources, on_skip)
    }
    if not seen:
        raise UserError("None of the images can be read. The lines above say why.")
    labels, clusters, new, unfamiliar = zip(*seen.values(), strict=True)
    shares = sum(new) / len(seen), sum(unfamiliar) / len(seen)
    side = Side(model.id, len(model.card.clusters), len(set(clusters)), *shares)
    return side, dict(zip(seen, labels, strict=True))


def _renamed(pairs: Counter[tuple[str, str]], unnamed: Sequence[str]) -> int:
    """Another run numbers its new clusters differently: match them one to one."""
    named = {before for before, _ in pairs} - set(unnamed)
    targets = sorted({after for _, after in pairs} - named)
    counts = np.array([pairs[a, b] for a in unnamed for b in targets], dtype=int)
    counts = counts.reshape(len(unnamed), len(targets))
    matched = zip(*linear_sum_assignment(counts, maximize=True), strict=True)
    return sum(int(counts[a, b]) for a, b in matched if unnamed[a] != targets[b])


def show(comparison: Comparison) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    sides = Table("", "Model", "Clusters in use", "Called new", "Unfamiliar", box=None)
    for title, side in (("old", comparison.old), ("new", comparison.new)):
        in_use = f"{side.clusters_in_use} of {side.clusters}"
        sides.add_row(
            title, side.model, in_use, f"{side.new_share:.1%}", f"{side.unfamiliar_share:.1%}"
        )
    console.print(sides)
    console.print(
        f"\nChanged answers: {comparison.changed_share:.1%} "
        f"({comparison.moves.total():,} of {comparison.images:,} images)"
    )
    if comparison.renamed:
        console.print(f"Of these, {comparison.renamed:,} are in a new class that was only renamed.")
    if comparison.moves:
        moves = Table("From", "To", "Images", box=None)
        for (before, after), count in comparison.moves.most_common(MOVES_SHOWN):
            moves.add_row(Text(before), Text(after), f"{count:,}")
        console.print(moves)
