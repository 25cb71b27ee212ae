"""The items to pack: their names, and what happens when one has two labels."""

import hashlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple
from urllib.parse import parse_qsl

from newkind.core import storage
from newkind.core.boxes import Box, Corners, item_name, split_name
from newkind.core.cpus import cpu_count
from newkind.core.parallel import ordered_map
from newkind.datasets import sources

MAX_DECODING_THREADS = 8  # a 50-megapixel PNG takes 200 MB while it is checked

_TAIL_BYTES = 4096
# The parameters of Azure's, Amazon's and Google's signed URLs, and plain tokens.
_SIGNATURE = re.compile(
    r"(?i)sig|s[eprstv]|spr|srt|sip|sdd|sk(oid|tid|[tesv])|x-(amz|goog)-.*|(access_?)?token"
    r"|signature|expires|policy|key-pair-id|awsaccesskeyid|googleaccessid"
)


class Item(NamedTuple):
    """An image to pack, or a box in one."""

    path: str  # its name in every output
    label: str | None
    url: str
    stamp: str = ""
    secret: bool = False  # the url is not recorded: it gives away a class, or will not last
    render: Callable[[], bytes] | None = None  # for an image that is not a file
    group: str = ""
    box: Box | None = None
    corners: Corners | None = None  # of a tilted box, which `box` lies around
    columns: str = ""  # as in `Entry`


def threads_for(urls: Sequence[str]) -> int:
    if any(map(storage.is_remote, urls)):
        return storage.REMOTE_THREADS
    return min(cpu_count(), MAX_DECODING_THREADS)


def unsigned(url: str) -> str:
    """What tells one file from another: a URL stays the same when it is signed again."""
    address = storage.shown(url)
    if address == url:
        return url
    parameters = sorted(parse_qsl(url.partition("?")[2], keep_blank_values=True))
    return address + "".join(
        f"&{name}={value}" for name, value in parameters if not _SIGNATURE.fullmatch(name)
    )


def with_unique_paths(items: Sequence[Item]) -> list[Item]:
    """Two files may come to one name: from two folders, or by URLs that differ in their query."""
    files: dict[str, set[str]] = defaultdict(set)
    for item in items:
        if storage.is_remote(item.path):
            files[split_name(item.path)[0]].add(unsigned(item.url))

    first_urls: dict[tuple[str, str | None], str] = {}
    renamed = []
    for item in items:
        path = item.path
        image = split_name(path)[0] if files else path
        if len(files.get(image, ())) > 1:
            stem, extension = posixpath.splitext(image)
            mark = hashlib.sha256(unsigned(item.url).encode()).hexdigest()[:8]
            path = item_name(f"{stem}~{mark}{extension}", item.box)
        if first_urls.setdefault((path, item.label), item.url) != item.url:
            path = f"{'unlabelled' if item.label is None else 'labelled'}/{path}"
        renamed.append(item._replace(path=path))
    return renamed


def with_two_labels(items: Sequence[Item]) -> list[list[Item]]:
    """The sets of labelled items that are one picture and differ in their labels.

    Cheap tests go first, so that hardly any file is read whole.
    """
    sets = [[item for item in items if item.label]]
    threads = threads_for([item.url for item in sets[0]])
    for fingerprint in (_size, _tail, _content):
        sets = [items for items in sets if len({item.label for item in items}) > 1]
        urls = list(dict.fromkeys(item.url for items in sets for item in items))
        of_url = dict(zip(urls, ordered_map(fingerprint, urls, threads), strict=True))
        parts: dict[Hashable, list[Item]] = defaultdict(list)
        for number, items_of_set in enumerate(sets):
            for item in items_of_set:
                parts[number, item.box, of_url[item.url]].append(item)
        sets = list(parts.values())
    return [items for items in sets if len({item.label for item in items}) > 1]


def _size(url: str) -> Hashable:
    """A file that is empty or cannot be read is like no other. Packing will report it."""
    try:
        size = storage.size(url)
    except (OSError, ValueError):
        return url
    return url if size == 0 else size


def _tail(url: str) -> Hashable:
    size = None if storage.is_remote(url) else _size(url)
    if not isinstance(size, int):
        return size
    try:
        return hash(storage.read_range(url, max(0, size - _TAIL_BYTES), _TAIL_BYTES))
    except OSError:
        return url


def _content(url: str) -> Hashable:
    data = sources.read(url)
    return hashlib.sha256(data).digest() if isinstance(data, bytes) else url
