import gc
import multiprocessing
import multiprocessing.queues
import os
import signal
import sys

import numpy as np
import pytest
import torch

from newkind.core.errors import UserError
from newkind.trainer.data.prefetch import prefetched
from tests.processes import spawn, statuses

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="about Linux's signals and forks")
CPU = torch.device("cpu")
still_open = []


def worker_ids(count):
    return prefetched(lambda _: np.array(os.getpid()), range(count), workers=2, device=CPU)


def fail_with_the_loader_open():
    multiprocessing.set_start_method("fork", force=True)
    still_open.append(worker_ids(100))  # as a traceback keeps it
    next(still_open[0]), next(still_open[0])
    sys.exit(3)


@pytest.mark.slow
def test_a_job_that_fails_with_workers_running_exits():
    assert statuses(spawn(fail_with_the_loader_open), seconds=60) == [3]


@pytest.mark.slow
def test_an_abandoned_loader_stops_its_workers_while_its_pipes_are_open(monkeypatch):
    close, pipes_gone = multiprocessing.queues.Queue.close, []

    def watched(queue):
        pipes_gone.append(bool(queue._close) and not queue._close.still_active())
        close(queue)

    monkeypatch.setattr(multiprocessing.queues.Queue, "close", watched)
    cycle = [worker_ids(100)]
    cycle.append(cycle)  # as a traceback makes one
    next(cycle[0])
    del cycle
    gc.collect()
    assert set(pipes_gone) == {False}


def test_workers_outlive_a_schedulers_signal():
    ids = worker_ids(50)
    assert os.system(f"kill -{signal.SIGTERM.value} {next(ids)} {next(ids)}") == 0
    assert len(list(ids)) == 48


def test_a_full_shared_memory_is_explained(monkeypatch):
    def full(_tensor):
        raise RuntimeError("unable to allocate shared memory(shm): No space left on device")

    monkeypatch.setattr(torch.Tensor, "share_memory_", full)
    with pytest.raises(UserError, match="--shm-size"):
        next(worker_ids(4))
