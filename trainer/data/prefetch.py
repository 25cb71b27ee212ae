"""Preparing arrays in worker processes, ahead of the device that needs them."""

import signal
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from newkind.core.errors import UserError

T = TypeVar("T")


def prefetched(
    prepare: Callable[[T], Any], jobs: Sequence[T], *, workers: int, device: torch.device
) -> Iterator[Tensor]:
    """`prepare(job)` for each job, in order and on the device. With no workers, it runs here."""
    loader = DataLoader(
        _Jobs(prepare, jobs),
        batch_size=None,
        num_workers=min(workers, len(jobs)),
        pin_memory=device.type == "cuda",
        worker_init_fn=_leave_stopping_to_the_parent,
    )
    for prepared in loader:
        if isinstance(prepared, Exception):
            raise prepared
        yield prepared.to(device, non_blocking=True)


class _Jobs(Dataset[Any], Generic[T]):
    def __init__(self, prepare: Callable[[T], Any], jobs: Sequence[T]) -> None:
        self._prepare, self._jobs = prepare, jobs

    def __len__(self) -> int:
        return len(self._jobs)

    def __getitem__(self, index: int) -> Any:
        try:
            return self._prepare(self._jobs[index])
        except (UserError, OSError) as error:
            return error  # DataLoader would put a traceback into the message


def _leave_stopping_to_the_parent(_worker: int) -> None:
    """Schedulers signal every process of a job, and a dead worker would break the last step."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
