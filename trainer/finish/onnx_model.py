"""From the trained network to the model folder."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from newkind.core.card import FILE, Cluster, ModelCard, Precision
from newkind.core.errors import UserError
from newkind.core.model_folder import read_graph, write_model
from newkind.features.vectors import Floats
from newkind.runs.files import MODEL
from newkind.runs.results import Results
from newkind.runs.reviewed import as_published
from newkind.runs.staging import publishing_lock
from newkind.serving.runtime import INPUT, OUTPUTS, Session
from newkind.trainer.finish.calibration import calibrate
from newkind.trainer.finish.precisions import LOWER_PRECISIONS, LowerGraph, describe, lower_graphs
from newkind.trainer.model.pretrained import public_name
from newkind.trainer.model.weights import require_exportable

OPSET = 23  # the first with a fused Attention
TORCH_TOLERANCE = 1e-3  # on unit embeddings and their scores; rounding gives about 1e-6
TORCH_IMAGES = 4


class ExportError(UserError):
    """No ONNX graph can be made that computes what the network does."""


def export_model(
    network: nn.Module,
    results: Results,
    images: np.ndarray,
    *,
    precisions: Sequence[str] = LOWER_PRECISIONS,
    scores: Floats | None = None,
) -> ModelCard:
    """Write the run's model folder, keeping the names that its clusters already have.

    A lower precision that agrees with fp32 on under 99% of `images` is left out, and the
    card's `agreement` says so. One that cannot be made is left out with a warning.

    Args:
        network: uint8 [B, S, S, 3] -> (embedding [B, D], scores [B, K]); eval mode, fp32, CPU.
        images: uint8 [n, S, S, 3] real images, in random order.
        scores: [n, K] the network's for them, which saves a pass.
    """
    fp32 = to_onnx(network, images)
    session = Session(fp32)
    check_against_torch(session, network, images[:TORCH_IMAGES])
    lower = []
    if precisions:
        exact = session.run(images)[1] if scores is None else scores
        lower = list(lower_graphs(fp32, images, exact, precisions))

    folder = results.run / MODEL
    calibration = calibrate(results)
    with publishing_lock(results.run):
        card = ModelCard(
            run_id=results.summary.run_id,
            backbone=public_name(results.summary.backbone),
            preprocessing=results.summary.preprocessing,
            graphs={"fp32": describe(fp32, session, images.shape[1])},
            clusters=_named_clusters(folder, results),
            calibration=calibration,
        )
        return _write(folder, as_published(card, results), {"fp32": fp32}, lower)


def add_precisions(
    run: Path, images: np.ndarray, scores: Floats, precisions: Sequence[str]
) -> ModelCard:
    """Add lower precisions to a run's model. Review may publish meanwhile.

    The arguments are as for `export_model`.
    """
    folder = run / MODEL
    fp32 = read_graph(folder, ModelCard.load(folder), "fp32")
    lower = list(lower_graphs(fp32, images, scores, precisions))
    with publishing_lock(run):
        card = ModelCard.load(folder)
        graphs = {precision: read_graph(folder, card, precision) for precision in card.graphs}
        return _write(folder, card, graphs, lower)


def _write(
    folder: Path, card: ModelCard, graphs: Mapping[Precision, bytes], lower: Sequence[LowerGraph]
) -> ModelCard:
    """Write `card` and its `graphs`, with those of `lower` that agree with fp32."""
    kept = [one for one in lower if one.agrees]
    card = card.model_copy(
        update={
            "graphs": card.graphs | {one.precision: one.description for one in kept},
            "agreement": card.agreement | {one.precision: one.agreement for one in lower},
        }
    )
    write_model(folder, card, {**graphs, **{one.precision: one.graph for one in kept}})
    return card


def to_onnx(network: nn.Module, images: np.ndarray) -> bytes:
    """The graph for any batch size. The same weights give the same bytes."""
    require_exportable(network)
    example = torch.from_numpy(images[[0, 0]])  # a batch of one would be fixed in the graph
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
