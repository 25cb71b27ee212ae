"""AMEND (Banerjee et al., 2024): neighbours as positives, and a margin between prototypes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from newkind.trainer.objective.simgcd import MASKED


def neighbour_contrastive(
    vectors: Tensor, neighbours: Tensor, expanded: Tensor, *, temp: float, expanded_weight: float
) -> Tensor:
    """Score each positive against itself and the batch's negatives (Eq. 1-3).

    Args:
        vectors: [2, B, P] unit projections of two views of B images.
        neighbours: [2, B, n, P] each view's nearest rows of the queue.
        expanded: [2, B, m, P] the nearest rows of those rows, duplicates kept.
    """
    flat = vectors.flatten(0, 1)
    image = torch.arange(vectors.shape[1], device=flat.device).repeat(2)
    logits = (flat @ flat.T / temp).masked_fill(image[:, None] == image, MASKED)
    # The nearest batch-mates are likely of the same class, so they are no negatives.
    likely_kin = logits.detach().topk(min(neighbours.shape[2], len(flat)), dim=-1).indices
    negatives = logits.scatter(1, likely_kin, MASKED).logsumexp(dim=-1).view(2, -1, 1)

    def loss(positives: Tensor) -> Tensor:
        return F.softplus(negatives - positives / temp).mean()

    def similarity(rows: Tensor) -> Tensor:
        return (vectors[:, :, None] @ rows.mT).squeeze(2)

    other_view = (vectors * vectors.flip(0)).sum(dim=-1, keepdim=True)
    near = torch.cat([other_view, similarity(neighbours)], dim=-1)
    return loss(near) + expanded_weight * loss(similarity(expanded))


def adaptive_margin(prototypes: Tensor) -> Tensor:
    """Push the unit prototypes [K, D] apart (Eq. 6-7).

    With d_mean as the mean squared distance, the distances cancel and leave the sum of
    ci . cj over i < j, which the square of the prototypes' sum gives in O(K D).
    """
    pairs = (prototypes.sum(dim=0).square().sum() - prototypes.square().sum()) / 2
    return pairs / len(prototypes)
