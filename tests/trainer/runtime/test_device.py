"""A GPU that is there but cannot be used. torch's answers are those of its source."""

import pytest
import torch

from newkind.core.errors import UserError
from newkind.trainer.runtime import device, engine

TOO_OLD = "The NVIDIA driver on your system is too old (found version 12020)."


def raising(message):
    def call(*_, **__):
        raise RuntimeError(message)

    return call


@pytest.fixture
def warnings(monkeypatch, tmp_path):
    said = []
    monkeypatch.setattr(device, "DEVICE_FILES", tmp_path)
    monkeypatch.setattr(device.log, "warning", said.append)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", raising(TOO_OLD))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return said


@pytest.mark.parametrize(("build", "reason"), [("13.0", "too old"), (None, "built without CUDA")])
def test_an_unusable_gpu_is_named_with_its_fix(warnings, monkeypatch, tmp_path, build, reason):
    monkeypatch.setattr(torch.version, "cuda", build)
    assert device.choose_device(0).type == "cpu" and not warnings
    (tmp_path / "nvidia3").touch()
    assert device.choose_device(0).type == "cpu"
    assert reason in warnings.pop()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert device.choose_device(0).type == "cpu" and not warnings


def test_a_card_that_torch_was_not_built_for_is_refused(monkeypatch):
    answers = dict(is_available=True, device_count=1, set_device=None, get_device_name="Tesla V100")
    for name, answer in (answers | {"get_arch_list": ["sm_75", "sm_90"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch, "ones", raising("CUDA error: no kernel image is available"))
    with pytest.raises(UserError, match="no code for the Tesla V100; it is built for sm_75, sm_90"):
        device.choose_device(0)
    with pytest.raises(UserError, match="rank 1 on this node, which has 1 visible"):
        device.choose_device(1)


@pytest.mark.parametrize(
    ("kind", "quota", "ranks", "threads"),
    [("cuda", 128, 1, 8), ("cuda", 32, 8, 4), ("cpu", 128, 2, 32), ("cpu", 6, 1, 6)],
)
def test_ranks_share_the_cores_that_the_job_may_use(monkeypatch, kind, quota, ranks, threads):
    chosen = []
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setenv("LOCAL_SIZE", str(ranks))
    monkeypatch.setattr(engine, "choose_device", lambda _: torch.device(kind))
    monkeypatch.setattr(engine, "cpu_count", lambda: quota)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    engine.init_distributed(timeout_seconds=1)
    assert chosen == [threads]
