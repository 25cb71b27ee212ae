"""Answers for images, without a server and without torch."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields
from functools import cache, partial
from itertools import chain, groupby, islice
from pathlib import Path

import numpy as np

from newkind.core import storage
from newkind.core.answers import Answer, decide
from newkind.core.boxes import Box, split_name
from newkind.core.cpus import cpu_count
from newkind.core.errors import UserError
from newkind.core.images import ImageError, Preprocessing, crop, crop_turned
from newkind.core.parallel import ordered_map
from newkind.datasets.sources import read
from newkind.serving import pixels
from newkind.serving.items import Boxes, ItemToPredict, Location, Picture, boxes_in, items_of
from newkind.serving.model import LoadedModel, load_model

logger = logging.getLogger(__name__)

BATCH_IMAGES = 32

OnSkip = Callable[[str, str], object]


@dataclass(frozen=True, slots=True)
class Prediction(Answer):
    path: str  # relative to the folder if just one folder was given, or else as given
    embedding: np.ndarray = field(repr=False, compare=False)  # [D] float32, unit length

    @property
    def box(self) -> Box | None:
        """Of a box, whose `path` ends in `#xywh=...`."""
        return split_name(self.path)[1]


class Model:
    """A model, loaded once. Threads may share it.

    Args:
        path: A finished run, or its model folder.
        device: `auto`, `cuda` or `cpu`.
        precision: `auto`, `fp32`, `fp16` or `int8`.

    Raises:
        UserError: The model or the device is not there.
    """

    def __init__(self, path: Location, *, device: str = "auto", precision: str = "auto") -> None:
        folder = Path(path).expanduser()
        self._loaded = load_model(folder, device=device, precision=precision)

    @property
    def id(self) -> str:
        """Changes with the weights or the names."""
        return self._loaded.id

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(cluster.label for cluster in self._loaded.card.clusters))

    def predict(
        self,
        images: Picture | Iterable[Picture],
        *,
        boxes: Boxes | None = None,
        on_skip: OnSkip | None = None,
    ) -> list[Prediction]:
        """A prediction for each image, or for each box, in order.

        The arguments are those of `newkind.predict`. Without `on_skip` an unreadable image
        raises `UserError`, so that the list always lines up with what was given.
        """
        return list(predict(self, images, boxes=boxes, on_skip=on_skip or _refuse))


def predict(
    model: Location | Model,
    images: Picture | Iterable[Picture],
    *,
    device: str = "auto",
    precision: str = "auto",
    on_skip: OnSkip | None = None,
    boxes: Boxes | None = None,
) -> Iterator[Prediction]:
    """Assign images to the model's clusters, in order, in bounded memory.

    Args:
        model: A `Model`; or a finished run or model folder, to load with `device` and `precision`.
        images: One or many of: image files, folders of them at any depth, fsspec URLs of either,
            archives, tables and annotation files such as COCO's, a file's bytes, open files, PIL
            images, and arrays [H, W] or [H, W, C].
        on_skip: Called with the path of each unreadable image and the reason. By default they
            are logged as warnings.
        boxes: x, y, width and height in pixels, within the one image given.

    Raises:
        UserError: At the call, if the model, the device or a path is not there.
    """
    items = items_of(images) if boxes is None else boxes_in(images, boxes)
    if not isinstance(model, Model):
        model = Model(model, device=device, precision=precision)
    elif (device, precision) != ("auto", "auto"):
        raise UserError("This Model is loaded already. Give device and precision to Model().")
    return predict_sources(model._loaded, items, on_skip or _warn)


def predict_sources(
    model: LoadedModel, items: Iterable[ItemToPredict], on_skip: OnSkip
) -> Iterator[Prediction]:
    usable = _usable(model.card.preprocessing, items, on_skip)
    while batch := list(islice(usable, BATCH_IMAGES)):
        paths, inputs = zip(*batch, strict=True)
        embeddings, scores = model.session.run(np.stack(inputs))
        finite = np.isfinite(scores).all(axis=1)
        answers = decide(model.card, np.nan_to_num(embeddings), np.nan_to_num(scores))
        for path, answer, embedding, sound in zip(paths, answers, embeddings, finite, strict=True):
            if sound:
                values = (getattr(answer, part.name) for part in fields(answer))
                yield Prediction(*values, path=path, embedding=embedding)  # type: ignore[misc]
            else:
                on_skip(path, f"the model overflowed on this image at {model.precision}")


def _usable(
    preprocessing: Preprocessing, items: Iterable[ItemToPredict], on_skip: OnSkip
) -> Iterator[tuple[str, np.ndarray]]:
    # Boxes that follow each other in one image share its decoding.
    frames = (list(boxes) for _, boxes in groupby(items, ItemToPredict.image))
    first_two = list(islice(frames, 2))
    threads = _threads_for(first_two[0][0]) if len(first_two) > 1 else 1
    prepared = ordered_map(partial(_prepare, preprocessing), chain(first_two, frames), threads)
    for path, result in chain.from_iterable(prepared):
        if isinstance(result, ImageError):
            on_skip(path, str(result))
        else:
            yield path, result


def _threads_for(item: ItemToPredict) -> int:
    """One for each core, and more if they will wait for a network."""
    if isinstance(item.content, str):
        return max(cpu_count(), storage.threads_for(item.content))
    return cpu_count()


def _prepare(
    preprocessing: Preprocessing, frame: list[ItemToPredict]
) -> list[tuple[str, np.ndarray | ImageError]]:
    """The input for each item of one image, or why it has none."""
    source = frame[0].content
    content = read(source) if isinstance(source, str) else source
    if isinstance(content, OSError):
        content = ImageError(f"cannot be read: {storage.describe(content)}")
    if isinstance(content, ImageError):
        return [(item.path, content) for item in frame]
    whole = cache(partial(pixels.picture, content, preprocessing))

    def prepare(item: ItemToPredict) -> np.ndarray | ImageError:
        try:
            if item.corners:
                return preprocessing.prepare_decoded(crop_turned(whole(), item.corners))
            if item.box:
                return preprocessing.prepare_decoded(crop(whole(), item.box))
            if isinstance(content, bytes):  # may decode at a smaller size
                return preprocessing.prepare(content)
            return preprocessing.prepare_decoded(whole())
        except ImageError as error:
            return error

    return [(item.path, prepare(item)) for item in frame]


def _warn(path: str, reason: str) -> None:
    logger.warning("Skipped %s: %s", path, reason)


def _refuse(path: str, reason: str) -> None:
    raise UserError(f"Cannot use {path}: {reason}. Fix it, or give on_skip to go on without it.")
