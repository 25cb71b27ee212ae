"""Every path of `top_k` against a stable sort.

The kernel's tests run on a GPU, or in Triton's interpreter (test_interpreter.py starts them).
`make gpu-check` runs this file too, so it needs only torch and pytest.
"""

import os
import random
import sys

import pytest
import torch

from newkind.kernels import cpu, keys, plain, top_k, tuning

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
GPU = torch.cuda.is_available() and not INTERPRETED
DEVICE = torch.device("cuda" if GPU else "cpu")
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
NAN, INF = float("nan"), float("inf")

needs_gpu = pytest.mark.skipif(not GPU, reason="needs an NVIDIA GPU")


def stable_sort(queries, bank, k, ids=None, exclude=None):
    """The contract, literally."""
    scores = (queries.to(bank.dtype).double() @ bank.double().T).float()
    ids = torch.arange(len(bank)) if ids is None else ids
    scores[scores.isnan() | (ids < 0)] = -INF
    if exclude is not None:
        scores[exclude[:, None] == ids] = -INF
    scores = torch.cat([scores, torch.full((len(queries), k), -INF)], dim=1)
    scores, rows = scores.sort(dim=1, descending=True, stable=True)
    return scores[:, :k], rows.masked_fill(scores == -INF, -1)[:, :k]


def pytest_generate_tests(metafunc):
    if "search" in metafunc.fixturenames:
        fused = ["fused-large", "fused-small"] if GPU or INTERPRETED else []
        metafunc.parametrize("search", ["cpu", "plain", *fused], indirect=True)


@pytest.fixture
def search(request, monkeypatch):
    """One path, taking and giving CPU tensors. Blocks are small, so that small banks span many."""
    monkeypatch.setattr(cpu, "BLOCK_ROWS", 208)
    monkeypatch.setattr(cpu, "BLOCK_QUERIES", 50)
    monkeypatch.setattr(plain, "BLOCK_VALUES", 5000)

    def run(queries, bank, k, ids=None, exclude=None):
        if request.param == "cpu":
            return top_k(queries, bank, k, ids=ids, exclude=exclude)
        paths = list(tuning.candidates(DEVICE, bank.dtype, k).values())
        path = paths[["plain", "fused-large", "fused-small"].index(request.param)]
        queries, bank, ids, exclude = (
            t if t is None else t.to(DEVICE) for t in (queries.to(bank.dtype), bank, ids, exclude)
        )
        return keys.unpack(path(queries, bank, k, ids, exclude).cpu())

    run.device = "cpu" if request.param == "cpu" else DEVICE
    return run


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def whole_numbers(count, dim, dtype=torch.float32, spread=2):
    """Their dot products are exact in any order of summing, and tie often."""
    return torch.randint(-spread, spread + 1, (count, dim)).to(dtype)


def check(search, *arguments):
    scores, rows = search(*arguments)
    expected_scores, expected_rows = stable_sort(*arguments)
    torch.testing.assert_close(rows, expected_rows, rtol=0, atol=0)
    torch.testing.assert_close(scores, expected_scores, rtol=0, atol=0)


@pytest.mark.parametrize("seed", range(18))
def test_random_cases(search, seed):
    draw = random.Random(seed).choice
    torch.manual_seed(seed)
    dtype = DTYPES[seed % 3]
    count, size = draw([1, 7, 64, 65, 131]), draw([1, 3, 63, 128, 129, 450, 700])
    dim = draw([1, 5, 32, 64, 77, 144])
    k = draw([1, 5, 16] if dtype == torch.float32 else [1, 2, 5, 32, 33, 64])
    spread = draw([1, 2, 30])
    queries, bank = (
        whole_numbers(count, dim, dtype, spread),
        whole_numbers(size, dim, dtype, spread),
    )
    if draw([True, False]):
        bank[torch.rand(size) < 0.1, 0] = NAN
        queries[torch.rand(count) < 0.1, -1] = NAN
    ids = draw([None, torch.randint(-3, 12, (size,)), torch.randperm(size) - size // 2])
    check(search, queries, bank, k, ids, draw([None, torch.randint(-2, 12, (count,))]))


@pytest.mark.parametrize("order", ["random", "rising", "equal"])
def test_a_bank_long_enough_for_two_stages(search, order):
    size = 1_300_000 if GPU else 8500
    bank = {
        "random": torch.randint(0, 200, (size,)),
        "rising": torch.arange(size) * 200 // size,
        "equal": torch.ones(size),
    }[order]
    queries = torch.tensor([[1.0], [-1.0], [0.0]])
    check(search, queries, bank.to(torch.bfloat16)[:, None], 3, None, torch.arange(3))


def test_k_above_the_rows_that_qualify(search):
    bank = torch.tensor([[1.0], [5.0], [3.0], [9.0], [3.0]])
    ids = torch.tensor([4, 7, 4, -1, 2])
    scores, rows = search(torch.ones(2, 1), bank, 6, ids, torch.tensor([4, -1]))
    assert rows.tolist() == [[1, 4, -1, -1, -1, -1], [1, 2, 4, 0, -1, -1]]
    assert scores.tolist() == [[5, 3, -INF, -INF, -INF, -INF], [5, 3, 3, 1, -INF, -INF]]


def test_unfilled_rows_may_hold_anything(search):
    bank = torch.tensor([[INF], [NAN], [-INF], [6e4]], dtype=torch.float16)
    _, rows = search(torch.ones(1, 1), bank, 2, torch.full((4,), -1))
    assert rows.tolist() == [[-1, -1]]


def test_infinities_and_signed_zeros(search):
    bank = torch.tensor([[-0.0], [0.0], [-INF], [INF], [NAN], [-0.0], [INF]], dtype=torch.float16)
    queries = torch.tensor([[1.0], [-1.0], [0.0]])
    for k in (1, 7):
        check(search, queries, bank, k)


def test_ids_that_differ_only_in_high_bits(search):
    ids = torch.tensor([5, 5 + 2**16, 5 + 2**32, 5 - 2**40])
    _, rows = search(torch.ones(1, 1), torch.ones(4, 1), 4, ids, torch.tensor([5 + 2**32]))
    assert rows.tolist() == [[0, 1, -1, -1]]


def test_views_of_larger_tensors(search):
    queries, bank = whole_numbers(40, 9).T, whole_numbers(80, 300).T[::2, 1::2]
    check(search, queries, bank, 5, torch.arange(300)[::2], torch.arange(18)[::2])


@pytest.mark.skipif(sys.platform == "win32", reason="Windows commits memory that is never touched")
def test_offsets_past_32_bits(search):
    storage = torch.empty(2**31 + 2**29 + 16, dtype=torch.float16, device=search.device)
    bank = storage.as_strided((6, 16), (2**29, 1))
    values = torch.arange(6.0)[:, None].expand(6, 16)
    bank.copy_(values)
    scores, rows = search(torch.ones(1, 16), bank, 3)
    assert (scores.tolist(), rows.tolist()) == ([[80, 64, 48]], [[5, 4, 3]])


@pytest.mark.parametrize("dtype", DTYPES)
def test_scores_have_the_precision_of_float32(search, dtype):
    queries, bank = (torch.nn.functional.normalize(torch.randn(n, 256)) for n in (9, 300))
    bank = bank.to(dtype)
    scores, rows = search(queries, bank, 5)
    exact = queries.to(dtype).double() @ bank.double().T
    # Sums in float16, or one TF32 product, would be out by 3e-5 or more.
    torch.testing.assert_close(scores.double(), exact.topk(5).values, rtol=0, atol=3e-6)
    torch.testing.assert_close(scores.double(), exact.gather(1, rows), rtol=0, atol=3e-6)


@pytest.mark.parametrize("k", [5, 100])
def test_the_public_function_under_autocast(k):
    queries, bank = whole_numbers(300, 64, spread=30), whole_numbers(9000, 64, spread=30)

    def search(queries, bank, k):
        with torch.autocast(DEVICE.type, torch.bfloat16):
            found = top_k(queries.to(DEVICE).requires_grad_(), bank.to(DEVICE), k)
        return [tensor.cpu() for tensor in found]

    check(search, queries, bank, k)


@needs_gpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_only_the_first_call_waits_for_the_gpu(dtype):
    queries, bank = whole_numbers(64, 64, dtype).cuda(), whole_numbers(5000, 64, dtype).cuda()
    ids = torch.arange(5000, device="cuda")
    top_k(queries, bank, 5, ids=ids, exclude=ids[:64])
    torch.cuda.set_sync_debug_mode("error")
    try:
        top_k(queries, bank, 5, ids=ids, exclude=ids[:64])
        for path in tuning.candidates(DEVICE, dtype, 5).values():
            path(queries, bank, 5, ids, ids[:64])
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize(("count", "size", "k"), [(0, 4, 2), (3, 0, 2), (3, 4, 0)])
def test_nothing_to_search(count, size, k):
    check(top_k, torch.ones(count, 8), torch.ones(size, 8), k)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"queries": torch.ones(3, 7)}, r"not \[3, 7\] and \[4, 8\]"),
        ({"bank": torch.ones(4, 8).double()}, "not torch.float64"),
        ({"bank": torch.ones(1, 8).expand(2**31, 8)}, "shard it"),
        ({"k": -1}, "negative"),
        ({"ids": torch.arange(3)}, r"ids must be \[4\]"),
        ({"exclude": torch.ones(3)}, r"exclude must be \[3\]"),
        ({"ids": torch.arange(4, device="meta")}, "ids on meta"),
    ],
)
def test_arguments_that_do_not_fit(change, message):
    with pytest.raises(ValueError, match=message):
        top_k(**{"queries": torch.ones(3, 8), "bank": torch.ones(4, 8), "k": 2} | change)
