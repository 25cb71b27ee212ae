"""`make gpu-bundle`: what `make gpu-check` needs beyond torch, Triton, timm and ONNX Runtime.

It packs the versions installed here into gpu-bundle.tar.xz, for a Linux machine with no network.
`--rehearse` then runs the check on the CPU, in an environment that has only those four.
"""

import argparse
import importlib.metadata as metadata
import platform
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import tomllib
import venv
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[1]
BUNDLE = ROOT / "gpu-bundle.tar.xz"
LIMIT_BYTES = 56 * 2**20  # which leaves 8 of 64 MiB for the checkout
THERE = ("torch", "triton", "timm", "onnxruntime-gpu", "onnxruntime")
UNUSED = ("bentoml", "tensorboard")  # the check loads the model itself, and draws no curves


def closure(requirements: Iterable[str], without: Iterable[str] = ()) -> set[str]:
    """The installed distributions that these need, by name."""
    installed = {canonicalize_name(each.name) for each in metadata.distributions()} - set(without)
    found: set[tuple[str, str]] = set()
    todo = [(Requirement(text), "") for text in requirements]
    while todo:
        wanted, extra = todo.pop()
        name = canonicalize_name(wanted.name)
        if name in installed and (not wanted.marker or wanted.marker.evaluate({"extra": extra})):
            for own in {"", *wanted.extras}:
                if (name, own) not in found:
                    found.add((name, own))
                    todo += [(Requirement(text), own) for text in metadata.requires(name) or ()]
    return {name for name, _ in found}


def installed_files(name: str) -> list[metadata.PackagePath]:
    files = metadata.files(name) or ()
    return [file for file in files if ".." not in file.parts and file.suffix != ".pyc"]


def build(python: str, machine: str) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ours = [*project["dependencies"], *project["optional-dependencies"]["train"], "pytest"]
    names = closure(ours, without=UNUSED) - closure(THERE)
    # DeepSpeed has no wheel, but is pure Python once it is installed.
    pinned = [f"{name}=={metadata.version(name)}" for name in sorted(names - {"deepspeed"})]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        command += [f"--target={folder}", f"--python-version={python}", "--only-binary=:all:"]
        command += [f"--platform=manylinux_2_{glibc}_{machine}" for glibc in range(5, 35)]
        subprocess.run([*command, *pinned], check=True)
        for file in installed_files("deepspeed"):
            copy = Path(folder, file)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(str(file.locate()), copy)
        Path(folder, "PYTHON").write_text(python)
        with tarfile.open(BUNDLE, "w:xz", preset=1) as archive:
            archive.add(folder, ".", filter=_unless_tests)
    size = BUNDLE.stat().st_size
    print(f"{BUNDLE.name}: {len(names)} packages for Python {python}, {size / 2**20:.1f} MiB")
    if size > LIMIT_BYTES:
        sys.exit(f"That is over the limit of {LIMIT_BYTES // 2**20} MiB.")


def _unless_tests(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if member.isdir() and member.name.endswith("/tests") else member


def rehearse() -> int:
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        for name in closure(THERE):
            for top in {file.parts[0] for file in installed_files(name)}:
                if not (packages / top).exists():
                    (packages / top).symlink_to(str(metadata.distribution(name).locate_file(top)))
        command = [f"{folder}/bin/python", "-E", "-m", "benchmarks.gpu_check", "--cpu"]
        return subprocess.call(command, cwd=ROOT)


def main() -> None:
    here = sysconfig.get_python_version()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=here, help="the GPU machine's, such as 3.12")
    parser.add_argument("--machine", default=platform.machine(), help="x86_64 or aarch64")
    parser.add_argument("--rehearse", action="store_true", help="use the bundle; do not build it")
    options = parser.parse_args()
    if options.rehearse:
        sys.exit(rehearse())
    build(options.python, options.machine)


if __name__ == "__main__":
    main()
