"""The comparisons behind docs/benchmarks.md. Each is a table, which it yields a row at a time."""

import dataclasses
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.trial import BASELINES, ImageSet, Measurement
from newkind.runs.published import PUBLISHED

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
RATE = "train.backbone_learning_rate"
RATES = (0.01, 0.03, 0.1)


@dataclass(frozen=True)
class Bench:
    sets: list[ImageSet]  # the first, best the smallest, is where each recipe's rate is tuned
    work: Path
    seeds: int
    values: Values  # for every trial
    measures: bool = True  # or only reports what the work folder remembers

    def results(self, trial: Measurement) -> list[dict[str, Any]]:
        trials = (
            dataclasses.replace(trial, values=self.values | trial.values, seed=seed)
            for seed in range(self.seeds)
        )
        return [t.result(self.work) for t in trials if self.measures or t.file(self.work).exists()]

    def cell(self, trial: Measurement) -> str:
        """All ± half its range / Old / New, as means over the seeds, and how many if fewer."""
        results = self.results(trial)
        if not results:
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
            cells.append(
                self.cell(Measurement(images, method, values=rate | (values or {}), **how))
            )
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
            for result in once.results(Measurement(images, recipe, values={RATE: rate}))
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


def counts(bench: Bench) -> Iterator[Row]:
    """`full` with a wrong class count, and with none."""
    yield ["Count", *bench.names]
    for name, count in (("true", 1.0), ("twice the true one", 2.0), ("estimated", None)):
        yield [name, *bench.across("full", count=count)]
    estimates = (bench.results(Measurement(images, count=None)) for images in bench.sets)
    yield ["the estimates", *(", ".join(str(r["classes"]) for r in runs) for runs in estimates)]


STUDIES: dict[str, Callable[[Bench], Iterator[Row]]] = {
    study.__name__: study for study in (recipes, counts)
}
