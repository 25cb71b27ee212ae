"""`torch.compile` without its last and slowest stage, the generation of code."""

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd

_compile = torch.compile


def traced_only(graphs, backward=None):
    """A stand-in that traces both passes, and adds each graph to `graphs`."""

    def keep(graph, _inputs):
        graphs.append(graph)
        return make_boxed_func(graph.forward)

    backend = aot_autograd(fw_compiler=keep, bw_compiler=backward or keep)
    return lambda function, mode, **options: _compile(function, backend=backend, **options)
