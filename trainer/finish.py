"""After the last step: every image's embedding, the model folder, assignments and the report."""

import dataclasses
import hashlib
from pathlib import Path

import numpy as np
import torch

from ..serving.card import Cluster, ModelCard
from ..serving.tables import write_table
from . import assignments, results
from .config import Config
from .data.dataset import Dataset
from .data.manifest import SKIPPED
from .data.views import Views
from .export import MIN_AGREEMENT, export_model
from .job import Job
from .model.network import Network, Student
from .passes import embed, nearest_prototypes
from .progress import Progress
from .report.page import write_report
from .rounds import following_members


def write_results(job: Job, student: Student, class_count: results.ClassCount | None) -> None:
    """Each rank embeds its own images.

    The pile goes from its bytes through the full-precision model, as it would when served.
    Labelled images get no assignment, so their cached centre views will do.
    """
    given, pile = job.roster.given, job.pile()
    labelled = job.rows[given[job.rows] >= 0]
    exact = dataclasses.replace(job.encoder, bf16=False)
    embeddings = [
        embed(
            job,
            job.open_feed().centre_views(labelled),
            len(labelled),
            "Embedding the labelled images",
        ),
        embed(job, exact.centre_views(pile), len(pile), "Sorting the pile"),
    ]
    rows = np.concatenate([labelled, pile])
    images = np.empty(len(rows), results.IMAGE_FIELDS)
    images["row"], images["digest"], images["label"] = rows, job.dataset.digests[rows], given[rows]
    images["held_out"] = (given[rows] >= 0) & (job.roster.labels[rows] < 0)
    paths = [job.dataset.path(row) for row in rows.tolist()]
    block = results.Block(images, paths, torch.cat(embeddings).numpy())
    job.ranks.each(lambda: results.write_part(job.run, job.ranks.rank, block))

    prototypes = student.classifier.prototypes.detach().cpu().numpy()
    previous = job.config.train.previous_run
    summary = results.Summary(
        run_id=hashlib.sha256(prototypes.tobytes()).hexdigest()[:12],
        shards=_as_seen_from(job.run, job.dataset.location),
        backbone=job.config.model.backbone,
        preprocessing=job.preprocessing,
        clusters=_final_clusters(job, student),
        class_count=class_count,
        previous_run=previous and str(Path(previous).expanduser().resolve()),
        parts=job.ranks.size,
    )
    job.ranks.first(lambda: results.write_summary(job.run, summary, prototypes))


def _final_clusters(job: Job, student: Student) -> tuple[Cluster, ...]:
    roster = job.roster
    members = job.rows[roster.hints[job.rows] != roster.labels[job.rows]]  # of unnamed clusters
    own = np.stack([roster.hints[members], nearest_prototypes(job, student, members)])
    earlier, now = np.concatenate(job.ranks.collect(own), axis=1)
    return following_members(roster.clusters(int(job.config.model.classes)), earlier, now)


def publish(
    run: Path, config: Config, network: Network, dataset: Dataset, progress: Progress
) -> None:
    """Write what people and servers read. The report comes last, and marks the run finished."""
    found = results.Results(run)
    progress.say("Exporting the model...")
    # Packing shuffles, so the first images are a fair sample, and they lie in one shard.
    rows = np.flatnonzero(dataset.labels < 0)[: config.export.check_images]
    samples = Views(dataset, found.summary.preprocessing, flip=False).numbered(rows)
    card = export_model(network.cpu().eval(), found, samples, precisions=config.export.precisions)
    _say_precisions(card, progress)
    assignments.write_assignments(found, card)
    write_table(run / SKIPPED, ("path", "reason"), dataset.skipped)
    write_report(found, card, dataset)


def _say_precisions(card: ModelCard, progress: Progress) -> None:
    for precision, agreement in card.agreement.items():
        verdict = (
            "" if precision in card.graphs else f"; under {MIN_AGREEMENT:.0%}, so it is left out"
        )
        progress.say(
            f"{precision} agrees with fp32 on {agreement.share:.1%} "
            f"of {agreement.images} images{verdict}"
        )


def _as_seen_from(run: Path, location: str) -> str:
    inside = "://" not in location and Path(location).resolve().is_relative_to(run.resolve())
    return Path(location).resolve().relative_to(run.resolve()).as_posix() if inside else location
