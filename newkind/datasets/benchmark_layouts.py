"""The training images of the seven standard benchmarks, as their downloads lay them out.

Each reader returns the images in the order that the standard labelled sample is drawn from.
"""

import io
import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from newkind.core.errors import UserError
from newkind.datasets import sources

_CIFAR_SHAPE = (3, 32, 32)


class BenchmarkImage(NamedTuple):
    name: str  # relative to the benchmark's folder
    target: int  # the class, in the data set's own numbering from 0
    render: Callable[[], bytes] | None = None  # where it is not a file


class BenchmarkContents(NamedTuple):
    classes: Sequence[str]
    pictures: Sequence[BenchmarkImage]


def read_cifar10(root: Path) -> BenchmarkContents:
    if (root / "data_batch_1.bin").exists():
        batches = [_cifar_binary(root / f"data_batch_{n}.bin", 1) for n in range(1, 6)]
        return _cifar(_lines(root / "batches.meta.txt"), batches)
    batches = [_cifar_pickle(root / f"data_batch_{n}", "labels") for n in range(1, 6)]
    return _cifar(_unpickle(root / "batches.meta")["label_names"], batches)


def read_cifar100(root: Path) -> BenchmarkContents:
    if (root / "train.bin").exists():
        return _cifar(_lines(root / "fine_label_names.txt"), [_cifar_binary(root / "train.bin", 2)])
    names = _unpickle(root / "meta")["fine_label_names"]
    return _cifar(names, [_cifar_pickle(root / "train", "fine_labels")])


def read_imagenet100(root: Path, wnids: Sequence[str]) -> BenchmarkContents:
    missing = [wnid for wnid in wnids if not (root / wnid).is_dir()]
    if missing:
        raise UserError(
            f"{root} lacks {len(missing)} of ImageNet-100's class folders, such as {missing[0]}. "
            "Unpack each class's tar file from ILSVRC2012_img_train.tar into a folder of its name."
        )
    return BenchmarkContents(wnids, list(_in_class_folders(root, wnids)))


def read_cub(root: Path) -> BenchmarkContents:
    labels, is_train = (
        _pairs(root / "image_class_labels.txt"),
        _pairs(root / "train_test_split.txt"),
    )
    pictures = [
        BenchmarkImage(f"images/{path}", int(labels[number]) - 1)
        for number, path in _pairs(root / "images.txt").items()
        if is_train[number] == "1"
    ]
    folders = {picture.target: picture.name.split("/")[1] for picture in pictures}
    return BenchmarkContents([folders[target] for target in range(len(folders))], pictures)


def read_scars(root: Path) -> BenchmarkContents:
    from scipy.io import loadmat

    with (root / "devkit/cars_train_annos.mat").open("rb") as file:
        annotations = loadmat(file)["annotations"].ravel()
    pictures = [
        BenchmarkImage(f"cars_train/{a[5].item()}", int(a[4].item()) - 1) for a in annotations
    ]
    meta = root / "devkit/cars_meta.mat"
    if meta.exists():
        return BenchmarkContents(
            [name.item() for name in loadmat(meta)["class_names"].ravel()], pictures
        )
    count = max(picture.target for picture in pictures) + 1
    return BenchmarkContents([f"{number:03d}" for number in range(1, count + 1)], pictures)


def read_aircraft(root: Path) -> BenchmarkContents:
    variants = _pairs(root / "images_variant_trainval.txt")
    names = sorted(set(variants.values()))  # The split counts in this order, not variants.txt's.
    return BenchmarkContents(
        names,
        [BenchmarkImage(f"images/{n}.jpg", names.index(name)) for n, name in variants.items()],
    )


def read_herbarium19(root: Path) -> BenchmarkContents:
    # The split counts in the order of these numbers as text: 0, 1, 10, 100, ...
    names = sorted(folder.name for folder in root.iterdir() if folder.name.isdecimal())
    return BenchmarkContents(names, list(_in_class_folders(root, names)))


def _in_class_folders(root: Path, folders: Sequence[str]) -> Iterator[BenchmarkImage]:
    for target, folder in enumerate(folders):
        for image in sources.scan(str(root / folder)).images:
            yield BenchmarkImage(f"{folder}/{image.path}", target)


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def _pairs(path: Path) -> dict[str, str]:
    """Lines of an id, a space, and text that may hold more spaces."""
    return dict(line.split(maxsplit=1) for line in _lines(path))


def _cifar(
    names: Sequence[str], batches: Sequence[tuple[np.ndarray, list[int]]]
) -> BenchmarkContents:
    rows = (row for pixels, targets in batches for row in zip(pixels, targets, strict=True))
    return BenchmarkContents(
        names,
        [
            BenchmarkImage(f"train/{number:05d}.png", target, partial(_png, pixels))
            for number, (pixels, target) in enumerate(rows)
        ],
    )


def _png(planes: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(planes.reshape(_CIFAR_SHAPE).transpose(1, 2, 0)).save(buffer, "PNG")
    return buffer.getvalue()


def _cifar_binary(path: Path, label_bytes: int) -> tuple[np.ndarray, list[int]]:
    rows = np.fromfile(path, np.uint8).reshape(-1, label_bytes + np.prod(_CIFAR_SHAPE))
    return rows[:, label_bytes:], rows[:, label_bytes - 1].tolist()


def _cifar_pickle(path: Path, key: str) -> tuple[np.ndarray, list[int]]:
    batch = _unpickle(path)
    pixels = np.frombuffer(batch["data"].content, np.uint8).reshape(-1, np.prod(_CIFAR_SHAPE))
    return pixels, [int(target) for target in batch[key]]


class _Inert:
    """Stands in for NumPy's classes in a pickle: keeps an array's bytes, and runs nothing."""

    content = b""

    def __init__(self, *arguments: object) -> None:
        if arguments and isinstance(arguments[0], bytes | bytearray):  # protocol 5
            self.content = bytes(arguments[0])

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        data = state[-1]
        if isinstance(data, str | bytes):
            self.content = _latin1(data)


def _latin1(text: str | bytes, _encoding: str = "latin1") -> bytes:
    return text.encode("latin1") if isinstance(text, str) else text


class _DataOnlyUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if re.fullmatch(
            r"numpy(\.[\w.]+)?:(_reconstruct|_frombuffer|ndarray|dtype)", f"{module}:{name}"
        ):
            return _Inert
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return _latin1
        raise pickle.UnpicklingError(f"it would run {module}.{name}, which CIFAR's files never do")


def _unpickle(path: Path) -> dict[str, Any]:
    def text(value: Any) -> Any:
        if isinstance(value, list):
            return [text(element) for element in value]
        return value.decode("latin1") if isinstance(value, bytes) else value

    with path.open("rb") as file:
        content = _DataOnlyUnpickler(file, encoding="latin1").load()
    return {text(key): text(value) for key, value in content.items()}
