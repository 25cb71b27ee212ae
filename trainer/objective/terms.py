"""The table of loss terms. An entry here gets a weight, logging and the global batch."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from ..memory.recall import Recall
from ..model.network import Outputs
from . import amend, degcd, simgcd
from .settings import Settings

Need = Literal["queue", "banks", "debiased_head", "groups"]


@dataclass(frozen=True)
class Step:
    """All that a term may read. Tensors cover the batch of all ranks together."""

    outputs: Outputs
    labels: Tensor  # [B], -1 where unknown
    prototypes: Tensor  # [K, D] unit length
    recall: Recall
    settings: Settings
    seed: int
    number: int
    progress: float  # from 0 to 1 over the run


@dataclass(frozen=True)
class Term:
    loss: Callable[[Step], Tensor]
    needs: tuple[Need, ...] = ()
    ramped: bool = False  # its weight grows from 0 over the run


def _distillation(step: Step) -> Tensor:
    settings = step.settings
    share = settings.teacher_warmup_share
    warmth = (1 + math.cos(math.pi * step.progress / share)) / 2 if step.progress < share else 0.0
    start, end = settings.teacher_temperature_start, settings.teacher_temperature
    return simgcd.distillation(
        step.outputs.cosines,
        student_temp=settings.student_temperature,
        teacher_temp=end + warmth * (start - end),
    )


def _entropy(step: Step) -> Tensor:
    return simgcd.negative_entropy(
        step.recall.batch_mean, step.recall.running_mean, step.recall.prior
    )


def _cross_entropy(step: Step) -> Tensor:
    temp = step.settings.student_temperature
    return simgcd.cross_entropy(step.outputs.cosines, step.labels, temp=temp)


def _contrastive(step: Step) -> Tensor:
    return simgcd.contrastive(step.outputs.projections, temp=step.settings.contrastive_temperature)


def _supervised_contrastive(step: Step) -> Tensor:
    temp = step.settings.supervised_temperature
    return simgcd.supervised_contrastive(step.outputs.projections, step.labels, temp=temp)


def _neighbour(step: Step) -> Tensor:
    if step.recall.queue_neighbours is None:  # the queue is still filling
        return _contrastive(step)
    return amend.neighbour_contrastive(
        step.outputs.projections,
        *step.recall.queue_neighbours,
        temp=step.settings.neighbour_temperature,
        expanded_weight=step.settings.expanded_weight,
    )


def _margin(step: Step) -> Tensor:
    return amend.adaptive_margin(step.prototypes)


def _semantic_calibration(step: Step) -> Tensor:
    assert step.recall.neighbourhood is not None
    return degcd.semantic_calibration(
        step.outputs.cosines, step.recall.neighbourhood, temp=step.settings.student_temperature
    )


def _debiased_contrastive(step: Step) -> Tensor:
    return degcd.debiased_contrastive(
        step.outputs.cosines,
        step.outputs.debiased_cosines,
        alpha=degcd.mixing_factor(beta=step.settings.mixing_beta, seed=step.seed, step=step.number),
        temp=step.settings.debiased_temperature,
    )


def _alignment(step: Step) -> Tensor:
    return degcd.alignment(
        step.outputs.debiased_cosines,
        step.labels,
        temp=step.settings.debiased_temperature,
        threshold=step.settings.alignment_threshold,
    )


def _cluster_contrastive(step: Step) -> Tensor:
    """CiPR (Hao et al., 2024): images that the hierarchy put together count as one class."""
    assert step.recall.groups is not None
    temp = step.settings.cluster_temperature
    return simgcd.supervised_contrastive(step.outputs.projections, step.recall.groups, temp=temp)


TERMS = {
    "distillation": Term(_distillation),
    "entropy": Term(_entropy),
    "cross_entropy": Term(_cross_entropy),
    "contrastive": Term(_contrastive),
    "supervised_contrastive": Term(_supervised_contrastive),
    "neighbour": Term(_neighbour, needs=("queue",)),
    "margin": Term(_margin),
    "semantic_calibration": Term(_semantic_calibration, ("banks", "debiased_head"), ramped=True),
    "debiased_contrastive": Term(_debiased_contrastive, ("debiased_head",), ramped=True),
    "alignment": Term(_alignment, ("debiased_head",), ramped=True),
    "cluster_contrastive": Term(_cluster_contrastive, needs=("groups",)),
}


def active(settings: Settings) -> dict[str, Term]:
    return {name: term for name, term in TERMS.items() if settings.weights.get(name)}


def needs(settings: Settings, need: Need) -> bool:
    return any(need in term.needs for term in active(settings).values())


def evaluate(step: Step) -> dict[str, Tensor]:
    """The weighted sum as `loss`, and each active term before weighting."""
    values, total = {}, step.prototypes.new_zeros(())
    for name, term in active(step.settings).items():
        values[name] = term.loss(step)
        weight = step.settings.weights[name] * (step.progress if term.ramped else 1.0)
        total = total + weight * values[name]
    return {"loss": total, **values}
