"""The kernel's real launch path, with a stand-in driver: it compiles from the call's arguments."""

import math
from functools import partial
from types import SimpleNamespace

import pytest
import torch

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402

from newkind.kernels import fused, plain, tuning  # noqa: E402

pytestmark = pytest.mark.slow

IDS = torch.arange(9000)
ARGUMENTS = (torch.ones(3, 64).half(), torch.ones(9000, 64).half(), 5, IDS, IDS[:3])
SEARCH = partial(fused.search, tiling=fused.tilings(torch.float16, 5)[1])


@pytest.fixture
def card(monkeypatch):
    """Pretend that a card of this architecture is there. Returns the kernels built for it."""
    run, built = fused.top_k_kernel.run, []

    def compile_only(*arguments, warmup, **options):
        built.append(run(*arguments, warmup=True, **options))

    def insert(architecture):
        driver = SimpleNamespace(
            get_current_device=lambda: architecture,  # Triton keeps its kernels by device
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        )
        monkeypatch.setattr(triton.runtime.driver, "_active", driver)
        monkeypatch.setattr(fused.top_k_kernel, "run", compile_only)
        return built

    return insert


@pytest.mark.parametrize("architecture", [90, 120])
def test_both_stages_of_a_search_share_one_build(card, architecture):
    built = card(architecture)
    SEARCH(*ARGUMENTS)
    assert len(built) == 2 and built[0] is built[1] and built[0].asm["cubin"]


def test_a_card_too_new_for_triton_gets_the_plain_path(card):
    card(990)
    with pytest.warns(UserWarning, match="goes without its kernel"):
        times = tuning.race({"fused": SEARCH, "plain": plain.search}, *ARGUMENTS)
    assert times["plain"] < times["fused"] == math.inf


def test_a_card_too_old_is_not_tried(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert list(tuning.candidates(torch.device("cuda"), torch.float16, 5)) == ["plain"]
