"""A model folder, loaded on a device and checked there."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from newkind.core.card import ModelCard, Precision, model_folder
from newkind.core.errors import UserError
from newkind.core.model_folder import GRAPH_FILES, read_graph
from newkind.serving.runtime import Device, NoCuda, Session, gpu_count, probe

logger = logging.getLogger(__name__)

# Best first: `auto` takes the first that the model has.
PRECISIONS: dict[Device, tuple[Precision, ...]] = {
    "cuda": ("fp16", "fp32"),
    "cpu": ("fp32", "int8"),
}
# How far the probe's outputs may move between machines, relative to their size. Wrong weights
# move them by about 1.4. GPUs use TF32 for fp32, and int8 amplifies a CPU's way of rounding.
PROBE_TOLERANCE: dict[Precision, float] = {"fp32": 0.02, "fp16": 0.1, "int8": 0.3}


@dataclass(frozen=True)
class Model:
    """Never changes, so whoever holds one keeps one set of weights and names."""

    card: ModelCard
    precision: Precision
    session: Session

    @cached_property
    def id(self) -> str:
        return self.card.id

    def check(self) -> None:
        """Run the probe images, and compare with the outputs that export stored."""
        size = self.card.preprocessing.size
        stored = np.array(self.card.graphs[self.precision].probe)
        found = probe(self.session, size)
        embeddings, scores = self.session.run(np.zeros((1, size, size, 3), np.uint8))
        if self.card.head:
            scores = self.card.head.scores(embeddings)
        if found.shape != stored.shape or scores.shape[1] != len(self.card.clusters):
            raise ValueError("its outputs are not of the sizes that model.json gives")
        error = np.linalg.norm(found - stored) / np.linalg.norm(stored)
        if not error <= PROBE_TOLERANCE[self.precision]:
            raise ValueError(f"its outputs are {error:.0%} away from those stored at export")


def load_model(
    path: Path,
    *,
    device: str = "auto",
    precision: str = "auto",
    gpu: int = 0,
    threads: int | None = None,
    previous: Model | None = None,
) -> Model:
    """Load a model folder, or a run's. `previous` lends its session when only names changed."""
    folder, card = model_folder(path), ModelCard.load(path)

    def load_on(device: Device) -> Model:
        chosen = _choose_precision(card, device, precision)
        try:
            if previous and previous.card.graphs[previous.precision] == card.graphs[chosen]:
                session = previous.session
            else:
                session = Session(
                    read_graph(folder, card, chosen), device, gpu=gpu, threads=threads
                )
            model = Model(card, chosen, session)
            model.check()
        except UserError:
            raise
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            raise UserError(
                f"{folder / GRAPH_FILES[chosen]} does not work on the {device} device: {error}. "
                "Run `newkind export RUN` again, or try another --precision or --device."
            ) from error
        return model

    if (first := choose_device(device, precision)) == "cuda" and device == "auto":
        try:
            return load_on("cuda")
        except NoCuda as error:
            logger.warning("Running on the CPU. %s", error)
            first = "cpu"
    return load_on(first)


def choose_device(device: str, precision: str) -> Device:
    if device not in ("auto", *PRECISIONS):
        raise UserError(f"{device!r} is not a device. Choose from auto, cuda and cpu.")
    if precision not in ("auto", *GRAPH_FILES):
        raise UserError(f"{precision!r} is not a precision. Choose from auto, fp32, fp16 and int8.")
    if device == "auto":
        return "cuda" if precision != "int8" and gpu_count() else "cpu"
    if device == "cuda" and not gpu_count():
        raise NoCuda(
            "CUDA was asked for, but no NVIDIA GPU is visible. Check `nvidia-smi` and "
            "CUDA_VISIBLE_DEVICES, or use --device cpu."
        )
    return "cuda" if device == "cuda" else "cpu"


def _choose_precision(card: ModelCard, device: Device, wanted: str) -> Precision:
    options = [name for name in PRECISIONS[device] if wanted in ("auto", name)]
    if not options:
        raise UserError(
            f"{wanted} does not run on the {device} device. "
            f"There, use --precision {' or '.join(PRECISIONS[device])}."
        )
    for option in options:
        if option in card.graphs:
            return option
    if measured := card.agreement.get(options[0]):
        raise UserError(
            f"This model has no {options[0]} graph: export refused it, because it agreed with "
            f"fp32 on only {measured.share:.1%} of {measured.images} images. Use --precision fp32."
        )
    raise UserError(
        f"This model was exported without {options[0]}. Run `newkind export RUN` to add it, or "
        "leave out --precision."
    )
