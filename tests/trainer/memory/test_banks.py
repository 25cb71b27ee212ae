import signal

import pytest
import torch

from newkind.trainer.memory import banks as module
from newkind.trainer.memory.banks import Banks
from newkind.trainer.model.network import unit
from newkind.trainer.runtime.distributed import World
from tests.processes import outcome, signalling
from tests.tiny import settings


@pytest.fixture(autouse=True)
def small_bound(monkeypatch):
    monkeypatch.setattr(module, "CPU_ROWS", 30)
    monkeypatch.setattr(module, "ROWS_A_CLASS", 2)


@pytest.mark.parametrize(("rows", "classes", "parts"), [(30, 5, 1), (100, 5, 4), (100, 25, 2)])
def test_steps_take_turns_through_a_large_bank_and_skip_the_own_group(rows, classes, parts):
    torch.manual_seed(0)
    ids, groups, features = 3 * torch.arange(rows), torch.arange(rows) // 8, torch.randn(rows, 4)
    banks = Banks(ids, 4, classes, momentum=0.9, world=World(), groups=groups)
    banks.write(ids, features, torch.rand(rows, classes))
    scores = (features @ unit(features).T).masked_fill(groups[:, None] == groups, -torch.inf)
    for step in range(6):
        banks.turn_to(step)
        searched = scores.masked_fill(torch.arange(rows) % parts != step % parts, -torch.inf)
        assert torch.equal(banks.nearest(features, groups, 3), ids[searched.topk(3).indices])


@pytest.mark.slow
def test_a_bounded_search_resumes_to_the_same_bits(shards, backbone, tmp_path, quickly):
    more = {"train__checkpoint_seconds": 0, "train__epochs": 2, "objective__recipe": "degcd"}
    whole, broken = (settings(shards, backbone, tmp_path / n, **more) for n in ("whole", "broken"))
    quickly(whole)
    with pytest.raises(SystemExit), signalling(signal.SIGTERM, "checkpoint.json", 4):
        quickly(broken)
    quickly(broken)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
