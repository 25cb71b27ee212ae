"""An ONNX Runtime session that runs where it was asked to, or not at all."""

import ctypes
import math
import os
import platform
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal

import numpy as np

from newkind.core.cpus import cpu_count
from newkind.core.errors import UserError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import

import onnxruntime as ort

Device = Literal["cpu", "cuda"]

INPUT = "images"
OUTPUTS = ("embedding", "scores")
PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
CUDA_NEEDS = (1, 25, 1)  # the first ONNX Runtime whose CUDA provider takes our Attention
_ERRORS_ONLY = 3
_PROBE_COLUMNS = 16


class NoCuda(UserError):
    """The model cannot run on this machine's GPU."""


class Session:
    """uint8 [n, S, S, 3] to (embeddings [n, D], scores [n, K]). Safe to share between threads."""

    def __init__(
        self, graph: bytes, device: Device = "cpu", *, gpu: int = 0, threads: int | None = None
    ) -> None:
        self.device = device
        self.provider = PROVIDERS[device]
        threads = threads or cpu_count()
        if device == "cuda":
            self._session = self._one_thread = _on_cuda(graph, _options(1), gpu)
        else:
            # A lone image gets every core. Images side by side get one each, from a session of
            # their own: sharing a thread pool would have them wake each other at every operator.
            by_threads = {
                count: ort.InferenceSession(graph, _options(count), providers=[self.provider])
                for count in {1, threads}
            }
            self._session = by_threads[threads]
            self._one_thread = by_threads[1]
        self._lanes = ThreadPoolExecutor(threads, thread_name_prefix="newkind-lane")

    def run(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.device == "cuda" or len(pixels) == 1:
            return self.run_together(pixels)
        # On a CPU the images run apart, side by side. One image's activations stay in the
        # cache, and int8 scales them by their own range, so no image affects another.
        outputs = self._lanes.map(partial(_run, self._one_thread), pixels[:, None])
        embeddings, scores = zip(*outputs, strict=True)
        return np.concatenate(embeddings), np.concatenate(scores)

    def run_together(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _run(self._session, pixels)


def _run(session: ort.InferenceSession, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One pass of the graph. With IO binding, a GPU makes one copy in and one out."""
    binding = session.io_binding()
    pixels = np.ascontiguousarray(pixels)
    binding.bind_cpu_input(INPUT, pixels)
    for name in OUTPUTS:
        binding.bind_output(name)
    session.run_with_iobinding(binding)
    embeddings, scores = binding.copy_outputs_to_cpu()
    return embeddings, scores


def _options(threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    options.intra_op_num_threads = threads
    # A spinning thread takes its core from the decoders.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def _on_cuda(graph: bytes, options: ort.SessionOptions, gpu: int) -> ort.InferenceSession:
    cuda = PROVIDERS["cuda"]
    fix = "Install it with `pip install --upgrade 'onnxruntime-gpu[cuda,cudnn]'`"
    if cuda not in ort.get_available_providers():
        problem = f"this build of ONNX Runtime, for {platform.machine()}, has no CUDA"
        if platform.machine().lower() in ("aarch64", "arm64"):
            fix = "newkind installs the CPU build on ARM: replace it with one for your GPU"
    elif tuple(map(int, re.findall(r"\d+", ort.__version__))) < CUDA_NEEDS:
        first = ".".join(map(str, CUDA_NEEDS))
        problem = f"ONNX Runtime {ort.__version__} cannot run this model on CUDA; {first} can"
    else:
        ort.preload_dlls()  # finds the CUDA libraries that pip installed
        # The default search for convolution algorithms stalls on each new batch size.
        settings = {"device_id": gpu, "cudnn_conv_algo_search": "HEURISTIC"}
        session = ort.InferenceSession(graph, options, providers=[(cuda, settings)])
        session.disable_fallback()
        if cuda in session.get_providers():  # it falls back to the CPU without raising
            return session
        problem = "ONNX Runtime could not start CUDA on it, perhaps because a library is missing"
    raise NoCuda(f"A GPU is visible, but {problem}. {fix}, or use --device cpu.")


def gpu_count() -> int:
    """Ask the driver. ONNX Runtime lists CUDA as available even with no GPU."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def probe(session: Session, size: int) -> np.ndarray:
    """A sample of the outputs on two fixed patterns, to compare between machines.

    The patterns come from a formula, so the model folder holds nobody's pictures.
    """
    y, x, channel = np.indices((size, size, 3))
    ramps = (x * (channel + 1) + y * (3 - channel)) * 63 // size
    tiles = (x * 5 // size * 67 + y * 3 // size * 101 + channel * 59) % 256
    outputs = session.run(np.stack([ramps, tiles]).astype(np.uint8))
    samples = []
    for output in outputs:
        stride = math.ceil(output.shape[1] / _PROBE_COLUMNS)
        samples.append(output[:, ::stride].ravel())
    return np.concatenate(samples)
