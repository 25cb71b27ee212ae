"""Choosing the levels of a data set from a sample of its files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np
from pydantic import ValidationError

from newkind.core import images
from newkind.core.errors import UserError
from newkind.core.levels import Levels, Raster, Scale, open_raster
from newkind.datasets import sources
from newkind.datasets.readers.entries import Reading
from newkind.datasets.shard_index import hash64

T = TypeVar("T")

FILES = 100  # of each of these kinds
_KINDS = (images.FORMATS["TIFF"], (".png", ".pgm", ".pnm"))
_VALUES = 20_000  # of each file
_USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_LEAST_USED = 1 / 5  # of a usual range, for the data to be taken as lying in it


class _Seen(NamedTuple):
    dtype: np.dtype
    shown: int
    bands: int  # without real transparency
    pages: bool
    viewable: bool
    false_alpha: bool
    extent: tuple[float, float] | None
    is_tiff: bool = False


def sample(named: Iterable[tuple[str, T]]) -> list[T]:
    """Of the files whose format can hold sensor data. The same names give the same choice."""
    by_kind: dict[Sequence[str], dict[str, T]] = {kind: {} for kind in _KINDS}
    for name, value in named:
        for kind in _KINDS:
            if sources.extension(name) in kind:
                by_kind[kind].setdefault(name, value)
    return [
        files[name]
        for files in by_kind.values()
        for name in sorted(files, key=lambda name: hash64(name.encode()))[:FILES]
    ]


def asked_for(reading: Reading, levels: Levels | None) -> Levels | None:
    """`levels`, with what the user has set."""
    given: dict[str, object] = {"bands": reading.bands} if reading.bands else {}
    if reading.scale not in (None, "auto"):
        given |= {"integers": reading.scale, "floats": reading.scale}
    try:
        return Levels.model_validate(dict(levels or Levels()) | given) if given else levels
    except ValidationError as error:
        raise UserError(
            f"--scale or --bands: {error.errors()[0]['msg']}. For example: --scale 0,4095 "
            "--bands 4,3,2, where bands count from 1."
        ) from None


def choose(
    files: Iterable[bytes | OSError], reading: Reading, kept: Sequence[Levels | None] = ()
) -> tuple[Levels | None, list[str]]:
    """The levels, which are None for ordinary pictures, and notes.

    Args:
        kept: the levels of an earlier packing, if there was one. They stay unless a flag is given.
    """
    keep = bool(kept) and not (reading.scale or reading.bands)
    start = asked_for(reading, kept[0] if kept and reading.scale is None else None) or Levels()
    seen = [s for file in files if isinstance(file, bytes) and (s := _look(file, start))]
    tiffs = [s for s in seen if s.is_tiff]  # A PNG's fourth channel is far likelier to be real.
    bands = start.bands
    if not bands and 2 * sum(s.false_alpha for s in tiffs) > len(tiffs):
        bands = (1, 2, 3) if max(s.bands for s in tiffs) > 2 else (1,)
    found = Levels(
        integers=_scale([s for s in seen if s.dtype.kind != "f"]),
        floats=_scale([s for s in seen if s.dtype.kind == "f"]),
        bands=bands,
    )
    needed = found != Levels() or not all(s.viewable for s in seen)
    levels = kept[0] if keep else asked_for(reading, found if needed else None)
    notes = list(_scale_notes(seen, levels or Levels()))
    notes += [] if reading.bands else _band_notes(seen, levels or Levels())
    if needed and levels is None:
        notes.append(
            "These shards show 16-bit or float data at its format's full range, which this data "
            "does not suit. Add --scale auto to pack them again."
        )
    return levels, notes


def _look(data: bytes, levels: Levels) -> _Seen | None:
    with suppress(images.ImageError), images.explained(data, "image"):
        if raster := open_raster(data, images.MAX_PIXELS, levels.bands):
            return _measure(raster, levels)._replace(is_tiff=data.startswith((b"II", b"MM")))
    return None


def _measure(raster: Raster, levels: Levels) -> _Seen:
    shown, extent, false_alpha = levels.shown_bands(raster), None, False
    if raster.alpha or raster.dtype != np.uint8:
        values = raster.read().reshape(-1, raster.bands)
        values = values[:: len(values) // _VALUES | 1].astype(np.float64)
        full = 1 if raster.dtype.kind == "f" else np.iinfo(raster.dtype).max
        # Real transparency is mostly all or nothing. Infrared stored in its place is not.
        false_alpha = raster.alpha and np.isin(values[:, -1], (0, full)).mean() < 0.1
        values = values[:, shown]
        values = values[np.isfinite(values) & (values != raster.nodata)]
        if raster.dtype != np.uint8 and len(values):
            # A fill value or saturation may cover much of a picture, but is its lowest or highest.
            inner = values[(values > values.min()) & (values < values.max())]
            extent = tuple(np.percentile(inner if len(inner) else values, (0.5, 99.5)).tolist())
    bands = raster.bands - (raster.alpha and not false_alpha)
    return _Seen(
        raster.dtype, len(shown), bands, raster.pages, raster.viewable, bool(false_alpha), extent
    )


def _scale(seen: Sequence[_Seen]) -> Scale | None:
    """A usual range if the data fill one, and else their own. None for ordinary 16-bit pictures."""
    if not (extents := [s.extent for s in seen if s.extent]):
        return None
    lows, highs = np.array(extents).T
    low, high = np.percentile(lows, 5, method="higher"), np.percentile(highs, 95, method="lower")
    white = next((white for white in _USUAL_WHITES if high <= 1.05 * white), 0)
    if white and low >= -0.05 * white and high - low >= _LEAST_USED * white:
        ordinary = white == 65535 and all(s.dtype == np.uint16 for s in seen if s.extent)
        return None if ordinary else (0, white)
    if not low < high:
        return None
    digits = 3 - int(np.log10(high - low) // 1)
    return round(float(low), digits), round(float(high), digits)


def _scale_notes(seen: Sequence[_Seen], levels: Levels) -> Iterator[str]:
    for kind, scale in (("Integer", levels.integers), ("Float", levels.floats)):
        alike = [s.extent for s in seen if s.extent and (s.dtype.kind == "f") == (kind == "Float")]
        if scale and alike:
            yield (
                f"{kind} samples are shown from {scale[0]:g} (black) to {scale[1]:g} (white), "
                "here and by the model. --scale BLACK,WHITE sets another range."
            )
        black, white = scale or (0, 1 if kind == "Float" else 65535)
        unfit = sum(high <= black + (white - black) / 16 or low >= white for low, high in alike)
        if unfit > len(alike) / 20:
            yield (
                f"{unfit} of {len(alike)} sampled 16-bit or float images come out nearly black or "
                "white. Check that all are in the same units, or set --scale."
            )


def _band_notes(seen: Sequence[_Seen], levels: Levels) -> Iterator[str]:
    if more := [s for s in seen if s.bands > s.shown]:
        use = "The last is shown as transparency, but may be data."
        if levels.bands or not any(s.false_alpha for s in more):
            use = f"Only {'three are' if more[0].shown == 3 else 'one is'} used."
        yield (
            f"{len(more)} sampled images have {more[0].bands} bands. {use} "
            "--bands picks one or three, such as --bands 4,3,2; the default is the first."
        )
    if paged := sum(s.pages for s in seen if not levels.bands):
        yield (
            f"{paged} sampled TIFF files have several pages, and only the first is used. If "
            "the pages are channels, pick one or three with --bands, such as --bands 1,2,3."
        )
