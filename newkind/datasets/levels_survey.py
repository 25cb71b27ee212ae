"""Choosing the levels of a data set from a sample of its files, and checking that they suit it."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np
from pydantic import ValidationError

from newkind.core import images
from newkind.core.boxes import split_name
from newkind.core.errors import UserError
from newkind.core.levels import Levels, Raster, Scale, open_raster
from newkind.core.parallel import ordered_map
from newkind.datasets import sources
from newkind.datasets.items import Item, threads_for
from newkind.datasets.readers.entries import Reading
from newkind.datasets.shard_index import hash64

File = TypeVar("File", bound=Hashable)

FILES = 100  # of each kind, on each side
MAX_UNFIT_SHARE = 0.05  # of a side's images

_KINDS = (images.FORMATS["TIFF"], (".png", ".pgm", ".pnm"))  # that can hold sensor data
_VALUES = 20_000  # of each file
_USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_LEAST_USED = 1 / 5  # of a usual range, for the data to be taken as lying in it
_NEARLY_BLACK = 1 / 16


class _Extent(NamedTuple):
    """Of a file's values, without outliers and fill values."""

    low: float
    median: float
    high: float


class _Seen(NamedTuple):
    dtype: np.dtype
    shown: int  # bands
    bands: int  # without real transparency
    pages: bool
    viewable: bool
    false_alpha: bool
    extent: _Extent | None  # None for 8 bits
    is_tiff: bool = False

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"


def for_items(
    items: Sequence[Item], reading: Reading, kept: Sequence[Levels | None], keep_going: bool
) -> tuple[Levels | None, list[str]]:
    """`choose`, for the files of these items."""
    sides: dict[str, dict[str, str]] = {"labelled": {}, "unlabelled": {}}
    for item in items:
        if item.url:
            side = sides["labelled" if item.label else "unlabelled"]
            side.setdefault(split_name(item.path)[0], item.url)
    threads = threads_for([item.url for item in items])
    return choose(sides, sources.read, threads, reading, kept, keep_going)


def choose(
    sides: Mapping[str, Mapping[str, File]],
    read: Callable[[File], bytes | OSError],
    threads: int,
    reading: Reading,
    kept: Sequence[Levels | None],
    keep_going: bool,
) -> tuple[Levels | None, list[str]]:
    """The levels, which are None for ordinary pictures, and notes.

    Args:
        sides: for "labelled" and "unlabelled", each image's name and what to `read` for it.
        kept: the levels of an earlier packing, if there was one. They stay unless a flag is given.

    Raises:
        UserError: the levels would spoil too many images of a side, and not `keep_going`.
    """
    start = asked_for(reading, kept[0] if kept and reading.scale is None else None) or Levels()
    samples = {side: _sample(files) for side, files in sides.items()}
    files = list(dict.fromkeys(file for sample in samples.values() for file in sample))
    looks = ordered_map(lambda file: _look(read(file), start), files, threads)
    seen_in = {file: look for file, look in zip(files, looks, strict=True) if look}
    _require_flags_used(reading, list(seen_in.values()))

    both_sides = {
        name: file for side in reversed(list(sides.values())) for name, file in side.items()
    }
    seen = [seen_in[file] for file in _sample(both_sides) if file in seen_in]
    if kept and not (reading.scale or reading.bands):
        levels = kept[0]
    else:
        levels = asked_for(reading, _needed_for(seen, start))

    in_force = levels or Levels()
    faults: list[str] = []
    for side, sample in samples.items():
        shares = [(seen_in[file], share) for file, share in sample.items() if file in seen_in]
        faults += _faults(side, shares, in_force)
    if faults and not keep_going:
        raise UserError(f"{' '.join(faults)} To use them as they are, add --keep-going.")
    notes = [*faults, *_scale_notes(seen, in_force)]
    if not reading.bands:
        notes += _band_notes(seen, in_force)
    return levels, notes


def asked_for(reading: Reading, levels: Levels | None) -> Levels | None:
    """`levels`, with what the user has set."""
    flags: dict[str, object] = {"bands": reading.bands} if reading.bands else {}
    if reading.scale not in (None, "auto"):
        flags |= {"integers": reading.scale, "floats": reading.scale}
    try:
        return Levels.model_validate(dict(levels or Levels()) | flags) if flags else levels
    except ValidationError as error:
        raise UserError(
            f"--scale or --bands: {error.errors()[0]['msg']}. For example: --scale 0,4095 "
            "--bands 4,3,2, where bands count from 1."
        ) from None


def _sample(files: Mapping[str, File]) -> dict[File, float]:
    """Some files, each with the share of all that it stands for. The names decide which."""
    sample = {}
    for kind in _KINDS:
        names = [name for name in files if sources.extension(name) in kind]
        chosen = sorted(names, key=lambda name: hash64(name.encode()))[:FILES]
        for name in chosen:
            sample[files[name]] = len(names) / len(chosen) / len(files)
    return sample


def _require_flags_used(reading: Reading, seen: Sequence[_Seen]) -> None:
    if reading.scale not in (None, "auto") and not any(look.extent for look in seen):
        raise UserError("--scale is for 16-bit and float images, and none was found. Leave it out.")
    if reading.bands and not seen:
        raise UserError(
            "--bands is for TIFF files, and PNG files of 16 bits or four channels. None was "
            "found. Leave it out."
        )


def _look(data: bytes | OSError, levels: Levels) -> _Seen | None:
    if isinstance(data, OSError):
        return None
    with suppress(images.ImageError), images.explained(data, "image"):
        raster = open_raster(data, images.MAX_PIXELS, levels.bands)
        if raster:
            return _measure(raster, levels)._replace(is_tiff=data.startswith((b"II", b"MM")))
    return None


def _measure(raster: Raster, levels: Levels) -> _Seen:
    has_the_bands = max(levels.bands, default=1) <= raster.bands  # if not, packing will say so
    shown = (levels if has_the_bands else Levels()).shown_bands(raster)
    extent = None
    false_alpha = False
    if raster.alpha or raster.dtype != np.uint8:
        values = raster.read().reshape(-1, raster.bands)
        odd_step = len(values) // _VALUES | 1
        values = values[::odd_step].astype(np.float64)
        full = 1 if raster.dtype.kind == "f" else np.iinfo(raster.dtype).max
        # Real transparency is mostly all or nothing. Infrared stored in its place is not.
        false_alpha = raster.alpha and bool(np.isin(values[:, -1], (0, full)).mean() < 0.1)
        values = values[:, shown]
        values = values[np.isfinite(values) & (values != raster.nodata)]
        if raster.dtype != np.uint8 and len(values):
            # A fill value or saturation may cover much of a picture, but is its lowest or highest.
            inner = values[(values > values.min()) & (values < values.max())]
            percentiles = np.percentile(inner if len(inner) else values, (0.5, 50, 99.5))
            extent = _Extent(*percentiles.tolist())
    bands = raster.bands - 1 if raster.alpha and not false_alpha else raster.bands
    return _Seen(
        raster.dtype, len(shown), bands, raster.pages, raster.viewable, false_alpha, extent
    )


def _needed_for(seen: Sequence[_Seen], start: Levels) -> Levels | None:
    """None where any viewer would show these files well."""
    tiffs = [look for look in seen if look.is_tiff]  # A PNG's fourth channel is likelier real.
    bands = start.bands
    if not bands and 2 * sum(look.false_alpha for look in tiffs) > len(tiffs):
        bands = (1, 2, 3) if max(look.bands for look in tiffs) > 2 else (1,)
    levels = Levels(
        integers=_scale([look for look in seen if not look.is_float]),
        floats=_scale([look for look in seen if look.is_float]),
        bands=bands,
    )
    is_needed = levels != Levels() or not all(look.viewable for look in seen)
    return levels if is_needed else None


def _scale(seen: Sequence[_Seen]) -> Scale | None:
    """A usual range if the data fill one, and else their own. None for ordinary 16-bit pictures."""
    extents = [look.extent for look in seen if look.extent]
    if not extents:
        return None
    low = np.percentile([extent.low for extent in extents], 5, method="higher")
    high = np.percentile([extent.high for extent in extents], 95, method="lower")
    white = next((white for white in _USUAL_WHITES if high <= 1.05 * white), 0)
    if white and low >= -0.05 * white and high - low >= _LEAST_USED * white:
        ordinary = white == 65535 and all(look.dtype == np.uint16 for look in seen if look.extent)
        return None if ordinary else (0, white)
    if not low < high:
        return None
    digits = 3 - int(np.log10(high - low) // 1)
    return round(float(low), digits), round(float(high), digits)


def _faults(side: str, sample: Sequence[tuple[_Seen, float]], levels: Levels) -> Iterator[str]:
    """Each side is judged alone: a few labelled images in other units would spoil every class."""
    unfit = [(look, share) for look, share in sample if _is_black_or_white(look, levels)]
    unfit_share = sum(share for _, share in unfit)
    if unfit_share > MAX_UNFIT_SHARE:
        example = unfit[0][0]
        black, white = _range_for(example, levels)
        low, _, high = example.extent or (0, 0, 0)
        yield (
            f"About {unfit_share:.0%} of the {side} images would be nearly black or white: one has "
            f"values from {low:g} to {high:g}, and the scale is {black:g} to {white:g}. Convert "
            "all images to the same units, or set --scale BLACK,WHITE or --scale auto."
        )
    paged_share = sum(share for look, share in sample if look.pages)
    if paged_share > MAX_UNFIT_SHARE and not levels.bands:
        yield (
            f"About {paged_share:.0%} of the {side} images are TIFF files with several pages, and "
            "only the first would be used. Pick one or three with --bands, such as --bands 1,2,3."
        )


def _range_for(look: _Seen, levels: Levels) -> Scale:
    return levels.scale_of(look.dtype) or (0, 1 if look.is_float else 65535)


def _is_black_or_white(look: _Seen, levels: Levels) -> bool:
    """Whether over half of it would be clipped, or all of it very dark. A blank one stays blank."""
    if look.extent is None or look.extent.low == look.extent.high:
        return False
    black, white = _range_for(look, levels)
    is_clipped = not black <= look.extent.median <= white
    return is_clipped or look.extent.high <= black + _NEARLY_BLACK * (white - black)


def _scale_notes(seen: Sequence[_Seen], levels: Levels) -> Iterator[str]:
    kinds = {"Float" if look.is_float else "Integer" for look in seen if look.extent}
    for kind, scale in (("Integer", levels.integers), ("Float", levels.floats)):
        if scale and kind in kinds:
            yield (
                f"{kind} samples are shown from {scale[0]:g} (black) to {scale[1]:g} (white), "
                "here and by the model. --scale BLACK,WHITE sets another range."
            )


def _band_notes(seen: Sequence[_Seen], levels: Levels) -> Iterator[str]:
    more = [look for look in seen if look.bands > look.shown]
    if more:
        use = "The last is shown as transparency, but may be data."
        if levels.bands or not any(look.false_alpha for look in more):
            use = f"Only {'three are' if more[0].shown == 3 else 'one is'} used."
        yield (
            f"{len(more)} sampled images have {more[0].bands} bands. {use} "
            "--bands picks one or three, such as --bands 4,3,2; the default is the first."
        )
    paged = sum(look.pages for look in seen)
    if paged and not levels.bands:
        yield f"Sampled TIFF files with several pages: {paged}. Only the first page is used."
