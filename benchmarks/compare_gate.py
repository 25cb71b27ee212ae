"""How often the gate of `newkind compare` passes a model that is no worse, and stops one that is.

    python -m benchmarks.compare_gate [FEATURES.npz ...]

The first table is a simulation, with 24 test images a class. The second retrains a linear
classifier on a set's frozen features, each time on another random part of the training images, so
that whole classes move together as they do in a real retraining. A file holds `blocks` [n, B, D],
`classes` [n], and `parts` [n], which is 2 for a test image.
"""

import argparse
from itertools import permutations
from pathlib import Path

import numpy as np

from benchmarks.linear import ridge_scores
from newkind.features.vectors import unit
from newkind.serving.loop.regression import PairedScore
from newkind.serving.loop.verdict import judge_accuracy

IMAGES = 24
RIGHT = 18
FALL = 6
TEST = 2


def simulated(
    random: np.random.Generator, classes: int, changed: float, fallen: int = 0
) -> list[PairedScore]:
    """A share `changed` of the images is gained or lost by chance. Some classes lose FALL more."""
    lost = random.binomial(RIGHT, changed * IMAGES / 2 / RIGHT, classes)
    gained = random.binomial(IMAGES - RIGHT, changed * IMAGES / 2 / (IMAGES - RIGHT), classes)
    lost[:fallen] = gained[:fallen] + FALL
    return [PairedScore(IMAGES, RIGHT, int(a), int(b)) for a, b in zip(lost, gained, strict=True)]


def passes(scores: list[PairedScore]) -> bool:
    return not judge_accuracy({str(n): score for n, score in enumerate(scores)}).failures


def retrained(file: Path, share: float, models: int) -> list[list[PairedScore]]:
    """The scores of each ordered pair of classifiers."""
    random = np.random.default_rng(0)
    data = np.load(file)
    points = unit(data["blocks"][:, 0].astype(np.float32))
    _, classes = np.unique(data["classes"], return_inverse=True)
    test = data["parts"] == TEST
    truth = classes[test]
    right = []
    for _ in range(models):
        trained_on = ~test & (random.random(len(classes)) < share)
        scores = ridge_scores(points, np.where(trained_on, classes, -1))
        right.append(scores[test].argmax(axis=1) == truth)
    return [
        [PairedScore.of(before[truth == c], after[truth == c]) for c in np.unique(truth)]
        for before, after in permutations(right, 2)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", type=Path)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--models", type=int, default=16)
    arguments = parser.parse_args()

    random = np.random.default_rng(1)
    print("| Classes | Answers that change by chance | No worse: passes | Three fall: fails |")
    print("|--:" * 4 + "|")
    for classes in (10, 25, 100):
        for changed in (0.04, 0.1, 0.2):
            trials = range(arguments.trials)
            equal = np.mean([passes(simulated(random, classes, changed)) for _ in trials])
            fallen = np.mean([passes(simulated(random, classes, changed, 3)) for _ in trials])
            print(f"| {classes} | {changed:.0%} | {equal:.1%} | {1 - fallen:.1%} |")

    print("\n| Features | Passes, each trained on 90% | on 50% |\n|---|--:|--:|")
    for file in arguments.features:
        rates = [
            np.mean([passes(scores) for scores in retrained(file, share, arguments.models)])
            for share in (0.9, 0.5)
        ]
        print(f"| {file.name} | {rates[0]:.1%} | {rates[1]:.1%} |")


if __name__ == "__main__":
    main()
