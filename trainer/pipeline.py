"""A run's stages, in order. Each is skipped if the run folder has its result."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from newkind.core.errors import UserError
from newkind.runs.files import MODEL
from newkind.runs.folder import RunFolder, RunRecord
from newkind.runs.results import Results
from newkind.runs.training_set import TrainingSet
from newkind.trainer import assembly
from newkind.trainer.config.loading import updated
from newkind.trainer.config.schema import Config
from newkind.trainer.finish import closing, outputs
from newkind.trainer.model.backbone import Tail
from newkind.trainer.model.network import Student
from newkind.trainer.prepare import auto, inputs, plan, saved
from newkind.trainer.prepare.sample import read_sample
from newkind.trainer.prepare.view_trial import View
from newkind.trainer.runtime import checkpoint
from newkind.trainer.runtime.claim import claimed
from newkind.trainer.runtime.distributed import World
from newkind.trainer.runtime.engine import init_distributed, naming_lost_contact
from newkind.trainer.runtime.metrics import Metrics

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    student: Student | None  # None in a quick look
    effect: closing.TrainingEffect | None  # None if it was not measured


def train(config: Config) -> None:
    """Train, or go on training, as one of the launcher's ranks or alone."""
    with naming_lost_contact(config.train.timeout_seconds):
        world = init_distributed(timeout_seconds=config.train.timeout_seconds)
        inputs.require_usable(config)
        folder = RunFolder(Path(config.output))
        world.on_main(folder.require_usable)
        dataset = inputs.open_shards(config.data)
        config = saved.recall(folder, config, world)
        groups = auto.choose_groups(config, dataset, world)
        data = inputs.open_training_set(config, dataset, groups, world.size)
        view = auto.choose_view(config, data, world)
        config = view.config
        fingerprints = inputs.fingerprints(data, view.backbone, world)

        with claimed(folder.path, world):
            run = folder.path
            record = world.on_main(lambda: saved.record_for(folder, config, fingerprints))
            effect = None
            if world.on_main(lambda: folder.is_finished):
                world.wait_for_main(lambda: outputs.add_missing_precisions(run, config, dataset))
            else:
                student, effect = learn(view, record, data, folder, world)
                world.wait_for_main(
                    lambda: outputs.publish(run, config, view.backbone, student, dataset)
                )
            world.wait_for_main(
                lambda: log.info(closing.last_lines(Results(run), effect, quick=config.is_quick))
            )


def learn(
    view: View, record: RunRecord, data: TrainingSet, folder: RunFolder, world: World
) -> Outcome:
    """From the images, or from the newest checkpoint, to the run's results."""
    asked = view.config
    prefix, tail = view.backbone
    resumed = checkpoint.newest(folder.path, world)
    feed = auto.choose_feed(asked, data, prefix, world, view.centre_tokens)
    if world.is_main and not resumed:
        log.info(plan.describe(view, data, feed, world))

    metrics = Metrics()
    port = asked.train.metrics_port if world.is_main else None
    with metrics.served(asked.train.metrics_host, port):
        feed.prepare(world)
        sample = read_sample(data, feed, tail, asked.train.seed, world)
        frozen = auto.choose_features(asked, data, sample, world)
        count = auto.count_classes(asked, data, frozen, world)
        if count:
            record = record.model_copy(update={"class_count": count})
        config = auto.resolve(asked, data, feed, frozen, count)
        world.on_main(lambda: saved.save(folder, asked, config, record))

        student = None
        if not config.is_quick:
            trainer = assembly.build_trainer(config, data, feed, tail, world, resumed or frozen)
            if trainer.step < trainer.total_steps:
                world.on_main(lambda: Results.withdraw(folder.path))  # left by a damaged checkpoint
                assembly.run_trainer(trainer, config, data, feed, metrics, resumed)
            student = trainer.student

    if not world.on_main(lambda: Results.exist(folder.path)):
        final = outputs.final_classifier(config, data, feed, frozen, tail, student, world)
        outputs.write_results(config, data, feed, final, record.class_count, world)
    effect = None
    if student is not None and config.objective.readout:  # which has sorted the frozen features
        clusters = len(data.clusters(config.model.classes))
        effect = world.wait_for_main(
            lambda: closing.training_effect(frozen, clusters, Results(folder.path))
        )
    return Outcome(student, effect)


def export(run: Path, overrides: dict[str, Any]) -> None:
    """Write a finished run's model folder again. Names are kept."""
    folder = RunFolder(run)
    config = saved.saved_config(folder)
    config = updated(config, {"data.shards": Results(folder.path).shards} | overrides)
    with folder.claimed():
        backbone = inputs.load_backbone(config.model)
        if backbone.prefix.fingerprint() != folder.record().inputs.backbone:
            raise UserError(
                f"{config.model.backbone} no longer has the weights that {run} was trained on. "
                "Give the earlier ones with --set model.backbone=FOLDER."
            )
        student = None if config.is_quick else _trained_student(folder, config, backbone.tail)
        dataset = inputs.open_shards(config.data)
        outputs.export_again(folder.path, config, backbone, student, dataset)
    log.info("Wrote %s.", folder.path / MODEL)


def _trained_student(folder: RunFolder, config: Config, pretrained: Tail) -> Student:
    last = checkpoint.newest(folder.path, World())
    if last is None or len(last.index.history) < config.train.epochs:
        raise UserError(f"{folder.path} lacks its last checkpoint. Run its training command again.")
    return assembly.restored_student(config, pretrained, last.weights())
