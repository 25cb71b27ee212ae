"""`make gpu-check`: test and time everything that needs an NVIDIA GPU, in under 10 minutes.

The kernel and step parts need only torch, timm, triton and pytest, and run from a bare checkout.
Training over NCCL and the fp16 service are skipped where their libraries are not installed.
`--cpu` goes through the same code at small sizes, in Triton's interpreter: its times mean nothing.
"""

import argparse
import csv
import importlib.metadata
import json
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
import traceback
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from packaging.requirements import Requirement  # pytest depends on it

from benchmarks.machine import describe
from newkind.kernels import keys, tuning

ROOT = Path(__file__).resolve().parents[1]


class Skipped(Exception):
    """This machine lacks what a part needs."""


@dataclass(frozen=True)
class Setup:
    device: torch.device
    scratch: Path

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"


def kernel_tests(setup: Setup) -> str:
    """The kernel against a stable sort, in float32, float16 and bfloat16."""
    only = [] if setup.on_gpu else ["-k", "fused and (precision or infinities)"]
    command = [
        *("-m", "pytest", "-q", "--noconftest", "-p", "benchmarks", "-p", "no:cacheprovider"),
        *("tests/kernels/test_contract.py", *only),
    ]
    return _python(command, ROOT, seconds=270).strip().splitlines()[-1]


def kernel_speed(setup: Setup) -> str:
    """Each path of `top_k`, in milliseconds. The fastest is the one that `top_k` would take."""
    count, dim, k = (512, 768, 32) if setup.on_gpu else (4, 64, 2)
    sizes = (512, 2048, 16_384, 131_072, 1_280_000) if setup.on_gpu else (64, 256)
    lines = []
    for dtype in (torch.bfloat16, torch.float16):
        paths = tuning.candidates(setup.device, dtype, k)
        if len(paths) == 1:
            raise Skipped("the kernel needs Triton, and a GPU of compute capability 8.0 or more")
        queries, bank = (_unit_vectors(n, dim, dtype, setup.device) for n in (count, sizes[-1]))
        races = {size: _race(paths, queries, bank[:size], k) for size in sizes}
        names = list(races[sizes[0]])
        lines += [f"{count} queries, D = {dim}, k = {k}, {dtype}", ""]
        lines += [f"| Rows | {' | '.join(names)} |", "|--:" * (len(names) + 1) + "|"]
        for size, times in races.items():
            lines.append(f"| {size:,} | {' | '.join(f'{t:.3f}' for t in times.values())} |")
        losses = [n for n, times in races.items() if min(paths, key=times.__getitem__) == "plain"]
        last = races[sizes[-1]]
        best = min(last[name] for name in paths)
        lines += [
            f"\nThe plain path wins at: {', '.join(f'{n:,} rows' for n in losses) or 'no size'}. "
            f"At {sizes[-1]:,} rows top_k takes {best:.2f} ms, and torch.topk "
            f"{last['torch.topk'] / best:.2f} times as long.\n"
        ]
    return "\n".join([*lines, "Goals on an H100, at 1,280,000 rows of bfloat16: 2.5 ms, 2 times."])


def _race(
    paths: dict[str, tuning.Search], queries: torch.Tensor, bank: torch.Tensor, k: int
) -> dict[str, float]:
    arguments = (queries, bank, k, None, None)
    expected, _ = keys.unpack(paths["plain"](*arguments))
    for path in paths.values():
        torch.testing.assert_close(keys.unpack(path(*arguments))[0], expected, rtol=0, atol=1e-5)
    return tuning.race(paths, *arguments) | {
        "torch.topk": tuning.milliseconds(lambda: (queries @ bank.T).topk(k), bank.device),
        "GEMM alone": tuning.milliseconds(lambda: queries @ bank.T, bank.device),
    }


def _unit_vectors(count: int, dim: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.nn.functional.normalize(torch.randn(count, dim, dtype=dtype, device=device))


def training_step(setup: Setup) -> str:
    """One step of the full objective, with the view cache on the device."""
    from benchmarks.step import cached_step_milliseconds

    backbone, batch, images, steps = (
        ("vit_base_patch16_224", 256, 4096, 100)
        if setup.on_gpu
        else ("vit_tiny_patch16_224", 8, 32, 2)
    )
    step = cached_step_milliseconds(
        setup.device, backbone=backbone, batch_size=batch, images=images, steps=steps
    )
    return f"{backbone}, batch {batch}: {step:.2f} ms. Goal on an H100, ViT-B/16 at 256: 5 ms."


def distributed_training(setup: Setup) -> str:
    """A tiny run through DeepSpeed's launcher, from packing to export."""
    _require_installed()
    from tests import tiny

    pictures = tiny.write_pictures(setup.scratch / "pictures")
    backbone = tiny.write_backbone(setup.scratch / "backbone")
    folders = [f"--{name}={pictures / name}" for name in ("labelled", "unlabelled")]
    _python([*_NEWKIND, "pack", *folders, "--out=shards"], setup.scratch, seconds=30)
    settings = tiny.settings(
        "shards", backbone, "run", train__precision="auto", export__precisions=["fp16"]
    )
    config = tiny.write_config(setup.scratch / "config.json", settings)
    ranks = min(2, torch.cuda.device_count()) if setup.on_gpu else 1
    # Without --num_gpus the launcher keeps to the GPUs that CUDA_VISIBLE_DEVICES names.
    visible = (os.environ.get("CUDA_VISIBLE_DEVICES") or "0,1").split(",")[:ranks]
    devices = {"CUDA_VISIBLE_DEVICES": ",".join(visible) if setup.on_gpu else ""}
    command = [
        *("-m", "deepspeed.launcher.runner", f"--master_port={tiny.free_port()}"),
        *("--module", "newkind.trainer.run", "--config", str(config)),
    ]
    output = _python(command, setup.scratch, seconds=150, NCCL_DEBUG="VERSION", **devices)
    backend = re.search(r"NCCL version \S+", output)
    if setup.on_gpu and ranks > 1 and not backend:
        raise RuntimeError(f"NCCL never started:\n{output}")
    lines = (setup.scratch / "run" / "metrics.jsonl").read_text().splitlines()
    losses = [json.loads(line)["loss"] for line in lines]
    if not all(map(math.isfinite, losses)):
        raise RuntimeError(f"The losses were {losses}.")
    return (
        f"{len(losses)} epochs on {ranks} rank(s), {backend[0] if backend else 'without NCCL'}: "
        f"loss {losses[0]:.3f} to {losses[-1]:.3f}."
    )


def service(setup: Setup) -> str:
    """That run's model over HTTP, against the float32 answers in its assignments.csv."""
    run = setup.scratch / "run"
    if not (run / "assignments.csv").exists():
        raise Skipped("it needs the model from the part before")
    from tests.tiny import free_port

    port, precision = free_port(), "fp16" if setup.on_gpu else "fp32"
    url = f"http://127.0.0.1:{port}"
    command = [*_NEWKIND, "serve", "run", f"--port={port}", "--workers=1"]
    command += [f"--device={setup.device.type}", f"--precision={precision}"]
    with _started(command, setup.scratch) as (server, log):
        deadline, info = time.monotonic() + 60, None
        while info is None:
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The service did not start:\n{log.read_text()}")
            time.sleep(0.2)
            with suppress(OSError):
                info = _ask(f"{url}/model")
        with (run / "assignments.csv").open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        same = 0
        for row in rows:
            image = (setup.scratch / "pictures" / "unlabelled" / row["path"]).read_bytes()
            same += _ask(f"{url}/predict", image)["predictions"][0]["cluster"] == int(
                row["cluster"]
            )
    found = f"{info['provider']} at {info['precision']}: {same} of {len(rows)} answers agree."
    if (info["device"], info["precision"]) != (setup.device.type, precision) or same < len(
        rows
    ) - 1:
        raise RuntimeError(found)
    return found


_NEWKIND = ("-m", "newkind")


def _ask(url: str, body: bytes | None = None) -> dict:
    request = urllib.request.Request(url, body, {"Content-Type": "application/octet-stream"})
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(request, timeout=20) as reply:
        return json.load(reply)


def _require_installed() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = map(Requirement, project["dependencies"] + project["optional-dependencies"]["train"])
    missing = [
        requirement.name
        for requirement in wanted
        if (not requirement.marker or requirement.marker.evaluate())
        and not any(importlib.metadata.distributions(name=requirement.name))
    ]
    if missing:
        raise Skipped(f"{', '.join(missing)} not installed; `make install` adds them")


@contextmanager
def _started(
    arguments: list[str], folder: Path, **environment: str
) -> Iterator[tuple[subprocess.Popen, Path]]:
    """A Python process and the file of its output. It and its children end with the block."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | environment,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            yield process, Path(log.name)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _python(arguments: list[str], folder: Path, seconds: int, **environment: str) -> str:
    with _started(arguments, folder, **environment) as (process, log):
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
        if process.returncode != 0:
            ending = "failed" if process.returncode else f"took over {seconds} s"
            raise RuntimeError(f"python {' '.join(arguments)} {ending}:\n{log.read_text()[-6000:]}")
        return log.read_text()


PARTS = (kernel_tests, kernel_speed, training_step, distributed_training, service)


def run_parts(setup: Setup, out: Path) -> bool:
    """Write the report as it grows. Returns whether nothing failed."""
    # Commands run in the scratch folder, where these links stand in for an installed package.
    (package := setup.scratch / "newkind").mkdir()
    for name in ("newkind/__init__.py", "kernels", "serving", "trainer"):
        (package / Path(name).name).symlink_to(ROOT / name)

    passed = True
    with out.open("w", encoding="utf-8") as report:

        def say(text: str) -> None:
            for stream in (sys.stdout, report):
                print(text, end="\n\n", file=stream, flush=True)

        say(f"# gpu-check\n\n{describe()}")
        if not setup.on_gpu:
            say("**A rehearsal on the CPU. No time below says anything about a GPU.**")
        for part in PARTS:
            say(f"## {part.__name__.replace('_', ' ').capitalize()}\n\n{part.__doc__}")
            try:
                say(part(setup))
            except Skipped as reason:
                say(f"Skipped: {reason}.")
            except Exception:
                passed = False
                say(f"**Failed**\n\n```\n{traceback.format_exc()}```")
            torch.cuda.empty_cache()
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="rehearse without a GPU")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check.md"), help="the report")
    options = parser.parse_args()
    if not options.cpu and not torch.cuda.is_available():
        parser.error("torch sees no NVIDIA GPU. Check `nvidia-smi`, or rehearse with --cpu.")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        os.environ |= {
            "TRITON_INTERPRET": "1" if options.cpu else "0",  # before anything imports Triton
            "NEWKIND_CACHE": str(Path(scratch, "cache")),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        os.environ.pop("NEWKIND_TOKEN", None)
        device = torch.device("cpu" if options.cpu else "cuda")
        passed = run_parts(Setup(device, Path(scratch)), options.out)
    outcome = "Nothing failed" if passed else "FAILED"
    print(f"{outcome}, in {time.monotonic() - began:.0f} s. The report is in {options.out}.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
