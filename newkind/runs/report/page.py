"""`report.html`: what a run found, for a person to read and share. One file that works offline."""

import base64
import hashlib
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from newkind.core.atomic import replacing
from newkind.core.card import Cluster, ModelCard
from newkind.core.tables import read_table
from newkind.datasets.dataset import Dataset
from newkind.runs.candidates import read_candidates
from newkind.runs.files import REPORT
from newkind.runs.names import run_tag
from newkind.runs.report import charts
from newkind.runs.report.flaws import Flaws, find_flaws
from newkind.runs.report.layout import lay_out
from newkind.runs.report.survey import EXAMPLES, MISTAKES, Example, Survey
from newkind.runs.report.thumbnails import MAX_COUNT, thumbnails
from newkind.runs.results import Results
from newkind.runs.reviewed import Reviewed

MAX_LISTED = 500  # skipped files, and notes on the data
MAX_CANDIDATES = 30
MAX_FLAWED = 24  # of each kind
MAX_TEXT = 160  # characters of a path or a reason


@dataclass(frozen=True)
class Group:
    """One card of the page."""

    index: int  # of its first cluster in the model's card
    cluster: Cluster
    ids: list[int]  # of all its clusters
    size: int
    labelled: int
    decided: int
    confidence: float
    typical: list[Example]
    borderline: list[Example]


@dataclass(frozen=True)
class Candidate:
    number: int
    size: int
    examples: list[Example]
    mostly: int  # the cluster that most of it went to


def render_report(
    file: Path,
    results: Results,
    card: ModelCard,
    reviewed: Reviewed | None,
    dataset: Dataset | None,
) -> None:
    ranked = read_candidates(results)[:MAX_CANDIDATES]
    flaws = find_flaws(results, dataset) if dataset is not None else Flaws([], [], [])
    flawed = [*flaws.blank[:MAX_FLAWED], *flaws.half_missing[:MAX_FLAWED]]
    flawed += chain(*flaws.copies[:MAX_FLAWED])
    survey = Survey(results, card, reviewed, wanted={*flawed, *chain(*ranked)})
    groups, candidates = _groups(card, survey), _candidates(ranked, survey)
    new = [g for g in groups.values() if g.cluster.status == "new" and g.size]
    old = [g for g in groups.values() if g.cluster.status == "old"]
    mistakes = survey.mistakes[0]
    examples = [g.typical[0] for g in new + old if g.typical] + mistakes
    examples += [survey.examples[row] for row in flawed]
    examples += [example for candidate in candidates for example in candidate.examples]
    examples += [example for g in new + old for example in g.typical + g.borderline]
    pictures = thumbnails(examples, dataset, results.run / REPORT, card.preprocessing.levels)

    def nearest(among: list[Group]) -> dict[int, int | None]:
        others = np.array([g.index for g in among], dtype=int)
        return {g.index: survey.nearest(g.index, others) for g in new}

    _render(
        file,
        title=results.run.resolve().name,
        run_tag=run_tag(card.run_id),
        summary=results.summary,
        card=card,
        survey=survey,
        groups=groups,
        new=sorted(new, key=lambda g: -g.size),
        old=sorted(old, key=lambda g: g.cluster.label.casefold()),
        empty=[g for g in groups.values() if g.cluster.status == "new" and not g.size],
        nearest_old=nearest(old),
        nearest_new=nearest(new),
        candidates=candidates,
        mistakes=mistakes,
        flaws=flaws,
        pictures=pictures,
        pictures_missing=len({example.digest for example in examples} - pictures.keys()),
        skipped=_skipped(results.run, dataset),
        notes=list(dataset.notes) if dataset is not None else [],
        data=_script_data(card, survey),
        **_charts(results, survey),
    )


def _groups(card: ModelCard, survey: Survey) -> dict[int, Group]:
    """By first cluster. With very many classes each gets fewer examples."""
    clusters, firsts = card.clusters, np.unique(survey.group_of).tolist()
    new = sum(clusters[at].status == "new" and survey.sizes[at] > 0 for at in firsts)
    old = sum(clusters[at].status == "old" for at in firsts)
    # A new class gets two rows of pictures, and an old one half of each.
    room = MAX_COUNT - MISTAKES - MAX_CANDIDATES * EXAMPLES - 4 * MAX_FLAWED
    per_row = int(np.clip(room // max(2 * new + old, 1), 1, EXAMPLES))

    def group(at: int) -> Group:
        size, decided = int(survey.sizes[at]), int(survey.decided[at])
        shown = per_row if clusters[at].status == "new" else per_row // 2
        typical = survey.typical[at][: max(shown, 1)] or survey.typical_labelled[at][:per_row]
        borderline = [example for example in survey.borderline[at] if example not in typical]
        return Group(
            index=at,
            cluster=clusters[at],
            ids=[clusters[other].id for other in np.flatnonzero(survey.group_of == at)],
            size=size,
            labelled=int(survey.labelled[at]),
            decided=decided,
            confidence=float(survey.confidence_sums[at]) / max(size, 1),
            typical=typical,
            borderline=borderline[:shown],
        )

    return {at: group(at) for at in firsts}


def _candidates(ranked: list[np.ndarray], survey: Survey) -> list[Candidate]:
    def candidate(number: int, rows: np.ndarray) -> Candidate:
        members = [survey.examples[row] for row in rows.tolist()]
        mostly = np.bincount(survey.group_of[[member.cluster for member in members]]).argmax()
        shown = members[:: max(1, len(members) // EXAMPLES)][:EXAMPLES]
        return Candidate(number, len(members), shown, int(mostly))

    return [candidate(number, rows) for number, rows in enumerate(ranked, 1)]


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


def _script_data(card: ModelCard, survey: Survey) -> dict[str, Any]:
    """What page.js needs."""
    ids = np.array([cluster.id for cluster in card.clusters])[survey.map_groups]
    places = np.round(1000 * lay_out(survey.map_embeddings)).astype(int)
    return {"points": np.column_stack([places, ids]).tolist(), "paths": survey.map_paths.tolist()}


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
        max_flawed=MAX_FLAWED,
    )
    with replacing(file) as aside:
        aside.write_bytes(page.encode("utf-8", errors="backslashreplace"))


def _short(text: str) -> str:
    half = MAX_TEXT // 2
    return text if len(text) <= MAX_TEXT else f"{text[:half]}…{text[-half:]}"
