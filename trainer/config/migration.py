"""A config that an earlier release stored, in today's keys. The file itself is never changed."""

from typing import Any

RETIRED_KEYS = (
    "data.decode_on_gpu",
    "objective.anchored_prior",
    "objective.chance_unevenness",
    "objective.class_contrast",
    "objective.new_reserve",
    "objective.whitened_start",
)


def drop_retired_keys(tree: dict[str, Any]) -> list[str]:
    """Remove the keys that no longer exist from nested values, and return those that were there."""
    dropped = []
    for key in RETIRED_KEYS:
        section_name, name = key.split(".")
        section = tree.get(section_name)
        if isinstance(section, dict) and name in section:
            del section[name]
            dropped.append(key)
    return dropped


def migrate_run_config(tree: dict[str, Any], run_version: int) -> None:
    """Bring the nested values of a run's `config.json` up to date, in place."""
    drop_retired_keys(tree)
    # 0.1.0 had neither key. Left as "auto", they would change a run's features halfway.
    tree.setdefault("data", {}).setdefault("groups", "none")
    tree.setdefault("model", {}).setdefault("middle_blocks", [])
    if run_version == 1:
        # 0.2.0 turned these off when it resumed such a run. Nobody chose that.
        for name in ("forward_calibration", "readout"):
            tree.get("objective", {}).pop(name, None)
