"""What a score means, learnt from the run's images without the truth of unlabelled ones."""

from collections.abc import Iterator

import numpy as np

from newkind.core.card import Calibration
from newkind.core.familiarity import DENSITY_NEIGHBOURS, Familiarity
from newkind.features.temperature import fit_temperature
from newkind.runs.results import Results
from newkind.trainer.finish.carried import read_carried

UNFAMILIAR_SHARE = 0.05
MIN_POINTS, MAX_POINTS = 4096, 32_768  # the embeddings that a model keeps, to know what is familiar
POINTS_A_CLUSTER = 20


def calibrate(results: Results) -> Calibration:
    """Fit the temperature on the held-out images, and the rest on all that had no label.

    Images trained on with their labels lie closer together than later ones will.
    """
    prototypes = results.prototypes
    best, nearest, held_scores, held_labels = [], [], [], []
    for block in results.blocks():
        held_out = block.images["held_out"]
        held_scores.append(block.embeddings[held_out] @ prototypes.T)
        held_labels.append(block.images["label"][held_out])
    for embeddings, _, unlabelled in _images(results):
        scores = embeddings[unlabelled] @ prototypes.T
        best.append(scores.max(axis=1))
        nearest.append(scores.argmax(axis=1))
    scores, labels = np.concatenate(held_scores), np.concatenate(held_labels)
    counts = np.bincount(np.concatenate(nearest), minlength=len(prototypes))
    familiarity = _familiarity(results)
    bar = round(float(np.quantile(np.concatenate(best), UNFAMILIAR_SHARE)), 5)
    return Calibration(
        temperature=round(fit_temperature(scores, labels, prior=results.summary.temperature), 4),
        held_out_images=len(labels),
        familiar_above=() if familiarity else (bar,) * len(prototypes),
        cluster_mix=tuple((counts / counts.sum()).round(7)),
        familiarity=familiarity,
    )


def _familiarity(results: Results) -> Familiarity | None:
    """From a random sample of the images. None where the best score must do instead."""
    size = max(MIN_POINTS, POINTS_A_CLUSTER * len(results.prototypes))
    # The first release did not find bursts, whose frames would vouch for each other.
    if size > MAX_POINTS or results.summary.format_version == 1:
        return None
    random, sample = np.random.default_rng(0), list[np.ndarray]()
    for block in _images(results):
        columns = [random.random(len(block[0])), *block]
        if sample:
            columns = [np.concatenate(pair) for pair in zip(sample, columns, strict=True)]
        lowest = np.argsort(columns[0])[:size]
        sample = [column[lowest] for column in columns]
    _, points, groups, unlabelled = sample
    largest_group = np.unique(groups, return_counts=True)[1].max()
    if len(points) - largest_group < DENSITY_NEIGHBOURS or not unlabelled.any():
        return None
    return Familiarity.fit(points, groups, unlabelled, UNFAMILIAR_SHARE)


def _images(results: Results) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Blocks of embeddings, their groups, and whether each was trained on without a label."""
    for block in results.blocks():
        yield block.embeddings, block.groups, (block.images["label"] < 0) | block.images["held_out"]
    for embeddings, groups in read_carried(results):
        yield embeddings, groups, np.ones(len(groups), bool)
