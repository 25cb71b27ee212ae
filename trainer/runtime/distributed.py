"""The processes of one job, and what passes between them. One process needs no group."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from newkind.core.errors import UserError

T = TypeVar("T")

HEARTBEAT_SECONDS = 1.0


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def all_gather(self, tensor: Tensor) -> Tensor:
        """Every rank's tensor, all of one shape, along a new first dimension. No gradient."""
        if self.size == 1:
            return tensor.detach()[None]
        stacked = tensor.new_empty(self.size, *tensor.shape)
        dist.all_gather(list(stacked.unbind()), tensor.detach().contiguous())
        return stacked

    def gather_with_grad(self, tensor: Tensor, dim: int = 0) -> Tensor:
        """Every rank's part of the batch, end to end, for a loss that all ranks compute in full.

        Gradient flows to this rank's part alone, so the backward pass sends nothing. It is
        multiplied by the number of ranks, because the engine averages what should be summed.
        """
        if self.size == 1:
            return tensor
        parts = list(self.all_gather(tensor).unbind())
        own = tensor.clone()
        parts[self.rank] = own
        if own.requires_grad:
            own.register_hook(lambda gradient: gradient * self.size)
        return torch.cat(parts, dim)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Add up over the ranks, in place."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def all_gather_object(self, value: T) -> list[T]:
        """Every rank's small Python value. It also makes the ranks wait for each other."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def on_each(self, work: Callable[[], T]) -> list[T]:
        """Every rank's result. A `UserError` or `OSError` on one rank is raised on them all."""
        outcome: Any
        try:
            outcome = work()
        except (UserError, OSError) as error:
            outcome = error
        outcomes = self.all_gather_object(outcome)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return outcomes

    def on_main(self, work: Callable[[], T]) -> T:
        """Do something on the first rank, and give its result or its error to all."""
        result: Any = self.on_each(work if self.is_main else lambda: None)[0]
        return result

    def wait_for_main(self, work: Callable[[], T]) -> T:
        """`on_main` for work that may outlast the timeout. Others wait while that rank lives."""
        if self.size == 1:
            return work()
        if not self.is_main:
            list(self.in_lockstep([]))
            return self.on_main(work)
        done = threading.Event()

        def beat() -> None:
            beats = iter(lambda: done.wait(HEARTBEAT_SECONDS), True)
            list(self.in_lockstep(beats))

        def with_heartbeat() -> T:
            with ThreadPoolExecutor(1) as pool:
                beating = pool.submit(beat)
                try:
                    return work()
                finally:
                    done.set()
                    beating.result()

        return self.on_main(with_heartbeat)

    def in_lockstep(self, items: Iterable[T]) -> Iterator[T]:
        """Go through long work of unequal length, meeting after each item.

        A rank with little to do would otherwise wait in one collective until it timed out.
        """
        for item in items:
            yield item
            self.any(True)
        while self.any(False)[0]:
            pass

    def any(self, *flags: bool | Tensor) -> list[bool]:
        """For each flag, whether it is true on some rank. The host waits for the device here."""
        on_device = [torch.as_tensor(flag).to(self.device, non_blocking=True) for flag in flags]
        counts = self.all_reduce(torch.stack(on_device).int())
        return [count > 0 for count in counts.tolist()]
