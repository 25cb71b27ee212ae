"""The hardware behind a figure, in one line."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

_EXTENSIONS = ("avx2", "avx512f", "avx512_vnni", "avx512_bf16", "amx_bf16", "asimd", "sve")
_LIBRARIES = ("torch", "triton", "onnxruntime", "faiss")


def describe() -> str:
    """The CPU, memory, GPUs and system, and the versions of the libraries imported so far."""
    affinity = getattr(os, "sched_getaffinity", None)
    parts = [_processor(), f"{len(affinity(0)) if affinity else os.cpu_count()} logical cores"]
    if hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        parts.append(f"{memory / 2**30:.0f} GiB")
    parts += [_gpus(), f"{platform.system()} {platform.machine()}"]
    parts.append(f"Python {platform.python_version()}")
    parts += [f"{n} {sys.modules[n].__version__}" for n in _LIBRARIES if sys.modules.get(n)]
    return ", ".join(parts)


def _processor() -> str:
    if sys.platform == "darwin":
        return _output("sysctl", "-n", "machdep.cpu.brand_string")
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    name = re.search(r"model name\s*: (.+)", text)
    extensions = " ".join(flag for flag in _EXTENSIONS if flag in text.split())
    label = name[1] if name else platform.processor() or platform.machine()
    return f"{label} ({extensions})" if extensions else label


def _gpus() -> str:
    names = _output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").splitlines()
    return ", ".join(f"{names.count(n)} x {n}" for n in sorted(set(names))) or "no NVIDIA GPU"


def _output(*command: str) -> str:
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return ""
