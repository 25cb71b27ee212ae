"""The fp16 and int8 graphs, and how often each gives fp32's answer."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from newkind.core.card import Agreement, Graph, Precision
from newkind.core.model_folder import checksum
from newkind.core.progress import progress
from newkind.features.vectors import Floats
from newkind.serving.runtime import Session, probe
from newkind.trainer.finish.fp32_fallback import fallback_margin, with_fp32_fallback
from newkind.trainer.finish.int8 import to_int8

LOWER_PRECISIONS: tuple[Precision, ...] = ("fp16", "int8")
MIN_AGREEMENT = 0.99
TUNING_IMAGES = 32  # for int8
ERROR_IMAGES = 48  # on which a precision's error in the scores is measured

log = logging.getLogger(__name__)


class LowerGraph(NamedTuple):
    precision: Precision
    graph: bytes
    description: Graph
    agreement: Agreement

    @property
    def agrees(self) -> bool:
        return self.agreement.share >= MIN_AGREEMENT


def lower_graphs(
    fp32: bytes, images: np.ndarray, scores: Floats, precisions: Sequence[str]
) -> Iterator[LowerGraph]:
    """Those that can be made and run. They only add speed, so a failure costs nothing else.

    Args:
        images: uint8 [n, S, S, 3] real images, in random order.
        scores: [n, K] fp32's for them.
    """
    tuned = min(TUNING_IMAGES, len(images) // 4)  # int8 is judged on the other images
    tuning = images[: max(tuned, 1)]
    for precision in LOWER_PRECISIONS:
        if precision not in precisions:
            continue
        try:
            graph = to_fp16(fp32) if precision == "fp16" else to_guarded_int8(fp32, tuning)
            session = Session(graph)
            agreement = measure_agreement(precision, session, images[tuned:], scores[tuned:])
            description = describe(graph, session, images.shape[1])
        except Exception as error:  # ONNX's and ONNX Runtime's share no base class
            reason = " ".join(str(error).split())[:300]
            log.warning(
                f"The {precision} graph could not be made, so it is left out "
                f"({type(error).__name__}: {reason}). `newkind export RUN` tries again."
            )
            continue
        lower = LowerGraph(precision, graph, description, agreement)
        verdict = "" if lower.agrees else f". That is under {MIN_AGREEMENT:.0%}, so it is left out"
        log.info(
            f"{precision} agrees with fp32 on {agreement.share:.1%} "
            f"of {agreement.images} images{verdict}."
        )
        yield lower


def describe(graph: bytes, session: Session, image_size: int) -> Graph:
    """What the model card says about a graph. `session` runs that graph."""
    outputs = probe(session, image_size).astype(np.float64).round(5)
    return Graph(sha256=checksum(graph), probe=tuple(outputs))


def to_fp16(fp32: bytes) -> bytes:
    """Inputs, outputs and the embedding's length keep their types."""
    from onnxruntime.transformers import float16  # imports onnxruntime, so after `runtime` has

    model = float16.convert_float_to_float16(
        onnx.load_from_string(fp32),
        keep_io_types=True,
        op_block_list=[*float16.DEFAULT_OP_BLOCK_LIST, "ReduceL2", "Clip"],
    )
    return model.SerializeToString(deterministic=True)


def to_guarded_int8(fp32: bytes, tuning: np.ndarray) -> bytes:
    int8 = to_int8(fp32, tuning)
    return with_fp32_fallback(int8, fp32, fallback_margin(int8, fp32, tuning))


def measure_agreement(
    precision: Precision, session: Session, images: np.ndarray, exact: Floats
) -> Agreement:
    """Run a few random images, then every image whose answer the largest error seen could change.

    The others count as agreeing: their best score leads by more than twice that error.
    """
    best_two = np.sort(exact, axis=1)[:, -2:]
    leads = best_two[:, -1] - best_two[:, 0]
    agrees = np.ones(len(images), bool)
    has_run = np.zeros(len(images), bool)
    largest_error = 0.0
    to_run = np.arange(min(ERROR_IMAGES, len(images)))
    with progress(f"Checking {precision}", len(to_run)) as task:
        while len(to_run):
            batch = to_run[:8]
            scores = session.run(images[batch])[1]
            is_finite = np.isfinite(scores).all(axis=1)
            agrees[batch] = is_finite & (scores.argmax(axis=1) == exact[batch].argmax(axis=1))
            has_run[batch] = True
            error = np.abs(scores - exact[batch]).max() if is_finite.all() else np.inf
            largest_error = max(largest_error, error)

            in_doubt = leads <= 2 * largest_error
            in_doubt[:ERROR_IMAGES] = True
            to_run = np.flatnonzero(in_doubt & ~has_run)
            task.update(int(has_run.sum()), int(in_doubt.sum()))
    return Agreement(share=float(agrees.mean()), images=len(images))
