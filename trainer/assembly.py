"""Putting a trainer together from the config: new, or as a checkpoint left it."""

import copy
import logging
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from newkind.runs.training_set import TrainingSet
from newkind.trainer.accuracy_log import accuracy_log
from newkind.trainer.cipr.regrouping import regroup
from newkind.trainer.config.schema import Config, ResolvedConfig
from newkind.trainer.data.feed import Feed
from newkind.trainer.memory.memory import build_memory
from newkind.trainer.model.backbone import Tail
from newkind.trainer.model.network import Student
from newkind.trainer.objective.terms import needs
from newkind.trainer.prepare import start
from newkind.trainer.prepare.auto import should_compile
from newkind.trainer.prepare.frozen import FrozenClustering
from newkind.trainer.runtime.checkpoint import Checkpoint, Checkpointer
from newkind.trainer.runtime.distributed import World
from newkind.trainer.runtime.engine import DeepSpeedEngine, Engine, is_launched
from newkind.trainer.runtime.metrics import Metrics, Monitor
from newkind.trainer.runtime.optimizer import make_optimizer, rate_share
from newkind.trainer.trainer import Trainer

log = logging.getLogger(__name__)


def build_trainer(
    config: ResolvedConfig,
    data: TrainingSet,
    feed: Feed,
    tail: Tail,
    world: World,
    origin: FrozenClustering | Checkpoint,
) -> Trainer:
    """`tail` is the pretrained one, and stays so: the student trains a copy."""
    if isinstance(origin, Checkpoint):
        student = restored_student(config, tail, origin.weights())
        trainer = _trainer(config, data, feed, student, world)
        trainer.load_state_dict(origin.state(feed.rows, world), origin.index.step)
        log.info("Resuming at step %d of %d.", trainer.step, trainer.total_steps)
        return trainer

    count = len(data.clusters(config.model.classes))
    objective = config.objective
    prototypes = world.wait_for_main(
        lambda: start.first_prototypes(
            origin, count, objective, config.train.seed, later_round=data.previous is not None
        )
    )
    trainer = _trainer(config, data, feed, _student(config, tail, prototypes), world)
    if objective.is_anchored:
        trainer.memory.set_prior(world.wait_for_main(lambda: start.anchored_sizes(origin, count)))
    regroup(trainer, data, feed)
    start.fill_banks(trainer.memory, trainer.student, feed, world)
    return trainer


def run_trainer(
    trainer: Trainer,
    config: ResolvedConfig,
    data: TrainingSet,
    feed: Feed,
    metrics: Metrics,
    resumed: Checkpoint | None,
) -> None:
    """Train to the last step, with checkpoints and metrics in the run folder."""
    run = Path(config.output).expanduser()
    world = trainer.world
    train = config.train
    checkpoints = Checkpointer(
        run,
        world,
        zero_stage=trainer.engine.zero_stage,
        seconds=train.checkpoint_seconds,
        keep=train.keep_checkpoints,
    )
    history = resumed.index.history if resumed else []
    monitor = Monitor(metrics, trainer.stats, train, history, run if world.is_main else None)
    metrics.describe(trainer.total_steps, len(trainer.student.classifier.weight), checkpoints.age)
    accuracy = accuracy_log(config.evaluation.truth, data, feed, trainer.student, world)

    def after_epoch() -> dict[str, float | None]:
        regroup(trainer, data, feed)
        return accuracy()

    if not resumed:
        checkpoints.save(0, trainer.state_dict(), history)
    steps = range(trainer.step, trainer.total_steps)
    if should_compile(config, world.device, len(steps)):
        log.info("Compiling the step, which makes the first ones slow.")
        trainer.capture()
    trainer.train(feed.batches(steps), monitor, checkpoints, after_epoch)


def restored_student(config: Config, tail: Tail, weights: dict[str, Tensor]) -> Student:
    student = _student(config, tail, weights["classifier.weight"])
    student.load_state_dict(weights)
    return student


def _student(config: Config, tail: Tail, prototypes: Tensor) -> Student:
    with torch.random.fork_rng(devices=[]):  # the only use of torch's global generator
        torch.default_generator.manual_seed(config.train.seed)
        return Student(
            copy.deepcopy(tail),
            prototypes,
            hidden=int(config.model.hidden_size),
            projection=config.model.projection_size,
            debiased=needs(config.objective, "debiased_head"),
        )


def _trainer(
    config: ResolvedConfig, data: TrainingSet, feed: Feed, student: Student, world: World
) -> Trainer:
    train = config.train
    device = world.device
    clusters = data.clusters(config.model.classes)[: len(student.classifier.weight)]
    owned = torch.from_numpy(feed.rows).to(device)
    return Trainer(
        _engine(config, student.to(device)),
        config.objective,
        build_memory(
            config.objective,
            student,
            owned,
            world,
            queue=needs(config.objective, "queue"),
            banks=needs(config.objective, "banks"),
            groups=None if data.groups is None else torch.from_numpy(data.groups).to(device),
        ),
        world,
        is_new=torch.tensor([cluster.status == "new" for cluster in clusters], device=device),
        seed=train.seed,
        epochs=train.epochs,
        steps_per_epoch=len(data.rows) // train.batch_size,
        schedule=partial(
            rate_share, final_share=train.final_rate_share, warm_restarts=train.warm_restarts
        ),
    )


def _engine(config: ResolvedConfig, student: Student) -> Engine:
    train = config.train
    optimizer = make_optimizer(
        student,
        head_rate=train.learning_rate,
        backbone_rate=train.backbone_learning_rate,
        momentum=train.momentum,
        weight_decay=train.weight_decay,
    )
    bf16 = train.precision == "bf16"
    clip = train.max_gradient_norm
    if not is_launched():
        return Engine(student, optimizer, bf16=bf16, clip=clip)
    return DeepSpeedEngine(
        student,
        optimizer,
        bf16=bf16,
        clip=clip,
        batch_size=train.batch_size,
        overrides=config.deepspeed,
    )
