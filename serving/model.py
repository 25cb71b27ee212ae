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
class LoadedModel:
    """One set of weights and names. It never changes, so a request can hold it during a swap."""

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
    previous: LoadedModel | None = None,
) -> LoadedModel:
    """Load a model folder, or a run's. If only names changed, reuse `previous`'s session."""
    folder = model_folder(path)
    card = ModelCard.load(path)

    def load_on(device: Device) -> LoadedModel:
        chosen = _choose_precision(card, device, precision)
        try:
            if previous and previous.card.graphs[previous.precision] == card.graphs[chosen]:
                session = previous.session
            else:
                graph = read_graph(folder, card, chosen)
                session = Session(graph, device, gpu=gpu, threads=threads)
            model = LoadedModel(card, chosen, session)
            model.check()
        except UserError:
            raise
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            raise _explained(error, folder / GRAPH_FILES[chosen], device) from error
        return model

    first_choice = choose_device(device, precision)
    if device != "auto" or first_choice == "cpu":
        return load_on(first_choice)
    try:
        return load_on("cuda")
    except NoCuda as error:
        if precision == "fp16":  # which runs on no CPU
            raise
        model = load_on("cpu")  # if this fails too, the fault is the model's
        logger.warning("Running on the CPU. %s", error)
        return model


def _explained(error: Exception, file: Path, device: Device) -> UserError:
    if device == "cpu":
        return UserError(
            f"{file} does not work on the CPU: {error}. Run `newkind export RUN` again, or try "
            "another --precision."
        )
    if "no kernel image" in str(error):  # CUDA's words for code built for other GPUs
        return NoCuda(
            "This build of ONNX Runtime has no code for this GPU. Install a build of "
            "onnxruntime-gpu that supports it, or use --device cpu."
        )
    return NoCuda(
        f"{file.name} does not work on this GPU: {error}. Check the driver and the free memory "
        "with `nvidia-smi`, try another --precision, or use --device cpu."
    )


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
    measured = card.agreement.get(options[0])
    if measured:
        raise UserError(
            f"This model has no {options[0]} graph: export refused it, because it agreed with "
            f"fp32 on only {measured.share:.1%} of {measured.images} images. Use --precision fp32."
        )
    raise UserError(
        f"This model was exported without {options[0]}. Run `newkind export RUN` to add it, or "
        "leave out --precision."
    )
