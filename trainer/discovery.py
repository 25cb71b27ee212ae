"""From two folders to a finished run: pack, plan, train."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .config import build_config
from .data.dataset import Dataset
from .data.packing import pack
from .data.progress import showing_progress, summary
from .progress import Progress
from .results import Results
from .run_folder import RunFolder

SHARDS = "shards"
STORED_SIDE = 3  # large photos are stored with a longer side of this many image sizes
LEAST_STORED_SIDE = 672
_INHERITED = ("model.backbone", "model.image_size", "data.framing", "data.flip")


def discover(
    labelled: str | Path,
    unlabelled: str | Path,
    out: str | Path,
    *,
    classes: int | None = None,
    previous: str | Path | None = None,
    keep_going: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Sort the unlabelled images into old and new classes, and return the run folder.

    Calling it again with the same arguments goes on where it stopped.

    Args:
        labelled: a folder with a subfolder for each class, or a `path,label` CSV file.
        unlabelled: a folder of images, at any depth.
        out: the run folder.
        classes: old and new together; estimated if None.
        previous: an earlier run, whose named classes count as old in this one.
        keep_going: go on though many images, or a whole class, cannot be read.
        settings: config values by dotted key, such as `{"train.epochs": 10}`.

    Raises:
        UserError: something that the caller can fix; the message says how.
    """
    folder, progress = RunFolder(Path(out)), Progress()
    given: dict[str, Any] = {"output": str(folder.path), "data.shards": str(folder.path / SHARDS)}
    if classes is not None:
        given["model.classes"] = classes
    if previous is not None:
        Results(Path(previous).expanduser())  # an unfinished run is refused before packing
        earlier = RunFolder(Path(previous)).config().flat()
        given |= {key: earlier[key] for key in _INHERITED} | {"train.from": str(previous)}
    given |= settings or {}
    asked = build_config({}, given)

    with folder.claimed(), showing_progress("images") as advance:
        begun = folder.has_begun
        manifest = pack(
            labelled,
            unlabelled,
            asked.data.shards,
            max_side=max(LEAST_STORED_SIDE, STORED_SIDE * asked.model.image_size),
            keep_going=keep_going,
            exclude=[folder.path, *([previous] if previous else [])],
            frozen=begun,
            progress=advance,
        )
    progress.say(summary(manifest, asked.data.shards))

    # Only now, so that a mistake in the arguments shows without a wait for torch.
    from . import plan
    from .launch import launch, machine_ranks

    ranks = machine_ranks()
    fitting = plan.fitting_settings(Dataset(asked.data.shards), gpus=ranks * plan.has_gpu())
    if begun:  # what was chosen at the start stays, even on another machine
        before = folder.config().flat()
        fitting = {key: before[key] for key in fitting}
    config = build_config({}, fitting | given)
    if not begun:
        progress.say(plan.describe(config, ranks))
    launch(config)
    return folder.path
