"""After the last step: the classifier that is served, fitted on frozen and trained features.

Training keeps what tells its clusters apart and forgets the rest, so its token alone can end worse
than the frozen features that it began with. Side by side, each can only add to the other.
"""

import logging

import numpy as np
from scipy.linalg import block_diag
from scipy.stats import binomtest

from newkind.runs.geometry import Affine, column_scales, group_means, principal, unit
from newkind.runs.results import ReadoutWeights
from newkind.trainer.clustering.discriminant import fit_discriminant
from newkind.trainer.clustering.frozen import FrozenClustering

TRAINED_COMPONENTS = 128
SIGNIFICANCE = 0.05
LOST = 0.25  # a cluster is lost if it ends with less than this share of its first size

log = logging.getLogger(__name__)


def fit_readout(
    frozen: FrozenClustering, trained: np.ndarray, prototypes: np.ndarray, *, anchored: bool
) -> tuple[ReadoutWeights, np.ndarray]:
    """The readout's weights, and its prototypes [K, E].

    Args:
        trained: [n, D] the sample's embeddings after training.
        prototypes: [K, D] as training left them.
        anchored: whether training took its cluster sizes from `frozen`.
    """
    sample, count = frozen.sample, len(prototypes)
    before = frozen.partition(count)
    used = before.count if anchored else count
    clusters = (group_means(trained, frozen.pools) @ prototypes[:used].T).argmax(axis=1)
    if anchored:
        clusters = _with_lost_clusters(clusters, before.clusters, count)
    weight = 1.0
    if _harmed(before.clusters, clusters, sample.held_out, frozen.groups):
        log.warning("Training made the held-out images worse, so the frozen features are served.")
        clusters, weight = before.clusters, 0.0

    columns = sample.columns(frozen.middle_blocks)
    raw = sample.blocks[:, columns].reshape(len(trained), -1)
    centred = trained - trained.mean(axis=0)
    axes = principal(centred, TRAINED_COMPONENTS)
    joined = Affine(
        np.concatenate([raw.mean(axis=0), trained.mean(axis=0)]),
        block_diag(
            column_scales(raw)[:, None]
            * frozen.metric.matrix
            / _length(frozen.metric(frozen.features)),
            weight * axes / _length(centred @ axes),
        ).astype(np.float32),
    )
    points = joined(np.hstack([raw, trained]))
    # An earlier round's sure members may move, since training may have swapped their clusters.
    fit = fit_discriminant(points, clusters, sample.taught, frozen.pools, count)
    final = joined.then(fit.projection.matrix)
    return ReadoutWeights(np.array(columns), final.mean, final.matrix), unit(fit.prototypes)


def _with_lost_clusters(after: np.ndarray, before: np.ndarray, count: int) -> np.ndarray:
    """Labels feed only the old classes, which may swallow a small new one. It is given back."""
    sizes_after, sizes_before = (np.bincount(one, minlength=count) for one in (after, before))
    return np.where((sizes_after < LOST * sizes_before)[before], before, after)


def _harmed(
    before: np.ndarray, after: np.ndarray, held_out: np.ndarray, groups: np.ndarray
) -> bool:
    """Whether training lost more of the held-out images than it won, beyond chance."""
    rows = np.flatnonzero(held_out >= 0)
    rows = rows[np.unique(groups[rows], return_index=True)[1]]  # a group is one piece of evidence
    was, now = (clusters[rows] == held_out[rows] for clusters in (before, after))
    if len(was):
        log.info(
            "Of %d held-out images, %d were right before training and %d are now.",
            len(was),
            was.sum(),
            now.sum(),
        )
    lost, won = int((was & ~now).sum()), int((now & ~was).sum())
    return lost > won and binomtest(lost, lost + won, alternative="greater").pvalue < SIGNIFICANCE


def _length(points: np.ndarray) -> float:
    return max(float(np.sqrt(np.square(points).sum(axis=1).mean())), 1e-9)
