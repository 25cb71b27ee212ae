"""What a score means, learnt from the run's images without the truth of unlabelled ones."""

from typing import NamedTuple

import numpy as np

from newkind.core.card import Calibration
from newkind.core.familiarity import Novelty
from newkind.features.temperature import fit_temperature
from newkind.features.unknown import UNFAMILIAR_SHARE, fit_novelty_detector
from newkind.features.vectors import Affine, Groups, Labels, Points, group_chances
from newkind.runs.results import Results

SAMPLE_IMAGES = 10_000  # of the pile, and as many labelled ones
MOST_CLUSTERS = 1024  # with more, the novelty detector would be too large and slow to serve


class _Sample(NamedTuple):
    embeddings: Points
    labels: Labels
    groups: Groups


def calibrate(results: Results) -> Calibration:
    """Fit the temperature on the held-out images, and the rest on all that had no label."""
    held_scores = []
    held_labels = []
    best_scores = []
    sizes = np.zeros(len(results.prototypes))
    for block in results.blocks(earlier=True):
        images = block.images
        scores = results.scores(block.embeddings)
        held_out = images["held_out"] & ~_in_test_set(results, images)
        held_scores.append(scores[held_out])
        held_labels.append(images["label"][held_out])
        unlabelled = scores[(images["label"] < 0) | images["held_out"]]
        best_scores.append(unlabelled.max(axis=1))
        sizes += np.bincount(unlabelled.argmax(axis=1), minlength=len(sizes))

    labels = np.concatenate(held_labels)
    prior = results.summary.temperature
    temperature = fit_temperature(np.concatenate(held_scores), labels, prior=prior)
    novelty = _novelty(results) if len(sizes) <= MOST_CLUSTERS else None
    bar = round(float(np.quantile(np.concatenate(best_scores), UNFAMILIAR_SHARE)), 5)
    return Calibration(
        temperature=round(temperature, 4),
        held_out_images=len(labels),
        familiar_above=() if novelty else (bar,) * len(sizes),
        cluster_mix=tuple((sizes / sizes.sum()).round(7)),
        novelty=novelty,
    )


def _novelty(results: Results) -> Novelty | None:
    """It reads the embedding's frozen part alone, since training has fitted the rest to these very
    images, and fresh ones would look strange."""
    embeddings, labels, groups = _sample(results)
    axes = results.frozen_axes
    clusters = results.scores(embeddings).argmax(axis=1)
    detector = fit_novelty_detector(embeddings @ axes, labels, clusters, groups)
    if detector is None:
        return None
    mean, matrix = detector.classifier.metric
    metric = Affine(mean @ np.linalg.pinv(axes), axes).then(matrix)
    classifier = detector.classifier._replace(metric=metric)
    return Novelty.of(detector._replace(classifier=classifier), _chance_real(results))


def _chance_real(results: Results) -> dict[int, float]:
    """By id, for the clusters that are in doubt."""
    readout = results.readout
    if readout is None or readout.chance_real is None:
        return results.summary.chance_real
    # A later round lists its classes that have no image last, and the readout lacks those.
    pairs = zip(results.summary.clusters, readout.chance_real.round(3).tolist(), strict=False)
    found_now = {cluster.id: chance for cluster, chance in pairs if chance < 1}
    return results.summary.chance_real | found_now


def _in_test_set(results: Results, images: np.ndarray) -> np.ndarray:
    return np.isin(images["digest"], np.fromiter(results.test_digests, np.uint64))


def _sample(results: Results) -> _Sample:
    """Whole groups, in a random order that does not depend on the number of ranks."""
    parts = []
    for block in results.blocks(earlier=True):
        kept = ~_in_test_set(results, block.images)
        parts.append((block.images[kept], block.embeddings[kept], block.groups[kept]))
        images, embeddings, groups = (np.concatenate(column) for column in zip(*parts, strict=True))
        shuffled = np.lexsort((images["row"], group_chances(groups)))
        in_pile = images["label"][shuffled] < 0
        rows = np.concatenate([shuffled[part][:SAMPLE_IMAGES] for part in (in_pile, ~in_pile)])
        parts = [(images[rows], embeddings[rows], groups[rows])]
    images, embeddings, groups = parts[0]
    return _Sample(embeddings, images["label"], groups)
