"""Preparing tensors in worker processes, ahead of the device that needs them."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from newkind.core.errors import UserError
from newkind.core.parallel import read_ahead

T = TypeVar("T")

# Out of the garbage collector's reach, which would close their pipes before the workers are told.
_running: set[Iterator[Tensor | Exception]] = set()


def prefetched(
    prepare: Callable[[T], np.ndarray], jobs: Iterable[T], *, workers: int, device: torch.device
) -> Iterator[Tensor]:
    """`prepare(job)` for each job, in order and on the device. With no workers, it runs here.

    A thread reads the jobs, so that their order does not depend on the number of workers.
    """
    loader = DataLoader(
        _Prepared(prepare),
        sampler=read_ahead(jobs, 2),
        batch_size=None,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        worker_init_fn=_leave_stopping_to_the_parent,
    )
    batches = iter(loader)
    _running.add(batches)
    try:
        for prepared in batches:
            if isinstance(prepared, Exception):
                raise prepared
            yield prepared.to(device, non_blocking=True)
    finally:
        _running.remove(batches)
        del batches  # or a traceback would keep the workers


class _Prepared(Dataset[Tensor | Exception]):
    def __init__(self, prepare: Callable[[Any], np.ndarray]) -> None:
        self._prepare = prepare

    def __getitem__(self, job: Any) -> Tensor | Exception:
        try:
            tensor = torch.from_numpy(self._prepare(job))
            return _shared(tensor) if torch.utils.data.get_worker_info() else tensor
        except (UserError, OSError) as error:
            return error  # DataLoader would put a traceback into the message


def _shared(tensor: Tensor) -> Tensor:
    """Left to the queue's own thread, a failure here would lose the batch, and the job hang."""
    try:
        return tensor.share_memory_()
    except RuntimeError as error:
        raise UserError(
            f"The loader's workers have run out of shared memory ({error}). Make /dev/shm larger "
            "(docker run --shm-size), or lower data.workers."
        ) from error


def _leave_stopping_to_the_parent(_worker: int) -> None:
    """Schedulers signal every process of a job, and a dead worker would break the last step.

    The parent's own SIGTERM still counts: Python sends it at exit, and then waits for ever.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if not hasattr(signal, "sigwaitinfo"):
        return
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def obey_the_parent() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
            pass
        os._exit(0)

    threading.Thread(target=obey_the_parent, daemon=True).start()
