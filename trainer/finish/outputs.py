"""After the last step: every image's embedding, the model folder, assignments and the report."""

import dataclasses
import hashlib
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from newkind.core.card import Cluster, ModelCard
from newkind.core.tables import write_table
from newkind.datasets.dataset import Dataset
from newkind.datasets.manifest import SKIPPED
from newkind.runs import results
from newkind.runs.candidates import write_candidates
from newkind.runs.rounds import following_members
from newkind.runs.run import Run
from newkind.runs.training_set import TrainingSet
from newkind.trainer.config.schema import Config, ResolvedConfig
from newkind.trainer.data.feed import Feed
from newkind.trainer.data.views import Views
from newkind.trainer.finish.carried import write_carried
from newkind.trainer.finish.onnx_model import MIN_AGREEMENT, export_model
from newkind.trainer.finish.readout import fit_readout
from newkind.trainer.model.backbone import Backbone, Tail
from newkind.trainer.model.network import Classifier, Network, Student
from newkind.trainer.model.readout import Readout
from newkind.trainer.passes import embed, gathered, nearest_prototypes
from newkind.trainer.prepare.frozen import FrozenClustering
from newkind.trainer.runtime.distributed import World

log = logging.getLogger(__name__)


class Final(NamedTuple):
    """The classifier that is served."""

    model: Classifier
    prototypes: np.ndarray
    readout: results.ReadoutWeights | None
    pooled: bool  # whether a group's images are assigned as one


def final_classifier(
    config: ResolvedConfig,
    data: TrainingSet,
    feed: Feed,
    frozen: FrozenClustering,
    pretrained: Tail,
    student: Student,
    world: World,
) -> Final:
    objective, learnt = config.objective, student.classifier.prototypes.detach().cpu().numpy()
    spare = len(data.clusters(config.model.classes)) - len(learnt)
    readout, prototypes = None, np.pad(learnt, [(0, spare), (0, 0)])
    if objective.readout:
        own = np.intersect1d(feed.rows, frozen.sample.rows)
        blocks = feed.centre_views(own)
        embedded = embed(student.tail, blocks, len(own), world, "Fitting the readout")
        trained = gathered(own, embedded, world).numpy()
        readout, prototypes = world.wait_for_main(
            lambda: fit_readout(frozen, trained, prototypes, anchored=objective.is_anchored)
        )
    model = _classifier(pretrained, student, readout, prototypes).to(world.device)
    return Final(model, prototypes, readout, world.wait_for_main(lambda: frozen.pooled))


def write_results(
    config: ResolvedConfig,
    data: TrainingSet,
    feed: Feed,
    final: Final,
    class_count: results.ClassCount | None,
    world: World,
) -> None:
    """Each rank embeds its own images."""
    run, objective = Path(config.output).expanduser(), config.objective
    model, prototypes, readout, pooled = final

    grouped = data.groups is not None
    block = _embedded(data, feed, model, world)
    world.on_each(lambda: results.write_part(run, world.rank, block, grouped=grouped))
    if data.previous:
        rows = feed.rows[feed.rows >= len(data.dataset)]
        carried = embed(model.tail, feed.centre_views(rows), len(rows), world).numpy()
        world.on_each(lambda: write_carried(run, world.rank, carried, data.group_of(rows)))
    summary = results.Summary(
        run_id=hashlib.sha256(prototypes.tobytes()).hexdigest()[:12],
        shards=_as_seen_from(run, data.dataset.location),
        backbone=config.model.backbone,
        preprocessing=feed.encoder.views.preprocessing,
        clusters=_final_clusters(config.model.classes, data, feed, model, world),
        class_count=class_count,
        previous_run=str(data.previous.resolve()) if data.previous else None,
        temperature=objective.student_temperature,
        parts=world.size,
        grouped=grouped,
        pooled=grouped and pooled,
        readout=objective.readout,
    )
    world.wait_for_main(lambda: results.write_summary(run, summary, prototypes, readout))


def _classifier(
    pretrained: Tail,
    student: Student,
    readout: results.ReadoutWeights | None,
    prototypes: np.ndarray,
) -> Classifier:
    tail = student.tail if readout is None else Readout(pretrained, student.tail, readout)
    return Classifier(tail, torch.from_numpy(prototypes))


def _embedded(data: TrainingSet, feed: Feed, model: Classifier, world: World) -> results.Block:
    """The pile goes from its bytes through the full-precision model, as it would when served.

    Labelled images get no assignment, so their cached centre views will do.
    """
    given, pile, tail = data.given, data.pile(feed.rows), model.tail
    labelled = feed.rows[given[feed.rows] >= 0]
    exact = dataclasses.replace(feed.encoder, bf16=False)
    parts = [
        embed(tail, feed.centre_views(labelled), len(labelled), world, "Embedding labelled images"),
        embed(tail, exact.centre_views(pile), len(pile), world, "Sorting the pile"),
    ]
    rows, embeddings = np.concatenate([labelled, pile]), torch.cat(parts).numpy()
    images = np.empty(len(rows), results.IMAGE_FIELDS)
    images["row"], images["digest"], images["label"] = rows, data.dataset.digests[rows], given[rows]
    images["held_out"] = (given[rows] >= 0) & (data.labels[rows] < 0)
    paths = [data.dataset.path(row) for row in rows.tolist()]
    return results.Block(images, paths, embeddings, data.group_of(rows), embeddings)


def _final_clusters(
    classes: int, data: TrainingSet, feed: Feed, model: Classifier, world: World
) -> tuple[Cluster, ...]:
    members = feed.rows[data.hints[feed.rows] != data.labels[feed.rows]]  # of unnamed clusters
    nearest = nearest_prototypes(model, feed.centre_views(members), world)
    own = np.stack([data.hints[members], nearest])
    earlier, now = np.concatenate(world.all_gather_object(own), axis=1)
    return following_members(data.clusters(classes), earlier, now)


def publish(
    run: Path, config: Config, backbone: Backbone, student: Student, dataset: Dataset
) -> None:
    """Write what people and servers read. The report comes last, and marks the run finished."""
    found = results.Results(run)
    log.info("Exporting the model...")
    # Packing shuffles, so the first images are a fair sample, and they lie in one shard.
    rows = np.flatnonzero(dataset.labels < 0)[: config.export.check_images]
    samples = Views(dataset, found.summary.preprocessing, flip=False).numbered(rows)
    model = _classifier(backbone.tail, student, found.readout, found.prototypes)
    network = Network(backbone.prefix, model)
    card = export_model(network.cpu().eval(), found, samples, precisions=config.export.precisions)
    _say_precisions(card)
    write_table(run / SKIPPED, ("path", "reason"), dataset.skipped)
    write_candidates(found)
    Run(run, dataset.location).write_outputs()


def _say_precisions(card: ModelCard) -> None:
    for precision, agreement in card.agreement.items():
        verdict = (
            "" if precision in card.graphs else f"; under {MIN_AGREEMENT:.0%}, so it is left out"
        )
        log.info(
            f"{precision} agrees with fp32 on {agreement.share:.1%} "
            f"of {agreement.images} images{verdict}"
        )


def _as_seen_from(run: Path, location: str) -> str:
    inside = "://" not in location and Path(location).resolve().is_relative_to(run.resolve())
    return Path(location).resolve().relative_to(run.resolve()).as_posix() if inside else location
