"""From two folders to a finished run: pack, plan, train."""

import logging
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from newkind.core.errors import UserError
from newkind.core.progress import log_to_stdout, progress
from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from newkind.datasets.python_inputs import Images, as_location, refuse_arrays
from newkind.datasets.readers.entries import Reading
from newkind.datasets.summary import summary
from newkind.runs.folder import RunFolder
from newkind.runs.results import Results
from newkind.runs.run import Run
from newkind.runs.vocabulary import read_vocabulary
from newkind.runs.words import words_command
from newkind.trainer.config.loading import build_config
from newkind.trainer.prepare.saved import saved_config

log = logging.getLogger(__name__)

SHARDS = "shards"
STORED_SIDE = 3  # large photos are stored with a longer side of this many image sizes
MIN_STORED_SIDE = 672
INHERITED_KEYS = ("model.backbone", "model.image_size", "data.framing", "data.flip")


def discover(
    labelled: Images | None,
    unlabelled: Images,
    out: str | Path,
    *,
    classes: int | None = None,
    previous: str | Path | None = None,
    quick: bool = False,
    vocabulary: str | Path | None = None,
    keep_going: bool = False,
    settings: Mapping[str, Any] | None = None,
    reading: Mapping[str, Any] | None = None,
) -> Path:
    """Sort the unlabelled images into old and new classes, and return the run folder.

    Calling it again with the same arguments goes on where it stopped.

    Args:
        labelled: class folders, an archive or an annotation file; or a DataFrame, a dict from
            class to images, or (image, label) pairs. None starts with no labels.
        unlabelled: the images to sort: any of those, or a list of paths or PIL images. Classes in
            it are ignored.
        out: the run folder.
        classes: old and new together; estimated if None.
        previous: an earlier run, whose named classes count as old in this one.
        quick: embed each image once, and do no training.
        vocabulary: a file with a name on each line, to suggest and to look for in review.
        keep_going: go on though many images, or a whole class, cannot be read.
        reading: the flags that say how to read them, such as `{"label_column": "species"}`.
        settings: config values by dotted key, such as `{"train.epochs": 10}`.

    Raises:
        UserError: something that the caller can fix; the message says how.
    """
    refuse_arrays(labelled, unlabelled)
    log_to_stdout()
    names = None if vocabulary is None else read_vocabulary(Path(vocabulary).expanduser())
    folder = RunFolder(Path(out))
    values: dict[str, Any] = {"output": str(folder.path), "data.shards": str(folder.path / SHARDS)}
    if classes is not None:
        values["model.classes"] = classes
    levels = None
    if previous is not None:
        earlier = RunFolder(Path(previous))
        levels = Results(earlier.path).summary.preprocessing.levels  # refuses an unfinished run
        values |= _inherited(earlier, folder) | {"train.from": str(previous)}
    values |= settings or {}
    if quick:
        values["train.epochs"] = 0
        values.setdefault("export.precisions", [])
    asked = build_config({}, values)

    with folder.claimed(), progress("Packing") as task:
        begun = folder.has_begun
        if begun and not asked.is_quick:
            _refuse_quick_look(folder)
        manifest = pack(
            None if labelled is None else as_location(labelled, folder.path, labelled=True),
            as_location(unlabelled, folder.path, labelled=False),
            asked.data.shards,
            reading=Reading.of(reading),
            levels=levels,
            max_side=max(MIN_STORED_SIDE, STORED_SIDE * asked.model.pixels),
            keep_going=keep_going,
            exclude=[folder.path, *([previous] if previous else [])],
            frozen=begun,
            progress=task.update,
        )
    log.info(summary(manifest, asked.data.shards))

    # Imported only now, so that a mistake in the arguments shows without a wait for torch.
    from newkind.trainer.launch import launch, machine_ranks
    from newkind.trainer.prepare.defaults import fitting_settings, has_gpu

    fitting = fitting_settings(Dataset(asked.data.shards), gpus=machine_ranks() if has_gpu() else 0)
    if begun:  # what was chosen at the start stays, even on another machine
        before = saved_config(folder).flat()
        fitting = {key: before[key] for key in fitting}
    launch(build_config({}, fitting | values))
    _add_words(Run(folder.path), names)
    return folder.path


def _add_words(run: Run, names: list[str] | None) -> None:
    """If they were asked for, or cost little. A run is whole without them."""
    from newkind.trainer.words import add_words, expects_words

    try:
        if names is not None or expects_words(run):
            add_words(run, names)
    except UserError as error:
        if names is not None:
            raise
        log.warning("The run has no words yet. %s Then run: %s", error, words_command(run.folder))


def _inherited(earlier: RunFolder, folder: RunFolder) -> dict[str, Any]:
    """What a round takes over, so that it sees images as the earlier one did."""
    if earlier.path.resolve() == folder.path.resolve():
        raise UserError(
            f"--from and --out are both {folder.path}. Each round needs a folder of its own: "
            "give a new --out."
        )
    config = saved_config(earlier)
    values = config.flat()
    inherited = {key: values[key] for key in INHERITED_KEYS}
    if config.is_quick and config.data.flip:  # a quick look holds no trial of flips
        del inherited["data.flip"]
    return inherited


def _refuse_quick_look(folder: RunFolder) -> None:
    """Training in its place would take away what has been reviewed and published there."""
    if saved_config(folder).is_quick:
        raise UserError(
            f"{folder.path} holds a quick look. To train with its decisions, add "
            f"--from {shlex.quote(str(folder.path))} and give a new --out. To finish the quick "
            "look, add --quick."
        )
