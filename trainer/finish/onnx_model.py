"""From the trained network to the model folder."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from newkind.core.card import FILE, FOLDER, Agreement, Cluster, Graph, ModelCard, Precision
from newkind.core.errors import UserError
from newkind.core.model_folder import checksum, write_model
from newkind.runs.results import Results
from newkind.runs.reviewed import as_published
from newkind.serving.runtime import INPUT, OUTPUTS, Session, probe
from newkind.trainer.finish.calibration import calibrate
from newkind.trainer.finish.fp32_fallback import fallback_margin, with_fp32_fallback
from newkind.trainer.finish.int8 import to_int8
from newkind.trainer.model.weights import require_exportable

log = logging.getLogger(__name__)

LOWER_PRECISIONS: tuple[Precision, ...] = ("fp16", "int8")
OPSET = 23  # the first with a fused Attention
MIN_AGREEMENT = 0.99
TORCH_TOLERANCE = 1e-3  # on unit embeddings and cosines; rounding gives about 1e-6
TORCH_IMAGES = 16
INT8_TUNING_IMAGES = 32


class ExportError(UserError):
    """No ONNX graph can be made that computes what the network does."""


def export_model(
    network: nn.Module,
    results: Results,
    samples: np.ndarray,
    *,
    precisions: Sequence[str] = LOWER_PRECISIONS,
) -> ModelCard:
    """Write `results.run / "model"`, keeping the names already given to this run's clusters.

    A lower precision that agrees with fp32 on under 99% of `samples` is left out, and the
    card's `agreement` says so. One that cannot be made is left out with a warning.

    Args:
        network: uint8 [B, S, S, 3] -> (embedding [B, D], scores [B, K]); eval mode, fp32, CPU.
        samples: uint8 [n, S, S, 3] real images, in random order. 500 or more measure 99% well.
    """
    if unknown := sorted(set(precisions) - {"fp32", *LOWER_PRECISIONS}):
        raise UserError(f"{unknown[0]!r} is not a precision. Choose from fp32, fp16 and int8.")
    folder, summary = results.run / FOLDER, results.summary
    clusters = _named_clusters(folder, results)

    graphs: dict[Precision, bytes] = {"fp32": to_onnx(network, samples)}
    check_against_torch(Session(graphs["fp32"]), network, samples[:TORCH_IMAGES])
    descriptions: dict[Precision, Graph] = {"fp32": _describe(graphs["fp32"], samples.shape[1])}
    agreement = {}
    for name, graph, description, agreed in _lower_precisions(graphs["fp32"], samples, precisions):
        agreement[name] = agreed
        if agreed.share >= MIN_AGREEMENT:
            graphs[name], descriptions[name] = graph, description

    card = ModelCard(
        run_id=summary.run_id,
        backbone=summary.backbone,
        preprocessing=summary.preprocessing,
        graphs=descriptions,
        agreement=agreement,
        clusters=clusters,
        calibration=calibrate(results),
    )
    card = as_published(card, results)
    write_model(folder, card, graphs)
    return card


def to_onnx(network: nn.Module, samples: np.ndarray) -> bytes:
    """The graph for any batch size. The same weights give the same bytes."""
    require_exportable(network)
    example = torch.from_numpy(samples[[0, 0]])  # a batch of one would be fixed in the graph
    for chatty in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # torch's own deprecations
        program = torch.onnx.export(
            network,
            (example,),
            input_names=[INPUT],
            output_names=list(OUTPUTS),
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    _strip_provenance(model)
    return model.SerializeToString(deterministic=True)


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


def check_against_torch(session: Session, network: nn.Module, images: np.ndarray) -> None:
    """Both as a batch, the way a GPU serves, and one by one, the way a CPU does."""
    with torch.no_grad():
        expected = [output.numpy() for output in network(torch.tensor(images))]
    for outputs in (session.run_together(images), session.run(images)):
        for name, ours, theirs in zip(OUTPUTS, outputs, expected, strict=True):
            difference = np.abs(ours - theirs).max()
            if not difference <= TORCH_TOLERANCE:  # NaN fails too
                raise ExportError(
                    f"The ONNX graph's {name} differ from torch's by {difference:.2g} on real "
                    f"images (at most {TORCH_TOLERANCE} is allowed), so no model was written. "
                    "Upgrade torch, onnxscript and onnxruntime and run `newkind export RUN`, "
                    "or train with another backbone."
                )


def _lower_precisions(
    fp32: bytes, samples: np.ndarray, precisions: Sequence[str]
) -> Iterator[tuple[Precision, bytes, Graph, Agreement]]:
    """Those that can be made and run. They only add speed, so a failure costs nothing else."""
    if not (wanted := [name for name in LOWER_PRECISIONS if name in precisions]):
        return
    # int8 is judged on images that it was not tuned on.
    split = min(INT8_TUNING_IMAGES, len(samples) // 4)
    tuning, judging = samples[: max(split, 1)], samples[split:]
    expected = Session(fp32).run(judging)[1].argmax(axis=1)
    for precision in wanted:
        try:
            graph = to_fp16(fp32) if precision == "fp16" else to_guarded_int8(fp32, tuning)
            scores = Session(graph).run(judging)[1]
            description = _describe(graph, samples.shape[1])
        except Exception as error:  # ONNX's and ONNX Runtime's share no base class
            log.warning(
                "The %s graph could not be made, so it is left out (%s: %s). "
                "`newkind export RUN` tries again.",
                *(precision, type(error).__name__, " ".join(str(error).split())[:300]),
            )
            continue
        same = (scores.argmax(axis=1) == expected) & np.isfinite(scores).all(axis=1)
        yield precision, graph, description, Agreement(share=float(same.mean()), images=len(same))


def _describe(graph: bytes, size: int) -> Graph:
    outputs = probe(Session(graph), size).astype(np.float64).round(5)
    return Graph(sha256=checksum(graph), probe=tuple(outputs))


def _named_clusters(folder: Path, results: Results) -> tuple[Cluster, ...]:
    trained = results.summary.clusters
    if not (folder / FILE).exists():
        return trained
    try:
        card = ModelCard.load(folder, with_arrays=False).without_head()
    except UserError as error:
        if not isinstance(error.__cause__, ValueError):
            raise  # newer than us, or unreadable: its names must not be overwritten
        return trained  # damaged, and exporting again is the advertised repair
    same_ids = [cluster.id for cluster in card.clusters] == [cluster.id for cluster in trained]
    return card.clusters if card.run_id == results.summary.run_id and same_ids else trained


def _strip_provenance(model: onnx.ModelProto) -> None:
    """The exporter records stack traces, with the paths of the machine that it ran on."""
    graph = model.graph
    parts: tuple[Any, ...] = (
        model,
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
        *model.functions,
        *(node for function in model.functions for node in function.node),
    )
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
