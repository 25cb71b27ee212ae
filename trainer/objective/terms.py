"""The table of loss terms. An entry here gets a weight, logging and the global batch.

Together they compile into one graph, so no term may branch on a tensor's values, or select by them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from torch import Tensor

from newkind.trainer.config.objective import Objective
from newkind.trainer.model.network import Outputs
from newkind.trainer.objective import amend, degcd, simgcd
from newkind.trainer.objective.lookup import Lookup

Need = Literal["queue", "banks", "debiased_head", "clusters"]


class Schedule(NamedTuple):
    """The numbers that change with the step. A compiled step gets them as tensors."""

    ramp: float | Tensor  # from 0 to 1 over the run
    teacher_temperature: float | Tensor
    mixing: float | Tensor


def schedule(objective: Objective, *, seed: int, step: int, progress: float) -> Schedule:
    """`progress` goes from 0 to 1 over the run."""
    mixing = degcd.mixing_factor(beta=objective.mixing_beta, seed=seed, step=step)
    return Schedule(
        ramp=progress if objective.ramp else 1.0,
        teacher_temperature=_teacher_temperature(objective, progress),
        mixing=min(mixing, 1.0) if objective.clamp_mixing else mixing,
    )


def _teacher_temperature(objective: Objective, progress: float) -> float:
    """It falls along a cosine during the warm-up, and then stays."""
    final = objective.teacher_temperature
    if progress >= objective.teacher_warmup_share:
        return final
    remaining = (1 + math.cos(math.pi * progress / objective.teacher_warmup_share)) / 2
    return final + remaining * (objective.teacher_temperature_start - final)


@dataclass(frozen=True)
class LossInputs:
    """All that a term may read. Tensors cover the batch of all ranks together."""

    outputs: Outputs
    labels: Tensor  # [B], -1 where unknown
    prototypes: Tensor  # [K, D] unit length
    lookup: Lookup
    objective: Objective
    schedule: Schedule


@dataclass(frozen=True)
class Term:
    loss: Callable[[LossInputs], Tensor]
    needs: tuple[Need, ...] = ()
    ramped: bool = False  # its weight grows from 0 over the run


def _distillation(step: LossInputs) -> Tensor:
    return simgcd.distillation(
        step.outputs.cosines,
        student_temp=step.objective.student_temperature,
        teacher_temp=step.schedule.teacher_temperature,
    )


def _entropy(step: LossInputs) -> Tensor:
    return simgcd.negative_entropy(
        step.lookup.batch_mean, step.lookup.running_mean, step.lookup.prior
    )


def _cross_entropy(step: LossInputs) -> Tensor:
    temp = step.objective.student_temperature
    return simgcd.cross_entropy(step.outputs.cosines, step.labels, temp=temp)


def _contrastive(step: LossInputs) -> Tensor:
    return simgcd.contrastive(step.outputs.projections, temp=step.objective.contrastive_temperature)


def _supervised_contrastive(step: LossInputs) -> Tensor:
    temp = step.objective.supervised_temperature
    return simgcd.supervised_contrastive(step.outputs.projections, step.labels, temp=temp)


def _neighbour(step: LossInputs) -> Tensor:
    if step.lookup.queue_neighbours is None:  # the queue is still filling
        return _contrastive(step)
    return amend.neighbour_contrastive(
        step.outputs.projections,
        *step.lookup.queue_neighbours,
        temp=step.objective.neighbour_temperature,
        expanded_weight=step.objective.expanded_weight,
    )


def _margin(step: LossInputs) -> Tensor:
    return amend.adaptive_margin(step.prototypes)


def _semantic_calibration(step: LossInputs) -> Tensor:
    assert step.lookup.neighbourhood is not None
    return degcd.semantic_calibration(
        step.outputs.cosines,
        step.lookup.neighbourhood,
        temp=step.objective.student_temperature,
        forward=step.objective.forward_calibration,
    )


def _debiased_contrastive(step: LossInputs) -> Tensor:
    return degcd.debiased_contrastive(
        step.outputs.cosines,
        step.outputs.debiased_cosines,
        alpha=step.schedule.mixing,
        temp=step.objective.debiased_temperature,
        on_logits=step.objective.contrast_on_logits,
    )


def _alignment(step: LossInputs) -> Tensor:
    return degcd.alignment(
        step.outputs.debiased_cosines,
        step.labels if step.objective.align_to_labels else None,
        temp=step.objective.debiased_temperature,
        threshold=step.objective.alignment_threshold,
    )


def _cluster_contrastive(step: LossInputs) -> Tensor:
    """CiPR (Hao et al., 2024): images that the hierarchy put together count as one class."""
    assert step.lookup.clusters is not None
    temp = step.objective.cluster_temperature
    return simgcd.supervised_contrastive(step.outputs.projections, step.lookup.clusters, temp=temp)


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
    "cluster_contrastive": Term(_cluster_contrastive, needs=("clusters",)),
}


def active(objective: Objective) -> dict[str, Term]:
    return {name: term for name, term in TERMS.items() if objective.weights.get(name)}


def needs(objective: Objective, need: Need) -> bool:
    return any(need in term.needs for term in active(objective).values())


def evaluate(step: LossInputs) -> dict[str, Tensor]:
    """The weighted sum as `loss`, and each active term before weighting."""
    values = {}
    total = step.prototypes.new_zeros(())
    for name, term in active(step.objective).items():
        values[name] = term.loss(step)
        weight = step.objective.weights[name] * (step.schedule.ramp if term.ramped else 1.0)
        total = total + weight * values[name]
    return {"loss": total, **values}
