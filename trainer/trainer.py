"""The training loop, a step on the global batch, and the state that the steps build up."""

import logging
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from newkind.core.errors import UserError
from newkind.core.progress import progress
from newkind.trainer.config.objective import Objective
from newkind.trainer.data.feed import Batch, to_device
from newkind.trainer.memory.memory import Memory
from newkind.trainer.model.network import Outputs
from newkind.trainer.objective import terms
from newkind.trainer.objective.lookup import Lookup
from newkind.trainer.runtime.capture import captured
from newkind.trainer.runtime.checkpoint import Checkpointer, prefixed, under
from newkind.trainer.runtime.distributed import World
from newkind.trainer.runtime.engine import Engine
from newkind.trainer.runtime.epoch_stats import EpochStats
from newkind.trainer.runtime.metrics import Monitor
from newkind.trainer.runtime.signals import Stopped, stop_requests

log = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self,
        engine: Engine,
        objective: Objective,
        memory: Memory,
        world: World,
        *,
        is_new: Tensor,
        seed: int,
        epochs: int,
        steps_per_epoch: int,
        schedule: Callable[[float], float],
    ) -> None:
        """is_new: [K], for each prototype. `schedule` maps progress to a share of the rate."""
        self.engine = engine
        self.student = engine.student
        self.objective = objective
        self.memory = memory
        self.world = world
        self.step = 0
        self.total_steps = epochs * steps_per_epoch
        self._seed = seed
        self._schedule = schedule
        self._steps_per_epoch = steps_per_epoch
        self.stats = EpochStats(["loss", *terms.active(objective)], is_new)
        self._captured_losses: Callable[..., dict[str, Tensor]] | None = None
        engine.load_momenta({})

    def capture(self) -> None:
        """From now on, run the student and the loss as a compiled graph each."""
        student, device = self.student, self.world.device
        # In place, since DeepSpeed must go on calling the module that it was given.
        student.forward = captured(student.forward, "model", device)  # type: ignore[method-assign]
        self._captured_losses = captured(self._losses, "loss", device)

    def train(
        self,
        batches: Iterator[Batch],
        monitor: Monitor,
        checkpoints: Checkpointer,
        after_epoch: Callable[[], dict[str, float | None]],
    ) -> None:
        """Go from this step to the last. What `after_epoch` returns is logged, and nothing else."""
        with (
            stop_requests() as stop_requested,
            progress("Training", self.total_steps, self.step) as task,
        ):
            for batch in monitor.waiting_for(batches):
                _, (stop, due) = self.train_step(batch, stop_requested.is_set(), checkpoints.is_due)
                monitor.after_step(self.step)
                task.advance()

                if self.step % self._steps_per_epoch == 0:
                    monitor.after_epoch(self.step, after_epoch())
                    self.stats.reset()
                if stop or due or self.step == self.total_steps:
                    checkpoints.save(self.step, self.state_dict(), monitor.history)
                if stop:
                    log.info("Stopped at step %d. The same command goes on from there.", self.step)
                    raise Stopped

    def train_step(self, batch: Batch, *flags: bool) -> tuple[dict[str, Tensor], list[bool]]:
        """Run one update. Every rank computes the loss of the whole batch.

        Returns:
            The loss terms, on the device and valid until the next step; and for each flag whether
            some rank raised it. The flags travel with the finite check, so a step waits for the
            device only once.
        """
        losses = self._losses
        done = self.step / self.total_steps
        schedule = terms.schedule(self.objective, seed=self._seed, step=self.step, progress=done)
        if self._captured_losses:
            torch.compiler.cudagraph_mark_step_begin()
            if not self.memory.is_filling:  # those few steps are not worth a graph of their own
                losses = self._captured_losses
                schedule = terms.Schedule(*to_device(np.array(schedule, "f4"), self.world.device))

        outputs, ids, labels, weights = self._gather(self.engine.forward(batch.tokens), batch)
        if self.memory.banks:
            self.memory.banks.turn_to(self.step)
        lookup = self.memory.lookup(outputs, ids, weights)
        values = losses(outputs, labels, lookup, schedule)
        self.engine.backward(values["loss"])
        values = {name: value.detach() for name, value in values.items()}

        diverged, *raised = self.world.any(~values["loss"].isfinite(), *flags)
        if diverged:
            raise _divergence(values, self.step)
        self.engine.set_rate_share(self._schedule(done))
        self.engine.step()

        own = slice(self.world.rank * len(batch.ids), (self.world.rank + 1) * len(batch.ids))
        self.memory.update(lookup, outputs, ids, own)
        logits = outputs.cosines[0].detach() / self.objective.student_temperature
        self.stats.add(values, logits.softmax(dim=-1), labels)
        self.step += 1
        return values, raised

    def state_dict(self) -> dict[str, Tensor]:
        """All that the next step depends on. `bank.*` holds this rank's rows alone."""
        banks = self.memory.banks
        return (
            prefixed("student", self.student.state_dict())
            | prefixed("momentum", self.engine.momenta())
            | prefixed("memory", self.memory.shared_state())
            | prefixed("epoch_stats", self.stats.state)
            | prefixed("bank", banks.state() | {"ids": banks.ids} if banks else {})
        )

    def load_state_dict(self, state: dict[str, Tensor], step: int) -> None:
        """Load all but the weights, which ZeRO needs before the engine starts."""
        self.engine.load_momenta(under("momentum", state))
        self.memory.load_shared_state(under("memory", state))
        for name, tensor in under("epoch_stats", state).items():
            self.stats.state[name].copy_(tensor)
        banks = self.memory.banks
        if banks:
            rows = {name: rows.to(self.world.device) for name, rows in under("bank", state).items()}
            banks.load(rows.pop("ids"), rows)
        self.step = step

    def _losses(
        self, outputs: Outputs, labels: Tensor, lookup: Lookup, schedule: terms.Schedule
    ) -> dict[str, Tensor]:
        prototypes = self.student.classifier.prototypes
        return terms.evaluate(
            terms.LossInputs(outputs, labels, prototypes, lookup, self.objective, schedule)
        )

    def _gather(self, outputs: Outputs, batch: Batch) -> tuple[Outputs, Tensor, Tensor, Tensor]:
        """Join all ranks' shares, in as few messages as the types allow."""
        if self.world.size == 1:
            return outputs, batch.ids, batch.labels, batch.weights
        floats = [*outputs, batch.weights.expand(2, -1)[..., None]]
        joined = self.world.gather_with_grad(torch.cat(floats, dim=-1), dim=1)
        *heads, weights = joined.split([part.shape[-1] for part in floats], dim=-1)
        ids, labels = self.world.gather_with_grad(torch.stack([batch.ids, batch.labels]), dim=1)
        return Outputs(*heads), ids, labels, weights[0, :, 0].detach()


def _divergence(values: dict[str, Tensor], step: int) -> UserError:
    names = ", ".join(name for name, value in values.items() if not value.isfinite())
    return UserError(
        f"The loss is not finite at step {step} ({names or 'on another rank'}). "
        "Training stopped before the update, and the checkpoints are intact. Train into a new "
        "folder with a lower train.learning_rate or train.backbone_learning_rate."
    )
