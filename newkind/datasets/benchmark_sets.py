"""`newkind pack --benchmark`: the standard split of a benchmark into labelled and unlabelled."""

import json
import pickle
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from newkind.core import storage, tables
from newkind.core.errors import UserError
from newkind.datasets import benchmark_layouts as layouts
from newkind.datasets import shard_folder, shard_writer, sources
from newkind.datasets.inputs import Inputs
from newkind.datasets.items import Item
from newkind.datasets.manifest import Manifest
from newkind.datasets.packing import Progress, pack_inputs, shuffled_place

TRUTH = "truth.csv"
TRUTH_COLUMNS = ("path", "label", "original")
LABELLED_SHARE = 0.5

SPLITS: dict[str, Any] = json.loads(
    resources.files(__package__).joinpath("splits.json").read_text("utf-8")
)


class Benchmark(NamedTuple):
    read: Callable[[Path], layouts.BenchmarkContents]
    images: int  # in the published training set; 0 where it is not checked
    folders: tuple[str, ...]  # where the download may lie inside ROOT, besides ROOT itself
    marks: tuple[str, ...]  # patterns, of which one is found in that folder


BENCHMARKS = {
    "cifar10": Benchmark(
        layouts.read_cifar10,
        50_000,
        ("cifar-10-batches-py", "cifar-10-batches-bin"),
        ("data_batch_1", "data_batch_1.bin"),
    ),
    "cifar100": Benchmark(
        layouts.read_cifar100,
        50_000,
        ("cifar-100-python", "cifar-100-binary"),
        ("meta", "train.bin"),
    ),
    "imagenet100": Benchmark(
        lambda root: layouts.read_imagenet100(root, SPLITS["imagenet100"]["wnids"]),
        0,
        ("train", "ILSVRC/Data/CLS-LOC/train"),
        ("n0*",),
    ),
    "cub": Benchmark(layouts.read_cub, 5_994, ("CUB_200_2011",), ("images.txt",)),
    "scars": Benchmark(
        layouts.read_scars, 8_144, ("stanford_cars",), ("devkit/cars_train_annos.mat",)
    ),
    "aircraft": Benchmark(
        layouts.read_aircraft,
        6_667,
        ("data", "fgvc-aircraft-2013b/data"),
        ("images_variant_trainval.txt",),
    ),
    "herbarium19": Benchmark(layouts.read_herbarium19, 0, ("small-train",), ("0",)),
}


def pack_benchmark(
    name: str,
    root: str | Path,
    out: str | Path,
    *,
    max_side: int | None = None,
    keep_going: bool = False,
    progress: Progress | None = None,
) -> Manifest:
    """Pack the benchmark whose download is unpacked in `root`, and write `truth.csv` beside it."""
    if name not in BENCHMARKS:
        raise UserError(f"There is no benchmark {name!r}. Choose from: {', '.join(BENCHMARKS)}.")
    folder = _find(name, storage.resolve(root))
    out = storage.resolve(out)
    shard_writer.require_usable(max_side)
    shard_folder.require_writable(out, [root], {TRUTH: TRUTH_COLUMNS})
    shard_folder.require_own_shards(out)
    classes, pictures = _read(name, folder)
    labelled = labelled_positions([p.target for p in pictures], SPLITS[name]["old"])

    inputs = Inputs()
    published = BENCHMARKS[name].images
    if published not in (0, len(pictures)):
        inputs.notes.append(
            f"{folder.name} has {len(pictures):,} training images and the published {name} has "
            f"{published:,}, so this split and its scores are not the standard ones."
        )
    inputs.items = [_item(folder, pictures[at], classes[pictures[at].target]) for at in labelled]

    # A file's name, its folder and its place in the data set's order each tell its class.
    pile = [pictures[at] for at in np.setdiff1d(np.arange(len(pictures)), labelled)]
    pile.sort(key=lambda picture: shuffled_place(picture.name))
    truth = []
    for number, picture in enumerate(pile):
        path = f"{number:06d}{sources.extension(picture.name)}"
        inputs.items.append(_item(folder, picture, None)._replace(path=path, secret=True))
        truth.append((path, classes[picture.target], picture.name))

    manifest = pack_inputs(
        inputs, out, max_side=max_side, keep_going=keep_going, progress=progress, benchmark=name
    )
    with storage.replacing(storage.join(out, TRUTH)) as aside:
        tables.write_table(aside, TRUTH_COLUMNS, truth)
    return manifest


def labelled_positions(targets: list[int], old: list[int]) -> np.ndarray:
    """Half of the old classes' images, drawn exactly as Vaze et al. draw them."""
    of_old = np.flatnonzero(np.isin(targets, old))
    count = int(LABELLED_SHARE * len(of_old))
    return of_old[np.random.RandomState(0).choice(len(of_old), count, replace=False)]


def _find(name: str, root: str) -> Path:
    if storage.is_remote(root):
        raise UserError(f"A benchmark is read from a local folder. Download {root} first.")
    _, _, folders, marks = BENCHMARKS[name]
    for folder in (Path(root, inner) for inner in (*folders, "")):
        if any(any(folder.glob(mark)) for mark in marks):
            return folder
    problem = f"has no {folders[0]}/{marks[0]}" if Path(root).is_dir() else "is not a folder"
    raise UserError(f"{root} {problem}. Unpack the {name} download, and give its folder.")


def _read(name: str, folder: Path) -> layouts.BenchmarkContents:
    from scipy.io.matlab import MatReadError

    damage = (ValueError, LookupError, TypeError, AttributeError, EOFError, OSError)
    try:
        contents = BENCHMARKS[name].read(folder)
    except FileNotFoundError as error:
        raise UserError(f"{error.filename} is missing. Unpack the whole {name} download.") from None
    except (*damage, pickle.UnpicklingError, MatReadError) as error:
        raise UserError(
            f"The files in {folder} are not as the {name} download has them "
            f"({type(error).__name__}: {error}). Download and unpack it again."
        ) from error
    expected = SPLITS[name]["classes"]
    found = {picture.target for picture in contents.pictures}
    if len(contents.classes) != expected or found != set(range(expected)):
        raise UserError(
            f"{folder} has images of {len(found)} classes, and the {name} split is of {expected}. "
            "Unpack the whole download."
        )
    return contents


def _item(folder: Path, picture: layouts.BenchmarkImage, label: str | None) -> Item:
    if picture.render:
        return Item(picture.name, label, "", render=picture.render)
    file = folder / picture.name
    return Item(picture.name, label, str(file), sources.stamp_at(file))
