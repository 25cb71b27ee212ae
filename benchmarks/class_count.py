"""Both estimators of the number of classes, on frozen features and harder variants of them.

    python -m benchmarks.class_count SET.npz...

A file holds `features` [n, D], `labels` [n] (-1 where unlabelled) and `truth` [n]. The truth only
makes the variants and scores the estimates.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks import machine
from newkind.runs.results import ClassCount
from newkind.trainer.clustering.count_baseline import estimate_by_labelled_accuracy
from newkind.trainer.clustering.frozen import FrozenClustering
from newkind.trainer.config.objective import RECIPES
from newkind.trainer.prepare.sample import Sample


def estimate_classes(features: torch.Tensor, labels: torch.Tensor, *, seed: int) -> ClassCount:
    rows, given = np.arange(len(labels)), labels.numpy()
    given = np.where(given < 0, -1, np.searchsorted(np.unique(given[given >= 0]), given))
    none = np.full(len(rows), -1)
    sample = Sample(rows, features[:, None].numpy(), (), given, given, given, none, rows, rows >= 0)
    chance = RECIPES["full"]["chance_unevenness"]
    return FrozenClustering(
        sample, (), find_bursts=True, chance_unevenness=chance, seed=seed
    ).count()


ESTIMATORS = {"Vaze et al.": estimate_by_labelled_accuracy, "newkind": estimate_classes}


def variants(
    labels: np.ndarray, truth: np.ndarray, seed: int
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each variant's name, the images that it keeps, and every image's label in it."""
    random = np.random.default_rng(seed)
    count = truth.max() + 1
    place = np.zeros(len(truth))  # within its class, from 0 to 1, in a random order
    for members in (np.flatnonzero(truth == c) for c in range(count)):
        place[members] = random.permutation(len(members)) / len(members)
    is_old = np.isin(truth, truth[labels >= 0])
    tail = (random.permutation(count) / (count - 1))[truth]

    yield "whole", place < 1, labels
    yield "no new class", is_old, labels
    yield "long tail, 10:1", place < 10.0**-tail, labels
    yield "long tail, 50:1", place < 50.0**-tail, labels
    yield "long tail, no new class", is_old & (place < 10.0**-tail), labels
    yield "new classes a quarter the size", is_old | (place < 0.25), labels
    yield "a fifth of the labels", place < 1, np.where(place < 0.2, labels, -1)


def measure(file: Path, seed: int) -> Iterator[list[object]]:
    data = np.load(file)
    features = torch.nn.functional.normalize(torch.from_numpy(data["features"]).float(), dim=1)
    truth = np.unique(data["truth"], return_inverse=True)[1]
    for name, kept, labels in variants(data["labels"], truth, seed):
        old, true = len(set(labels[kept]) - {-1}), len(set(truth[kept]))
        row: list[object] = [file.stem, name, f"{kept.sum():,}", old, true]
        for estimator in ESTIMATORS.values():
            start = time.process_time()
            found = estimator(features[kept], torch.from_numpy(labels[kept]), seed=seed).classes
            row += [f"{found} ({found / true - 1:+.0%})", f"{time.process_time() - start:.1f}"]
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    header = ["Set", "Variant", "Images", "Old", "True"]
    header += [cell for name in ESTIMATORS for cell in (name, "CPU s")]
    print(f"{machine.describe()}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for file in arguments.files:
        for row in measure(file, arguments.seed):
            print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
