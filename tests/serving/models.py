"""Small real models that need no training: each prototype is a colour."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from newkind.core.card import Cluster, ModelCard, unnamed_label
from newkind.core.images import Preprocessing
from newkind.runs.results import IMAGE_FIELDS, Results, Summary, write_part, write_summary
from newkind.trainer.finish.onnx_model import export_model
from tests.runs.synthetic import ungrouped_block
from tests.serving.colours import COLOURS, LABELS, OLD_CLASSES, SIZE, pixels


class Network(nn.Module):
    """Patches, one MLP block and a mean: enough for every step of export to have work to do."""

    def __init__(self, seed: int = 0, width: int = 32) -> None:
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            self.patches = nn.Conv2d(3, width, 4, stride=4)
            self.block = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 64), nn.GELU(), nn.Linear(64, width)
            )
        plain = np.tile(np.array(list(COLOURS.values()), np.uint8)[:, None, None], (SIZE, SIZE, 1))
        self.register_buffer("prototypes", self.embed(torch.from_numpy(plain)).detach())
        self.eval()

    def embed(self, images: Tensor) -> Tensor:
        tokens = self.patches(images.permute(0, 3, 1, 2).float() / 64 - 2).flatten(2).mT
        return F.normalize((tokens + self.block(tokens)).mean(dim=1), dim=-1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        embedding = self.embed(images)
        return embedding, embedding @ self.prototypes.T


def write_results(
    run: Path, embeddings: np.ndarray, prototypes: np.ndarray, labels: np.ndarray, held_out: object
) -> Results:
    images = np.zeros(len(embeddings), IMAGE_FIELDS)
    images["row"] = images["digest"] = np.arange(len(images))
    images["label"], images["held_out"] = labels, held_out
    write_part(run, 0, ungrouped_block(images, [f"{row}.png" for row in images["row"]], embeddings))
    clusters = [
        Cluster(id=id, label=LABELS[id], status="old")
        if id < OLD_CLASSES
        else Cluster(id=id, label=unnamed_label(id), status="new")
        for id in range(len(prototypes))
    ]
    summary = Summary(
        run_id="colours",
        shards="",
        backbone="colours",
        preprocessing=Preprocessing(size=SIZE),
        clusters=tuple(clusters),
        parts=1,
    )
    write_summary(run, summary, prototypes)
    return Results(run)


def results_of(network: Network, run: Path) -> Results:
    with torch.no_grad():
        embeddings = network.embed(torch.from_numpy(pixels(400))).numpy()
    rows = np.arange(len(embeddings))
    labels = np.where((rows < 100) & (rows % 4 < OLD_CLASSES), rows % 4, -1)
    return write_results(run, embeddings, network.prototypes.numpy(), labels, False)


def build_run(run: Path, seed: int = 0) -> ModelCard:
    """Write `run/results`, and export `run/model` in every precision."""
    network = Network(seed)
    return export_model(network, results_of(network, run), pixels(64, seed=1))
