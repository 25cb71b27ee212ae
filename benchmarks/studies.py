"""The comparisons behind docs/benchmarks.md. Each is a table, which it yields a row at a time."""

import dataclasses
import itertools
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.trial import BASELINES, ImageSet, Trial
from newkind.runs.published import PUBLISHED
from newkind.trainer.config.objective import RECIPES, Objective

Row = list[str]
Values = dict[str, Any]

PAPERS = {  # our recipes, and what the papers' tables call them
    "simgcd": "SimGCD",
    "amend": "AMEND",
    "degcd": "DeGCD on SimGCD",
    "degcd-amend": "",
    "cipr": "CiPR",
    "degcd-cipr": "DeGCD on CiPR",
}
RATE, RATES = "train.backbone_learning_rate", (0.01, 0.03, 0.1)
IDLE_WHEN_EVEN = ("anchored_prior", "prior_power")
SWEEPS = {
    "objective.neighbours": (2, 10),
    "objective.expanded_neighbours": (2, 10),
    "objective.bank_neighbours": (2, 20),
    "objective.weights.semantic_calibration": (0.6,),
    "objective.weights.debiased_contrastive": (1.0,),
    "objective.weights.alignment": (0.6,),
}


@dataclass(frozen=True)
class Bench:
    sets: list[ImageSet]  # the first, best the smallest, is the one for sweeps
    work: Path
    seeds: int
    values: Values  # for every trial
    measures: bool = True  # or only reports what the work folder remembers

    def results(self, trial: Trial) -> list[dict[str, Any]]:
        trials = (
            dataclasses.replace(trial, values=self.values | trial.values, seed=seed)
            for seed in range(self.seeds)
        )
        return [t.result(self.work) for t in trials if self.measures or t.file(self.work).exists()]

    def cell(self, trial: Trial) -> str:
        """All ± half its range / Old / New, as means over the seeds, and how many if fewer."""
        if not (results := self.results(trial)):
            return ""
        every, old, new = ([100 * r[key] for r in results] for key in ("all", "old", "new"))
        spread = f" ± {(max(every) - min(every)) / 2:.1f}" if len(results) > 1 else ""
        text = f"{statistics.fmean(every):.1f}{spread} / {statistics.fmean(old):.1f}"
        text += f" / {statistics.fmean(new):.1f}".replace("nan", "-")
        return text + (f" ({len(results)})" if len(results) < self.seeds else "")

    def across(self, method: str, values: Values | None = None, **how: Any) -> Row:
        """A cell for each set. A paper's recipe gets its best rate there."""
        cells = []
        for images in self.sets:
            rate = {RATE: self.best_rate(method, images)} if method in PAPERS else {}
            cells.append(self.cell(Trial(images, method, values=rate | (values or {}), **how)))
        return cells

    def searches(self, recipe: str, images: ImageSet) -> bool:
        """On all sets but the first, the other recipes take simgcd's best rate."""
        return recipe == "simgcd" or images == self.sets[0]

    def rate_scores(self, recipe: str, images: ImageSet) -> dict[float, float]:
        """All at each rate, with the first seed."""
        once = dataclasses.replace(self, seeds=1)
        return {
            rate: result["all"]
            for rate in RATES
            for result in once.results(Trial(images, recipe, values={RATE: rate}))
        }

    def best_rate(self, recipe: str, images: ImageSet) -> float:
        scores = self.rate_scores(recipe if self.searches(recipe, images) else "simgcd", images)
        return max(RATES, key=lambda rate: scores.get(rate, 0))

    @property
    def names(self) -> Row:
        """The folders' names, with pixels and views where a folder comes twice."""
        alike = len({images.name for images in self.sets}) < len(self.sets)
        return [f"{s.name}:{s.pixels}:{s.views}" if alike else s.name for s in self.sets]


def recipes(bench: Bench) -> Iterator[Row]:
    """Every method. Published figures are on whole sets with ViT-B/16: they do not compare."""
    yield ["Method", *bench.names, "CIFAR-100, published", "CUB, published"]
    for method in (*BASELINES, *PAPERS, "full"):
        figures = (PUBLISHED[name].get(PAPERS.get(method, ""), ()) for name in ("cifar100", "cub"))
        yield [f"`{method}`", *bench.across(method), *(" / ".join(map(str, f)) for f in figures)]


def rates(bench: Bench) -> Iterator[Row]:
    """All by the backbone's learning rate, with one seed."""
    yield ["Set", "Recipe", *map(str, RATES)]
    for images, recipe in itertools.product(bench.sets, PAPERS):
        if bench.searches(recipe, images):
            scores = bench.rate_scores(recipe, images)
            cells = (f"{100 * scores[rate]:.1f}" if rate in scores else "" for rate in RATES)
            yield [images.name, f"`{recipe}`", *cells]


def unequal(bench: Bench) -> Iterator[Row]:
    """Classes of unequal size, with the true count given."""
    yield ["Pile", "Method", *bench.names]
    for pile in ("tail10", "tail50", "tenth-new", "hidden-tail10"):
        for method in ("ss-k-means", "simgcd", "full"):
            yield [pile, f"`{method}`", *bench.across(method, pile=pile)]


def counts(bench: Bench) -> Iterator[Row]:
    """`full` with a wrong class count, and with none."""
    yield ["Count", *bench.names]
    for name, count in (("true", 1.0), ("twice the true one", 2.0), ("estimated", None)):
        yield [name, *bench.across("full", count=count)]
    estimates = (bench.results(Trial(images, count=None)) for images in bench.sets)
    yield ["the estimates", *(", ".join(str(r["classes"]) for r in runs) for runs in estimates)]


def ablations(bench: Bench) -> Iterator[Row]:
    """`full` without each of its terms, and without each of our changes."""
    full, papers = RECIPES["full"], Objective().model_dump()
    removed: dict[str, Values] = {"nothing": {}}
    removed |= {f"`{term}`": {f"objective.weights.{term}": 0} for term in full["weights"]}
    degcd = RECIPES["degcd"]["weights"].keys() - RECIPES["simgcd"]["weights"].keys()
    removed["all three of DeGCD's"] = {f"objective.weights.{term}": 0 for term in degcd}
    changes = [key for key in full if key not in ("weights", "new_reserve")]
    removed |= {f"`{key}`": {f"objective.{key}": papers[key]} for key in changes}
    entropy = RECIPES["simgcd"]["weights"]["entropy"]
    removed["the higher `entropy` weight"] = {"objective.weights.entropy": entropy}
    yield ["Without", "Pile", *bench.names]
    for name, values in removed.items():
        pile = "tenth-new" if name.strip("`") in IDLE_WHEN_EVEN else "whole"
        yield [name, pile, *bench.across("full", values, pile=pile)]


def sweeps(bench: Bench) -> Iterator[Row]:
    """`full` with other neighbour counts, and other weights for DeGCD's terms."""
    yield ["Key", "Value", bench.names[0]]
    for key, values in SWEEPS.items():
        for value in values:
            cell = bench.cell(Trial(bench.sets[0], values={key: value}))
            yield [f"`{key.removeprefix('objective.')}`", str(value), cell]


STUDIES: dict[str, Callable[[Bench], Iterator[Row]]] = {
    study.__name__: study for study in (recipes, rates, unequal, counts, ablations, sweeps)
}
