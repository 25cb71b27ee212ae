"""Every file that outlives a release states its format's version."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from newkind.core.errors import UserError

M = TypeVar("M", bound=BaseModel)


class _Versioned(BaseModel):
    format_version: int = 0


def parse_versioned(model: type[M], content: bytes, file: Path | str) -> M:
    """Read JSON into a model whose `format_version` defaults to the newest that we know.

    Raises:
        UserError: a later release wrote it. That is checked before any field can be misread.
        ValueError: it is damaged. Only the caller knows the fix.
    """
    version = _Versioned.model_validate_json(content).format_version
    newest = model.model_fields["format_version"].default
    if version > newest:
        raise UserError(
            f"{file} has format version {version}, and this newkind reads up to {newest}. "
            "Upgrade newkind to open it."
        )
    return model.model_validate_json(content)
