"""The model folder: ONNX files, and the `model.json` that vouches for them.

Replacing `model.json` is the one step that changes the model. Until then the graphs that the
old card names are kept under hidden names, so a reader, or a crash, finds one whole model.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from newkind.core.atomic import PARTIAL_SUFFIX, replacing
from newkind.core.card import FILE, ModelCard, Precision
from newkind.core.errors import UserError

GRAPH_FILES: dict[Precision, str] = {
    "fp32": "model.onnx",
    "fp16": "model.fp16.onnx",
    "int8": "model.int8.onnx",
}
_REPLACED_SUFFIX = ".replaced"


def checksum(graph: bytes) -> str:
    return hashlib.sha256(graph).hexdigest()


def read_graph(folder: Path, card: ModelCard, precision: Precision) -> bytes:
    """The very bytes that `card` names."""
    file, wanted = folder / GRAPH_FILES[precision], card.graphs[precision].sha256
    for candidate in (file, _replaced(folder, wanted)):
        with suppress(FileNotFoundError):
            if checksum(graph := candidate.read_bytes()) == wanted:
                return graph
    problem = f"does not match its checksum in {FILE}" if file.exists() else "is missing"
    raise UserError(f"{file} {problem}. Copy the model folder again, or run `newkind export RUN`.")


def write_model(folder: Path, card: ModelCard, graphs: Mapping[Precision, bytes]) -> None:
    for precision, graph in graphs.items():
        file = folder / GRAPH_FILES[precision]
        with replacing(file) as aside:
            aside.write_bytes(graph)
            if file.exists():
                file.replace(_replaced(folder, checksum(file.read_bytes())))
    card.save(folder)

    unused = [folder / name for precision, name in GRAPH_FILES.items() if precision not in graphs]
    for file in (
        *unused,
        *folder.glob(f".*{_REPLACED_SUFFIX}"),
        *folder.glob(f".*{PARTIAL_SUFFIX}"),
    ):
        file.unlink(missing_ok=True)


def _replaced(folder: Path, sha256: str) -> Path:
    return folder / f".{sha256[:16]}{_REPLACED_SUFFIX}"
