"""A run's own config. Once training has begun, only keys that change nothing learnt may change."""

import json
from typing import Any

from newkind.core.errors import UserError
from newkind.runs.folder import CONFIG, Inputs, Record, RunFolder
from newkind.trainer.config.loading import load_config, updated
from newkind.trainer.config.schema import Config
from newkind.trainer.runtime.distributed import World

FREE_KEYS = (
    "output",
    "data.shards",  # the data set is compared by content
    "data.cache",
    "data.workers",
    "data.decode_on_gpu",
    "train.from",  # likewise
    "train.compile",
    "train.checkpoint_seconds",
    "train.keep_checkpoints",
    "train.timeout_seconds",
    "train.metrics_host",
    "train.metrics_port",
    "export.precisions",
    "export.check_images",
    "evaluation.truth",
    "train.trackers",
)
# Keys that a run folder of version 1 lacks, with the values of the method that it began with.
_VERSION_1 = {
    "data.groups": "none",
    "model.middle_blocks": [],
    "objective.anchored_prior": False,
    "objective.class_contrast": False,
    "objective.forward_calibration": False,
    "objective.readout": False,
}


def saved_config(folder: RunFolder) -> Config:
    method = _earlier_method(folder)
    return updated(load_config(folder.path / CONFIG), method)


def _earlier_method(folder: RunFolder) -> dict[str, Any]:
    return _VERSION_1 if folder.record().format_version == 1 else {}


def inherited(previous: RunFolder) -> dict[str, Any]:
    """What a next round takes over, so that it sees images as the earlier one did."""
    earlier = saved_config(previous).flat()
    return {
        k: earlier[k] for k in ("model.backbone", "model.image_size", "data.framing", "data.flip")
    }


def save(folder: RunFolder, asked: Config, resolved: Config, record: Record) -> None:
    """The number of workers is saved as it was asked for, since it belongs to the machine."""
    folder.save(updated(resolved, {"data.workers": asked.data.workers}), record)


def recall(folder: RunFolder, config: Config, world: World) -> Config:
    """`config` with what `auto` chose when the run began, if it has. The ranks agree on it."""

    def chosen() -> dict[str, Any]:
        if not folder.has_begun:
            return {}
        before, now = saved_config(folder).flat(), config.flat()
        values = {k: before[k] for k in now if now[k] == "auto" and k not in FREE_KEYS}
        return values | _earlier_method(folder)

    return updated(config, world.on_main(chosen))


def record_for(folder: RunFolder, config: Config, inputs: Inputs) -> Record:
    """The run's record, or a new one. A run that has begun cannot change."""
    if not folder.has_begun:
        return Record(inputs=inputs)
    record, before, now = folder.record(), saved_config(folder).flat(), config.flat()
    changes = [
        f"{key} was {json.dumps(before.get(key))} and is now {json.dumps(now.get(key))}"
        for key in before | now
        if key not in FREE_KEYS and before.get(key) != now.get(key)
    ] or _changed_inputs(record.inputs, inputs)
    if changes:
        raise UserError(
            f"{folder.path} holds a different run: {'; '.join(changes)}. "
            "Change that back to go on with it, or use another output folder."
        )
    return record


def _changed_inputs(before: Inputs, now: Inputs) -> list[str]:
    if before.data != now.data:
        return [f"the data set has changed (it had {before.images} images and has {now.images})"]
    if before.backbone != now.backbone:
        return ["the backbone's weights have changed"]
    if before.labels != now.labels:
        return ["train.from, or the names in that run, have changed"]
    return []
