"""The one rule for every command that writes or deletes.

A command replaces only what it recognises as its own earlier output, and never one of its inputs.
It checks this before it does any work, so a refusal costs no time and changes nothing.
"""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from newkind.core.errors import UserError

Recogniser = Callable[[Path], bool]
"""Says whether newkind wrote the file or folder at a path that exists."""

InputPaths = Iterable[str | Path | None]

_HEAD_BYTES = 64 * 1024
_ADVICE = "Move it away, or choose another place for the output."


def require_replaceable(path: Path, is_ours: Recogniser, *, inputs: InputPaths = ()) -> None:
    """Stop unless `path` is free, or holds our own output and none of `inputs`.

    Args:
        path: a file or folder that the command will replace or delete as a whole.
        inputs: what the command reads. URLs and None are ignored.

    Raises:
        UserError: something else is there.
    """
    if not os.path.lexists(path):
        return
    for source in inputs:
        if source and _holds(path, Path(source).expanduser()):
            raise UserError(
                f"Writing {path} would destroy {source}, which this command reads. "
                "Choose another place for the output."
            )
    if not is_replaceable(path, is_ours):
        raise UserError(
            f"{path} is in the way: this command did not write it, or it has been changed since. "
            f"It was left as it is. {_ADVICE}"
        )


def require_all_replaceable(
    folder: Path, outputs: Mapping[str, Recogniser], *, inputs: InputPaths = ()
) -> None:
    """The same for a command that writes several things into a folder, which may hold others.

    Args:
        outputs: each name or glob pattern that the command writes in `folder`, and its recogniser.
    """
    if os.path.lexists(folder) and not folder.is_dir():
        raise UserError(f"{folder} is in the way: the output needs a folder there. {_ADVICE}")
    inputs = list(inputs)
    for pattern, is_ours in outputs.items():
        for path in sorted(folder.glob(pattern)):
            require_replaceable(path, is_ours, inputs=inputs)


def is_replaceable(path: Path, is_ours: Recogniser) -> bool:
    """Whether replacing or deleting `path` loses nothing but our own output."""
    try:
        return not os.path.lexists(path) or _is_empty(path) or is_ours(path)
    except (OSError, ValueError):  # what we cannot read is not ours
        return False


def nothing(path: Path) -> bool:
    """The recogniser for a place where this command has written nothing yet."""
    return False


def table_with(*headers: Iterable[str]) -> Recogniser:
    """Recognise a CSV file whose first line is exactly one of `headers`, as we write it."""
    lines = {",".join(header).encode() for header in headers}
    return lambda path: _head(path).split(b"\n")[0].removesuffix(b"\r") in lines


def json_with(*keys: str) -> Recogniser:
    """Recognise a JSON object that has all of `keys`."""

    def is_ours(path: Path) -> bool:
        if not _head(path).startswith(b"{"):
            return False
        return set(keys) <= json.loads(path.read_bytes()).keys()

    return is_ours


def marked_with(mark: bytes) -> Recogniser:
    """Recognise a file that has `mark` near its start, such as a page that names its generator."""
    return lambda path: mark in _head(path)


def folder_with(name: str, is_ours: Recogniser) -> Recogniser:
    """Recognise a folder by one file of ours in it."""
    return lambda path: (path / name).is_file() and is_ours(path / name)


def _head(path: Path) -> bytes:
    if not path.is_file():  # a folder, or a pipe or device that reading would wait on
        return b""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _is_empty(path: Path) -> bool:
    """An empty file or folder, such as `mktemp` makes, holds nothing to lose."""
    if path.is_dir():
        return not any(path.iterdir())
    return path.is_file() and path.stat().st_size == 0


def _holds(path: Path, source: Path) -> bool:
    """Whether `source` is `path`, under any name, or lies inside it."""
    try:
        if path.is_dir():
            return source.resolve(strict=True).is_relative_to(path.resolve())
        return path.samefile(source)
    except OSError:  # a URL, or a missing file, which its reader will report
        return False
