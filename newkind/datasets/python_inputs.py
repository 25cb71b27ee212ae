"""DataFrames, lists of paths and PIL images, saved as the tables that packing reads."""

import hashlib
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image, ImageOps

from newkind.core.atomic import replacing
from newkind.core.errors import UserError
from newkind.core.images import ImageError, explained
from newkind.core.overwrite import require_replaceable
from newkind.core.tables import write_table

FOLDER = "python-inputs"  # in the run folder

Images: TypeAlias = str | os.PathLike[str] | Iterable[Any]
"""A location, or a DataFrame, a dict of classes, or a list of images, pairs or records."""

Record = dict[str, Any]

_MARKER = ".newkind"
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_FORMS = (
    "Give a folder or a table's path, a DataFrame with the columns path and label, a dict from "
    "class to images, or a list of paths, PIL images or (image, label) pairs."
)


def refuse_arrays(*inputs: object) -> None:
    """Stop at numbers in place of images, which are most likely embeddings."""
    for given in inputs:
        if isinstance(given, list | tuple) and given:
            given = given[0]
        if _is_numeric_array(given):
            raise _array_error(given)


def as_location(given: Images, run: Path, *, labelled: bool) -> str:
    """A location that `pack` can read. Objects are saved under `run` first.

    The same objects always give the same files, so a stopped run can go on.
    """
    if isinstance(given, str | os.PathLike):
        return os.fspath(given)
    side = "labelled" if labelled else "unlabelled"
    folder = run / FOLDER
    require_replaceable(folder, lambda path: (path / _MARKER).exists())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()

    records = []
    has_own_paths = False
    for position, record in enumerate(_records(given, side)):
        has_own_paths |= not any(isinstance(value, Image.Image) for value in record.values())
        records.append(_with_images_saved(record, folder, position, side))
    if not records:
        raise UserError(f"`{side}` is empty. {_FORMS}")
    columns = list(dict.fromkeys(column for record in records for column in record))
    if labelled and columns == ["path"]:
        raise UserError(f"`labelled` has images but no labels. {_FORMS}")

    def cell(value: object) -> str:
        if not isinstance(value, _Saved):
            return _text(value)
        # One folder serves all of a table's relative paths: the caller's start at theirs.
        return str(folder.absolute() / value) if has_own_paths else value

    table = folder / f"{side}.csv"
    rows = ([cell(record.get(column)) for column in columns] for record in records)
    write_table(table, columns, rows)
    return str(table)


class _Saved(str):
    """The path of an image that we saved, from the folder of the table."""


def _records(given: Any, side: str) -> Iterator[Record]:
    if hasattr(given, "columns"):  # pandas or Polars
        given = {column: given[column] for column in given.columns}
        yield from _rows(given)
    elif isinstance(given, Mapping) and "path" in given:  # as `read_results` returns them
        yield from _rows(given)
    elif isinstance(given, Mapping):
        for label, images in given.items():
            for image in _listed(images, side):
                yield _record((image, label), side)
    else:
        for entry in _listed(given, side):
            yield _record(entry, side)


def _rows(columns: Mapping[Any, Iterable[Any]]) -> Iterator[Record]:
    titles = [str(title) for title in columns]
    for values in zip(*columns.values(), strict=True):
        yield dict(zip(titles, values, strict=True))


def _listed(images: Any, side: str) -> Iterable[Any]:
    if isinstance(images, str | bytes) or not isinstance(images, Iterable):
        raise UserError(f"`{side}` has a {type(images).__name__} in place of a list. {_FORMS}")
    return images


def _record(entry: Any, side: str) -> Record:
    if isinstance(entry, Mapping):
        return {str(column): value for column, value in entry.items()}
    is_pair = isinstance(entry, tuple | list) and len(entry) == 2
    image = entry[0] if is_pair else entry
    if _is_numeric_array(image):
        raise _array_error(image)
    if not isinstance(image, str | os.PathLike | Image.Image):
        raise UserError(f"`{side}` holds a {type(image).__name__}, which is no image. {_FORMS}")
    return {"path": image, "label": entry[1]} if is_pair else {"path": image}


def _with_images_saved(record: Record, folder: Path, position: int, side: str) -> Record:
    """The record with its PIL image, in whichever column, saved and named under `path`."""
    images = [value for value in record.values() if isinstance(value, Image.Image)]
    if not images:
        return record
    if len(images) > 1:
        raise UserError(f"`{side}` has {len(images)} columns of images. Keep one of them.")
    try:
        data, suffix = _encoded(images[0])
    except ImageError as error:
        raise UserError(f"Image {position} of `{side}` cannot be read: {error}.") from error
    # The hash keeps a later call from replacing a picture that the run was made from.
    name = f"images/{position:06d}-{hashlib.sha256(data).hexdigest()[:8]}{suffix}"
    if not (folder / name).exists():
        with replacing(folder / name) as aside:
            aside.write_bytes(data)
    rest = {column: value for column, value in record.items() if value is not images[0]}
    return rest | {"path": _Saved(name)}


def _encoded(image: Image.Image) -> tuple[bytes, str]:
    """The upright image in a lossless format, and that format's suffix."""
    buffer = io.BytesIO()
    with explained(b"", "image"):
        upright = ImageOps.exif_transpose(image)
        if upright.mode in _PNG_MODES:
            upright.save(buffer, "PNG", compress_level=1)
            return buffer.getvalue(), ".png"
        upright.save(buffer, "TIFF")
        return buffer.getvalue(), ".tif"


def _text(value: Any) -> str:
    """A cell as it would stand in the user's own CSV file."""
    if hasattr(value, "tolist"):  # a NumPy scalar or array
        value = value.tolist()
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, default=_text)
    if _is_missing(value):
        return ""
    if isinstance(value, float) and value.is_integer():  # a gap makes pandas turn 3 into 3.0
        return str(int(value))
    return str(value)


def _is_missing(value: Any) -> bool:
    """None, or what is not equal to itself: NaN, and pandas' NA and NaT."""
    return value is None or (value == value) is not True


def _is_numeric_array(value: Any) -> bool:
    """An array, a tensor, a DataFrame or a list that holds numbers only."""
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(number, int | float) for number in value)
    if isinstance(value, Image.Image) or not hasattr(value, "shape"):
        return False
    if hasattr(value, "columns"):
        return np.asarray(value.head(1)).dtype.kind in "biuf"
    return not str(value.dtype).lower().startswith(("object", "str", "category", "<u"))


def _array_error(array: Any) -> UserError:
    return UserError(
        f"`discover` takes images, and got a {type(array).__name__} of numbers. For embeddings, "
        "use `newkind.CategoryDiscovery().fit(embeddings, labels)`. For pixels, give a list of "
        "`PIL.Image.fromarray(pixels)`."
    )
