"""A run's own config. Once training has begun, only keys that change nothing learnt may change."""

import json
from typing import TYPE_CHECKING, Any

from newkind.core.errors import UserError
from newkind.runs.files import CONFIG
from newkind.runs.folder import FORMAT_VERSION, Fingerprints, RunFolder, RunRecord
from newkind.trainer.config.free_keys import FREE_KEYS
from newkind.trainer.config.loading import load_config, updated
from newkind.trainer.config.private import hide_locations
from newkind.trainer.config.schema import Config

if TYPE_CHECKING:  # it imports torch, which `discover` does not need to check its arguments
    from newkind.trainer.runtime.distributed import World


def saved_config(folder: RunFolder) -> Config:
    folder.record()  # raises the clearer error if the folder is no run
    return load_config(folder.path / CONFIG)


def save(folder: RunFolder, asked: Config, resolved: Config, record: RunRecord) -> None:
    """Save the resolved config, without tokens or the place of a local backbone."""
    as_asked = {"data.workers": asked.data.workers}  # it belongs to the machine, not to the run
    folder.save(updated(resolved, as_asked | hide_locations(resolved, folder.path)), record)


def recall(folder: RunFolder, config: Config, world: "World") -> Config:
    """`config` with what `auto` chose when the run began, if it has. The ranks agree on it."""

    def chosen() -> dict[str, Any]:
        if not folder.has_begun:
            return {}
        before = saved_config(folder).flat()
        open_keys = [key for key, value in config.flat().items() if value == "auto"]
        return {key: before[key] for key in open_keys if key not in FREE_KEYS}

    return updated(config, world.on_main(chosen))


def record_for(folder: RunFolder, config: Config, inputs: Fingerprints) -> RunRecord:
    """The run's record, or a new one. A run that has begun cannot change."""
    if not folder.has_begun:
        return RunRecord(inputs=inputs)
    record = folder.record()
    if record.format_version < FORMAT_VERSION:
        # An earlier release derived other training labels from the same data and config.
        upgraded = record.inputs.model_copy(update={"labels": inputs.labels})
        record = record.model_copy(update={"format_version": FORMAT_VERSION, "inputs": upgraded})
    changes = _changed_keys(saved_config(folder), config) or _changed_inputs(record.inputs, inputs)
    if changes:
        raise UserError(
            f"{folder.path} holds a different run: {'; '.join(changes)}. "
            "Change that back to go on with it, or use another output folder."
        )
    return record


def _changed_keys(saved: Config, asked: Config) -> list[str]:
    before = saved.flat()
    now = asked.flat()
    return [
        f"{key} was {json.dumps(before.get(key))} and is now {json.dumps(now.get(key))}"
        for key in before | now
        if key not in FREE_KEYS and before.get(key) != now.get(key)
    ]


def _changed_inputs(before: Fingerprints, now: Fingerprints) -> list[str]:
    if before.data != now.data:
        return [f"the data set has changed (it had {before.images} images and has {now.images})"]
    if before.backbone != now.backbone:
        return ["the backbone's weights have changed"]
    if before.labels != now.labels:
        return ["train.from, or the names in that run, have changed"]
    return []
