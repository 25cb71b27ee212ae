"""Named arrays in a file beside `model.json`, which holds the file's checksum."""

import hashlib
import io
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, Field, PrivateAttr

from newkind.core.atomic import replacing
from newkind.core.errors import UserError

FILES = f"arrays-{'[0-9a-f]' * 16}.npz"  # a glob pattern
_FIX = "Copy the whole model folder again, or run `newkind export RUN`."


class Arrays(BaseModel, frozen=True):
    """The file is named after its checksum, so writing new arrays never touches those in use."""

    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    _values: dict[str, np.ndarray] = PrivateAttr(default_factory=dict)

    @classmethod
    def of(cls, **values: np.ndarray) -> Self:
        arrays = cls(sha256=hashlib.sha256(_npz(values)).hexdigest())
        arrays._values.update(values)
        return arrays

    def __getitem__(self, name: str) -> np.ndarray:
        return self._values[name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Arrays) and self.sha256 == other.sha256

    @property
    def file_name(self) -> str:
        return f"arrays-{self.sha256[:16]}.npz"

    def read(self, folder: Path) -> None:
        file = folder / self.file_name
        if not file.exists():
            raise UserError(f"{file} is missing. {_FIX}")
        content = file.read_bytes()
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise UserError(f"{file} does not match its checksum. {_FIX}")
        self._values.update(np.load(io.BytesIO(content)))

    def write(self, folder: Path) -> None:
        with replacing(folder / self.file_name) as aside:
            aside.write_bytes(_npz(self._values))


def _npz(values: dict[str, np.ndarray]) -> bytes:
    """The archive holds no dates, so equal arrays give equal bytes."""
    file = io.BytesIO()
    np.savez(file, **values)  # type: ignore[arg-type]
    return file.getvalue()
