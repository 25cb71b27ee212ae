"""The compiled step against the eager one, for `make gpu-check`: the same, and how much faster?"""

import time
import warnings
from collections.abc import Callable

import torch
from torch import Tensor
from torch._dynamo.utils import counters
from torch.nn.utils import parameters_to_vector
from torch.profiler import profile

from benchmarks.step import stepper
from newkind.kernels.tuning import milliseconds
from newkind.trainer.trainer import Trainer

COMPARED_STEPS = 6  # the queue fills, then graphs are warmed up, recorded, and replayed
BF16_ERROR, FP32_ERROR = 0.05, 1e-3  # of a gradient's length


def compare(device: torch.device, backbone: str, batch_size: int, images: int) -> str:
    on_gpu = device.type == "cuda"
    (eager, eager_step), (compiled, compiled_step) = (
        stepper(device, backbone, batch_size, images) for _ in range(2)
    )
    compiled.capture()
    counters.clear()
    worst, began = 0.0, time.perf_counter()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Could not compile")
        for turn in range(COMPARED_STEPS):
            # Each turn starts from one state, so that rounding cannot add up; and from another
            # point of the run, so that a schedule frozen into a graph would show.
            eager.step = turn * eager.total_steps // COMPARED_STEPS + turn
            compiled.student.load_state_dict(eager.student.state_dict())
            compiled.load_state_dict(eager.state_dict(), eager.step)
            torch.testing.assert_close(compiled_step(), eager_step(), rtol=0.02, atol=0.02)
            expected, found = _gradient(eager), _gradient(compiled)
            worst = max(worst, float((found - expected).norm() / expected.norm()))
            if not found.isfinite().all() or worst > (BF16_ERROR if on_gpu else FP32_ERROR):
                raise RuntimeError(f"The gradients differ by {worst:.1e}, or are not finite.")
    seconds = time.perf_counter() - began

    lines = ["| Step | ms | Launches |", "|---|--:|--:|"]
    for name, step in (("eager", eager_step), ("compiled", compiled_step)):
        took = milliseconds(step, device, repeats=50 if on_gpu else 2)
        lines.append(f"| {name} | {took:.2f} | {_launches(step) or 'not counted'} |")
    graphs = counters["stats"]["unique_graphs"]
    if graphs != 2:
        raise RuntimeError(
            f"It compiled {graphs} graphs, not one for the model and one for the loss."
        )
    if counters["inductor"]["cudagraph_skips"]:
        raise RuntimeError("torch made no CUDA graph of some part. Its reason is in the output.")
    return "\n".join(
        [
            *lines,
            f"\n{backbone}, batch {batch_size}. Compiling took {seconds:.0f} s, and the gradients "
            f"differ by at most {worst:.1e} of their length.",
        ]
    )


def _gradient(trainer: Trainer) -> Tensor:
    gradients = (parameter.grad for parameter in trainer.student.parameters())
    return parameters_to_vector(gradient for gradient in gradients if gradient is not None)


def _launches(step: Callable[[], object]) -> int:
    """Of kernels and graphs. None are seen on a CPU, or where profiling is not allowed."""
    with profile() as trace:
        step()
    return sum(event.name.startswith("cu") and "Launch" in event.name for event in trace.events())
