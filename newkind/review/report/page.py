"""`report.html`: what a run found, and where a person names it. One file that works offline."""

import base64
import hashlib
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from newkind.core.atomic import replacing
from newkind.core.card import Cluster, ModelCard
from newkind.core.errors import UserError
from newkind.core.tables import read_table
from newkind.datasets.dataset import Dataset
from newkind.review.report import charts
from newkind.review.report.layout import lay_out
from newkind.review.report.survey import EXAMPLES, MISTAKES, Example, Survey
from newkind.review.report.thumbnails import MAX_COUNT, thumbnails
from newkind.runs import names
from newkind.runs.results import Results

FILE = "report.html"
MAX_LISTED = 500  # skipped files, and notes on the data
MAX_TEXT = 160  # characters of a path or a reason


@dataclass(frozen=True)
class Group:
    """One card of the page."""

    prototype: int
    trained: Cluster  # as training left it
    named: Cluster  # as the model answers now
    size: int
    labelled: int
    confidence: float
    typical: list[Example]
    borderline: list[Example]


def write_report(results: Results, card: ModelCard, dataset: Dataset | None) -> None:
    """Write `RUN/report.html`. With no `dataset`, it has only the previous report's pictures."""
    survey = Survey(results, card)
    groups = _groups(results, card, survey)
    new = [g for g in groups.values() if g.trained.status == "new" and g.size]
    old = [g for g in groups.values() if g.trained.status == "old"]
    mistakes = survey.mistakes[0]
    examples = [g.typical[0] for g in new + old if g.typical] + mistakes
    examples += [example for g in new + old for example in g.typical + g.borderline]
    pictures = thumbnails(examples, dataset, results.run / FILE)

    def nearest(among: list[Group]) -> dict[int, int | None]:
        candidates = np.array([g.prototype for g in among], dtype=int)
        return {g.prototype: survey.nearest(g.prototype, candidates) for g in new}

    _render(
        results.run / FILE,
        title=results.run.resolve().name,
        summary=results.summary,
        card=card,
        survey=survey,
        groups=groups,
        new=sorted(new, key=lambda g: -g.size),
        old=sorted(old, key=lambda g: g.trained.label.casefold()),
        empty=[g for g in groups.values() if g.trained.status == "new" and not g.size],
        nearest_old=nearest(old),
        nearest_new=nearest(new),
        mistakes=mistakes,
        pictures=pictures,
        pictures_missing=len({example.digest for example in examples} - pictures.keys()),
        skipped=_skipped(results.run, dataset),
        notes=list(dataset.notes) if dataset is not None else [],
        data=_script_data(results, card, survey),
        **_charts(results, survey),
    )


def shards_if_there(results: Results) -> Dataset | None:
    """The run's images, unless the run has been taken away from them."""
    try:
        return Dataset(results.shards)
    except (UserError, OSError):
        return None


def _groups(results: Results, card: ModelCard, survey: Survey) -> dict[int, Group]:
    """By first prototype. With very many classes each gets fewer examples."""
    trained = results.summary.clusters
    firsts = np.unique(survey.group_of).tolist()
    new = sum(trained[p].status == "new" and survey.sizes[p] > 0 for p in firsts)
    old = sum(trained[p].status == "old" for p in firsts)
    # A new class gets two rows of pictures, and an old one half of each.
    per_row = int(np.clip((MAX_COUNT - MISTAKES) // max(2 * new + old, 1), 1, EXAMPLES))

    def group(p: int) -> Group:
        size = int(survey.sizes[p])
        shown = per_row if trained[p].status == "new" else per_row // 2
        typical = survey.typical[p][: max(shown, 1)] or survey.typical_labelled[p][:per_row]
        borderline = [example for example in survey.borderline[p] if example not in typical]
        return Group(
            prototype=p,
            trained=trained[p],
            named=card.clusters[p],
            size=size,
            labelled=int(survey.labelled[p]),
            confidence=float(survey.confidence_sums[p]) / max(size, 1),
            typical=typical,
            borderline=borderline[:shown],
        )

    return {p: group(p) for p in firsts}


def _charts(results: Results, survey: Survey) -> dict[str, Any]:
    count = results.summary.class_count
    headlines, others = charts.training_charts(results.run / "metrics.jsonl")
    return {
        "count_chart": count and charts.count_chart(count),
        "headline_charts": headlines,
        "other_charts": others,
        "histograms": {
            status: charts.histogram(f"{sum(counts):,} images called {status}", counts)
            for status, counts in zip(("old", "new"), survey.histograms.tolist(), strict=True)
        },
    }


def _skipped(run: Path, dataset: Dataset | None) -> list[tuple[str, str]]:
    if (file := run / "skipped.csv").is_file():
        return [(row["path"], row["reason"]) for row in read_table(file, ("path", "reason"))]
    return list(dataset.skipped) if dataset is not None else []


def _script_data(results: Results, card: ModelCard, survey: Survey) -> dict[str, Any]:
    """What page.js needs."""
    ids = np.array([cluster.id for cluster in card.clusters])[survey.map_groups]
    places = np.round(1000 * lay_out(survey.map_embeddings)).astype(int)
    return {
        "run": names.run_tag(card.run_id),
        "model": card.id,
        "oldNames": sorted({c.label for c in results.summary.clusters if c.status == "old"}),
        "points": np.column_stack([places, ids]).tolist(),
    }


def _render(file: Path, **content: Any) -> None:
    def asset(name: str) -> str:
        return (files(__package__) / name).read_text(encoding="utf-8")

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": "{:,}".format, "percent": "{:.0%}".format, "short": _short}
    script = asset("page.js")
    page = environment.from_string(asset("page.html")).render(
        content,
        style=asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        plot=charts,
        max_listed=MAX_LISTED,
        max_name=names.MAX_LENGTH,
    )
    with replacing(file) as aside:
        aside.write_bytes(page.encode("utf-8", errors="backslashreplace"))


def _short(text: str) -> str:
    half = MAX_TEXT // 2
    return text if len(text) <= MAX_TEXT else f"{text[:half]}…{text[-half:]}"
