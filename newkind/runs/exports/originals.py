"""Finding each item's original file, and checking that it is the picture that was labelled."""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from newkind.core import storage
from newkind.core.boxes import Box, split_name
from newkind.core.errors import UserError
from newkind.core.images import ImageError, crop, decode
from newkind.datasets import python_inputs, sources
from newkind.datasets.shard_index import digest_of
from newkind.runs.assignments import Assignment
from newkind.runs.exports.selection import ExportOptions, SelectedItem, last_round
from newkind.runs.exports.splits import Split
from newkind.runs.run import Run
from newkind.runs.sharing import SharedNames


class Frame(NamedTuple):
    """An image, with its one item or its boxes."""

    name: str  # its path, as it may be shown to others
    labelled: bool
    split: Split | None
    items: list[tuple[Assignment, Box | None]]
    url: str | None  # of the original; None where the picture comes from the shards

    @property
    def first(self) -> Assignment:
        return self.items[0][0]

    @property
    def has_boxes(self) -> bool:
        return any(box for _, box in self.items)

    @property
    def is_local(self) -> bool:
        return self.url is not None and not storage.is_remote(self.url)


class Originals:
    """The images of an export. Local files are checked at once, and remote ones as they are read.

    Cameras and capture folders use names again, so an earlier round's file may well be gone or
    replaced. Its picture then comes from the shards. For this round's that takes `from_shards`.

    Attributes:
        frames: in the order of the items.
        from_shards: the number of images whose original could not be used.
    """

    def __init__(self, run: Run, items: Sequence[SelectedItem], options: ExportOptions) -> None:
        self._run = run
        self._options = options
        self._moved_labelled = _resolved(options.labelled)
        self._moved_pile = _resolved(options.unlabelled)
        self._round = last_round(run)
        self.levels = run.card.preprocessing.levels
        self.from_shards = 0
        self.frames = self._checked(list(self._frames(items)))

    def read(self, frame: Frame) -> bytes:
        """The whole image's file."""
        data = self._read_original(frame)
        if data is not None:
            return data
        if frame.has_boxes:
            raise UserError(
                f"The shards hold only the boxes of {frame.name}, and this format needs the whole "
                f"image. Say where its folder is now with {_flag(frame)}, or use --format "
                "imagefolder."
            )
        return self._read_packed(frame.first)

    def crops(self, frame: Frame) -> list[Image.Image]:
        """The picture of each item, as the model saw it."""
        data = self._read_original(frame)
        with decoding(frame):
            if data is None:
                packed = [self._read_packed(item) for item, _ in frame.items]
                return [decode(each, levels=self.levels, allow_partial=True) for each in packed]
            whole = decode(data, levels=self.levels, allow_partial=True)
            return [crop(whole, box) if box else whole for _, box in frame.items]

    def require_outside_pile(self, out: Path) -> None:
        files = [f.url for f in self.frames if f.url and f.is_local and self._in_own_pile(f)]
        was_a_list = (self._run.folder / python_inputs.FOLDER / "unlabelled.csv").exists()
        if not files or was_a_list:
            return
        shared_folder = os.path.commonpath([Path(min(files)).parent, Path(max(files)).parent])
        pile = Path(self._moved_pile or shared_folder).resolve()
        if out.is_relative_to(pile):
            raise UserError(
                f"{out} is inside the pile, {pile}, where the next run would find every image "
                "twice. Choose an --out outside it."
            )

    def _in_own_pile(self, frame: Frame) -> bool:
        return not frame.labelled and frame.first.round == self._round

    def _frames(self, items: Sequence[SelectedItem]) -> Iterator[Frame]:
        shared_name = SharedNames(item.assignment.path for item in items)

        def image_of(item: SelectedItem) -> tuple[object, ...]:
            path, box = split_name(item.assignment.path)
            return item.labelled, item.assignment.round, path, None if box else item.assignment.row

        for _, of_image in itertools.groupby(items, image_of):
            members = list(of_image)
            first = members[0]
            yield Frame(
                name=shared_name(split_name(first.assignment.path)[0]),
                labelled=first.labelled,
                split=first.split,
                items=[(m.assignment, split_name(m.assignment.path)[1]) for m in members],
                url=self._url(first),
            )

    def _url(self, item: SelectedItem) -> str | None:
        assignment = item.assignment
        is_earlier = assignment.round < self._round
        images = self._run.images
        recorded = None
        if images is not None and (is_earlier or self._is_packed(assignment)):
            recorded = images.source(assignment.row)

        moved_to = self._moved_labelled if item.labelled else self._moved_pile
        if moved_to is not None and not (is_earlier and recorded and Path(recorded).exists()):
            return storage.join(moved_to, split_name(assignment.path)[0])
        if not (is_earlier or self._is_packed(assignment)):
            raise UserError(
                f"The shards in {storage.shown(self._run.results.shards)}, which say where the "
                "images are, are gone or have changed since this run. Give the pile's folder with "
                "--unlabelled, and that of the labelled images with --labelled."
            )
        return recorded

    def _checked(self, frames: list[Frame]) -> list[Frame]:
        """Give up the files that are not as they were; or stop, where that is not allowed."""
        refused: dict[str, list[Frame]] = {}
        for index, frame in enumerate(frames):
            problem = self._local_problem(frame)
            if problem and self._may_use_shards(frame):
                frames[index] = frame._replace(url=None)
                self.from_shards += 1
            elif problem:
                refused.setdefault(problem, []).append(frame)
        if refused:
            problem, examples = refused.popitem()
            raise UserError(
                f"{len(examples):,} of the {len(frames):,} images {problem}, such as "
                f"{examples[0].url}. {_advice(examples[0])}"
            )
        return frames

    def _local_problem(self, frame: Frame) -> str | None:
        if not (frame.url and frame.is_local):
            return None
        if self._has_stamp(frame.first, Path(frame.url)):
            return None
        # A new stamp may mean no more than a copy or a `touch`, so the content decides.
        data = sources.read(frame.url)
        if isinstance(data, OSError):
            return "are missing" if isinstance(data, FileNotFoundError) else "cannot be read"
        return None if _is_as_labelled(frame, data) else "have changed since they were labelled"

    def _read_original(self, frame: Frame) -> bytes | None:
        if frame.url is None:
            return None
        data = sources.read(frame.url)
        if isinstance(data, bytes) and _is_as_labelled(frame, data):
            return data
        if self._may_use_shards(frame):
            self.from_shards += 1
            return None
        problem = sources.reason_for(data) if isinstance(data, OSError) else "it has changed"
        raise UserError(f"Cannot use {storage.shown(frame.url)}: {problem}. {_advice(frame)}")

    def _may_use_shards(self, frame: Frame) -> bool:
        is_link = storage.is_http(frame.url or "")  # which is kept without its signature
        return self._options.from_shards or is_link or frame.first.round < self._round

    def _is_packed(self, item: Assignment) -> bool:
        images = self._run.images
        if images is None or item.row >= len(images.digests):
            return False
        return int(images.digests[item.row]) == item.digest

    def _has_stamp(self, item: Assignment, file: Path) -> bool:
        dataset = self._run.dataset
        if dataset is None or item.round < self._round or not self._is_packed(item):
            return False
        return dataset.has_stamp(item.row, file)

    def _read_packed(self, item: Assignment) -> bytes:
        if self._run.images is None or not self._is_packed(item):
            raise UserError(
                f"{storage.shown(item.path)} of round {item.round} is neither where it was nor in "
                "that round's shards. Restore its folder or its run, say where the folder is now "
                "with --unlabelled, or leave earlier rounds out with --this-round."
            )
        return self._run.images.read(item.row)


@contextmanager
def decoding(frame: Frame) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        raise UserError(f"Cannot export {frame.name}: {error}. Mark it as junk.") from error


def _resolved(location: str | Path | None) -> str | None:
    return None if location is None else storage.resolve(location)


def _is_as_labelled(frame: Frame, data: bytes) -> bool:
    item, box = frame.items[0]
    return digest_of(data, box) == item.digest


def _flag(frame: Frame) -> str:
    return "--labelled" if frame.labelled else "--unlabelled"


def _advice(frame: Frame) -> str:
    return (
        f"Say where the original images are with {_flag(frame)}, or add --from-shards to take the "
        "packed copies, which may be smaller."
    )
