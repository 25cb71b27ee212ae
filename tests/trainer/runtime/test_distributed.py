"""The number of ranks changes the speed, not the method."""

import json
import os
import signal
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file

from newkind.core.errors import UserError
from newkind.core.failure import explained
from newkind.trainer.runtime.engine import init_distributed, leaving_together, naming_lost_contact
from tests import processes
from tests.processes import outcome, spawn, statuses
from tests.tiny import settings
from tests.trainer.runtime import same_batch

pytestmark = pytest.mark.launcher

pytest.importorskip("deepspeed")


@pytest.fixture(scope="module")
def records(backbone, tmp_path_factory):
    out = tmp_path_factory.mktemp("ranks")
    jobs = [
        (1, ["torch"]),
        (1, ["zero0"]),
        (2, ["zero0", "zero1", "zero2", "bf16", "compiled"]),
        (3, ["zero0"]),
    ]
    for ranks, variants in jobs:
        launched = variants != ["torch"]
        running = spawn(same_batch.learn, backbone, out, variants, ranks=ranks, launched=launched)
        assert statuses(running) == [0] * ranks
    return lambda variant, ranks: [
        torch.load(out / f"{variant}-{ranks}-{r}.pt") for r in range(ranks)
    ]


@pytest.mark.parametrize(
    ("variant", "ranks"),
    [("zero0", 1), ("zero0", 2), ("zero0", 3), ("zero1", 2), ("zero2", 2), ("compiled", 2)],
)
def test_same_neighbours_terms_and_weights_as_plain_torch(records, variant, ranks):
    (alone,) = records("torch", 1)
    for record in records(variant, ranks):
        torch.testing.assert_close(record["neighbours"], alone["neighbours"])
        for name in ("terms", "weights"):
            torch.testing.assert_close(record[name], alone[name], atol=1e-5, rtol=1e-5)


def test_each_rank_holds_only_its_rows(records):
    assert [record["bank_rows"] for record in records("zero0", 3)] == [14, 14, 13]


def test_bf16_follows_fp32_and_keeps_fp32_weights(records):
    (alone,), (first, _) = records("torch", 1), records("bf16", 2)
    losses = [[terms["loss"] for terms in record["terms"]] for record in (first, alone)]
    assert losses[0] != losses[1]
    torch.testing.assert_close(*losses, atol=0.0, rtol=0.05)
    prototypes = [record["weights"]["classifier.weight"] for record in (first, alone)]
    torch.testing.assert_close(*prototypes, atol=0.01, rtol=0.0)  # compares the dtypes too


def run(values, ranks, signal_at=None, log=None):
    return statuses(spawn(processes.train, values, signal_at, False, ranks=ranks, log=log))


@pytest.mark.parametrize("stage", [0, 2])
def test_two_ranks_resume_to_the_same_bits(stage, shards, backbone, tmp_path):
    more = {"train__checkpoint_seconds": 0, "deepspeed__zero_optimization__stage": stage}
    whole, broken = (settings(shards, backbone, tmp_path / n, **more) for n in ("whole", "broken"))
    assert run(whole, 2) == [0, 0]
    # Only the second rank writes this file, so the first loses contact in mid-checkpoint.
    assert run(broken, 2, (signal.SIGKILL, "rank-00001", 9), tmp_path / "log") == [1, -9]
    assert "Lost contact with another rank" in (tmp_path / "log").read_text()
    if stage:
        assert run(broken, 3, log=tmp_path / "log") == [2, 2, 2]
        assert "began on 2 ranks with ZeRO stage 2" in (tmp_path / "log").read_text()
    assert run(broken, 2) == [0, 0]
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


def bank(folder):
    """All ranks' rows of a checkpoint, in order of id."""
    parts = [load_file(file) for file in folder.glob("rank-*")]
    order = torch.cat([part["bank.ids"] for part in parts]).argsort()
    return {name: torch.cat([part[name] for part in parts])[order] for name in parts[0]}


def test_resuming_on_more_ranks_reshards_the_banks(shards, backbone, tmp_path):
    values = settings(
        shards, backbone, tmp_path, train__checkpoint_seconds=0, train__keep_checkpoints=99
    )
    assert run(values, 2, (signal.SIGTERM, "rank-00001", 7)) == [143, 143]  # one asks, both stop
    stopped = max(tmp_path.glob("checkpoints/*"))
    assert run(values, 3) == [0, 0, 0]

    following = min(folder for folder in tmp_path.glob("checkpoints/*") if folder > stopped)
    assert json.loads((following / "checkpoint.json").read_text())["ranks"] == 3
    before, after = bank(stopped), bank(following)
    drawn = after["bank.writes"] != before["bank.writes"]
    assert drawn.sum() == values["train.batch_size"]
    for name in before:
        assert torch.equal(before[name][~drawn], after[name][~drawn])


def test_ranks_that_cannot_divide_the_batch_are_told(shards, backbone, tmp_path):
    values = settings(shards, backbone, tmp_path / "run", train__batch_size=13)
    assert run(values, 2, log=tmp_path / "log") == [2, 2]
    assert (
        "2 ranks cannot share equally. Use a multiple of 2, such as 14"
        in (tmp_path / "log").read_text()
    )


def test_an_output_folder_that_is_not_shared_is_refused(shards, backbone, tmp_path):
    values = settings(shards, backbone, tmp_path / "node{rank}")
    assert statuses(spawn(processes.train_apart, values, ranks=2, log=tmp_path / "log")) == [2, 2]
    assert "Rank 1 does not see what rank 0 writes" in (tmp_path / "log").read_text()


def slow_work_on_the_main_rank(ending):
    def work():
        time.sleep(6 if ending == "result" else 0)
        if ending == "mistake":
            raise UserError("No room.")
        if ending == "pre-empted":
            os.kill(os.getpid(), signal.SIGTERM)
        return 7

    world = init_distributed(timeout_seconds=120)
    world.any(True)
    dist.group.WORLD.set_timeout(timedelta(seconds=4))
    with explained(), naming_lost_contact(4), leaving_together():
        assert world.wait_for_main(work) == 7
    assert not dist.is_initialized()


@pytest.mark.parametrize(
    ("ending", "expected"), [("result", [0, 0]), ("mistake", [2, 2]), ("pre-empted", [-15, 1])]
)
def test_no_rank_reports_success_before_the_main_ranks_long_work_ends(ending, expected):
    assert statuses(spawn(slow_work_on_the_main_rank, ending, ranks=2)) == expected
