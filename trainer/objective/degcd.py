"""DeGCD (Guo, Song and Wang): three terms that keep new classes from overrunning the old."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from newkind.trainer.objective.simgcd import contrastive


def semantic_calibration(
    cosines: Tensor, neighbourhood: Tensor, *, temp: float, forward: bool
) -> Tensor:
    """KL between each prediction and its neighbours' mean prediction (Eq. 10). Both [2, B, K].

    The `forward` one is KL(neighbours || prediction), which `kl_div(prediction, target)` computes.
    """
    own = (cosines / temp).log_softmax(dim=-1)
    theirs = neighbourhood.detach().clamp_min(torch.finfo(cosines.dtype).tiny).log()
    if forward:
        return _kl_divergence(theirs, own)
    return _kl_divergence(own, theirs)


def _kl_divergence(log_p: Tensor, log_q: Tensor) -> Tensor:
    return (log_p.exp() * (log_p - log_q)).sum(dim=-1).mean()


def mixing_factor(*, beta: float, seed: int, step: int) -> float:
    """A draw from Gamma(beta, beta) (Eq. 11), the same on all ranks."""
    return float(np.random.default_rng([seed, step]).gamma(beta, 1 / beta))


def debiased_contrastive(
    cosines: Tensor,
    debiased_cosines: Tensor,
    *,
    alpha: float | Tensor,
    temp: float,
    on_logits: bool,
) -> Tensor:
    """InfoNCE between the two views' blended predictions (Eq. 11-13). Both [2, B, K].

    `on_logits` compares images, as printed, which also pushes images of one class apart.
    Otherwise classes are compared: each should have the same images in both views.
    """
    blended = alpha * cosines + (1 - alpha) * debiased_cosines
    if on_logits:
        return contrastive(blended, temp=temp)
    probabilities = (blended / temp).softmax(dim=-1)
    class_columns = F.normalize(probabilities.mT, dim=-1)  # [2, K, B]
    return contrastive(class_columns, temp=temp)


def alignment(
    debiased_cosines: Tensor, labels: Tensor | None, *, temp: float, threshold: float
) -> Tensor:
    """FixMatch on the debiased head (Eq. 14): learn the other view's confident prediction.

    Where `labels` [B] has a label, that takes the place of the pseudo-label.
    """
    logits = debiased_cosines / temp
    confidence, predicted = logits.detach().flip(0).softmax(dim=-1).max(dim=-1)
    targets = predicted.masked_fill(confidence < threshold, -1)
    if labels is not None:
        targets = torch.where(labels >= 0, labels, targets)
    losses = F.cross_entropy(
        logits.flatten(0, 1), targets.flatten(), ignore_index=-1, reduction="none"
    )
    return losses.mean()
