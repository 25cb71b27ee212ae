"""After the last step: the classifier that is served, fitted on frozen and trained features.

Training keeps what tells its clusters apart and forgets the rest, so its token alone can end worse
than the frozen features that it began with. Side by side, the frozen ones keep what it forgot.
"""

import logging

import numpy as np
from scipy.linalg import block_diag
from scipy.stats import binomtest

from newkind.features.lda import Discriminant, fit_discriminant
from newkind.features.vectors import Affine, column_scales, group_means
from newkind.features.whitening import principal_axes
from newkind.runs.results import ReadoutWeights
from newkind.trainer.prepare.frozen import FrozenClustering

TRAINED_COMPONENTS = 128
TRAINED_WEIGHT = 0.5  # against the frozen features; training has sharpened its own already
SHRINK = 1.0  # heavy: a class that got no cluster is scatter too, and should stay visible
SHRUNK_IMAGES = 6000  # a larger sample pins the scatter down, and is shrunk less in proportion
TEMPERATURE = 0.1  # that suits the scores, until held-out images say otherwise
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
    used = int(prototypes.any(axis=1).sum())  # spare clusters were not trained, and come last
    even = anchored and before.even
    clusters = (group_means(trained, frozen.pools) @ prototypes[:used].T).argmax(axis=1)
    if anchored:
        clusters = _with_lost_clusters(clusters, before.clusters, count)
    # Training that harmed the old classes may still have learnt the new ones, unless it lost most.
    starts, old = [clusters], before.clusters <= sample.taught.max()
    if 2 * (clusters == before.clusters)[old].sum() > old.sum():
        starts.append(np.where(old, before.clusters, clusters))
    for start in starts:
        weights, fit = _fit(frozen, trained, start, count, even)
        if not _harmed(before.clusters, fit.clusters, sample.held_out, frozen.groups):
            return weights, fit.prototypes
    log.warning("Training made the held-out images worse, so the frozen features are served.")
    weights, fit = _fit(frozen, np.zeros_like(trained), before.clusters, count, even)
    return weights, fit.prototypes


def fit_frozen_readout(frozen: FrozenClustering, count: int) -> tuple[ReadoutWeights, np.ndarray]:
    """As `fit_readout`, from the frozen features alone."""
    partition = frozen.partition(count)
    untrained = np.zeros((len(frozen.sample.rows), 1), np.float32)
    weights, fit = _fit(frozen, untrained, partition.clusters, count, partition.even)
    return weights._replace(mean=weights.mean[:-1], matrix=weights.matrix[:-1]), fit.prototypes


def _fit(
    frozen: FrozenClustering, trained: np.ndarray, clusters: np.ndarray, count: int, even: bool
) -> tuple[ReadoutWeights, Discriminant]:
    columns = frozen.sample.columns(frozen.middle_blocks)
    raw = frozen.sample.blocks[:, columns].reshape(len(trained), -1)
    metric = column_scales(raw)[:, None] * frozen.metric.matrix
    centred = trained - trained.mean(axis=0)
    axes = principal_axes(centred, TRAINED_COMPONENTS)
    both = np.hstack([raw, trained])
    joined = Affine(
        both.mean(axis=0),
        block_diag(
            metric * _to_unit(frozen.metric(frozen.features)),
            axes * TRAINED_WEIGHT * _to_unit(centred),
        ),
    )
    shrink = SHRINK * min(1, SHRUNK_IMAGES / len(both))
    # Only taught images stay put: training may have swapped an earlier round's unnamed clusters.
    fit = fit_discriminant(
        joined(both), clusters, frozen.sample.taught, frozen.pools, count, shrink, even=even
    )
    return ReadoutWeights(np.array(columns), *joined.then(fit.projection.matrix)), fit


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


def _to_unit(points: np.ndarray) -> float:
    """The factor that gives the points a mean squared length of 1; 0 if they have none."""
    length = float(np.sqrt(np.square(points).sum(axis=1).mean()))
    return 1 / length if length > 1e-6 else 0.0
