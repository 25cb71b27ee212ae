"""The kernel builds for A100 and H100, on their tensor cores and within their registers.

No GPU is needed: Triton ships the assembler, and `cuobjdump` reads what it made.
"""

import re
import subprocess
from dataclasses import dataclass

import pytest
import torch

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.compiler import ASTSource  # noqa: E402

from newkind.kernels import fused  # noqa: E402

pytestmark = pytest.mark.slow

TYPES = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}
TENSOR_CORES = {80: "HMMA", 90: "HGMMA"}
SHARED_BYTES = {80: 163 * 1024, 90: 227 * 1024}


@dataclass
class Build:
    sass: str
    registers: int
    stack_bytes: int
    shared_bytes: int


def build(folder, arch, tiling, dtype, dim, k, **absent):
    """Compile as a launch with aligned, contiguous tensors would."""
    constants = fused.constants(tiling, dim, k, dtype) | {"dim_stride": 1} | absent
    pointers = dict.fromkeys(["queries", "bank"], f"*{TYPES[dtype]}")
    pointers |= dict.fromkeys(["ids", "exclude", "earlier", "found"], "*i64")
    names = fused.top_k_kernel.arg_names
    signature = {n: "constexpr" if n in constants else pointers.get(n, "i32") for n in names}
    given = (pointers.keys() | {"row_stride"}) - absent.keys()
    aligned = {(names.index(n),): [["tt.divisibility", 16]] for n in sorted(given)}
    kernel = triton.compile(
        ASTSource(fused.top_k_kernel, signature, constants, aligned),
        target=GPUTarget("cuda", arch, 32),
        options={"num_warps": tiling.warps, "num_stages": tiling.stages},
    )
    cubin = folder / "kernel.cubin"
    cubin.write_bytes(kernel.asm["cubin"])
    dump = subprocess.check_output(
        [triton.knobs.nvidia.cuobjdump.path, "-sass", "-res-usage", cubin],
        text=True,
        stderr=subprocess.STDOUT,
    )
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", dump).groups())
    return Build(dump, registers, stack, kernel.metadata.shared)


# For each size of tile, the largest k that `tilings` gives it.
@pytest.mark.parametrize(
    ("dtype", "dim", "k"),
    [(torch.bfloat16, 768, 32), (torch.float16, 384, 64), (torch.float32, 256, 16)],
    ids=str,
)
@pytest.mark.parametrize("arch", [80, 90])
@pytest.mark.parametrize("choice", [0, 1], ids=["large", "small"])
def test_uses_tensor_cores_and_spills_nothing(tmp_path, choice, arch, dtype, dim, k):
    tiling = fused.tilings(dtype, k)[choice]
    kernel = build(tmp_path, arch, tiling, dtype, dim, k)
    assert TENSOR_CORES[arch] in kernel.sass
    assert re.search(r"LDGSTS\S*\.128", kernel.sass), (
        "tiles must load 16 bytes at a time, pipelined"
    )
    assert kernel.stack_bytes == 0
    assert not re.search(r"\b(STL|LDL)\b", kernel.sass)
    assert kernel.shared_bytes * fused.RESIDENT_WARPS // tiling.warps <= SHARED_BYTES[arch]


@pytest.mark.parametrize("arch", [80, 90])
def test_builds_without_ids_for_a_ragged_width(tmp_path, arch):
    tiling = fused.tilings(torch.float16, 5)[0]
    kernel = build(tmp_path, arch, tiling, torch.float16, 208, 5, ids=None, exclude=None)
    assert TENSOR_CORES[arch] in kernel.sass
    assert kernel.stack_bytes == 0
