"""What a finished run keeps about every image, in `RUN/results`.

Export, assignments, naming and the report all work from here, a block at a time, so they
need neither torch nor the memory for every embedding at once.
"""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from newkind.core import storage
from newkind.core.atomic import write_text
from newkind.core.boxes import split_name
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
_OPTIONAL = (
    _TEST_SET,
    "readout.biases.npy",
    "readout.frozen_axes.npy",
    "readout.chance_real.npy",
    "*.pools.npy",
)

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
    chance_real: dict[int, float] = {}  # by id, for earlier rounds' clusters that are in doubt
    parts: int
    temperature: float = TRAINING_TEMPERATURE  # that the scores were fitted at
    grouped: bool = False  # whether some images share a group
    pooled: bool = False  # whether a group shows one thing, and is assigned as one
    readout: bool = False
    optional_files: tuple[str, ...] = ()  # so that one that is lost does not pass for never written


class ReadoutWeights(NamedTuple):
    """How the served network turns frozen and trained features into its embedding."""

    columns: np.ndarray  # which of the class token (0) and the middle blocks it reads
    mean: np.ndarray
    matrix: np.ndarray
    biases: np.ndarray | None = None  # [K] added to the scores
    frozen_axes: np.ndarray | None = None  # [E, F] read the frozen features off an embedding
    chance_real: np.ndarray | None = None  # [K] that a cluster is no part of an old class


class _Paths(BaseModel):
    paths: list[str]
    sources: list[str | None] = []  # the original files, for earlier rounds' items


@dataclass(frozen=True)
class Block:
    """Some items. A pool is those of a group that are assigned as one."""

    images: np.ndarray  # [n] of IMAGE_FIELDS
    paths: list[str]  # relative to the labelled or the unlabelled source
    embeddings: np.ndarray  # [n, D] float32, unit length
    groups: np.ndarray  # [n] equal for the frames of a burst, or the copies of a photo
    pooled: np.ndarray  # [n, D] the mean embedding of each item's pool: what it is assigned by
    pools: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # [n] when read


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
        """[K, D] float32."""
        return self._load("prototypes.npy")

    @cached_property
    def biases(self) -> np.ndarray:
        """[K] float32."""
        biases = self._load_if_there("readout.biases.npy")
        return np.zeros(len(self.prototypes), np.float32) if biases is None else biases

    def scores(self, embeddings: np.ndarray) -> np.ndarray:
        """[n, K] as the served network gives them. Higher is closer."""
        return embeddings @ self.prototypes.T + self.biases

    @cached_property
    def test_digests(self) -> frozenset[int]:
        """The items that were set aside before this round, and that it has not trained on."""
        digests = self._load_if_there(_TEST_SET)
        return frozenset() if digests is None else frozenset(digests.tolist())

    @property
    def readout(self) -> ReadoutWeights | None:
        """None where the embeddings are the trained tail's own."""
        if not self.summary.readout:
            return None
        return ReadoutWeights(
            columns=self._load("readout.columns.npy"),
            mean=self._load("readout.mean.npy"),
            matrix=self._load("readout.matrix.npy"),
            biases=self._load_if_there("readout.biases.npy"),
            frozen_axes=self._load_if_there("readout.frozen_axes.npy"),
            chance_real=self._load_if_there("readout.chance_real.npy"),
        )

    @cached_property
    def frozen_axes(self) -> np.ndarray:
        """[E, F] the part of an embedding that training has not fitted to this very pile."""
        axes = self._load_if_there("readout.frozen_axes.npy")
        return np.eye(self.prototypes.shape[1], dtype=np.float32) if axes is None else axes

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
        pools = self._load_if_there(f"{stem}.pools.npy") if self.summary.pooled else images["row"]
        if pools is None:
            pools = groups
        paths = self._paths(stem).paths
        for start in range(0, len(images), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            own = np.array(embeddings[rows])
            shared = np.array(pooled[rows]) if self.summary.pooled else own
            yield Block(images[rows], paths[rows], own, groups[rows], shared, pools[rows])

    def _paths(self, stem: str) -> _Paths:
        file = self._folder / f"{stem}.paths.json"
        with self._whole(file):
            return _Paths.model_validate_json(file.read_bytes())

    def _load(self, name: str, mode: Literal["r"] | None = None) -> np.ndarray:
        with self._whole(self._folder / name):
            array: np.ndarray = np.load(self._folder / name, mode)
        return array

    def _load_if_there(self, name: str) -> np.ndarray | None:
        """For a file that older results lack. If the summary lists it, it must be there."""
        return self._load(name) if name in self.summary.optional_files else None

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
    for name, array in readout._asdict().items() if readout else ():
        if array is not None:
            save_array(run / RESULTS / f"readout.{name}.npy", array)
    if summary.pooled:
        biases = 0 if readout is None or readout.biases is None else readout.biases
        for earlier in (False, True):
            stems = [run / RESULTS / stem for stem in _stems(summary, earlier=earlier)]
            if stems:
                write_pooled(stems, _frames(stems), lambda points: points @ prototypes.T + biases)
    optional = [file.name for name in _OPTIONAL for file in sorted((run / RESULTS).glob(name))]
    summary = summary.model_copy(update={"optional_files": tuple(optional)})
    write_text(run / SUMMARY, _shareable(summary, run).model_dump_json(indent=2))


def _frames(stems: list[Path]) -> list[np.ndarray]:
    """For each part, [n] numbers that are equal for the boxes of one image, and otherwise -1."""
    numbers: dict[tuple[str, str | None], int] = {}
    frames = []
    for stem in stems:
        names = _Paths.model_validate_json(Path(f"{stem}.paths.json").read_bytes())
        frame = np.full(len(names.paths), -1)
        for at, name in enumerate(names.paths):
            path, box = split_name(name)
            if box is not None:  # rounds may use the same path for different images
                source = names.sources[at] if names.sources else None
                frame[at] = numbers.setdefault((path, source), len(numbers))
        frames.append(frame)
    return frames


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
