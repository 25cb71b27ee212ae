"""What a finished run keeps about every image, in `RUN/results`.

Export, assignments, naming and the report all work from here, a block at a time, so they
need neither torch nor the memory for every embedding at once.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from newkind.core.atomic import replacing, write_text
from newkind.core.card import TRAINING_TEMPERATURE, Cluster
from newkind.core.errors import UserError
from newkind.core.images import Preprocessing
from newkind.core.versions import parse_versioned
from newkind.features.vectors import sums, unit

FORMAT_VERSION = 2  # 1 had no groups or readout
FOLDER = "results"
BLOCK_ROWS = 8192
_SUMMARY = "summary.json"

IMAGE_FIELDS = np.dtype(
    [
        ("row", np.int64),  # the image's row in the shards
        ("digest", np.uint64),  # of the original file's bytes
        ("label", np.int32),  # the prototype of the class that a person gave it; -1 in the pile
        ("held_out", np.bool_),  # labelled, but trained on as unlabelled, to calibrate confidence
    ]
)


class ClassCount(BaseModel, frozen=True):
    """How the number of classes was estimated."""

    classes: int
    score_name: str
    curve: tuple[tuple[int, float], ...]  # (candidate count, score), by count


class Summary(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    run_id: str
    shards: str  # a URL, an absolute path, or a path inside the run folder
    backbone: str
    preprocessing: Preprocessing
    clusters: tuple[Cluster, ...]  # one a prototype, as training left them, before any naming
    class_count: ClassCount | None = None  # None when the count was given
    previous_run: str | None = None  # the folder of the round before
    parts: int
    temperature: float = TRAINING_TEMPERATURE  # that the scores were fitted at
    grouped: bool = False  # whether some images share a group
    pooled: bool = False  # whether a group shows one thing, and is assigned as one
    readout: bool = False


class ReadoutWeights(NamedTuple):
    """How the served network turns frozen and trained features into its embedding."""

    columns: np.ndarray  # which of the class token (0) and the middle blocks it reads
    mean: np.ndarray
    matrix: np.ndarray


_READOUT = [f"readout.{name}.npy" for name in ReadoutWeights._fields]


class _Paths(BaseModel):
    paths: list[str]


@dataclass(frozen=True)
class Block:
    images: np.ndarray  # [n] of IMAGE_FIELDS
    paths: list[str]  # relative to the labelled or the unlabelled source
    embeddings: np.ndarray  # [n, D] float32, unit length
    groups: np.ndarray  # [n] equal for the frames of a burst, or the copies of a photo
    pooled: np.ndarray  # [n, D] the mean embedding of each image's group: what it is assigned by

    @classmethod
    def ungrouped(cls, images: np.ndarray, paths: list[str], embeddings: np.ndarray) -> "Block":
        return cls(images, paths, embeddings, images["row"], embeddings)


class Results:
    def __init__(self, run: Path) -> None:
        self.run = run
        self._folder = run / FOLDER
        file = self._folder / _SUMMARY
        if not file.is_file():
            raise UserError(
                f"{run} is not a finished run: it has no {FOLDER}/summary.json. Give the folder "
                "that training wrote, or run the training command again to finish it."
            )
        with self._whole(file):
            self.summary = parse_versioned(Summary, file.read_bytes(), file)

    @staticmethod
    def exist(run: Path) -> bool:
        return (run / FOLDER / _SUMMARY).is_file()

    @staticmethod
    def withdraw(run: Path) -> None:
        """Mark the results as unfinished, so that training writes them again."""
        (run / FOLDER / _SUMMARY).unlink(missing_ok=True)

    @property
    def shards(self) -> str:
        """Where the images are. Shards inside the run folder move with it."""
        location = self.summary.shards
        return location if "://" in location else str(self.run / location)

    @cached_property
    def prototypes(self) -> np.ndarray:
        """[K, D] float32, unit length. An image's scores are `embedding @ prototypes.T`."""
        return self._load("prototypes.npy")

    @property
    def readout(self) -> ReadoutWeights | None:
        """None where the embeddings are the trained tail's own."""
        if not self.summary.readout:
            return None
        return ReadoutWeights(*(self._load(file) for file in _READOUT))

    def blocks(self) -> Iterator[Block]:
        """Every image once, labelled ones included."""
        for part in range(self.summary.parts):
            stem = f"part-{part:05d}"
            images = self._load(f"{stem}.images.npy")
            embeddings = self._load(f"{stem}.embeddings.npy", "r")
            groups = self._load(f"{stem}.groups.npy") if self.summary.grouped else images["row"]
            pooled = self._load(f"{stem}.pooled.npy", "r") if self.summary.pooled else embeddings
            with self._whole(file := self._folder / f"{stem}.paths.json"):
                paths = _Paths.model_validate_json(file.read_bytes()).paths
            for start in range(0, len(images), BLOCK_ROWS):
                rows = slice(start, start + BLOCK_ROWS)
                own = np.array(embeddings[rows])
                shared = np.array(pooled[rows]) if self.summary.pooled else own
                yield Block(images[rows], paths[rows], own, groups[rows], shared)

    def _load(self, name: str, mode: Literal["r"] | None = None) -> np.ndarray:
        with self._whole(self._folder / name):
            array: np.ndarray = np.load(self._folder / name, mode)
        return array

    @contextmanager
    def _whole(self, file: Path) -> Iterator[None]:
        try:
            yield
        except (ValueError, EOFError, FileNotFoundError) as error:
            raise UserError(
                f"{file} is missing, cut off or damaged. Copy the run again; or delete "
                f"{self._folder / _SUMMARY} and run its training command, which writes the "
                "results anew from the last checkpoint."
            ) from error


def write_part(run: Path, part: int, block: Block, *, grouped: bool = False) -> None:
    """Save one rank's images."""
    stem = run / FOLDER / f"part-{part:05d}"
    _save_array(Path(f"{stem}.images.npy"), block.images)
    _save_array(Path(f"{stem}.embeddings.npy"), block.embeddings)
    if grouped:
        _save_array(Path(f"{stem}.groups.npy"), block.groups)
    write_text(Path(f"{stem}.paths.json"), _Paths(paths=block.paths).model_dump_json())


def write_summary(
    run: Path, summary: Summary, prototypes: np.ndarray, readout: ReadoutWeights | None = None
) -> None:
    """Complete the results, once every part is written."""
    _save_array(run / FOLDER / "prototypes.npy", prototypes)
    for file, array in zip(_READOUT, readout or (), strict=False):
        _save_array(run / FOLDER / file, array)
    if summary.pooled:
        _write_pooled([run / FOLDER / f"part-{part:05d}" for part in range(summary.parts)])
    write_text(run / FOLDER / _SUMMARY, summary.model_dump_json(indent=2))


def _write_pooled(stems: list[Path]) -> None:
    """A group's images may lie in any part. Only groups of several are summed."""
    groups = [np.load(f"{stem}.groups.npy") for stem in stems]
    names, sizes = np.unique(np.concatenate(groups), return_counts=True)
    names = names[sizes > 1]
    totals = np.zeros((len(names), np.load(f"{stems[0]}.embeddings.npy", "r").shape[1]), np.float32)
    for stem, own in zip(stems, groups, strict=True):
        shared, embeddings = np.isin(own, names), np.load(f"{stem}.embeddings.npy", mmap_mode="r")
        totals += sums(embeddings[shared], np.searchsorted(names, own[shared]), len(names))
    means = unit(totals)
    for stem, own in zip(stems, groups, strict=True):
        shared, pooled = np.isin(own, names), np.load(f"{stem}.embeddings.npy")
        pooled[shared] = means[np.searchsorted(names, own[shared])]
        _save_array(Path(f"{stem}.pooled.npy"), pooled)


def _save_array(path: Path, array: np.ndarray) -> None:
    with replacing(path) as aside, aside.open("wb") as file:
        np.save(file, array)
