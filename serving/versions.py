"""Every file that outlives a release states its format's version."""

from pathlib import Path

from .errors import UserError


def require_known_version(content: object, newest: int, file: Path | str) -> None:
    """Refuse the parsed JSON of a later release, before its other fields can be misread."""
    version = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > newest:
        raise UserError(
            f"{file} has format version {version}, and this newkind reads up to {newest}. "
            "Upgrade newkind to open it."
        )
