"""From whatever a caller gives `predict` to a sequence of items."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image

from newkind.core import storage
from newkind.core.boxes import Box, item_name
from newkind.core.errors import UserError
from newkind.core.images import ImageError
from newkind.datasets.inputs import collect
from newkind.datasets.readers import archives, layouts
from newkind.datasets.sources import extension, find_images, printable, scan
from newkind.serving import pixels

Location = str | os.PathLike[str]
Picture = Location | bytes | IO[bytes] | Image.Image | np.ndarray
Boxes = Iterable[Sequence[float]]

_BYTES = (bytes, bytearray, memoryview)
_ANY_SIZE = (2**31, 2**31)


class Item(NamedTuple):
    """An image, or a box in one."""

    path: str  # its name in the answer
    content: str | pixels.Content | ImageError  # a string is a URL
    box: Box | None = None
    unpacked: object = None  # an archive's files are deleted when the last item lets go of this

    def image(self) -> object:
        """Equal for the items of one image."""
        return self.content if isinstance(self.content, str) else id(self.content)


def gather(locations: Sequence[Location]) -> list[Item]:
    """The items at each location, under paths that tell them apart."""
    return [item for given in locations for item in _find(given, alone=len(locations) == 1)]


def items_of(given: Any) -> Iterable[Item]:
    """Paths are looked up at once, so a mistake shows at the call. Other images come lazily."""
    rest = iter([given] if _is_one(given) else given)
    start = list(islice(rest, 2))
    parts = (_items(one, at, alone=len(start) == 1) for at, one in enumerate(chain(start, rest)))
    if start and isinstance(start[0], str | os.PathLike):
        return chain.from_iterable(list(parts))
    return chain.from_iterable(parts)


def boxes_in(given: Any, boxes: Boxes) -> list[Item]:
    images = list(islice(items_of(given), 2))
    if len(images) != 1 or images[0].box:
        raise UserError("`boxes` goes with one image. Call once for each image.")
    [image] = images
    return [image._replace(path=item_name(image.path, box), box=box) for box in map(_box, boxes)]


def _box(given: Any) -> Box:
    try:
        box = Box.within([float(value) for value in given], _ANY_SIZE)
    except (TypeError, ValueError):
        box = None
    if box is None:
        raise UserError(f"{given!r} is no box. Give a list of (x, y, width, height) in pixels.")
    return box


def _is_one(given: Any) -> bool:
    if isinstance(given, (str, *_BYTES)) or hasattr(given, "read"):
        return True
    if hasattr(given, "__array__"):  # a column of paths has one axis, and a batch has four
        return np.ndim(given) not in (1, 4)
    return not isinstance(given, Iterable)


def _items(given: Any, position: int, *, alone: bool) -> list[Item]:
    if isinstance(given, str | os.PathLike):
        return _find(given, alone=alone)
    content: pixels.Content | ImageError
    if isinstance(given, Image.Image):
        try:
            content = pixels.loaded(given)
        except ImageError as error:
            content = error
    elif hasattr(given, "__array__"):
        content = np.asarray(given).copy()  # a camera's generator may fill one buffer again
    elif isinstance(data := given.read() if hasattr(given, "read") else given, _BYTES):
        content = bytes(data)
    else:
        raise UserError(
            f"Image {position} is of type {type(given).__name__}. Give paths, bytes, files open "
            "in binary mode, PIL images or NumPy arrays."
        )
    return [Item(f"<image {position}>", content)]


def _find(given: Location, *, alone: bool) -> list[Item]:
    location = os.fspath(given)
    # A signed URL's query is a secret.
    shown = location.partition("?")[0] if storage.is_http(location) else printable(location)
    lists_images = extension(shown) in layouts.READERS or archives.NAME.fullmatch(shown)
    if Path(location).is_dir():
        found = _in_folder(location)
    elif lists_images:
        found = _listed(location)
    else:
        found = [Item(source.path, source.url) for source in find_images(location)]
    if not found:
        raise UserError(f"There are no images in {location}. Give image files or their folder.")
    if found[0].content == storage.resolve(location):
        return [found[0]._replace(path=shown)]
    return found if alone else [i._replace(path=f"{shown.rstrip('/')}/{i.path}") for i in found]


def _in_folder(location: str) -> list[Item]:
    """Its boxes if it is laid out as a set of them, as YOLO's and VOC's are; else its images."""
    listing = scan(storage.resolve(location))
    if listing.images and any(extension(skip.path) in layouts.READERS for skip in listing.others):
        listed = _listed(location)
        if any(item.box for item in listed):
            return listed
    return [Item(source.path, source.url) for source in listing.images]


def _listed(location: str) -> list[Item]:
    """What `discover` would take from here as its pile."""
    stack = ExitStack()
    inputs = stack.enter_context(collect(None, location))
    return [Item(item.path, item.url, item.box, stack) for item in inputs.items] + [
        Item(lost.path, ImageError(lost.reason)) for lost in inputs.lost
    ]
