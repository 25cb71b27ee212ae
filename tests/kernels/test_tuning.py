"""The race between the GPU's paths, run on the CPU with a clock that the test controls."""

import subprocess
import sys

import pytest
import torch

from newkind.kernels import plain, tuning


@pytest.fixture
def calls(monkeypatch):
    """The calls to two paths: one with a high fixed cost, and one with a high cost a row."""
    calls, clock = [], [0.0]

    def path(name, fixed, per_row):
        def search(queries, bank, *rest):
            calls.append(name)
            clock[0] += fixed + per_row * len(bank)
            return plain.search(queries, bank, *rest)

        return search

    paths = {"light": path("light", 0, 2), "heavy": path("heavy", 100, 1)}
    monkeypatch.setattr(tuning, "_winners", {})
    monkeypatch.setattr(tuning, "candidates", lambda *_: paths)
    monkeypatch.setattr(tuning.time, "perf_counter", lambda: clock[0])
    return calls


def search(rows):
    return tuning.search(torch.ones(2, 4), torch.ones(rows, 4), 3, None, None)


def test_each_size_is_raced_once_and_keeps_its_winner(calls):
    search(40), search(400)
    calls.clear()
    search(41), search(401)
    assert calls == ["light", "heavy"]


def test_deterministic_mode_runs_no_race(calls, monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    search(40)
    assert calls == []


def test_a_kernel_that_cannot_be_built_loses_with_a_warning(monkeypatch):
    def broken(*_):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(tuning, "_winners", {})
    monkeypatch.setattr(tuning, "candidates", lambda *_: {"fused": broken, "plain": plain.search})
    with pytest.warns(UserWarning, match="'fused': Failed to find C compiler"):
        assert search(40).shape == (2, 3)


@pytest.mark.slow
def test_works_without_triton():
    script = """
import sys
sys.modules["triton"] = None
import torch
from newkind.kernels import top_k, tuning
assert top_k(torch.eye(3), torch.eye(3), 1)[1].tolist() == [[0], [1], [2]]
assert list(tuning.candidates(torch.device("cuda"), torch.float16, 5)) == ["plain"]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
