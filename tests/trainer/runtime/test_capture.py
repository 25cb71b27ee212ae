"""The compiled step. Generated code and CUDA graphs are left to `make gpu-check`."""

import shutil

import pytest
import torch
from safetensors.torch import load_file
from torch._inductor.utils import get_first_incompatible_cudagraph_node

from newkind.trainer.config.loading import build_config
from newkind.trainer.model.network import CosineClassifier
from newkind.trainer.prepare.auto import should_compile
from newkind.trainer.runtime.capture import captured
from tests.gpu.tracing import traced_only
from tests.processes import metric_lines
from tests.tiny import settings

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:Could not compile")]
CPU = torch.device("cpu")


@pytest.fixture
def graphs(monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", traced_only(found := []))
    return found


def learnt(run):
    last = max((run / "checkpoints").glob("step-*"))
    state = {k: v for file in last.glob("*.safetensors") for k, v in load_file(file).items()}
    return state, [line["loss"] for line in metric_lines(run)]


def test_a_run_is_four_graphs_and_learns_the_same(graphs, quickly, shards, backbone, tmp_path):
    quickly(settings(shards, backbone, tmp_path / "eager"))
    assert not graphs
    quickly(settings(shards, backbone, tmp_path / "compiled", train__compile=True))
    assert len(graphs) == 4  # the model and the loss, each forward and backward, for all 20 steps
    for graph in graphs:
        assert get_first_incompatible_cudagraph_node(graph) is None
    compiled, eager = learnt(tmp_path / "compiled"), learnt(tmp_path / "eager")
    torch.testing.assert_close(compiled, eager, atol=1e-3, rtol=1e-4)  # rounding, over 20 steps


def test_an_eager_run_resumes_compiled_though_a_head_had_no_gradient(
    graphs, quickly, shards, backbone, tmp_path
):
    more = {"objective__recipe": "cipr", "train__checkpoint_seconds": 0, "train__epochs": 1}
    quickly(settings(shards, backbone, tmp_path, **more))
    _, eager = learnt(tmp_path)
    shutil.rmtree(max((tmp_path / "checkpoints").glob("step-*")))
    quickly(settings(shards, backbone, tmp_path, train__compile=True, **more))
    assert len(graphs) == 4 and learnt(tmp_path)[1] == pytest.approx(eager)


def gradient(function, weight, inputs):
    with torch.autocast("cpu", torch.bfloat16):
        outputs = function(inputs)
    return torch.autograd.grad(outputs.square().sum(), weight)


@pytest.fixture
def head():
    torch.manual_seed(0)
    return CosineClassifier(torch.randn(5, 16))


def test_cosines_keep_float32_gradients_under_autocast(graphs, head):
    arguments = (head.weight, torch.randn(9, 16))
    compiled = captured(head.forward, "head", CPU)
    torch.testing.assert_close(gradient(compiled, *arguments), gradient(head, *arguments))
    assert len(graphs) == 2


def test_a_backward_pass_that_cannot_be_compiled_falls_back_and_says_so_once(monkeypatch, head):
    def refuse(_graph, _inputs):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(torch, "compile", traced_only([], backward=refuse))
    compiled, arguments = captured(head.forward, "head", CPU), (head.weight, torch.randn(9, 16))
    with pytest.warns(match=r"(?s)Could not compile the head.*Failed to find C compiler"):
        first = gradient(compiled, *arguments)
    for found in (first, gradient(compiled, *arguments)):
        torch.testing.assert_close(found, gradient(head, *arguments))


@pytest.mark.parametrize(
    ("asked", "device", "steps", "compiles"),
    [
        ("auto", "cuda", 30_000, True),
        ("auto", "cuda", 500, False),
        ("auto", "cpu", 30_000, False),
        (False, "cuda", 30_000, False),
    ],
)
def test_auto_compiles_a_long_run_on_a_gpu(asked, device, steps, compiles):
    config = build_config({}, settings("shards", "backbone", "run", train__compile=asked))
    assert should_compile(config, torch.device(device), steps) == compiles
