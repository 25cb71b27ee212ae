"""`make gpu-check`: test and time everything that needs an NVIDIA GPU, in under 10 minutes.

It runs from a bare checkout. Beyond torch, Triton, timm and ONNX Runtime, what it needs is either
installed or in the bundle that `make gpu-bundle` wrote.
`--papers SHARDS` also trains SimGCD, AMEND and DeGCD on a packed benchmark, which takes hours.
`--cpu` goes through the same code at small sizes, in Triton's interpreter: its times mean nothing.
"""

import argparse
import csv
import io
import json
import math
import os
import signal
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.machine import describe
from newkind.kernels import keys, tuning

ROOT = Path(__file__).resolve().parents[1]
BUNDLE = ROOT / "gpu-bundle.tar.xz"


class Skipped(Exception):
    """This machine lacks what a part needs."""


@dataclass(frozen=True)
class Setup:
    device: torch.device
    scratch: Path
    papers: Path | None = None  # a packed benchmark

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"


def kernel_tests(setup: Setup) -> str:
    """The kernel against a stable sort, in float32, float16 and bfloat16."""
    only = [] if setup.on_gpu else ["-k", "fused and (precision or infinities)"]
    command = [
        *("-m", "pytest", "-q", "--noconftest", "-o", "pythonpath=", "-p", "no:cacheprovider"),
        *("tests/kernels/test_contract.py", *only),
    ]
    return _python(command, seconds=270).strip().splitlines()[-1]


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
    """A step of the full objective, with the view cache on the device: eager, and compiled."""
    from benchmarks.gpu_step import compare

    sizes = ("vit_base_patch16_224", 256, 4096) if setup.on_gpu else ("test_vit", 16, 64)
    return f"{compare(setup.device, *sizes)}\n\nGoal on an H100, ViT-B/16 at batch 256: 5 ms."


def cache_building(setup: Setup) -> str:
    """Four views of 500 x 375 JPEGs, from shards to the disk, against the forward pass alone."""
    from newkind.datasets.packing import pack
    from newkind.trainer.prepare import auto
    from newkind.trainer.runtime.engine import init_distributed
    from tests import tiny

    images, size = (4096, 224) if setup.on_gpu else (24, 32)
    vit_base = dict(img_size=224, patch_size=16, embed_dim=768, depth=12, num_heads=12)
    folder = setup.scratch / "photos"
    backbone = tiny.write_backbone(folder / "backbone", **(vit_base if setup.on_gpu else {}))
    _write_photos(folder, images)
    pack(folder / "labelled", folder / "unlabelled", folder / "shards")
    more = {"model__image_size": size, "data__cached_views": 4, "train__precision": "auto"}
    values = tiny.settings(folder / "shards", backbone, folder / "run", **more)
    config, data, _, on_the_cpu = tiny.open_feed(values)
    world = init_distributed(timeout_seconds=60)
    feed = auto.choose_feed(config, data, on_the_cpu.encoder.prefix.to(world.device), world)

    pixels = torch.zeros(min(128, images), size, size, 3, dtype=torch.uint8, device=setup.device)
    a_view = tuning.milliseconds(lambda: feed.encoder.encode(pixels), setup.device) / len(pixels)
    began = time.perf_counter()
    feed.prepare(world)
    seconds = time.perf_counter() - began
    return (
        f"{4 * images / seconds:,.0f} views a second with {feed.encoder.workers} workers, their "
        f"start included: the device was {4 * images * a_view / 1e3 / seconds:.0%} busy. "
        "Goal on an H100, with ViT-B/16: 85%."
    )


def _write_photos(folder: Path, count: int) -> None:
    """Smooth noise, which takes about as many bytes as a photograph. A tail makes each distinct."""
    noise = np.random.default_rng(0).integers(256, size=(75, 100, 3), dtype=np.uint8)
    photo = Image.fromarray(noise).resize((500, 375), Image.Resampling.BICUBIC)
    buffer = io.BytesIO()
    photo.save(buffer, "JPEG", quality=90)
    for number in range(count):
        place = folder / ("labelled/a", "labelled/b", "unlabelled", "unlabelled")[number % 4]
        place.mkdir(parents=True, exist_ok=True)
        (place / f"{number}.jpg").write_bytes(buffer.getvalue() + str(number).encode())


def whole_job(setup: Setup) -> str:
    """A tiny run in bf16 through DeepSpeed's launcher, from packing to export."""
    from newkind.datasets.packing import pack
    from newkind.trainer.config.loading import build_config
    from newkind.trainer.launch import run_launcher
    from tests import tiny

    scratch = setup.scratch
    pictures = tiny.write_pictures(scratch / "pictures")
    pack(pictures / "labelled", pictures / "unlabelled", scratch / "shards")
    backbone = tiny.write_backbone(scratch / "backbone")
    more = {"train__precision": "bf16", "export__precisions": ["fp16"]}
    config = build_config({}, tiny.settings(scratch / "shards", backbone, scratch / "run", **more))
    ranks = min(2, torch.cuda.device_count()) if setup.on_gpu else 1
    os.environ |= {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": str(scratch / "nccl-%p.log")}
    run_launcher(config, ranks)
    over_nccl = any(scratch.glob("nccl-*.log"))
    if setup.on_gpu and not over_nccl:
        raise RuntimeError("NCCL never started.")
    lines = (scratch / "run" / "metrics.jsonl").read_text().splitlines()
    losses = [json.loads(line)["loss"] for line in lines]
    if not all(map(math.isfinite, losses)):
        raise RuntimeError(f"The losses were {losses}.")
    return (
        f"{len(losses)} epochs on {ranks} rank(s), over {'NCCL' if over_nccl else 'gloo'}: "
        f"loss {losses[0]:.3f} to {losses[-1]:.3f}."
    )


def inference(setup: Setup) -> str:
    """That run's model in ONNX Runtime, against the float32 answers in its assignments.csv."""
    from newkind.serving import runtime
    from newkind.serving.predict import predict

    run, lines = setup.scratch / "run", []
    if not (run / "assignments.csv").exists():
        raise Skipped("it needs the model from the part before")
    if runtime.PROVIDERS[setup.device.type] not in runtime.ort.get_available_providers():
        raise Skipped("this ONNX Runtime has no CUDA provider; install onnxruntime-gpu")
    with (run / "assignments.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    files = [setup.scratch / "pictures" / "unlabelled" / row["path"] for row in rows]
    for precision in ("fp32", "fp16") if setup.on_gpu else ("fp32",):
        answers = predict(run, files, device=setup.device.type, precision=precision)
        same = sum(a.cluster == int(row["cluster"]) for a, row in zip(answers, rows, strict=True))
        lines.append(f"{setup.device.type} at {precision}: {same} of {len(rows)} answers agree.")
        if same < len(rows) - 1:
            raise RuntimeError(lines[-1])
    return "\n".join(lines)


def papers(setup: Setup) -> str:
    """The three papers' own configs on a packed benchmark, beside their published figures."""
    if setup.papers is None:
        raise Skipped("it takes hours, and needs a benchmark: make gpu-check PAPERS=shards/cub")
    from benchmarks.papers import DEFAULT_WORK, Study, report
    from tests import tiny

    values: dict[str, object] = {"data.cached_views": 0}
    if not setup.on_gpu:
        backbone = tiny.write_backbone(setup.scratch / "papers-backbone")
        values |= {"model.backbone": str(backbone), "model.image_size": 32}
        values |= {"train.epochs": 1, "train.batch_size": 12}
    work = DEFAULT_WORK if setup.on_gpu else setup.scratch / "papers"
    study = Study(setup.papers, setup.papers / "truth.csv", work, values)
    for method in ("simgcd", "amend", "degcd"):
        study.run(method, seed=0)
    return report(study)


def _python(arguments: list[str], seconds: int) -> str:
    """What a Python process printed. It and its children end with the call."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=ROOT, stdout=log, stderr=log, start_new_session=True
        )
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        if process.wait():
            raise RuntimeError(f"It failed, or took over {seconds} s:\n{log.read()[-6000:]}")
        return log.read()


PARTS = (kernel_tests, kernel_speed, training_step, cache_building, whole_job, inference, papers)


def stand_in_for_an_install(packages: Path) -> None:
    """Put the checkout and the bundle on every process's path."""
    packages.mkdir()
    if BUNDLE.exists():
        with tarfile.open(BUNDLE) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(packages)
        here = sysconfig.get_python_version()
        if (packages / "PYTHON").read_text() != here:
            sys.exit(f"{BUNDLE.name} is for another Python. Run: make gpu-bundle GPU_PYTHON={here}")
    sys.path.insert(1, str(packages))
    others = filter(None, [os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(packages), *others])


def run_parts(setup: Setup, out: Path) -> bool:
    """Write the report as it grows. Returns whether nothing failed."""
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
    parser.add_argument("--papers", type=Path, metavar="SHARDS", help="a packed benchmark")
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
        if options.cpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        stand_in_for_an_install(Path(scratch, "packages"))
        device = torch.device("cpu" if options.cpu else "cuda")
        passed = run_parts(Setup(device, Path(scratch), options.papers), options.out)
    outcome = "Nothing failed" if passed else "FAILED"
    print(f"{outcome}, in {time.monotonic() - began:.0f} s. The report is in {options.out}.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
