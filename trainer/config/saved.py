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
    "train.from",  # likewise
    "train.checkpoint_seconds",
    "train.keep_checkpoints",
    "train.timeout_seconds",
    "train.metrics_host",
    "train.metrics_port",
    "export.precisions",
    "export.check_images",
    "evaluation.truth",
)


def saved_config(folder: RunFolder) -> Config:
    folder.record()  # checks the format version
    return load_config(folder.path / CONFIG)


def inherited(previous: RunFolder) -> dict[str, Any]:
    """What a next round takes over, so that it sees images as the earlier one did."""
    earlier = saved_config(previous).flat()
    return {
        k: earlier[k] for k in ("model.backbone", "model.image_size", "data.framing", "data.flip")
    }


def save(folder: RunFolder, asked: Config, resolved: Config, record: Record) -> None:
    """The number of workers is saved as it was asked for, since it belongs to the machine."""
    folder.save(updated(resolved, {"data.workers": asked.data.workers}), record)


def resume(
    folder: RunFolder, config: Config, inputs: Inputs, world: World
) -> tuple[Config, Record]:
    """`config` with what `auto` chose before, and the run's record. The ranks agree on both."""
    agreed, record = world.on_main(lambda: _resumed(folder, config, inputs))
    own = config.flat()
    return updated(agreed, {k: own[k] for k in ("output", "data.cache", "data.workers")}), record


def _resumed(folder: RunFolder, config: Config, inputs: Inputs) -> tuple[Config, Record]:
    if not (folder.path / CONFIG).exists():
        return config, Record(inputs=inputs)
    record, before, now = folder.record(), saved_config(folder).flat(), config.flat()
    fixed = [key for key in before | now if key not in FREE_KEYS]
    chosen = {key: before[key] for key in fixed if now.get(key) == "auto" and key in before}
    changes = [
        f"{key} was {json.dumps(before.get(key))} and is now {json.dumps(now.get(key))}"
        for key in fixed
        if key not in chosen and before.get(key) != now.get(key)
    ] or _changed_inputs(record.inputs, inputs)
    if not changes:
        return updated(config, chosen), record
    if not folder.has_begun:
        return config, Record(inputs=inputs)
    raise UserError(
        f"{folder.path} holds a different run: {'; '.join(changes)}. "
        "Change that back to go on with it, or use another output folder."
    )


def _changed_inputs(before: Inputs, now: Inputs) -> list[str]:
    if before.data != now.data:
        return [f"the data set has changed (it had {before.images} images and has {now.images})"]
    if before.backbone != now.backbone:
        return ["the backbone's weights have changed"]
    if before.labels != now.labels:
        return ["train.from, or the names in that run, have changed"]
    return []
