"""Small image folders for the tests of packing."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from newkind.datasets.dataset import Dataset
from newkind.datasets.manifest import Manifest
from newkind.datasets.packing import pack


def picture(seed: int, kind: str = "PNG", size: tuple[int, int] = (8, 8)) -> bytes:
    noise = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(noise).save(buffer, kind)
    return buffer.getvalue()


def put(root: Path, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)


def standard(root: Path) -> Path:
    """labelled/{cat,dog}/0..5.png and unlabelled/0..17.png, all different."""
    names = [f"labelled/{label}/{n}.png" for label in ("cat", "dog") for n in range(6)]
    names += [f"unlabelled/{n}.png" for n in range(18)]
    put(root, {name: picture(seed) for seed, name in enumerate(names)})
    return root


def pack_root(root: Path, out: str = "shards", **options) -> Manifest:
    return pack(root / "labelled", root / "unlabelled", root / out, shard_images=5, **options)


def contents(location: str | Path, **options) -> set[tuple[str, str | None, bytes]]:
    """The path, label and bytes of every row."""
    dataset = Dataset(location, **options)
    names = [*dataset.classes, None]
    rows = [(dataset.path(r), names[n], dataset.read(r)) for r, n in enumerate(dataset.labels)]
    assert len(set(rows)) == len(rows)
    return set(rows)


def on_disk(root: Path) -> set[tuple[str, str | None, bytes]]:
    """What `contents` should be, for folders of PNG files."""
    return {
        (
            file.relative_to(root / side).as_posix(),
            file.parent.name if side == "labelled" else None,
            file.read_bytes(),
        )
        for side in ("labelled", "unlabelled")
        for file in (root / side).rglob("*.png")
    }


def snapshot(folder: Path, pattern: str = "*") -> dict[str, tuple[bytes, int]]:
    return {
        file.relative_to(folder).as_posix(): (file.read_bytes(), file.stat().st_mtime_ns)
        for file in folder.rglob(pattern)
        if file.is_file()
    }
