"""After the last step: every image's embedding, the model folder, assignments and the report."""

import hashlib
import logging
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from newkind.core.card import Cluster, ModelCard
from newkind.core.tables import write_table
from newkind.datasets.dataset import Dataset
from newkind.features.lda import TEMPERATURE
from newkind.features.vectors import Floats, Points
from newkind.runs import files, results
from newkind.runs.candidates import write_candidates
from newkind.runs.image_text import write_image_text
from newkind.runs.rounds import complete_results, following_members
from newkind.runs.run import Run
from newkind.runs.training_set import TrainingSet
from newkind.trainer.config.schema import Config, ResolvedConfig
from newkind.trainer.data.feed import Feed
from newkind.trainer.data.views import Views
from newkind.trainer.finish.earlier import with_set_aside, write_earlier
from newkind.trainer.finish.onnx_model import TORCH_IMAGES, add_precisions, export_model
from newkind.trainer.finish.readout import fit_frozen_readout, fit_readout
from newkind.trainer.model.backbone import Backbone, Tail
from newkind.trainer.model.network import Classifier, Network, Student, unit
from newkind.trainer.model.pretrained import public_name
from newkind.trainer.model.readout import Readout
from newkind.trainer.passes import embed, gathered, map_tokens, nearest_prototypes
from newkind.trainer.prepare.frozen import FrozenClustering
from newkind.trainer.runtime.distributed import World

log = logging.getLogger(__name__)


class Final(NamedTuple):
    """The classifier that is served."""

    model: Classifier
    prototypes: np.ndarray
    readout: results.ReadoutWeights | None
    pooled: bool  # whether a group's images are assigned as one
    pretrained: Tail


def final_classifier(
    config: ResolvedConfig,
    data: TrainingSet,
    feed: Feed,
    frozen: FrozenClustering,
    pretrained: Tail,
    student: Student | None,
    world: World,
) -> Final:
    """`student` is None in a quick look."""
    count = len(data.clusters(config.model.classes))
    readout = None
    if student is None:
        readout, prototypes = world.wait_for_main(lambda: fit_frozen_readout(frozen, count))
    else:
        learnt = student.classifier.prototypes.detach().cpu().numpy()
        prototypes = np.pad(learnt, [(0, count - len(learnt)), (0, 0)])  # spare ones stay empty
        if config.objective.readout:
            own = np.intersect1d(feed.rows, frozen.sample.rows)
            blocks = feed.centre_views(own)
            embedded = embed(student.tail, blocks, len(own), world, "Fitting the readout")
            trained = gathered(own, embedded, world).numpy()
            anchored = config.objective.is_anchored
            readout, prototypes = world.wait_for_main(
                lambda: fit_readout(frozen, trained, prototypes, anchored=anchored)
            )
    model = _classifier(pretrained, student, readout, prototypes).to(world.device)
    pooled = world.wait_for_main(lambda: frozen.pooled)
    return Final(model, prototypes, readout, pooled, pretrained)


def write_results(
    config: ResolvedConfig,
    data: TrainingSet,
    feed: Feed,
    final: Final,
    class_count: results.ClassCount | None,
    world: World,
) -> None:
    """Each rank embeds its own images."""
    run = Path(config.output).expanduser()
    model = final.model
    grouped = data.groups is not None

    own = feed.rows[feed.rows < len(data.dataset)]
    embeddings, image_text = _embedded(own, feed, final, world)
    block = with_set_aside(_block(data, own, embeddings), data, feed, model.tail, world)
    world.on_each(lambda: results.write_part(run, world.rank, block, grouped=grouped))
    if image_text is not None:
        world.on_each(lambda: write_image_text(run, world.rank, own, image_text))
    write_earlier(run, data, feed, model.tail, world)
    summary = results.Summary(
        run_id=hashlib.sha256(final.prototypes.tobytes()).hexdigest()[:12],
        shards=data.dataset.location,
        backbone=public_name(config.model.backbone),
        preprocessing=feed.encoder.views.preprocessing,
        clusters=_final_clusters(config.model.classes, data, feed, model, world),
        class_count=class_count,
        temperature=TEMPERATURE if final.readout else config.objective.student_temperature,
        parts=world.size,
        grouped=grouped,
        pooled=grouped and final.pooled,
        readout=final.readout is not None,
    )
    world.wait_for_main(
        lambda: complete_results(run, data, summary, final.prototypes, final.readout)
    )


def _classifier(
    pretrained: Tail,
    student: Student | None,
    readout: results.ReadoutWeights | None,
    prototypes: np.ndarray,
) -> Classifier:
    trained = pretrained if student is None else student.tail
    tail = trained if readout is None else Readout(pretrained, trained, readout)
    biases = np.zeros(len(prototypes))
    if readout is not None and readout.biases is not None:
        biases = readout.biases
    return Classifier(tail, torch.from_numpy(prototypes).float(), torch.from_numpy(biases).float())


def _embedded(
    rows: np.ndarray, feed: Feed, final: Final, world: World
) -> tuple[Points, Points | None]:
    """The served model's embeddings, and the backbone's image-text embeddings if it has them."""
    tails: list[Tail | Readout] = [final.model.tail]
    if final.pretrained.is_image_text:
        tails.append(final.pretrained)
    side_by_side = map_tokens(
        lambda tokens: torch.cat([unit(tail(tokens)) for tail in tails], dim=1),
        feed.served_views(rows),
        (len(rows), sum(tail.width for tail in tails)),
        world,
        "Sorting the pile",
    )
    embeddings, image_text = np.split(side_by_side.numpy(), [final.model.tail.width], axis=1)
    return embeddings, image_text if final.pretrained.is_image_text else None


def _block(data: TrainingSet, rows: np.ndarray, embeddings: Points) -> results.Block:
    images = np.empty(len(rows), results.IMAGE_FIELDS)
    images["row"] = rows
    images["digest"] = data.dataset.digests[rows]
    images["label"] = data.given[rows]
    images["held_out"] = (data.given[rows] >= 0) & (data.labels[rows] < 0)
    paths = [data.dataset.path(row) for row in rows.tolist()]
    return results.Block(images, paths, embeddings, data.group_of(rows), embeddings)


def _final_clusters(
    classes: int, data: TrainingSet, feed: Feed, model: Classifier, world: World
) -> tuple[Cluster, ...]:
    in_unnamed_cluster = data.pseudo_labels[feed.rows] != data.labels[feed.rows]
    members = feed.rows[in_unnamed_cluster]
    nearest = nearest_prototypes(model, feed.centre_views(members), world)
    own = np.stack([data.pseudo_labels[members], nearest])
    earlier, now = np.concatenate(world.all_gather_object(own), axis=1)
    return following_members(data.clusters(classes), earlier, now)


def publish(
    run: Path, config: Config, backbone: Backbone, student: Student | None, dataset: Dataset
) -> None:
    """Write what people and servers read. The lower precisions come last, as review needs none."""
    log.info("Exporting the model...")
    found = results.Results(run)
    images, _ = _check_images(found, dataset, TORCH_IMAGES)
    export_model(_network(found, backbone, student), found, images, precisions=())
    _write_tables(found, dataset)
    add_missing_precisions(run, config, dataset)


def add_missing_precisions(run: Path, config: Config, dataset: Dataset) -> None:
    """For a finished run: export those of `export.precisions` that have not been tried."""
    tried = ModelCard.load(run, with_arrays=False).agreement
    missing = [precision for precision in config.export.precisions if precision not in tried]
    if not missing:
        return
    log.info("The results are ready, and you can begin: newkind review %s", shlex.quote(str(run)))
    log.info("Exporting %s, for faster serving...", " and ".join(missing))
    images, scores = _check_images(results.Results(run), dataset, config.export.check_images)
    add_precisions(run, images, scores, missing)
    Run(run, dataset.location).write_report()  # it shows the model's id, which has changed


def export_again(
    run: Path, config: Config, backbone: Backbone, student: Student | None, dataset: Dataset
) -> None:
    """`publish`, with all precisions in one write, so that a running service never lacks one."""
    log.info("Exporting the model...")
    found = results.Results(run)
    images, scores = _check_images(found, dataset, config.export.check_images)
    network = _network(found, backbone, student)
    export_model(network, found, images, precisions=config.export.precisions, scores=scores)
    _write_tables(found, dataset)


def _network(found: results.Results, backbone: Backbone, student: Student | None) -> Network:
    model = _classifier(backbone.tail, student, found.readout, found.prototypes)
    return Network(backbone.prefix, model).cpu().eval()


def _check_images(
    found: results.Results, dataset: Dataset, count: int
) -> tuple[np.ndarray, Floats]:
    """Some items of the pile: uint8 [n, S, S, 3], and their scores [n, K] from the results."""
    # Packing shuffles, so the first images are a fair sample, and they lie in one shard.
    rows = np.flatnonzero(dataset.labels < 0)[:count]
    scores = np.empty((len(rows), len(found.prototypes)), np.float32)
    for block in found.blocks():
        wanted = np.isin(block.images["row"], rows)
        places = np.searchsorted(rows, block.images["row"][wanted])
        scores[places] = found.scores(block.embeddings[wanted])
    return Views(dataset, found.summary.preprocessing, flip=False).numbered(rows), scores


def _write_tables(found: results.Results, dataset: Dataset) -> None:
    """The report comes last, and marks the run as finished."""
    write_table(found.run / files.SKIPPED, ("path", "reason"), dataset.skipped)
    write_candidates(found)
    Run(found.run, dataset.location).write_outputs()
