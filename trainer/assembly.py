"""Putting a learner together from the config: new, or as a checkpoint left it."""

from functools import partial

import torch
from torch import Tensor

from .checkpoint import Checkpoint
from .config import Config
from .engine import DeepSpeedEngine, Engine, is_launched
from .job import Job
from .learner import Learner
from .model.backbone import Tail
from .model.network import Student
from .objective.terms import needs
from .optimiser import make_optimiser, rate_share
from .regrouping import regroup
from .start import Start


def new_learner(job: Job, start: Start) -> Learner:
    clusters = job.roster.clusters(int(job.config.model.classes))
    learner = _learner(job, _student(job.config, job.tail, start.prototypes(len(clusters))))
    if job.config.objective.prior_power:
        learner.memory.expect(start.sizes(len(clusters)))
    if learner.memory.prior.power:
        job.progress.say("The classes look unequal, so the clusters' sizes are left free.")
    regroup(job, learner)
    start.fill_banks(learner)
    return learner


def restored_learner(job: Job, checkpoint: Checkpoint) -> Learner:
    learner = _learner(job, restored_student(job.config, job.tail, checkpoint))
    checkpoint.restore(learner)
    return learner


def restored_student(config: Config, tail: Tail, checkpoint: Checkpoint) -> Student:
    weights = checkpoint.weights()
    student = _student(config, tail, weights["classifier.weight"])
    student.load_state_dict(weights)
    return student


def _student(config: Config, tail: Tail, prototypes: Tensor) -> Student:
    with torch.random.fork_rng(devices=[]):  # the only use of torch's global generator
        torch.default_generator.manual_seed(config.train.seed)
        return Student(
            tail,
            prototypes,
            hidden=int(config.model.hidden_size),
            projection=config.model.projection_size,
            debiased=needs(config.objective, "debiased_head"),
        )


def _learner(job: Job, student: Student) -> Learner:
    config, device = job.config, job.ranks.device
    train = config.train
    optimiser = make_optimiser(
        student.to(device),
        head_rate=train.learning_rate,
        backbone_rate=train.backbone_learning_rate,
        momentum=train.momentum,
        weight_decay=train.weight_decay,
    )
    bf16, clip = train.precision == "bf16", train.max_gradient_norm
    engine = (
        DeepSpeedEngine(
            student,
            optimiser,
            bf16=bf16,
            clip=clip,
            batch_size=train.batch_size,
            overrides=config.deepspeed,
        )
        if is_launched()
        else Engine(student, optimiser, bf16=bf16, clip=clip)
    )
    clusters = job.roster.clusters(int(config.model.classes))
    return Learner(
        engine,
        config.objective,
        job.ranks,
        owned=torch.from_numpy(job.rows).to(device),
        is_new=torch.tensor([cluster.status == "new" for cluster in clusters], device=device),
        seed=train.seed,
        total_steps=train.epochs * job.steps_per_epoch,
        rate_share=partial(
            rate_share, final_share=train.final_rate_share, warm_restarts=train.warm_restarts
        ),
    )
