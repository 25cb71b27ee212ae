"""Lay out Fashion-MNIST (Xiao et al.) as image folders, for measuring at 60,000 images.

    python -m benchmarks.fashion IDX_FOLDER OUT --images 60000

Debian's dataset-fashion-mnist puts the IDX files in /usr/share/datasets/fashion-mnist.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from PIL import Image

from newkind.core.tables import write_table

CLASSES = (
    "top",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
)
OLD_CLASSES = 5
SIDE = 28


def write_set(idx_folder: Path, out: Path, images: int) -> None:
    """Write labelled/, unlabelled/ and truth.csv. Half of the first five classes is labelled."""
    pixels = _read(idx_folder / "train-images-idx3-ubyte.gz", 16).reshape(-1, SIDE, SIDE)
    targets = _read(idx_folder / "train-labels-idx1-ubyte.gz", 8)
    if not 0 < images <= len(targets):
        raise ValueError(f"Fashion-MNIST has {len(targets):,} images, not {images:,}")
    seen = [0] * len(CLASSES)
    truth = []
    for folder in ("unlabelled", *(f"labelled/{name}" for name in CLASSES[:OLD_CLASSES])):
        (out / folder).mkdir(parents=True, exist_ok=True)
    for number, target in enumerate(targets[:images]):
        name = f"{number:05d}.png"
        seen[target] += 1
        if target < OLD_CLASSES and seen[target] % 2:
            path = out / "labelled" / CLASSES[target] / name
        else:
            path = out / "unlabelled" / name
            truth.append((name, CLASSES[target]))
        Image.fromarray(pixels[number]).save(path)
    write_table(out / "truth.csv", ["path", "label"], truth)


def _read(path: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("idx_folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--images", type=int, default=60_000)
    write_set(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
