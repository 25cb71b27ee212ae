"""Keeping the unfamiliar images, and a sample of the rest, as the next round's pile.

Workers and replicas share a folder with no lock. A file is named after its content, so duplicates
coincide. Each writer makes room for all of them before it adds a step's worth of bytes, by
deleting the oldest images, so the folder stays within its limit with up to WRITERS of them.
"""

import hashlib
import io
import random
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal

import fsspec
from PIL import Image
from pydantic import BaseModel

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.serving.loop.background import Answered, Background
from newkind.serving.messages import Assigned
from newkind.serving.metrics import Metrics

ANSWERS = ".answers"  # hidden, so that `--unlabelled` passes it by
WRITERS = 16
STEPS = 128  # to the limit. The folder is listed once a step

_OURS = re.compile(r"([0-9a-f]{32})\.\w+")
_EXTENSIONS = {"JPEG": "jpg", "MPO": "jpg", "HEIF": "heic"}
_TIMES = ("mtime", "LastModified", "last_modified", "created")  # local and GCS, S3, Azure, others


class Record(BaseModel):
    """What the service said about a captured image."""

    format_version: int = 1
    image: str
    time: datetime
    reason: Literal["unfamiliar", "sample"]
    model: str
    predictions: Sequence[Assigned]


class Capture(Background):
    def __init__(self, location: str, max_bytes: int, share: float, metrics: Metrics) -> None:
        self._location, self._max_bytes, self._share = location, max_bytes, share
        try:
            self._files, self._root = fsspec.url_to_fs(location, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise UserError(f"Cannot capture to {location}: {error}.") from error
        self._size = metrics.capture_bytes
        self._allowance = self._stored = 0
        metrics.capture_limit.set(max_bytes)
        super().__init__(metrics.captured)

    def wants(self, answers: Sequence[Assigned]) -> bool:
        return any(answer.unfamiliar for answer in answers) or random.random() < self._share

    def handle(self, image: Answered) -> list[str]:
        key = key_of(image.data)
        record = Record(
            image=f"{key}.{_extension(image.data)}",
            time=datetime.now(UTC),
            reason="unfamiliar" if any(a.unfamiliar for a in image.answers) else "sample",
            model=image.model.id,
            predictions=[a.model_copy(update={"embedding": None}) for a in image.answers],
        )
        if self._files.exists(f"{self._root}/{record.image}"):
            return ["duplicate"]
        text = record.model_dump_json(exclude_none=True).encode()
        if not self._make_room(len(image.data) + len(text)):
            return ["dropped"]
        storage.write(storage.join(self._location, f"{ANSWERS}/{key}.json"), text)
        storage.write(storage.join(self._location, record.image), image.data)
        self._size.set(self._stored)
        return [record.reason]

    def _make_room(self, size: int) -> bool:
        step = self._max_bytes // STEPS
        room = self._max_bytes - WRITERS * step
        if size > room // 2:  # it would push out most of the evidence
            return False
        if size > self._allowance:
            self._stored, self._allowance = self._trim(room - size), max(step, size)
        self._allowance -= size
        self._stored += size
        return True

    def _trim(self, to_bytes: int) -> int:
        """Delete the oldest images with their answers, and no file but ours. Returns what stays."""
        by_image: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for folder in (self._root, f"{self._root}/{ANSWERS}"):
            for path, file in self._files.find(folder, maxdepth=1, detail=True).items():
                if ours := _OURS.fullmatch(path.rpartition("/")[2]):
                    by_image[ours[1]].append(file)
        total = sum(file["size"] for files in by_image.values() for file in files)
        for files in sorted(by_image.values(), key=lambda files: _written(files[0])):
            if total <= to_bytes:
                break
            for file in files:
                with suppress(FileNotFoundError):  # another writer was first
                    self._files.rm_file(file["name"])
                total -= file["size"]
        return total


def key_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _written(file: dict[str, Any]) -> Any:
    return next((file[name] for name in _TIMES if name in file), 0)


def _extension(data: bytes) -> str:
    try:
        format = str(Image.open(io.BytesIO(data)).format)
    except OSError:  # only a TIFF of many bands can be answered, and be unknown to Pillow
        format = "TIFF"
    return _EXTENSIONS.get(format, format.lower())
