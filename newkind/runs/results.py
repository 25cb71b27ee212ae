"""What a finished run keeps about every image, in `RUN/results`.

Export, assignments, naming and the report all work from here, a block at a time, so they
need neither torch nor the memory for every embedding at once.
"""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from newkind.core import storage
from newkind.core.atomic import write_text
from newkind.core.card import TRAINING_TEMPERATURE, Cluster
from newkind.core.errors import UserError
from newkind.core.images import Preprocessing
from newkind.core.versions import parse_versioned
from newkind.runs.arrays import save_array
from newkind.runs.files import CONFIG, RESULTS, SUMMARY
from newkind.runs.pooling import write_pooled

FORMAT_VERSION = 3
BLOCK_ROWS = 8192
_TEST_SET = "set_aside.npy"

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


class EarlierRound(BaseModel, frozen=True):
    """A round before this one. Paths are relative to this run's folder."""

    run_id: str
    folder: str
    shards: str
    first_row: int  # its rows follow this round's, and those of the rounds in between
    images: int  # in its shards; 0 if later rounds have all of them
    last_step: int  # of its log, when it was taken over
    next_id: int  # the first cluster id that it had not used when the next round began


class Summary(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    run_id: str
    shards: str  # a URL, or a path relative to the run folder
    backbone: str
    preprocessing: Preprocessing
    clusters: tuple[Cluster, ...]  # one a prototype, as training left them, before any naming
    class_count: ClassCount | None = None  # None when the count was given
    previous_run: str | None = None  # the folder of the round before, likewise relative
    earlier: tuple[EarlierRound, ...] = ()  # whose items the results hold too, latest first
    next_id: int = 0  # earlier rounds have used no cluster id from this one on
    aliases: dict[str, int] = {}  # a class's name in an earlier round -> its id
    mislabelled: dict[int, int] = {}  # digest -> the class in the input, which review corrected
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
    sources: list[str | None] = []  # the original files, for earlier rounds' items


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
        self._folder = run / RESULTS
        file = run / SUMMARY
        if not file.is_file():
            raise UserError(
                f"{run} is not a finished run: it has no {SUMMARY}. Give the folder "
                "that training wrote, or run the training command again to finish it."
            )
        with self._whole(file):
            self.summary = parse_versioned(Summary, file.read_bytes(), file)

    @staticmethod
    def exist(run: Path) -> bool:
        return (run / SUMMARY).is_file()

    @staticmethod
    def withdraw(run: Path) -> None:
        """Mark the results as unfinished, so that training writes them again."""
        (run / SUMMARY).unlink(missing_ok=True)

    @property
    def shards(self) -> str:
        """Where the images are. Shards inside the run folder move with it."""
        location = self.resolve(self.summary.shards)
        if "://" in location or Path(location).exists():
            return location
        # The run has been moved away from shards that lie outside it. Its config names them too.
        with suppress(OSError, ValueError, KeyError):
            configured = Path(json.loads((self.run / CONFIG).read_bytes())["data"]["shards"])
            if configured.exists():
                return str(configured.resolve())
        return location

    def resolve(self, location: str) -> str:
        """A location that the summary holds, as a URL or an absolute path."""
        return location if "://" in location else os.path.normpath(self.run.resolve() / location)

    @cached_property
    def prototypes(self) -> np.ndarray:
        """[K, D] float32, unit length. An image's scores are `embedding @ prototypes.T`."""
        return self._load("prototypes.npy")

    @cached_property
    def test_digests(self) -> frozenset[int]:
        """The items that were set aside before this round, and that it has not trained on."""
        if not (self._folder / _TEST_SET).exists():
            return frozenset()
        return frozenset(self._load(_TEST_SET).tolist())

    @property
    def readout(self) -> ReadoutWeights | None:
        """None where the embeddings are the trained tail's own."""
        if not self.summary.readout:
            return None
        return ReadoutWeights(*(self._load(file) for file in _READOUT))

    def blocks(self, *, earlier: bool = False) -> Iterator[Block]:
        """Every item of this round once, labelled ones included.

        Args:
            earlier: go on with the items of earlier rounds, as this round's model embeds them.
        """
        for stem in _stems(self.summary, earlier=False):
            yield from self._blocks(stem)
        if earlier:
            for stem in _stems(self.summary, earlier=True):
                yield from self._blocks(stem)

    def round_of(self, rows: np.ndarray) -> np.ndarray:
        """The round that each row came with. The first round is 1."""
        starts = [each.first_row for each in self.summary.earlier]
        return len(starts) + 1 - np.searchsorted(starts, rows, "right")

    def earlier_origins(self) -> dict[int, tuple[str, str | None]]:
        """Row -> path and original file, for the items of earlier rounds."""
        origins: dict[int, tuple[str, str | None]] = {}
        for stem in _stems(self.summary, earlier=True):
            rows = self._load(f"{stem}.images.npy")["row"].tolist()
            names = self._paths(stem)
            origins.update(zip(rows, zip(names.paths, names.sources, strict=True), strict=True))
        return origins

    def _blocks(self, stem: str) -> Iterator[Block]:
        images = self._load(f"{stem}.images.npy")
        embeddings = self._load(f"{stem}.embeddings.npy", "r")
        groups = self._load(f"{stem}.groups.npy") if self.summary.grouped else images["row"]
        pooled = self._load(f"{stem}.pooled.npy", "r") if self.summary.pooled else embeddings
        paths = self._paths(stem).paths
        for start in range(0, len(images), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            own = np.array(embeddings[rows])
            shared = np.array(pooled[rows]) if self.summary.pooled else own
            yield Block(images[rows], paths[rows], own, groups[rows], shared)

    def _paths(self, stem: str) -> _Paths:
        file = self._folder / f"{stem}.paths.json"
        with self._whole(file):
            return _Paths.model_validate_json(file.read_bytes())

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
                f"{self.run / SUMMARY} and run its training command, which writes the "
                "results anew from the last checkpoint."
            ) from error


def write_part(run: Path, part: int, block: Block, *, grouped: bool = False) -> None:
    """Save one rank's items of this round."""
    _write_block(run / RESULTS / f"part-{part:05d}", block, grouped, sources=())


def write_earlier_part(
    run: Path, part: int, block: Block, sources: Sequence[str | None], *, grouped: bool = False
) -> None:
    """Save one rank's items of earlier rounds, with their original files."""
    _write_block(run / RESULTS / f"earlier-{part:05d}", block, grouped, sources)


def write_test_digests(run: Path, digests: Collection[int]) -> None:
    save_array(run / RESULTS / _TEST_SET, np.array(sorted(digests), np.uint64))


def write_summary(
    run: Path, summary: Summary, prototypes: np.ndarray, readout: ReadoutWeights | None = None
) -> None:
    """Complete the results, once every part is written."""
    save_array(run / RESULTS / "prototypes.npy", prototypes)
    for file, array in zip(_READOUT, readout or (), strict=False):
        save_array(run / RESULTS / file, array)
    if summary.pooled:
        for earlier in (False, True):
            if stems := _stems(summary, earlier=earlier):
                write_pooled([run / RESULTS / stem for stem in stems])
    write_text(run / SUMMARY, _shareable(summary, run).model_dump_json(indent=2))


def _shareable(summary: Summary, run: Path) -> Summary:
    """With no absolute path and no secret, so that runs can be moved together, and handed on."""

    def relative(location: str) -> str:
        if "://" in location:
            return storage.shown(location)
        try:
            return Path(
                os.path.relpath((run.resolve() / location).resolve(), run.resolve())
            ).as_posix()
        except ValueError:  # Windows has no path from one drive to another
            return location

    earlier = tuple(
        each.model_copy(update={"folder": relative(each.folder), "shards": relative(each.shards)})
        for each in summary.earlier
    )
    return summary.model_copy(
        update={
            "shards": relative(summary.shards),
            "previous_run": summary.previous_run and relative(summary.previous_run),
            "earlier": earlier,
        }
    )


def _stems(summary: Summary, *, earlier: bool) -> list[str]:
    """How the file names of each rank's part begin."""
    if earlier and not summary.earlier:
        return []
    return [f"{'earlier' if earlier else 'part'}-{part:05d}" for part in range(summary.parts)]


def _write_block(stem: Path, block: Block, grouped: bool, sources: Sequence[str | None]) -> None:
    save_array(Path(f"{stem}.images.npy"), block.images)
    save_array(Path(f"{stem}.embeddings.npy"), block.embeddings)
    if grouped:
        save_array(Path(f"{stem}.groups.npy"), block.groups)
    names = _Paths(paths=block.paths, sources=list(sources))
    write_text(Path(f"{stem}.paths.json"), names.model_dump_json())
