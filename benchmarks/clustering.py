"""The start and the answers at their worst: very many classes, and a crowd of one image.

    python -m benchmarks.clustering kmeans answers crowds

On generated features, in CPU time.
"""

import argparse
import time
import tracemalloc
from collections.abc import Iterator

import numpy as np

from benchmarks import machine
from newkind import CategoryDiscovery
from newkind.core.answers import decide
from newkind.core.card import ModelCard
from newkind.core.images import Preprocessing
from newkind.features.kmeans import kmeans
from newkind.runs.accuracy import matched
from newkind.runs.results import BLOCK_ROWS
from newkind.trainer.prepare.sample import SAMPLE_IMAGES
from tests.features.samples import clustering
from tests.runs.synthetic import blobs, old_and_new, unit

CLASSES, WIDTH, CROWD = 10_000, 384, 4000

Row = tuple[str, float, str]  # the task, its CPU seconds, and what it found


def many_classes() -> Iterator[Row]:
    """Half of the classes have a label."""
    features, labels, truth = blobs(
        [SAMPLE_IMAGES // CLASSES] * CLASSES, old=CLASSES // 2, width=WIDTH, noise=1.2
    )
    began = time.process_time()
    clusters = kmeans(features, CLASSES, labels=labels, seed=0).clusters
    seconds = time.process_time() - began
    right = matched(truth, clusters)[labels < 0].mean()
    yield f"k-means, {CLASSES:,} classes", seconds, f"{right:.1%} right"


def answers() -> Iterator[Row]:
    clusters = tuple(old_and_new([], range(CLASSES)))
    card = ModelCard(
        run_id="", backbone="", preprocessing=Preprocessing(size=32), clusters=clusters
    )
    scores = np.random.default_rng(0).random((BLOCK_ROWS, CLASSES), np.float32)
    tracemalloc.start()
    began = time.process_time()
    decide(card, np.zeros((BLOCK_ROWS, WIDTH), np.float32), scores)
    seconds, peak = time.process_time() - began, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield f"{BLOCK_ROWS:,} answers, {CLASSES:,} classes", seconds, f"{peak / 1e6:.0f} MB more"


def crowds() -> Iterator[Row]:
    """A pile of 20 classes, and a crowd that is a class of its own."""
    features, labels, _ = blobs([100] * 20, old=10, width=WIDTH, noise=1.2)
    random = np.random.default_rng(1)
    image, noise = unit(random.normal(size=WIDTH)), unit(random.normal(size=(CROWD, WIDTH)))
    for name, crowd in {
        f"{CROWD:,} other images": image + 1.2 * noise,
        f"{CROWD:,} copies": image + 0 * noise,
        # The least noisy frames are the nearest neighbours of all the others.
        f"{CROWD:,} noisy frames": image + random.uniform(0, 0.3, (CROWD, 1)) * noise,
    }.items():
        frozen = clustering(np.vstack([features, unit(crowd)]), np.append(labels, [-1] * CROWD))
        began = time.process_time()
        count = frozen.count()
        yield f"the class count, with {name}", time.process_time() - began, f"{count} of 21 classes"


def estimator() -> Iterator[Row]:
    """70 of 100 classes have one row in 20 labelled."""
    random = np.random.default_rng(0)
    truth = random.integers(100, size=100_000)
    features = random.standard_normal((len(truth), 768), np.float32)
    features *= 3
    features += random.standard_normal((100, 768), np.float32)[truth]
    labels = np.where((truth < 70) & (random.random(len(truth)) < 0.05), truth, -1)
    began = time.process_time()
    finder = CategoryDiscovery().fit(features, labels)
    seconds = time.process_time() - began
    yield "CategoryDiscovery, 100,000 x 768", seconds, f"{len(finder.classes_)} of 100 classes"


def main() -> None:
    parts = {part.__name__: part for part in (many_classes, answers, crowds, estimator)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=parts)
    chosen = parser.parse_args().parts
    print(f"{machine.describe()}\n\n| | CPU seconds | |\n|---|--:|---|")
    for name in chosen:
        for task, seconds, result in parts[name]():
            print(f"| {task} | {seconds:.1f} | {result} |", flush=True)


if __name__ == "__main__":
    main()
