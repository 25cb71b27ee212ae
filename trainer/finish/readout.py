"""After the last step: the classifier that is served, fitted on frozen and trained features.

Training keeps what tells its clusters apart and forgets the rest, so its features alone can end
worse than the frozen ones that it began with. Side by side, the frozen ones keep what it forgot.
"""

import logging

import numpy as np
from scipy.linalg import block_diag
from scipy.stats import binomtest

from newkind.features.lda import Discriminant, fit_discriminant
from newkind.features.vectors import Affine, Floats, Labels, Points, column_scales, group_means
from newkind.features.whitening import COMPONENTS, principal_axes
from newkind.runs.results import ReadoutWeights
from newkind.trainer.prepare.frozen import FrozenClustering

TRAINED_WEIGHT = 0.5  # against the frozen features; training has sharpened its own already
SIGNIFICANCE = 0.05
LOST = 0.25  # a cluster is lost if it ends with less than this share of its first size

log = logging.getLogger(__name__)


def fit_frozen_readout(frozen: FrozenClustering, count: int) -> tuple[ReadoutWeights, Floats]:
    """The readout's weights and its prototypes [K, E], from the frozen features alone."""
    fit = frozen.classifier(count)
    return _weights(frozen, _frozen_metric(frozen), fit), fit.means


def fit_readout(
    frozen: FrozenClustering, trained: Points, prototypes: Floats, *, anchored: bool
) -> tuple[ReadoutWeights, Floats]:
    """The readout's weights and its prototypes [K, E], from frozen and trained features.

    Args:
        trained: [n, D] the sample's embeddings after training.
        prototypes: [K, D] as training left them.
        anchored: whether training took its cluster sizes from `frozen`.
    """
    count = len(prototypes)
    before = frozen.partition(count)
    used = int(prototypes.any(axis=1).sum())  # spare clusters were not trained, and come last
    clusters = (group_means(trained, frozen.pools) @ prototypes[:used].T).argmax(axis=1)
    if anchored:
        clusters = _with_lost_clusters(clusters, before.clusters, count)

    starts = [clusters]
    # Training that harmed the old classes may still have learnt the new ones, unless it lost most.
    is_old = before.clusters <= frozen.sample.training_labels.max()
    old_agreement = (clusters == before.clusters)[is_old].sum() / max(is_old.sum(), 1)
    if old_agreement > 0.5:
        starts.append(np.where(is_old, before.clusters, clusters))

    metric = _joint_metric(frozen, trained)
    points = metric(np.hstack([_frozen_blocks(frozen), trained]))
    even = anchored and before.even
    for start in starts:
        # Only labelled images stay put: training may have swapped an earlier round's clusters.
        fit = fit_discriminant(
            points, start, frozen.sample.training_labels, frozen.pools, count, even=even
        )
        if not _did_harm(frozen, before.clusters, fit.clusters):
            return _weights(frozen, metric, fit), fit.means
    log.warning("Training made the held-out images worse, so the frozen features are served.")
    return fit_frozen_readout(frozen, count)


def _frozen_blocks(frozen: FrozenClustering) -> Points:
    """[n, F] as the network gives them, before they are standardised."""
    blocks = frozen.sample.blocks[:, frozen.sample.columns(frozen.middle_blocks)]
    return blocks.reshape(len(blocks), -1)


def _frozen_metric(frozen: FrozenClustering) -> Affine:
    """`frozen.metric`, for features as the network gives them."""
    blocks = _frozen_blocks(frozen)
    return Affine(blocks.mean(axis=0), column_scales(blocks)[:, None] * frozen.metric.matrix)


def _joint_metric(frozen: FrozenClustering, trained: Points) -> Affine:
    frozen_metric = _frozen_metric(frozen)
    centred = trained - trained.mean(axis=0)
    matrix = block_diag(
        frozen_metric.matrix * _scale_to_unit(frozen.metric(frozen.features)),
        principal_axes(centred, COMPONENTS) * TRAINED_WEIGHT * _scale_to_unit(centred),
    )
    return Affine(np.concatenate([frozen_metric.mean, trained.mean(axis=0)]), matrix)


def _weights(frozen: FrozenClustering, metric: Affine, fit: Discriminant) -> ReadoutWeights:
    """Both maps as one. The metric's points are centred, so the discriminant's mean is zero."""
    frozen_width = frozen.metric.matrix.shape[1]
    return ReadoutWeights(
        np.array(frozen.sample.columns(frozen.middle_blocks)),
        *metric.then(fit.projection.matrix),
        biases=fit.biases,
        frozen_axes=np.linalg.inv(fit.projection.matrix)[:, :frozen_width],
        chance_real=frozen.chance_real(fit.clusters, len(fit.means)),
    )


def _with_lost_clusters(after: Labels, before: Labels, count: int) -> Labels:
    """Labels feed only the old classes, which may swallow a small new one. It is given back."""
    is_lost = np.bincount(after, minlength=count) < LOST * np.bincount(before, minlength=count)
    return np.where(is_lost[before], before, after)


def _did_harm(frozen: FrozenClustering, before: Labels, after: Labels) -> bool:
    """Whether training lost more of the held-out images than it won, beyond chance."""
    held_out = frozen.sample.held_out
    rows = np.flatnonzero(held_out >= 0)
    rows = rows[np.unique(frozen.groups[rows], return_index=True)[1]]  # a group counts once
    was_right = before[rows] == held_out[rows]
    is_right = after[rows] == held_out[rows]
    lost = int((was_right & ~is_right).sum())
    won = int((is_right & ~was_right).sum())
    return lost > won and binomtest(lost, lost + won, alternative="greater").pvalue < SIGNIFICANCE


def _scale_to_unit(points: Points) -> float:
    """The factor that gives the points a mean squared length of 1; 0 if they have none."""
    length = float(np.sqrt(np.square(points).sum(axis=1).mean()))
    return 1 / length if length > 1e-6 else 0.0
