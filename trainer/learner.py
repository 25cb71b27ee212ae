"""One training step on the global batch, and the state that the steps build up."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .engine import Engine
from .memory.banks import Banks
from .memory.queue import Queue
from .memory.recall import Memory
from .model.network import Outputs
from .objective import terms
from .objective.settings import Settings
from .objective.terms import Step
from .ranks import Ranks
from .tally import Tally


@dataclass(frozen=True)
class Batch:
    """One rank's share of a step."""

    tokens: Tensor  # [2, b, T, D]
    ids: Tensor  # [b]
    labels: Tensor  # [b], -1 where unknown
    weights: Tensor  # [b], the inverse of each image's chance to be drawn


@dataclass(frozen=True)
class Pending:
    """A step whose gradients are ready."""

    terms: dict[str, Tensor]
    step: Step
    ids: Tensor
    weights: Tensor


class Learner:
    def __init__(
        self,
        engine: Engine,
        settings: Settings,
        ranks: Ranks,
        *,
        owned: Tensor,
        is_new: Tensor,
        seed: int,
        total_steps: int,
        rate_share: Callable[[float], float],
    ) -> None:
        """owned: the ids of this rank's images, ascending; is_new: [K], for each prototype."""
        self.engine, self.student, self.settings, self.ranks = (
            engine,
            engine.student,
            settings,
            ranks,
        )
        self._seed, self._rate_share = seed, rate_share
        self.step, self.total_steps = 0, total_steps
        self.tally = Tally(["loss", *terms.active(settings)], is_new)

        classes, width = self.student.classifier.weight.shape
        queue = banks = None
        if terms.needs(settings, "queue"):
            queue = Queue(settings.queue_rows, self.student.projection_size, ranks.device)
        if terms.needs(settings, "banks"):
            banks = Banks(owned, width, classes, momentum=settings.bank_momentum, ranks=ranks)
        self.memory = Memory(settings, classes, ranks.device, queue=queue, banks=banks)

    def backward(self, batch: Batch) -> Pending:
        """Compute the loss and its gradients, changing nothing else. Every rank gets that loss."""
        outputs, ids, labels, weights = self._global(self.engine.forward(batch.tokens), batch)
        step = Step(
            outputs,
            labels,
            self.student.classifier.prototypes,
            self.memory.recall(outputs, ids, weights),
            self.settings,
            seed=self._seed,
            number=self.step,
            progress=self.step / self.total_steps,
        )
        values = terms.evaluate(step)
        self.engine.backward(values["loss"])
        return Pending({name: value.detach() for name, value in values.items()}, step, ids, weights)

    def update(self, pending: Pending) -> None:
        step = pending.step
        self.engine.set_rate_share(self._rate_share(step.progress))
        self.engine.step()

        share = len(pending.ids) // self.ranks.size
        own = slice(self.ranks.rank * share, (self.ranks.rank + 1) * share)
        self.memory.remember(step.recall, step.outputs, pending.ids, own)
        logits = step.outputs.cosines[0].detach() / self.settings.student_temperature
        self.tally.add(pending.terms, logits.softmax(dim=-1), step.labels, pending.weights)
        self.step += 1

    def end_epoch(self) -> None:
        self.memory.prior.follow(self.tally.sizes())
        self.tally.reset()

    def _global(self, outputs: Outputs, batch: Batch) -> tuple[Outputs, Tensor, Tensor, Tensor]:
        """Join all ranks' shares, in as few messages as the types allow."""
        if self.ranks.size == 1:
            return outputs, batch.ids, batch.labels, batch.weights
        floats = [*outputs, batch.weights.expand(2, -1)[..., None]]
        joined = self.ranks.join(torch.cat(floats, dim=-1), dim=1)
        *heads, weights = joined.split([part.shape[-1] for part in floats], dim=-1)
        ids, labels = self.ranks.join(torch.stack([batch.ids, batch.labels]), dim=1)
        return Outputs(*heads), ids, labels, weights[0, :, 0].detach()
