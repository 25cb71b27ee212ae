"""Which nodes of our graph ONNX Runtime's CUDA provider takes, asked with stub NVIDIA libraries."""

import importlib.util
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CAPI = Path(importlib.util.find_spec("onnxruntime").origin).parent / "capi"
PROVIDER = CAPI / "libonnxruntime_providers_cuda.so"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (PROVIDER.exists() and shutil.which("cc") and shutil.which("readelf")),
        reason="needs onnxruntime-gpu on Linux, and a C compiler",
    ),
]

# Every other function does nothing and reports success.
BODIES = {
    "cudaGetDeviceCount": "(int *count) { *count = 1; return 0; }",
    "cudaGetDevice": "(int *device) { *device = 0; return 0; }",
}
SESSION = """
import sys, onnxruntime as ort
options = ort.SessionOptions()
options.log_severity_level = 0
ort.InferenceSession(sys.argv[1], options, providers=["CUDAExecutionProvider"])
"""
# Arithmetic on shapes, which ONNX Runtime keeps on the CPU on purpose.
ON_SHAPES = {"Concat", "Gather", "Mul", "Reshape", "Slice", "Squeeze", "Unsqueeze"}


def write_stubs(folder):
    listing = subprocess.check_output(["readelf", "-W", "-d", "--dyn-syms", PROVIDER], text=True)
    names = sorted(set(re.findall(r" UND (_*cu\w+)", listing)))
    source = "\n".join(f"int {name}{BODIES.get(name, '() { return 0; }')}" for name in names)
    (folder / "stub.c").write_text(source)
    for library in re.findall(r"\[(libcu[\w.]+)\]", listing):
        command = ["cc", "-shared", "-fPIC", "-Wl,--default-symver", f"-Wl,-soname,{library}"]
        subprocess.run([*command, "-o", library, "stub.c"], cwd=folder, check=True)


def placement(graph, folder):
    """Provider -> the kinds of node that it takes. The session fails later, on its first copy."""
    write_stubs(folder)
    environment = {"LD_LIBRARY_PATH": str(folder), "ORT_DISABLE_TELEMETRY": "1"}
    log = subprocess.run(
        [sys.executable, "-c", SESSION, graph], env=environment, capture_output=True, text=True
    ).stderr
    parts = re.split(r"placed on \[(\w+)ExecutionProvider\]", log)
    assert len(parts) > 1, log[-3000:]
    return {
        provider: set(re.findall(r"VerifyEachNodeIsAssignedToAnEp\]\s+(\w+) \(", lines))
        for provider, lines in zip(parts[1::2], parts[2::2], strict=True)
    }


def test_only_arithmetic_on_shapes_stays_on_the_cpu(finished_run, tmp_path):
    kinds = placement(finished_run / "model/model.onnx", tmp_path)
    assert "Attention" in kinds["CUDA"] and kinds.get("CPU", set()) <= ON_SHAPES
