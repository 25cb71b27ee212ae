import json

import numpy as np
import pytest
import torch

from newkind.core.errors import UserError
from newkind.trainer.runtime.checkpoint import Checkpointer, newest
from newkind.trainer.runtime.distributed import World

STATE = {"student.weight": torch.ones(2)}


def save(run, *steps, state=STATE):
    checkpoints = Checkpointer(run, World(), zero_stage=0, seconds=0, keep=2)
    for step in steps:
        checkpoints.save(step, state, [])


def plant(run, name):
    file = run / "checkpoints" / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text('{"step": 1}')
    return file


def test_pruning_deletes_only_what_it_wrote(tmp_path):
    save(tmp_path, 1, 2)
    foreign = [
        plant(tmp_path, name)
        for name in (
            "step-100/model.pt",
            "step-best/checkpoint.json",
            "step-000000050/checkpoint.json",
            "step-000000001/notes.txt",
            "step-7.ckpt",
        )
    ]
    half_written = plant(tmp_path, "step-000000060/.0123456789ab.partial")
    save(tmp_path, 3, 4)
    assert all(file.read_text() == '{"step": 1}' for file in foreign)
    assert not half_written.parent.exists()
    ours = sorted(file.parent.name for file in tmp_path.glob("checkpoints/*/shared.safetensors"))
    assert ours == ["step-000000003", "step-000000004"]
    assert newest(tmp_path, World()).index.step == 4


def test_a_foreign_folder_of_the_same_name_is_not_written_into(tmp_path):
    foreign = plant(tmp_path, "step-000000005/checkpoint.json")
    with pytest.raises(UserError, match="in the way"):
        save(tmp_path, 5)
    assert list(foreign.parent.iterdir()) == [foreign] and foreign.read_text() == '{"step": 1}'


def test_version_1_opens_in_todays_names_and_its_fill_is_no_write(tmp_path):
    stored = {
        "memory.prior": torch.tensor([0.9, 0.1]),
        "memory.prior_power": torch.tensor(0.5),
        "memory.prior_reserve": torch.zeros(2),
        "memory.groups": torch.tensor([1, 0]),
        "tally.steps": torch.tensor(3.0),
        "tally.sizes": torch.ones(2),
        "bank.ids": torch.arange(2),
        "bank.writes": torch.tensor([1.0, 4.0]),
    }
    save(tmp_path, 1, state=stored)
    [index] = tmp_path.glob("checkpoints/*/checkpoint.json")
    index.write_text(json.dumps(json.loads(index.read_text()) | {"format_version": 1}))
    state = newest(tmp_path, World()).state(np.arange(2), World())
    assert {name: tensor.tolist() for name, tensor in state.items()} == {
        "memory.prior": pytest.approx([0.9, 0.1]),
        "memory.clusters": [1, 0],
        "epoch_stats.steps": 3,
        "bank.ids": [0, 1],
        "bank.writes": [0, 3],
    }
