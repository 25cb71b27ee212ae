"""Cache an image set's frozen features, for the benchmarks that need no training.

    python -m benchmarks.frozen_features DATA/fish DATA/signs --backbone facebook/dinov2-small

Each folder holds labelled/, unlabelled/, test/, truth.csv and test-truth.csv.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.redrawn_piles import LABELLED, PILE, TEST, bursts
from newkind.core.images import Preprocessing
from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from newkind.runs.truth import read_truth
from newkind.trainer.config.schema import ModelSection
from newkind.trainer.data.encoder import Encoder
from newkind.trainer.data.views import Views
from newkind.trainer.model.readout import frozen_features
from newkind.trainer.prepare.inputs import load_backbone
from newkind.trainer.prepare.sample import Sample
from newkind.trainer.prepare.trial import best_middle_blocks


def extract(folder: Path, model: ModelSection, file: Path) -> None:
    prefix, tail = load_backbone(model)
    columns: dict[str, list] = {"blocks": [], "classes": [], "parts": [], "paths": []}
    for labelled, pile, truth_file, part in (
        (folder / "labelled", folder / "unlabelled", "truth.csv", PILE),
        (None, folder / "test", "test-truth.csv", TEST),
    ):
        truth = read_truth(folder / truth_file)
        with tempfile.TemporaryDirectory() as shards, torch.no_grad():
            pack(labelled, pile, shards, max_side=672)
            dataset = Dataset(shards)
            views = Views(dataset, Preprocessing(size=model.pixels), flip=False)
            encoder = Encoder(views, prefix, torch.device("cpu"), bf16=False, workers=0)
            for tokens in encoder.centre_views(np.arange(len(dataset))):
                columns["blocks"].extend(frozen_features(tail, tokens).numpy())
            for row, label in enumerate(dataset.labels.tolist()):
                path = dataset.path(row)
                columns["paths"].append(path)
                columns["parts"].append(part if label < 0 else LABELLED)
                columns["classes"].append(truth[path] if label < 0 else dataset.classes[label])
    np.savez(file, middle_blocks=tail.middle_blocks, **columns)
    add_chosen_columns(file)


def add_chosen_columns(file: Path) -> None:
    """Let the product's trial choose the middle blocks, from the labelled images."""
    stored = dict(np.load(file))
    labelled = stored["parts"] == LABELLED
    labels = np.unique(stored["classes"][labelled], return_inverse=True)[1]
    groups = bursts(stored["paths"].tolist(), stored["parts"])[labelled]
    rows, hidden = np.arange(len(labels)), np.full(len(labels), -1)
    blocks, offered = stored["blocks"][labelled], tuple(stored["middle_blocks"].tolist())
    sample = Sample(rows, blocks, offered, labels, labels, labels, hidden, groups, rows >= 0)
    aside = file.with_suffix(".partial.npz")
    np.savez(aside, **stored | {"chosen_columns": sample.columns(best_middle_blocks(sample))})
    aside.replace(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--backbone", default="facebook/dinov2-small")
    parser.add_argument("--pixels", type=int, default=112)
    parser.add_argument("--out", type=Path, default=Path("runs/features"))
    given = parser.parse_args()

    given.out.mkdir(parents=True, exist_ok=True)
    for folder in given.folders:
        file = given.out / f"{folder.name}.{Path(given.backbone).name}.{given.pixels}.npz"
        if not file.exists():
            extract(folder, ModelSection(backbone=given.backbone, image_size=given.pixels), file)
        print(file)


if __name__ == "__main__":
    main()
