"""Small pictures for the page, as many as it asks for, within one budget of bytes."""

import base64
import io
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from newkind.core.cpus import cpu_count
from newkind.core.errors import UserError
from newkind.core.images import ImageError, decode
from newkind.core.levels import Levels
from newkind.core.parallel import ordered_map
from newkind.core.storage import Unreachable, threads_for
from newkind.datasets.dataset import Dataset
from newkind.runs.images import RunImages
from newkind.runs.report.survey import Example

Images = Dataset | RunImages

MAX_COUNT = 7000
BUDGET_BYTES = 14_000_000  # 19 MB once in base64
SIDES = (160, 128, 96, 64, 48, 32, 16)
# WebP quality -> the bytes a pixel that most photos of these sizes then take.
QUALITIES = {85: 0.45, 65: 0.22}

# The `img` tag of page.html. Escaping keeps a user's text from ever matching it.
_IN_PAGE = re.compile(r'<img data-digest="(\d+)" src="data:image/webp;base64,([\w+/=]+)"', re.ASCII)


def thumbnails(
    examples: Iterable[Example], dataset: Images | None, page: Path, levels: Levels | None
) -> dict[int, str]:
    """Digest -> base64 WebP. An image that cannot be had is left out.

    The previous `page` is tried before the shards, so naming is quick, and keeps the pictures
    on a machine that has only the run.
    """
    shown = {example.row: example.digest for example in examples}  # a duplicate takes room again
    digests = set(list(shown.values())[:MAX_COUNT])
    allowance = BUDGET_BYTES // max(min(len(shown), MAX_COUNT), 1)
    previous = _in_page(page)
    longest = 1.5 * allowance  # base64 adds a third, and naming changes the allowance a little
    found = {d: previous[d] for d in digests if d in previous and len(previous[d]) <= longest}
    missing = np.array([digest for digest in digests if digest not in found], np.uint64)
    if dataset is None or not len(missing):
        return found
    # By digest, not by row: the shards may have been packed again since the run.
    rows = np.flatnonzero(np.isin(dataset.digests, missing))
    rows = np.sort(rows[np.unique(dataset.digests[rows], return_index=True)[1]]).tolist()
    threads = max(threads_for(dataset.location), min(8, cpu_count()))
    made = ordered_map(lambda row: _make(dataset, row, allowance, levels), rows, threads)
    with suppress(Unreachable):  # the page says how many pictures it lacks
        for row, text in zip(rows, made, strict=True):
            if text is not None:
                found[int(dataset.digests[row])] = text
    return found


def _in_page(page: Path) -> dict[int, str]:
    text = page.read_text(encoding="utf-8", errors="replace") if page.is_file() else ""
    return {int(digest): data for digest, data in _IN_PAGE.findall(text)}


def _make(dataset: Images, row: int, allowance: int, levels: Levels | None) -> str | None:
    sides = [side for side in SIDES if side * side * min(QUALITIES.values()) <= allowance]
    try:
        image = decode(dataset.read(row), min_side=sides[0], levels=levels, allow_partial=True)
    except Unreachable:
        raise  # or every picture would wait for the same dead server
    except (UserError, ImageError, OSError):
        return None
    for side in sides:
        image.thumbnail((side, side))
        pixels = image.width * image.height
        quality = max(q for q, cost in QUALITIES.items() if pixels * cost <= allowance)
        image.save(buffer := io.BytesIO(), "WEBP", quality=quality, method=1)
        if buffer.tell() <= allowance:
            break
    return base64.b64encode(buffer.getvalue()).decode()
