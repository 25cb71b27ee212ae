"""Parts of a step as compiled graphs, which a GPU replays with one launch each.

What is captured must be pure, and see the same shapes at every step. Searches and collectives stay
outside, so a rank that cannot compile still keeps step with the others.
"""

import warnings
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

P = ParamSpec("P")
R = TypeVar("R")

_BACKWARD = {
    # Or the backward pass is traced under the forward's autocast, and float32 cosines lose theirs.
    "backward_pass_autocast": "off",
    # Or it is compiled at its first use, where no fallback could catch a failure.
    "force_non_lazy_backward_lowering": True,
}


def captured(function: Callable[P, R], name: str, device: torch.device) -> Callable[P, R]:
    """`function` and its backward pass, compiled at the first call; or eager, if that fails.

    On a GPU the results last until `torch.compiler.cudagraph_mark_step_begin`.
    """
    from torch._functorch import config

    mode = "reduce-overhead" if device.type == "cuda" else None  # with CUDA graphs
    compiled = torch.compile(function, fullgraph=True, dynamic=False, mode=mode)
    failed = False

    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        nonlocal failed
        if not failed:
            try:
                with config.patch(_BACKWARD):
                    return compiled(*arguments, **keywords)
            except Exception as error:  # no C compiler, a card that Triton lacks, an odd backbone
                failed = True
                reason = str(error).strip().partition("\n\n")[0]
                warnings.warn(  # not the log, which only the main rank prints
                    f"Could not compile the {name}, so it runs eagerly: the same method, in slower "
                    f"steps. Set train.compile=false to skip the attempt.\n{reason}",
                    stacklevel=2,
                )
        return function(*arguments, **keywords)

    return call
