"""Answers for image files, without a server and without torch."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from itertools import islice
from pathlib import Path

import numpy as np

from newkind.core import storage
from newkind.core.answers import Answer, decide
from newkind.core.cpus import cpu_count
from newkind.core.errors import UserError
from newkind.core.images import ImageError
from newkind.core.parallel import ordered_map
from newkind.datasets.sources import Source, find_images, printable, read
from newkind.serving.model import Model, load_model

logger = logging.getLogger(__name__)

BATCH_IMAGES = 32

Location = str | os.PathLike[str]
OnSkip = Callable[[str, str], object]


@dataclass(frozen=True, slots=True)
class Prediction(Answer):
    path: str  # relative to the folder if just one folder was given, or else as given
    embedding: np.ndarray = field(repr=False, compare=False)  # [D] float32, unit length


def predict(
    model: Location,
    paths: Location | Iterable[Location],
    *,
    device: str = "auto",
    precision: str = "auto",
    on_skip: OnSkip | None = None,
) -> Iterator[Prediction]:
    """Assign images to the model's clusters, in order, in bounded memory.

    Args:
        model: A finished run, or its model folder.
        paths: Image files, folders of them at any depth, or fsspec URLs of either.
        device: `auto`, `cuda` or `cpu`.
        precision: `auto`, `fp32`, `fp16` or `int8`.
        on_skip: Called with the path of each unreadable image and the reason. By default they
            are logged as warnings.

    Raises:
        UserError: At the call, if the model, the device or a path is not there.
    """
    sources = gather([paths] if isinstance(paths, str | os.PathLike) else list(paths))
    loaded = load_model(Path(model), device=device, precision=precision)
    return predict_sources(loaded, sources, on_skip or _warn)


def gather(locations: Sequence[Location]) -> list[Source]:
    """The images at each location, under paths that tell them apart."""
    sources = []
    for location in [os.fspath(given) for given in locations]:
        found = find_images(location)
        if not found:
            raise UserError(f"There are no images in {location}. Give image files or their folder.")
        # A signed URL's query is a secret.
        shown = location.partition("?")[0] if storage.is_http(location) else printable(location)
        if found[0].url == storage.resolve(location):
            found = [found[0]._replace(path=shown)]
        elif len(locations) > 1:
            found = [s._replace(path=f"{shown.rstrip('/')}/{s.path}") for s in found]
        sources += found
    return sources


def predict_sources(model: Model, sources: list[Source], on_skip: OnSkip) -> Iterator[Prediction]:
    usable = _usable(model, sources, on_skip)
    while batch := list(islice(usable, BATCH_IMAGES)):
        paths, pixels = zip(*batch, strict=True)
        embeddings, scores = model.session.run(np.stack(pixels))
        finite = np.isfinite(scores).all(axis=1)
        answers = decide(model.card, embeddings, np.nan_to_num(scores))
        for path, answer, embedding, sound in zip(paths, answers, embeddings, finite, strict=True):
            if sound:
                values = (getattr(answer, part.name) for part in fields(answer))
                yield Prediction(*values, path=path, embedding=embedding)  # type: ignore[misc]
            else:
                on_skip(path, f"the model overflowed on this image at {model.precision}")


def _usable(
    model: Model, sources: list[Source], on_skip: OnSkip
) -> Iterator[tuple[str, np.ndarray]]:
    def prepare(source: Source) -> np.ndarray | str:
        if isinstance(data := read(source.url), OSError):
            return f"cannot be read: {storage.describe(data)}"
        try:
            return model.card.preprocessing.prepare(data)
        except ImageError as error:
            return str(error)

    threads = max(cpu_count(), storage.threads_for(sources[0].url)) if sources else 1
    for source, result in zip(sources, ordered_map(prepare, sources, threads), strict=True):
        if isinstance(result, str):
            on_skip(source.path, result)
        else:
            yield source.path, result


def _warn(path: str, reason: str) -> None:
    logger.warning("Skipped %s: %s", path, reason)
