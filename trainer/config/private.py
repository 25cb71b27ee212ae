"""Keeping a URL's token and a local backbone's place out of `config.json`, which people share.

The token is stored nowhere. The backbone's folder is noted in a hidden file of the run, which only
its owner can read.
"""

from pathlib import Path
from typing import Any

from newkind.core import storage
from newkind.core.atomic import write_text
from newkind.trainer.config.schema import Config

BACKBONE_NOTE = ".backbone"


def hide_locations(config: Config, run: Path) -> dict[str, Any]:
    """Note the backbone's folder, and return the values to save in place of the config's own."""
    note = run / BACKBONE_NOTE
    if Path(config.model.backbone).is_absolute():
        note.touch(mode=0o600)
        write_text(note, config.model.backbone)  # a replaced file keeps its mode
    else:
        note.unlink(missing_ok=True)
    return {
        "data.shards": storage.shown(config.data.shards),
        "model.backbone": _without_place(config.model.backbone),
        "model.trial_backbones": [_without_place(name) for name in config.model.trial_backbones],
        "evaluation.truth": config.evaluation.truth and storage.shown(config.evaluation.truth),
    }


def noted_locations(tree: dict[str, Any], run: Path) -> dict[str, Any]:
    """The values to use in place of those in a run's own `config.json`."""
    try:
        folder = (run / BACKBONE_NOTE).read_text(encoding="utf-8")
    except (FileNotFoundError, PermissionError):  # it is no local backbone, or another user's
        return {}
    is_unedited = tree["model"].get("backbone") == _without_place(folder)
    return {"model.backbone": folder} if is_unedited else {}


def _without_place(backbone: str) -> str:
    return Path(backbone).name if Path(backbone).is_absolute() else backbone
