"""From the `images` argument of `predict`, in any of its forms, to a sequence of items."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image

from newkind.core import storage
from newkind.core.boxes import Box, Corners, item_name
from newkind.core.errors import UserError
from newkind.core.images import ImageError
from newkind.datasets.inputs import collect, may_have_boxes
from newkind.datasets.readers import archives
from newkind.datasets.sources import ANNOTATION_EXTENSIONS, extension, find_images, printable, scan
from newkind.serving import pixels

Location = str | os.PathLike[str]
Picture = Location | bytes | IO[bytes] | Image.Image | np.ndarray
Boxes = Iterable[Sequence[float]]

_BYTES = (bytes, bytearray, memoryview)
_ANY_SIZE = (2**31, 2**31)


class ItemToPredict(NamedTuple):
    """An image, or a box in one."""

    path: str  # its name in the answer
    content: str | pixels.Content | ImageError  # a string is a URL
    box: Box | None = None
    corners: Corners | None = None  # of a rotated box, which `box` lies around
    unpacked: object = None  # an archive's files are deleted when the last item lets go of this

    def image(self) -> object:
        """Equal for the items of one image."""
        return self.content if isinstance(self.content, str) else id(self.content)


def gather(locations: Sequence[Location]) -> list[ItemToPredict]:
    """The items at each location, under paths that tell them apart."""
    alone = len(locations) == 1
    return [item for location in locations for item in _find(location, alone=alone)]


def items_of(images: Any) -> Iterable[ItemToPredict]:
    """Paths are looked up at once, so a mistake shows at the call. Other images come lazily."""
    rest = iter([images] if _is_one(images) else images)
    first_two = list(islice(rest, 2))
    alone = len(first_two) == 1
    parts: Iterable[list[ItemToPredict]] = (
        _items(image, position, alone=alone)
        for position, image in enumerate(chain(first_two, rest))
    )
    if first_two and isinstance(first_two[0], str | os.PathLike):
        parts = list(parts)
    return chain.from_iterable(parts)


def boxes_in(image: Any, boxes: Boxes) -> list[ItemToPredict]:
    found = list(islice(items_of(image), 2))
    if len(found) != 1 or found[0].box:
        raise UserError("`boxes` goes with one image. Call once for each image.")
    [whole] = found
    return [whole._replace(path=item_name(whole.path, box), box=box) for box in map(_box, boxes)]


def _box(values: Any) -> Box:
    try:
        box = Box.within([float(value) for value in values], _ANY_SIZE)
    except (TypeError, ValueError):
        box = None
    if box is None:
        raise UserError(f"{values!r} is no box. Give a list of (x, y, width, height) in pixels.")
    return box


def _is_one(images: Any) -> bool:
    if isinstance(images, (str, *_BYTES)) or hasattr(images, "read"):
        return True
    if hasattr(images, "__array__"):  # a column of paths has one axis, and a batch has four
        return np.ndim(images) not in (1, 4)
    return not isinstance(images, Iterable)


def _items(image: Any, position: int, *, alone: bool) -> list[ItemToPredict]:
    if isinstance(image, str | os.PathLike):
        return _find(image, alone=alone)
    return [ItemToPredict(f"<image {position}>", _content(image, position))]


def _content(image: Any, position: int) -> pixels.Content | ImageError:
    if isinstance(image, Image.Image):
        try:
            return pixels.loaded(image)
        except ImageError as error:
            return error
    if hasattr(image, "__array__"):
        return np.asarray(image).copy()  # a camera's generator may fill one buffer again
    data = image.read() if hasattr(image, "read") else image
    if isinstance(data, _BYTES):
        return bytes(data)
    raise UserError(
        f"Image {position} is of type {type(image).__name__}. Give paths, bytes, files open "
        "in binary mode, PIL images or NumPy arrays."
    )


def _find(path: Location, *, alone: bool) -> list[ItemToPredict]:
    location = os.fspath(path)
    shown = printable(storage.shown(location))  # without a signed URL's secrets
    lists_images = extension(shown) in ANNOTATION_EXTENSIONS or archives.NAME.fullmatch(shown)
    if Path(location).is_dir():
        found = _in_folder(location)
    elif lists_images:
        found = _listed(location)
    else:
        found = [ItemToPredict(source.path, source.url) for source in find_images(location)]
    if not found:
        raise UserError(f"There are no images in {location}. Give image files or their folder.")
    if found[0].content == storage.resolve(location):
        return [found[0]._replace(path=shown)]
    if alone:
        return found
    return [item._replace(path=f"{shown.rstrip('/')}/{item.path}") for item in found]


def _in_folder(location: str) -> list[ItemToPredict]:
    """Its boxes, if it has some as a YOLO set or a capture does. Otherwise its images."""
    listing = scan(storage.resolve(location))
    if listing.images and may_have_boxes(listing):
        listed = _listed(location)
        if any(item.box for item in listed):
            return listed
    return [ItemToPredict(source.path, source.url) for source in listing.images]


def _listed(location: str) -> list[ItemToPredict]:
    """What `discover` would take from here as its pile."""
    stack = ExitStack()
    inputs = stack.enter_context(collect(None, location))
    found = [
        ItemToPredict(item.path, item.url, item.box, item.corners, unpacked=stack)
        for item in inputs.items
    ]
    lost = [ItemToPredict(skip.path, ImageError(skip.reason)) for skip in inputs.lost]
    return found + lost
