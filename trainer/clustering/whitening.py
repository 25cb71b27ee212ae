"""A metric in which k-means sees classes better, learnt from near neighbours alone."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from newkind.trainer.clustering.hierarchy import nearest_rows

NEIGHBOURS = 3
SHRINK = 0.5  # of the mean variance, added in every direction so that none is blown up


def whitened(features: Tensor) -> Tensor:
    """[n, D] on the CPU -> unit vectors, flattened along the directions in which neighbours differ.

    Neighbours are mostly of one class, so those directions stand for pose, light and background.
    """
    centred = features - features.mean(dim=0)
    neighbours = torch.from_numpy(nearest_rows(normalize(centred, dim=1).numpy(), NEIGHBOURS))
    differences = (centred[:, None] - centred[neighbours]).flatten(0, 1)
    variances, directions = torch.linalg.eigh(differences.T @ differences)
    scales = (variances / variances.mean().clamp_min(1e-12) + SHRINK).rsqrt()
    return normalize(centred @ (directions * scales), dim=1)
