"""Keeps the unfamiliar images, and a sample of the rest, as the next round's pile.

Workers and replicas share a folder with no lock. A file is named after its content, so an image
is kept once. Before a writer adds one step's worth of bytes, it deletes the oldest images until
there is room for a step from every writer. So the folder stays within its limit with up to
WRITERS of them.
"""

import hashlib
import io
import random
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

import fsspec
from PIL import Image
from pydantic import BaseModel

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.core.images import EXTENSIONS
from newkind.serving.loop.background import Answered, Background
from newkind.serving.messages import Assigned
from newkind.serving.metrics import ServiceMetrics

ANSWERS = ".answers"  # the folder of records
WRITERS = 16
STEPS = 128  # a step is this part of the limit. The folder is listed once a step
MAX_BOXES = 256  # kept for one image, over all requests

_RECORD_NAME = re.compile(r"[0-9a-f]{32}\.json")
_EXTENSIONS = {"JPEG": "jpg", "MPO": "jpg", "HEIF": "heic"}
_TIMES = ("mtime", "LastModified", "last_modified", "created")  # local and GCS, S3, Azure, others


class CaptureRecord(BaseModel):
    """What the service answered for a captured image."""

    format_version: int = 1
    image: str
    time: datetime
    reason: Literal["unfamiliar", "sample"]
    model: str
    predictions: Sequence[Assigned]


class _Captured(NamedTuple):
    """A record and its image, as a listing shows them."""

    key: str
    written: Any  # each store has its own type for a time
    size: int


class Capture(Background):
    def __init__(
        self, location: str, max_bytes: int, share: float, metrics: ServiceMetrics
    ) -> None:
        try:
            self._files, self._root = fsspec.url_to_fs(location, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise UserError(f"Cannot capture to {storage.shown(location)}: {error}.") from error
        self._location = location
        self._max_bytes = max_bytes
        self._share = share
        self._size = metrics.capture_bytes
        self._stored = 0  # bytes in the folder, as far as this writer knows
        self._allowance = 0  # bytes that it may add before it lists the folder again
        metrics.capture_limit.set(max_bytes)
        super().__init__(metrics.captured)

    def begin(self) -> None:
        self._stored = sum(captured.size for captured in self._listing())
        self._size.set(self._stored)

    def wants(self, answers: Sequence[Assigned]) -> bool:
        return any(answer.unfamiliar for answer in answers) or random.random() < self._share

    def handle(self, image: Answered) -> list[str]:
        key = key_of(image.data)
        record = CaptureRecord(
            image=f"{key}.{_extension(image.data)}",
            time=datetime.now(UTC),
            reason="unfamiliar" if any(a.unfamiliar for a in image.answers) else "sample",
            model=image.model.id,
            predictions=[a.model_copy(update={"embedding": None}) for a in image.answers],
        )
        if self._files.exists(f"{self._root}/{record.image}"):
            self._add_boxes(key, record.predictions)
            return ["duplicate"]
        text = _as_json(record)
        if not self._make_room(len(image.data) + len(text)):
            return ["dropped"]
        self._write(_record_name(key), text)  # first, so that no image of ours lacks its record
        self._write(record.image, image.data)
        self._size.set(self._stored)
        return [record.reason]

    def _add_boxes(self, key: str, predictions: Sequence[Assigned]) -> None:
        """A client may send an image once for each of its boxes."""
        record = self._read_record(key)
        if record is None:
            return
        known = [prediction.box for prediction in record.predictions]
        new = [prediction for prediction in predictions if prediction.box not in known]
        if not new or len(known) + len(new) > MAX_BOXES:
            return
        longer = record.model_copy(update={"predictions": [*record.predictions, *new]})
        text = _as_json(longer)
        if self._make_room(len(text) - len(_as_json(record))):
            self._write(_record_name(key), text)

    def _write(self, name: str, data: bytes) -> None:
        """These are clients' pictures, so only the service's user may read them."""
        if not storage.is_remote(self._location):
            for folder in (Path(self._location), Path(self._location, ANSWERS)):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with storage.replacing(storage.join(self._location, name)) as aside:
            aside.touch(mode=0o600)
            aside.write_bytes(data)

    def _make_room(self, size: int) -> bool:
        step = self._max_bytes // STEPS
        room = self._max_bytes - WRITERS * step
        if size > room // 2:  # it would push out most of the other images
            return False
        if size > self._allowance:
            self._stored = self._trim(room - size)
            self._allowance = max(step, size)
        self._allowance -= size
        self._stored += size
        return True

    def _trim(self, to_bytes: int) -> int:
        """Delete the oldest records, and the images that they name. Return the bytes that stay."""
        listing = sorted(self._listing(), key=lambda captured: captured.written)
        total = sum(captured.size for captured in listing)
        for captured in listing:
            if total <= to_bytes:
                break
            record = self._read_record(captured.key)
            if record is not None:
                self._delete(record.image)
                self._delete(_record_name(captured.key))
            total -= captured.size  # with no record, it was gone already or never ours
        return total

    def _listing(self) -> list[_Captured]:
        """What seems to be ours by its name. A record is read only before it is deleted."""
        image_sizes = {
            Path(name).stem: details["size"]
            for name, details in self._files_in(self._root).items()
            if Path(name).suffix in EXTENSIONS
        }
        listing = []
        for name, details in self._files_in(f"{self._root}/{ANSWERS}").items():
            if _RECORD_NAME.fullmatch(name):
                key = Path(name).stem
                written = next((details[field] for field in _TIMES if field in details), 0)
                listing.append(_Captured(key, written, details["size"] + image_sizes.get(key, 0)))
        return listing

    def _files_in(self, folder: str) -> dict[str, dict[str, Any]]:
        found = self._files.find(folder, maxdepth=1, detail=True)
        return {path.rpartition("/")[2]: details for path, details in found.items()}

    def _read_record(self, key: str) -> CaptureRecord | None:
        """None if there is no such file, or if a capture did not write it."""
        try:
            text = self._files.cat_file(f"{self._root}/{_record_name(key)}")
            record = CaptureRecord.model_validate_json(text)
        except (FileNotFoundError, ValueError):
            return None
        return record if re.fullmatch(rf"{key}\.\w+", record.image) else None

    def _delete(self, name: str) -> None:
        with suppress(FileNotFoundError):  # another writer was first
            self._files.rm_file(f"{self._root}/{name}")


def key_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _record_name(key: str) -> str:
    return f"{ANSWERS}/{key}.json"


def _as_json(record: CaptureRecord) -> bytes:
    return record.model_dump_json(exclude_none=True).encode()


def _extension(data: bytes) -> str:
    try:
        format = str(Image.open(io.BytesIO(data)).format)
    except OSError:  # only a TIFF of many bands can be answered, and be unknown to Pillow
        format = "TIFF"
    return _EXTENSIONS.get(format, format.lower())
