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
from newkind.core.overwrite import marked_with, require_replaceable
from newkind.datasets.dataset import Dataset
from newkind.features.vectors import Indices
from newkind.runs.candidates import read_candidates
from newkind.runs.decisions import JUNK
from newkind.runs.files import METRICS, REPORT
from newkind.runs.images import RunImages
from newkind.runs.names import run_tag
from newkind.runs.report import charts
from newkind.runs.report.flaws import Flaws, find_flaws
from newkind.runs.report.fresh import fresh_accuracy
from newkind.runs.report.layout import lay_out
from newkind.runs.report.skipped import skipped_files
from newkind.runs.report.suggestions import suggest_names
from newkind.runs.report.survey import EXAMPLES, MISTAKES, Example, Survey
from newkind.runs.report.thumbnails import MAX_COUNT, thumbnails
from newkind.runs.results import Results
from newkind.runs.reviewed import Reviewed
from newkind.runs.sharing import SharedNames, shared_text

MAX_LISTED = 500  # skipped images, and notes on the data
MAX_CANDIDATES = 30
MAX_FLAWED = 24  # of each kind
MAX_TEXT = 160  # characters of a path or a reason

_is_report = marked_with("· newkind report</title>".encode())


@dataclass(frozen=True)
class ClassPanel:
    """What the page shows of one class."""

    index: int  # of its first cluster in the model's card
    cluster: Cluster
    ids: list[int]  # of all its clusters
    size: int  # in the pile
    labelled: int
    decided: int
    confidence: float | None  # the mean of its predictions, if it has any
    typical: list[Example]
    borderline: list[Example]

    @property
    def is_junk(self) -> bool:
        return self.cluster.label == JUNK and self.cluster.status == "new"


@dataclass(frozen=True)
class CandidatePanel:
    number: int
    size: int
    examples: list[Example]
    mostly: int  # the class that most of it went to


def render_report(
    file: Path,
    results: Results,
    card: ModelCard,
    reviewed: Reviewed | None,
    dataset: Dataset | None,
) -> None:
    """With no `dataset`, the page has only the pictures of the run's previous report."""
    require_replaceable(results.run / REPORT, _is_report)
    all_candidates = read_candidates(results)
    shown_candidates = all_candidates[:MAX_CANDIDATES]
    flaws = find_flaws(results, dataset) if dataset is not None else Flaws([], [], [])
    flawed = [*flaws.blank[:MAX_FLAWED], *flaws.half_missing[:MAX_FLAWED]]
    flawed += chain(*flaws.copies[:MAX_FLAWED])
    survey = Survey(results, card, reviewed, wanted={*flawed, *chain(*shown_candidates)})

    panels = _class_panels(card, survey)
    old = [panel for panel in panels.values() if panel.cluster.status == "old"]
    not_old = [panel for panel in panels.values() if panel.cluster.status == "new"]
    new = [panel for panel in not_old if panel.size and not panel.is_junk]
    junk = [panel for panel in not_old if panel.size and panel.is_junk]
    candidates = [_candidate_panel(n, rows, survey) for n, rows in enumerate(shown_candidates, 1)]
    candidate_digests = [
        np.array([survey.examples[row].digest for row in rows.tolist()], np.uint64)
        for rows in shown_candidates
    ]

    # The most needed first, in case there is no room for all.
    examples = [panel.typical[0] for panel in new + old if panel.typical] + survey.mistakes
    examples += [survey.examples[row] for row in flawed]
    examples += chain.from_iterable(candidate.examples for candidate in candidates)
    examples += chain.from_iterable(p.typical + p.borderline for p in new + old + junk)
    images = RunImages(results, dataset) if results.summary.earlier else dataset
    pictures = thumbnails(examples, images, results.run / REPORT, card.preprocessing.levels)
    shared_name = SharedNames(chain(survey.map.paths, (example.path for example in examples)))

    def nearest(among: list[ClassPanel]) -> dict[int, int | None]:
        others = np.array([panel.index for panel in among], dtype=int)
        return {panel.index: survey.nearest(panel.index, others) for panel in new}

    _render(
        file,
        title=results.run.resolve().name,
        run_tag=run_tag(card.run_id),
        summary=results.summary,
        backbone=_backbone_name(results.summary.backbone),
        card=card,
        survey=survey,
        panels=panels,
        new=sorted(new, key=lambda panel: -panel.size),
        old=sorted(old, key=lambda panel: panel.cluster.label.casefold()),
        junk=junk,
        empty=[panel for panel in not_old if not panel.size and not panel.is_junk],
        nearest_old=nearest(old),
        nearest_new=nearest(new),
        candidates=candidates,
        candidate_count=len(all_candidates),
        suggestions=suggest_names(results, card, reviewed, candidate_digests),
        fresh=fresh_accuracy(results, card, reviewed),
        flaws=flaws,
        pictures=pictures,
        pictures_missing=len({example.digest for example in examples} - pictures.keys()),
        shared_name=shared_name,
        skipped=skipped_files(results.run, dataset),
        notes=[shared_text(note) for note in dataset.notes] if dataset is not None else [],
        data=_map_data(card, survey, shared_name),
        **_charts(results, survey),
    )


def _class_panels(card: ModelCard, survey: Survey) -> dict[int, ClassPanel]:
    """By class. With very many classes each gets fewer examples."""
    clusters = card.clusters
    classes = np.unique(survey.class_of).tolist()
    new = sum(clusters[index].status == "new" and survey.sizes[index] > 0 for index in classes)
    old = sum(clusters[index].status == "old" for index in classes)
    # A new class gets two rows of pictures, and an old one half of each.
    room = MAX_COUNT - MISTAKES - MAX_CANDIDATES * EXAMPLES - 4 * MAX_FLAWED
    per_row = int(np.clip(room // max(2 * new + old, 1), 1, EXAMPLES))

    def panel(index: int) -> ClassPanel:
        predicted = int(survey.sizes[index] - survey.decided[index])
        shown = per_row if clusters[index].status == "new" else per_row // 2
        typical = survey.typical[index][: max(shown, 1)] or survey.typical_labelled[index][:per_row]
        borderline = [example for example in survey.borderline[index] if example not in typical]
        return ClassPanel(
            index=index,
            cluster=clusters[index],
            ids=[clusters[other].id for other in np.flatnonzero(survey.class_of == index)],
            size=int(survey.sizes[index]),
            labelled=int(survey.labelled[index]),
            decided=int(survey.decided[index]),
            confidence=float(survey.confidence_sums[index]) / predicted if predicted else None,
            typical=typical,
            borderline=borderline[:shown],
        )

    return {index: panel(index) for index in classes}


def _candidate_panel(number: int, rows: Indices, survey: Survey) -> CandidatePanel:
    members = [survey.examples[row] for row in rows.tolist()]
    mostly = np.bincount(survey.class_of[[member.cluster for member in members]]).argmax()
    step = max(1, len(members) // EXAMPLES)
    return CandidatePanel(number, len(members), members[::step][:EXAMPLES], int(mostly))


def _backbone_name(backbone: str) -> str:
    """A name on the Hub, such as `facebook/dinov2-small`, or the last part of a local path."""
    return Path(backbone).name if backbone.count("/") > 1 else shared_text(backbone)


def _charts(results: Results, survey: Survey) -> dict[str, Any]:
    count = results.summary.class_count
    headlines, others = charts.training_charts(results.run / METRICS)
    return {
        "count_chart": count and charts.count_chart(count),
        "headline_charts": headlines,
        "other_charts": others,
        "histograms": {
            status: charts.histogram(f"{sum(counts):,} predictions of {status} classes", counts)
            for status, counts in zip(("old", "new"), survey.histograms.tolist(), strict=True)
        },
    }


def _map_data(card: ModelCard, survey: Survey, shared_name: SharedNames) -> dict[str, Any]:
    """What page.js needs."""
    ids = np.array([cluster.id for cluster in card.clusters])[survey.map.classes]
    places = np.round(1000 * lay_out(survey.map.embeddings)).astype(int)
    return {
        "points": np.column_stack([places, ids]).tolist(),
        "paths": [shared_name(path) for path in survey.map.paths],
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
        max_flawed=MAX_FLAWED,
    )
    with replacing(file) as aside:
        aside.write_bytes(page.encode("utf-8", errors="backslashreplace"))


def _short(text: str) -> str:
    half = MAX_TEXT // 2
    return text if len(text) <= MAX_TEXT else f"{text[:half]}…{text[-half:]}"
