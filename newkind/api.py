"""From two folders to a finished run: pack, plan, train."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from newkind.core.progress import log_to_stdout, progress
from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from newkind.datasets.readers.entries import Reading
from newkind.datasets.summary import summary
from newkind.runs.folder import RunFolder
from newkind.runs.results import Results
from newkind.trainer.config.loading import build_config
from newkind.trainer.prepare.saved import inherited, saved_config

log = logging.getLogger(__name__)

SHARDS = "shards"
STORED_SIDE = 3  # large photos are stored with a longer side of this many image sizes
LEAST_STORED_SIDE = 672


def discover(
    labelled: str | Path | None,
    unlabelled: str | Path,
    out: str | Path,
    *,
    classes: int | None = None,
    previous: str | Path | None = None,
    keep_going: bool = False,
    settings: Mapping[str, Any] | None = None,
    reading: Mapping[str, Any] | None = None,
) -> Path:
    """Sort the unlabelled images into old and new classes, and return the run folder.

    Calling it again with the same arguments goes on where it stopped.

    Args:
        labelled: class folders, an archive or an annotation file; None to start with no labels.
        unlabelled: the images to sort, in any of those forms. Classes in it are ignored.
        out: the run folder.
        classes: old and new together; estimated if None.
        previous: an earlier run, whose named classes count as old in this one.
        keep_going: go on though many images, or a whole class, cannot be read.
        reading: the flags that say how to read them, such as `{"label_column": "species"}`.
        settings: config values by dotted key, such as `{"train.epochs": 10}`.

    Raises:
        UserError: something that the caller can fix; the message says how.
    """
    log_to_stdout()
    folder = RunFolder(Path(out))
    given: dict[str, Any] = {"output": str(folder.path), "data.shards": str(folder.path / SHARDS)}
    if classes is not None:
        given["model.classes"] = classes
    levels = None
    if previous is not None:  # An unfinished run is refused before packing.
        levels = Results(Path(previous).expanduser()).summary.preprocessing.levels
        given |= inherited(RunFolder(Path(previous))) | {"train.from": str(previous)}
    given |= settings or {}
    asked = build_config({}, given)

    with folder.claimed(), progress("Packing") as task:
        begun = folder.has_begun
        manifest = pack(
            labelled,
            unlabelled,
            asked.data.shards,
            reading=Reading.of(reading),
            levels=levels,
            max_side=max(LEAST_STORED_SIDE, STORED_SIDE * asked.model.pixels),
            keep_going=keep_going,
            exclude=[folder.path, *([previous] if previous else [])],
            frozen=begun,
            progress=task.update,
        )
    log.info(summary(manifest, asked.data.shards))

    # Only now, so that a mistake in the arguments shows without a wait for torch.
    from newkind.trainer.launch import launch, machine_ranks
    from newkind.trainer.prepare import defaults

    ranks = machine_ranks()
    fitting = defaults.fitting_settings(Dataset(asked.data.shards), gpus=ranks * defaults.has_gpu())
    if begun:  # what was chosen at the start stays, even on another machine
        before = saved_config(folder).flat()
        fitting = {key: before[key] for key in fitting}
    launch(build_config({}, fitting | given))
    return folder.path
