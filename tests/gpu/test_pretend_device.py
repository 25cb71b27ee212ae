"""The GPU's branches of a whole run, on a pretend device."""

import pytest
import torch

from newkind.runs.results import Results
from newkind.trainer.config.loading import build_config
from newkind.trainer.finish import outputs
from newkind.trainer.pipeline import train
from newkind.trainer.trainer import Trainer
from tests.gpu.pretend import pretend_gpu
from tests.tiny import settings

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:'pin_memory' argument")]
MOST_OPERATIONS = 900  # in a step, with the plain top-k in place of the kernel


def test_it_refuses_and_counts_what_a_device_would():
    with pretend_gpu() as gpu:
        there, here = torch.ones(3, device="cuda"), torch.ones(3)
        for mistake in (lambda: there + here, there.numpy, lambda: here[there.long()]):
            with pytest.raises((RuntimeError, TypeError), match="device"):
                mistake()
        assert (there * 2).is_cuda and not gpu.waits
        there.sum().item(), there[there > 0], there.cpu(), here.to("cuda"), there.tolist()
        assert gpu.waits.total() == 5


@pytest.mark.parametrize(
    ("free_bytes", "more"),
    [
        (2**40, {"model__classes": "auto"}),
        (0, {"objective__recipe": "degcd-cipr"}),
        (0, {"data__cached_views": 0}),
    ],
    ids=["cache on the device", "cache on the disk", "streaming"],
)
def test_a_run_keeps_its_devices_apart_and_a_step_waits_once(
    free_bytes, more, shards, backbone, tmp_path, monkeypatch
):
    steps, train_step = [], Trainer.train_step

    def counted(*arguments):
        operations, waits = gpu.operations, gpu.waits.copy()
        result = train_step(*arguments)
        steps.append((gpu.operations - operations, gpu.waits - waits))
        return result

    monkeypatch.setattr(Trainer, "train_step", counted)
    monkeypatch.setattr(outputs, "publish", lambda *_: None)
    more |= {"train__epochs": 1, "data__workers": 0, "data__cache": str(tmp_path / "cache")}
    with pretend_gpu(free_bytes) as gpu:
        train(build_config({}, settings(shards, backbone, tmp_path / "run", **more)))
    assert Results.exist(tmp_path / "run")
    operations, waits = steps[-1]
    print(operations, waits)
    assert waits == {"distributed.any": 1} and 100 < operations < MOST_OPERATIONS
