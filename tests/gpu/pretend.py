"""A pretend GPU: tensors stay on the CPU, but are marked, and behave as if they were elsewhere.

It raises where a real device would, and counts operations and the host's waits for the device.
It says nothing about kernels, precision, streams or memory.
"""

import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.nn.utils import clip_grad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "bincount", "equal"}
MAY_MIX = {"copy_", "__getitem__", "__setitem__", "__set__", "_has_compatible_shallow_copy_type"}


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


class Gpu(TorchFunctionMode):
    """Decides for each call from Python where it runs."""

    def __init__(self):
        super().__init__()
        self.operations, self.waits, self.running = 0, Counter(), False

    def wait(self):
        """Count a wait against our innermost function."""
        frame = sys._getframe()
        while frame and not frame.f_globals.get("__name__", "").startswith("newkind."):
            frame = frame.f_back
        self.waits[frame and f"{Path(frame.f_code.co_filename).stem}.{frame.f_code.co_name}"] += 1

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        given = tensors((args, kwargs))
        there = any(map(on_gpu, given))
        if name == "__get__" and there:
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if (attribute := getattr(func.__self__, "__name__", None)) in answers:
                return answers[attribute]
        if name in ("to", "cpu"):
            return self._move(args[0], *(["cpu"] if name == "cpu" else args[1:]), **kwargs)
        if name == "pin_memory":
            return args[0]
        if name in ("numpy", "__array__") and there:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if here := [tensor for tensor in given if tensor.ndim and not on_gpu(tensor)]:
            indexed_from_there = name.endswith("item__") and not on_gpu(args[0])
            if there and (name not in MAY_MIX or (indexed_from_there and _any_there(args[1]))):
                raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        if there and (
            name == "tolist" or (here and name in ("copy_", "__getitem__", "__setitem__"))
        ):
            self.wait()
        if "out_dtype" in kwargs:  # which only CUDA has
            args = [argument.to(kwargs["out_dtype"]) for argument in args]
            for argument in args:
                argument.untyped_storage().on_gpu = True
            del kwargs["out_dtype"]
        kwargs.pop("pin_memory", None)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            there, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", "cpu"
            if there and name in ("tensor", "as_tensor"):
                return self._move(func(*args, **kwargs), CUDA)
        with self._running(there):
            return func(*args, **kwargs)

    def _move(self, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], Tensor):
            args = (CUDA if on_gpu(args[0]) else "cpu", args[0].dtype)
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        there = on_gpu(tensor) if device is None else device.type == "cuda"
        if (crossing := there != on_gpu(tensor)) and not non_blocking:
            self.wait()
        with self._running(there):
            return tensor.to(dtype or tensor.dtype, copy=copy or crossing)

    @contextmanager
    def _running(self, there):
        before, self.running = self.running, there
        try:
            yield
        finally:
            self.running = before


def _any_there(index):
    return any(map(on_gpu, tensors(index)))


class _Operations(TorchDispatchMode):
    """Marks what the operations behind those calls make, the backward pass included."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        if self._gpu.running and not func.is_view:
            self._gpu.operations += 1
            masked = name == "index" and any(t.dtype == torch.bool for t in tensors(args[1]))
            if masked or name in WAITING:
                self._gpu.wait()
            if not func._schema.is_mutable:
                for tensor in tensors(result):
                    tensor.untyped_storage().on_gpu = True
        return result


@contextmanager
def pretend_gpu(free_bytes=2**40):
    gpu = Gpu()
    event = SimpleNamespace(synchronize=lambda: None)
    answers = {
        "is_available": True,
        "device_count": 1,
        "set_device": None,
        "synchronize": None,
        "device": nullcontext(),
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "get_device_name": "pretend GPU",
        "get_device_capability": (7, 5),  # too old for the kernel, which has tests of its own
        "mem_get_info": (free_bytes, free_bytes),
        "current_stream": SimpleNamespace(record_event=lambda: event),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        patch.setattr(torch.accelerator, "is_available", lambda: False)  # no thread for pinning
        group = clip_grad._group_tensors_by_device_and_dtype  # it asks in C++, and hears the truth
        patch.setattr(
            clip_grad,
            group.__name__,
            lambda lists: {(CUDA, dtype): part for (_, dtype), part in group(lists).items()},
        )
        with gpu, _Operations(gpu):
            yield gpu
