"""What a score means, learnt from the run's images without the truth of unlabelled ones."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from newkind.core.card import Calibration
from newkind.runs.results import Results

UNFAMILIAR_SHARE = 0.05
PRIOR_SPREAD = 0.5  # of the temperature's logarithm; what decides when few images are held out


def calibrate(results: Results) -> Calibration:
    """Fit the temperature on the held-out images, and the rest on all that had no label.

    Images trained on with their labels lie closer to their prototypes than later ones will.
    """
    prototypes = results.prototypes
    best, nearest, held_scores, held_labels = [], [], [], []
    for block in results.blocks():
        scores = block.embeddings @ prototypes.T
        held_out = block.images["held_out"]
        pile = scores[(block.images["label"] < 0) | held_out]
        best.append(pile.max(axis=1))
        nearest.append(pile.argmax(axis=1))
        held_scores.append(scores[held_out])
        held_labels.append(block.images["label"][held_out])
    labels = np.concatenate(held_labels)
    counts = np.bincount(np.concatenate(nearest), minlength=len(prototypes))
    # One bar for all clusters: on a trained model, a bar for each caught fewer unseen classes.
    bar = np.quantile(np.concatenate(best), UNFAMILIAR_SHARE)
    return Calibration(
        temperature=fit_temperature(
            np.concatenate(held_scores), labels, results.summary.temperature
        ),
        held_out_images=len(labels),
        familiar_above=(round(float(bar), 5),) * len(prototypes),
        cluster_mix=tuple((counts / counts.sum()).round(7)),
    )


def fit_temperature(scores: np.ndarray, labels: np.ndarray, trained_at: float) -> float:
    """The most probable temperature, under a log-normal prior around training's."""

    def cost(shift: float) -> float:
        log_probs = log_softmax(scores / (trained_at * np.exp(shift)), axis=1)
        return float(
            -log_probs[np.arange(len(labels)), labels].sum() + (shift / PRIOR_SPREAD) ** 2 / 2
        )

    shift = minimize_scalar(cost, bounds=(-2, 2), method="bounded").x
    return round(float(trained_at * np.exp(shift)), 4)
