"""Generated stand-ins for the benchmarks' downloads: every class, a few tiny images of each.

An image's colour tells its class (see `class_of`), so a test can check labels against pixels.
"""

import io
import pickle
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import savemat

from newkind.datasets.benchmark_sets import SPLITS

_LEVELS = 9  # of each channel: enough for 729 classes
_STEP = 28


def pixels(target: int, number: int, side: int = 32) -> np.ndarray:
    colour = np.array(np.unravel_index(target, [_LEVELS] * 3)) * _STEP + _STEP // 2
    noise = np.random.default_rng([target, number]).integers(-12, 13, (side, side, 1))
    return (colour + noise).astype(np.uint8)


def class_of(data: bytes) -> int:
    colour = np.asarray(Image.open(io.BytesIO(data))).mean(axis=(0, 1))
    return int(np.ravel_multi_index(tuple((colour // _STEP).astype(int)), [_LEVELS] * 3))


def _save(path: Path, target: int, number: int, side: int = 16) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels(target, number, side)).save(path, "JPEG", quality=90)


def _write_lines(path: Path, lines: list[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def imagenet(root: Path, per_class: int = 4, side: int = 32) -> Path:
    """ImageNet-100's classes, with one class and a val/ folder that are not part of it."""
    wnids = SPLITS["imagenet100"]["wnids"]
    for target, wnid in enumerate([*wnids, "n01440764"]):
        for number in range(per_class):
            _save(root / "train" / wnid / f"{wnid}_{number}.JPEG", target, number, side)
    _save(root / "val" / wnids[0] / "ILSVRC2012_val_00000001.JPEG", 0, per_class, side)
    return root


def _cifar_rows(classes: int, per_class: int) -> tuple[np.ndarray, list[int]]:
    targets = np.random.default_rng(0).permutation(classes * per_class) % classes
    rows = [pixels(target, n).transpose(2, 0, 1).ravel() for n, target in enumerate(targets)]
    return np.stack(rows), targets.tolist()


def _dump(path: Path, content: dict, protocol: int = 2) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(content, protocol))


def cifar10(root: Path, binary: bool = False) -> Path:
    folder = root / ("cifar-10-batches-bin" if binary else "cifar-10-batches-py")
    names = [f"class{target}" for target in range(10)]
    if binary:
        _write_lines(folder / "batches.meta.txt", [*names, ""])
    else:
        _dump(folder / "batches.meta", {"label_names": names})
    rows, targets = _cifar_rows(10, 5)
    for batch in range(5):
        data, labels = rows[10 * batch :][:10], targets[10 * batch :][:10]
        if binary:
            table = np.column_stack([labels, data]).astype(np.uint8)
            table.tofile(folder / f"data_batch_{batch + 1}.bin")
        else:
            _dump(folder / f"data_batch_{batch + 1}", {"data": data, "labels": labels})
    return root


def cifar100(root: Path, binary: bool = False) -> Path:
    folder = root / ("cifar-100-binary" if binary else "cifar-100-python")
    names = [f"class{target}" for target in range(100)]
    rows, fine = _cifar_rows(100, 2)
    coarse = [target // 5 for target in fine]
    if binary:
        _write_lines(folder / "fine_label_names.txt", names)
        np.column_stack([coarse, fine, rows]).astype(np.uint8).tofile(folder / "train.bin")
    else:
        _dump(folder / "meta", {b"fine_label_names": [name.encode() for name in names]}, 4)
        _dump(folder / "train", {b"data": rows, b"fine_labels": fine, b"coarse_labels": coarse}, 5)
    return root


def cub(root: Path) -> Path:
    folder = root / "CUB_200_2011"
    images = [(target, number) for target in range(200) for number in range(3)]
    paths = [f"{t + 1:03d}.Bird_{t}/Bird_{t}_{n}.jpg" for t, n in images]
    for path, (target, number) in zip(paths, images, strict=True):
        _save(folder / "images" / path, target, number)
    for name, column in {
        "images.txt": paths,
        "image_class_labels.txt": [target + 1 for target, _ in images],
        "train_test_split.txt": [int(number != 1) for _, number in images],
    }.items():
        _write_lines(folder / name, [f"{at} {value}" for at, value in enumerate(column, 1)])
    return root


def scars(root: Path) -> Path:
    fields = ["bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", "class", "fname"]
    targets = np.random.default_rng(0).permutation(2 * 196) % 196
    annotations = np.zeros((1, len(targets)), [(field, object) for field in fields])
    for number, target in enumerate(targets):
        annotations[0, number] = (1, 1, 8, 8, np.uint8(target + 1), f"{number + 1:05d}.jpg")
        _save(root / "cars_train" / f"{number + 1:05d}.jpg", target, number)
    (root / "devkit").mkdir()
    savemat(root / "devkit/cars_train_annos.mat", {"annotations": annotations})
    names = np.array([[f"Car {target} Sedan 2012" for target in range(196)]], object)
    savemat(root / "devkit/cars_meta.mat", {"class_names": names})
    return root


def aircraft(root: Path) -> Path:
    folder = root / "fgvc-aircraft-2013b" / "data"
    names = [f"F-{target:02d} A/B" for target in range(100)]
    lines = []
    for number, target in enumerate(2 * list(reversed(range(100)))):
        _save(folder / "images" / f"{number:07d}.jpg", target, number)
        lines.append(f"{number:07d} {names[target]}")
    _write_lines(folder / "images_variant_trainval.txt", lines)
    _write_lines(folder / "variants.txt", names[::-1])
    return root


def herbarium19(root: Path) -> Path:
    for target, name in enumerate(sorted(map(str, range(683)))):
        _save(root / "small-train" / name / f"{target:05d}.jpg", target, 0)
    return root
