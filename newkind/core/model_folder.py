"""The model folder: ONNX graphs, arrays, and the `model.json` that holds their checksums.

Replacing `model.json` is the one step that changes the model. Until then, the graphs that the old
card names are kept under hidden names. So a reader, or a crash, always finds one whole model.
"""

import errno
import hashlib
import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from newkind.core.arrays import FILES as ARRAY_FILES
from newkind.core.atomic import PARTIAL_SUFFIX, move_over, replacing, sync_folder
from newkind.core.card import FILE, ModelCard, Precision
from newkind.core.errors import UserError

GRAPH_FILES: dict[Precision, str] = {
    "fp32": "model.onnx",
    "fp16": "model.fp16.onnx",
    "int8": "model.int8.onnx",
}
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_REPLACED_SUFFIX = ".replaced"
_HEX = "[0-9a-f]"
_LEFTOVERS = (f".{_HEX * 16}{_REPLACED_SUFFIX}", f".{_HEX * 12}{PARTIAL_SUFFIX}")


def checksum(graph: bytes) -> str:
    return hashlib.sha256(graph).hexdigest()


def read_graph(folder: Path, card: ModelCard, precision: Precision) -> bytes:
    """The graph's bytes, checked against `card`."""
    _, graph = _find_graph(folder, card, precision)
    return graph


def write_model(folder: Path, card: ModelCard, graphs: Mapping[Precision, bytes]) -> None:
    with ExitStack() as stack:  # all graphs are written before any takes its place
        for precision, graph in graphs.items():
            aside = stack.enter_context(replacing(folder / GRAPH_FILES[precision]))
            aside.write_bytes(graph)
        _hide_graphs(folder, graphs)
    card.save(folder)
    _remove_unused(folder, graphs)


def copy_model(source: Path, card: ModelCard, folder: Path, staged_card: Path) -> None:
    """Put the model in `source` into `folder`. This works on a full disk.

    Args:
        card: the card in `source`.
        staged_card: a copy of `source`'s `model.json`. The model changes when it is moved in.
    """
    arrays = {file.name for file in source.glob(ARRAY_FILES)}
    for name in arrays:
        copy_or_link(source / name, folder / name)
    with ExitStack() as stack:
        for precision in card.graphs:
            file, _ = _find_graph(source, card, precision)
            aside = stack.enter_context(replacing(folder / GRAPH_FILES[precision]))
            _fill(aside, file)
        _hide_graphs(folder, card.graphs)

    move_over(staged_card, folder / FILE)
    staged_card.unlink(missing_ok=True)  # a rename between two links to one file does nothing
    sync_folder(folder)

    _remove_unused(folder, card.graphs)
    for file in folder.glob(ARRAY_FILES):
        if file.name not in arrays:
            file.unlink()


def copy_or_link(source: Path, target: Path) -> None:
    """Make `target` a copy of `source`, whole or not at all. On a full disk it is a hard link."""
    with replacing(target) as aside:
        _fill(aside, source)


def _fill(aside: Path, source: Path) -> None:
    # A copy comes first: writing over one name of a hard link would damage the other too.
    try:
        shutil.copyfile(source, aside)
    except OSError as error:
        if error.errno not in NO_SPACE:
            raise
        aside.unlink(missing_ok=True)
        try:
            os.link(source, aside)
        except OSError:
            raise error from None


def _find_graph(folder: Path, card: ModelCard, precision: Precision) -> tuple[Path, bytes]:
    file = folder / GRAPH_FILES[precision]
    wanted = card.graphs[precision].sha256
    for candidate in (file, _hidden(folder, wanted)):
        with suppress(FileNotFoundError):
            graph = candidate.read_bytes()
            if checksum(graph) == wanted:
                return candidate, graph
    problem = f"does not match its checksum in {FILE}" if file.exists() else "is missing"
    raise UserError(f"{file} {problem}. Copy the model folder again, or run `newkind export RUN`.")


def _hide_graphs(folder: Path, precisions: Iterable[Precision]) -> None:
    """Move the graphs that are about to be replaced to where `read_graph` still finds them."""
    for precision in precisions:
        file = folder / GRAPH_FILES[precision]
        if file.exists():
            file.replace(_hidden(folder, checksum(file.read_bytes())))


def _remove_unused(folder: Path, in_use: Iterable[Precision]) -> None:
    for precision in GRAPH_FILES.keys() - set(in_use):
        (folder / GRAPH_FILES[precision]).unlink(missing_ok=True)
    for pattern in _LEFTOVERS:
        for file in folder.glob(pattern):
            file.unlink(missing_ok=True)


def _hidden(folder: Path, sha256: str) -> Path:
    return folder / f".{sha256[:16]}{_REPLACED_SUFFIX}"
