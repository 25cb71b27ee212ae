"""Ranking images by a text.

The cosine alone puts look-alikes first: a search for one brand of milk finds every carton. So an
image loses where the name of an old class fits it better than the text does.
"""

import numpy as np
from scipy.special import log_expit, logsumexp

from newkind.features.vectors import Floats, Indices, Points

SCALE = 112  # from a cosine to a logit, as SigLIP 2 base has learnt it
RIVAL_WEIGHT = 2
_BLOCK_ROWS = 8192


class Ranker:
    """
    Args:
        images: [N, D] embeddings.
        rivals: [K, D] those of the old classes' names. There may be none.
    """

    def __init__(self, images: Points, rivals: Points) -> None:
        self._images = images
        self._rival_logits = np.full(len(images), -np.inf, np.float32)
        if len(rivals):
            for start in range(0, len(images), _BLOCK_ROWS):
                rows = slice(start, start + _BLOCK_ROWS)
                self._rival_logits[rows] = logsumexp(SCALE * (images[rows] @ rivals.T), axis=1)

    def scores(self, texts: Points) -> Floats:
        """[Q, N] for the embeddings of Q texts. Higher is better."""
        logits = SCALE * (texts @ self._images.T)
        return logits + RIVAL_WEIGHT * log_expit(logits - self._rival_logits)


def best_first(items: Indices, scores: Floats) -> Indices:
    """`items` in order, by one row of `Ranker.scores`."""
    return items[np.argsort(-scores[items], kind="stable")]
