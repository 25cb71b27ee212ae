"""YOLO: a text file for each image, with `class cx cy w h` on each line, in shares of its sides.

A line may have a polygon's points in place of the box, and end in a score and a track's id.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

import yaml

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.datasets import sources
from newkind.datasets.problems import NO_BOX, Cause
from newkind.datasets.readers import finder, sidecars
from newkind.datasets.readers.entries import Document, Entry, Usage
from newkind.datasets.readers.folder import Folder, Found, place_of
from newkind.datasets.readers.regions import SHARES, Region

CONFIG_EXTENSIONS = (".yaml", ".yml")

_CLASS_LIST = re.compile(r".*\.(ya?ml|names|labels)|(.*/)?(classes|labels)\.txt", re.IGNORECASE)
_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\s*\d[-+\d.eE]*([ \t]+[-+\d.eE]+){4,}\s*(\n|$)")
_SPLITS = ("train", "val", "test")
_LARGEST_SHARE = 1.5  # a box may reach past the image's edge


@dataclass
class YoloConfig:
    """From Ultralytics' data.yaml, Darknet's obj.names or LabelImg's classes.txt."""

    names: dict[int, str] = field(default_factory=dict)  # none: the numbers are the classes
    has_keypoints: bool = False
    splits: Sequence[Path] = ()  # the local folders and images that it names; none: all images
    root: Path | None = None  # from which those start


def find(folder: Folder) -> list[list[str]]:
    sets = sidecars.find(".txt", lambda document: bool(_LINE.match(document.data())), folder)
    return [[path for path in paths if not _is_class_list(path, folder)] for paths in sets]


def read(folder: Folder, paths: Sequence[str]) -> Found:
    lists = [skip.path for skip in folder.listing.others if _is_class_list(skip.path, folder)]
    configs = {path: _read_class_list(folder.fresh_document(path, Usage())) for path in lists}
    configs = {path: config for path, config in configs.items() if config.names}
    config = next(iter(configs.values()), YoloConfig())
    if folder.labelled and any(other.names != config.names for other in configs.values()):
        raise UserError(
            f"{' and '.join(configs)} list different classes. Remove the one that is wrong, or "
            "give the right data.yaml in place of the folder."
        )
    # With several lists, or one that points elsewhere, the folder that the user gave decides.
    is_inside = all(split.is_relative_to(folder.root) for split in config.splits)
    if len(configs) > 1 or not is_inside:
        config.splits = ()
    found = _read_labels(folder, paths, config)
    found.others = [skip for skip in found.others if skip.path not in configs]
    return found


def read_config(document: Document, exclude: Sequence[str]) -> Found:
    """The data set that a data.yaml describes, which may lie elsewhere."""
    config = _read_class_list(document, must_find_splits=True)
    root = str(config.root) if config.root else storage.parent(document.url)
    listing = sources.scan(root, exclude)
    # --images has said where the data set is, so its label files pair up as usual.
    reading = document.reading.model_copy(update={"annotations": True})
    if config.root:
        reading = reading.model_copy(update={"images": None})
    folder = Folder(root, document.name, listing, document.labelled, reading)
    sets = find(folder)
    if not sets:
        raise UserError(
            f"There are no YOLO label files in {storage.shown(root)}, where {document.name} leads. "
            "Set its `path`, or give the data set's folder as --images."
        )
    found = _read_labels(folder, sets[0], config)
    found.usage.add(document.usage)
    return found


def _is_class_list(path: str, folder: Folder) -> bool:
    return bool(_CLASS_LIST.fullmatch(path)) and not (
        path.endswith(".txt") and place_of(path) in folder.images_by_place
    )


def _read_labels(folder: Folder, paths: Sequence[str], config: YoloConfig) -> Found:
    found = sidecars.read(partial(_read_label_file, config), folder, paths)
    if not config.splits:
        return found
    splits = set(config.splits)
    for at, (entry, file) in enumerate(found.entries):
        if isinstance(file, sources.Source):
            image = Path(file.url)
            if splits.isdisjoint((image, *image.parents)):
                outside = Entry(file.path).failing(Cause.NOT_LISTED, "it is in none of the splits")
                found.entries[at] = (outside._replace(where=entry.where), file)
    return found


def _read_label_file(config: YoloConfig, document: Document) -> Iterator[Entry]:
    lines = [(n, line.split()) for n, line in enumerate(document.text().splitlines(), 1)]
    lines = [(number, words) for number, words in lines if words]
    if not lines:
        yield Entry("", where=document.name, problem=NO_BOX)
    for number, words in lines:
        entry = Entry("", where=f"line {number} of {document.name}")
        try:
            yield _with_box(entry, words, config, document)
        except (ValueError, OverflowError):
            yield entry.failing(Cause.BAD_ANNOTATION, f"{entry.where} is not `class cx cy w h`")


def _with_box(entry: Entry, words: list[str], config: YoloConfig, document: Document) -> Entry:
    number = int(float(words[0]))
    values = list(map(float, words[1:]))
    if config.has_keypoints:
        document.usage.ignored.add("keypoints")
        values = values[:4]
    if _ends_in_track_id(values, words[-1]):
        document.usage.ignored.add("track ids")
        values.pop()
    score = values.pop() if len(values) % 2 else None
    if len(values) < 4 or max(values) > _LARGEST_SHARE:
        raise ValueError
    if document.labelled and config.names and number not in config.names:
        reason = f"{entry.where} has the class {number}, which has no name"
        return entry.failing(Cause.BAD_ANNOTATION, reason)
    region = Region.of(values, "cxcywh", SHARES) if len(values) == 4 else None
    return entry._replace(
        label=config.names.get(number, str(number)),
        region=region or Region.around(values, SHARES),
        score=score,
    )


def _ends_in_track_id(values: Sequence[float], last_word: str) -> bool:
    """Ids count from 1. But a last 1 may as well be a score, or a polygon's bottom edge."""
    if len(values) <= 4 or not values[-1].is_integer() or values[-1] < 1:
        return False
    if values[-1] > 1:
        return True
    if len(values) != 6 or last_word != "1":
        return False
    # A box with a score and id 1, or a triangle? A detector's box lies inside the image.
    x, y, width, height = values[:4]
    return min(x, 1 - x) >= width / 2 - 0.01 and min(y, 1 - y) >= height / 2 - 0.01


def _read_class_list(document: Document, *, must_find_splits: bool = False) -> YoloConfig:
    text = document.text()
    if document.extension not in CONFIG_EXTENSIONS:
        return YoloConfig(dict(enumerate(line.strip() for line in text.rstrip().splitlines())))
    try:  # All as text, or a class called `no` would be False.
        content = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{document.name} is not YAML: {error}") from error
    if not isinstance(content, dict):
        return YoloConfig()

    names = content.get("names")
    if not isinstance(names, dict):
        names = dict(enumerate(names)) if isinstance(names, list) else {}
    if not all(str(key).isdecimal() and isinstance(name, str) for key, name in names.items()):
        raise UserError(f"The names in {document.name} are not a name for each number.")
    config = YoloConfig({int(key): name for key, name in names.items()}, "kpt_shape" in content)

    written = _written_splits(content)
    if written and not storage.is_remote(document.url):
        config.root, config.splits = _find_splits(written, str(content.get("path", "")), document)
        if must_find_splits and not config.splits:
            raise UserError(
                f"Cannot find {written[0]!r}, which {document.name} names. Set its `path`, or give "
                "the data set's folder as --images."
            )
    return config


def _written_splits(content: dict) -> list[str]:
    paths: list[object] = []
    for split in _SPLITS:
        value = content.get(split)
        paths += value if isinstance(value, list) else [value]
    return [path for path in paths if isinstance(path, str) and path not in ("", "null", "~")]


def _find_splits(
    written: Sequence[str], path: str, document: Document
) -> tuple[Path | None, list[Path]]:
    """The data set's root, and its splits. Their paths may be those of another machine."""
    here = Path(document.url).parent
    path = finder.portable(path)
    bases = [here / path, here / "datasets" / path, here.parent / "datasets" / path, here]
    if path != ".":
        bases.append(Path(path).absolute())
    if document.reading.images:
        document.usage.flags.add("images")
        images = Path(storage.resolve(document.reading.images))
        bases = [images, images.parent]

    for base in (Path(os.path.normpath(base)) for base in bases):
        existing = filter(None, (_find_path(text, base) for text in written))
        splits = [image for split in existing for image in _listed_in(split, base)]
        if splits:
            # Above each `images` folder, where the `labels` folder is.
            tops = [re.split(r"[/\\]images(?:[/\\]|$)", str(split))[0] for split in splits]
            is_inside = all(split.is_relative_to(base) for split in splits)
            return base if is_inside else Path(os.path.commonpath(tops)), splits
    return None, []


def _find_path(text: str, base: Path) -> Path | None:
    """The path from `base`, or else the longest end of it that is there."""
    parts = PurePosixPath(finder.portable(text)).parts
    # Roboflow writes ../train/images for train/images, so a path that leads out is tried last.
    order = [*range(1, len(parts)), 0] if parts[:1] == ("..",) else range(max(1, len(parts)))
    for skipped in order:
        candidate = Path(os.path.normpath(base.joinpath(*parts[skipped:])))
        if candidate.exists():
            return candidate
    return None


def _listed_in(split: Path, base: Path) -> list[Path]:
    """A split is a folder, or a text file with a path on each line."""
    if split.is_dir():
        return [split]
    lines = filter(str.strip, os.fsdecode(split.read_bytes()).splitlines())
    images = (_find_path(line, split.parent) or _find_path(line, base) for line in lines)
    return [image for image in images if image]
