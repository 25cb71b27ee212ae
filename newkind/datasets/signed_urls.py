"""The tokens of indexed shards. A manifest is copied and served, so they stay with the user."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from newkind.core import atomic


def remember(fingerprint: str, urls: Mapping[str, str]) -> None:
    """Keep each shard's full URL, by the SHA-256 of its index, where only this user can read it."""
    if urls:
        file = _file(fingerprint)
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        atomic.write_text(file, json.dumps(urls))


def recall(fingerprint: str) -> dict[str, str]:
    try:
        return json.loads(_file(fingerprint).read_bytes())
    except OSError:
        return {}


def _file(fingerprint: str) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    return state / "newkind" / "signed-urls" / f"{fingerprint.encode().hex()[:64]}.json"
