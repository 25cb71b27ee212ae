"""A run made from cached frozen features, as a quick look would write it, but with no network."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.redrawn_piles import TEST, load
from newkind.core.answers import rank
from newkind.core.card import Calibration, ModelCard
from newkind.core.images import Preprocessing
from newkind.features.clustering import Clustering, ItemFeatures
from newkind.features.lda import TEMPERATURE
from newkind.features.vectors import unit
from newkind.runs.results import (
    IMAGE_FIELDS,
    Block,
    ReadoutWeights,
    Summary,
    write_part,
    write_summary,
)
from newkind.runs.run import Run
from tests.runs.synthetic import old_and_new

HELD_OUT_SHARE = 0.1  # of the labelled groups

_load_once = cache(load)


def write_feature_run(folder: Path, file: Path, seed: int) -> Callable[[Path], dict[str, str]]:
    """Write a run from a file of `benchmarks.frozen_features`. The seed chooses held-out labels.

    Returns:
        A function that gives a run's published labels for the test images, by path.
    """
    images, test = _load_once(file)
    stored = np.load(file)
    is_test = stored["parts"] == TEST
    random = np.random.default_rng(seed)
    groups = np.unique(images.groups[images.labels >= 0])
    hidden = random.choice(groups, int(HELD_OUT_SHARE * len(groups)), replace=False)
    held_out = np.isin(images.groups, hidden)

    labels = np.where(held_out, -1, images.labels)
    pile = ItemFeatures(images.features, labels, labels, images.groups, np.ones(len(labels), bool))
    clustering = Clustering(pile, find_bursts=False, seed=seed)
    fit = clustering.classifier(clustering.count())
    embeddings = unit(fit.projection(clustering.metric(images.features)))
    test_embeddings = unit(fit.projection(clustering.metric(test.features)))

    rows = np.zeros(len(labels), IMAGE_FIELDS)
    rows["row"] = np.arange(len(labels))
    rows["digest"] = random.integers(2**64, size=len(labels), dtype=np.uint64)
    rows["label"] = images.labels
    rows["held_out"] = held_out
    paths = stored["paths"][~is_test].tolist()
    write_part(folder, 0, Block(rows, paths, embeddings, images.groups, embeddings), grouped=True)

    old = sorted(set(stored["classes"][~is_test][images.labels >= 0].tolist()))
    clusters = tuple(old_and_new(old, range(len(old), len(fit.means))))
    preprocessing = Preprocessing(size=112)
    summary = Summary(
        run_id="features",
        shards="no-shards",
        backbone=file.stem,
        preprocessing=preprocessing,
        clusters=clusters,
        parts=1,
        grouped=True,
        pooled=clustering.pooled,
        readout=True,
    )
    readout = ReadoutWeights(np.zeros(1, int), *fit.projection, biases=fit.biases)
    write_summary(folder, summary, fit.means, readout)
    calibration = Calibration(temperature=TEMPERATURE)
    ModelCard(
        run_id="features", preprocessing=preprocessing, clusters=clusters, calibration=calibration
    ).save(folder / "model")

    def predict_test(reviewed: Path) -> dict[str, str]:
        run = Run(reviewed)
        best, _ = rank(run.card, test_embeddings, run.results.scores(test_embeddings), 1)
        predicted = [run.card.clusters[at].label for at in best[:, 0]]
        return dict(zip(stored["paths"][is_test].tolist(), predicted, strict=True))

    return predict_test
