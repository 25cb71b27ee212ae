"""Names and texts for files that other people get: no secret, and no path of this machine."""

import re
from collections.abc import Iterable

from newkind.core import storage
from newkind.core.boxes import item_name, split_name

_ABSOLUTE = re.compile(r"(?:[A-Za-z]:|file:)?[/\\]")
_SEPARATOR = re.compile(r"[/\\]")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://[^\s\"]*[^\s\"'.,:)]")
# The folders of an absolute path. Their names may hold spaces, so this may take more than those.
_FOLDERS = re.compile(r"(?<![^\s'\"(=])(?:[A-Za-z]:|~|file:)?[/\\](?!\s)[^\n]*[/\\]")


class SharedNames:
    """A URL loses its query and its password. An absolute path keeps only its last parts.

    Args:
        names: those of all items, so that enough parts are kept to tell them apart.
    """

    def __init__(self, names: Iterable[str]) -> None:
        paths = {split_name(name)[0] for name in names if _ABSOLUTE.match(name)}
        self._depth = 1
        distinct = len({_last_parts(path, len(path)) for path in paths})
        while len({_last_parts(path, self._depth) for path in paths}) < distinct:
            self._depth += 1

    def __call__(self, name: str) -> str:
        path, box = split_name(name)
        shared = _last_parts(path, self._depth) if _ABSOLUTE.match(path) else storage.shown(path)
        return item_name(shared, box)


def shared_text(text: str) -> str:
    """A message with the same done to the URLs and paths in it."""
    text = _URL.sub(lambda url: storage.shown(url[0]), text)
    return _FOLDERS.sub("", text)


def _last_parts(path: str, count: int) -> str:
    return "/".join([part for part in _SEPARATOR.split(path) if part][-count:])
