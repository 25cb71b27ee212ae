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
    first, second = (theirs, own) if forward else (own, theirs)
    return (first.exp() * (first - second)).sum(dim=-1).mean()


def mixing_factor(*, beta: float, seed: int, step: int) -> float:
    """A draw from Gamma(beta, beta) (Eq. 11), the same on all ranks. Above 1 it would not mix."""
    return min(1.0, float(np.random.default_rng([seed, step]).gamma(beta, 1 / beta)))


def debiased_contrastive(
    cosines: Tensor, debiased_cosines: Tensor, *, alpha: float | Tensor, temp: float, by_class: bool
) -> Tensor:
    """InfoNCE between the views' blended predictions (Eq. 11-13). Both [2, B, K].

    `by_class`, it asks that each class has the same images in both views, and other classes others.
    """
    probs = ((alpha * cosines + (1 - alpha) * debiased_cosines) / temp).softmax(dim=-1)
    return contrastive(F.normalize(probs.mT, dim=-1) if by_class else probs, temp=temp)


def alignment(debiased_cosines: Tensor, labels: Tensor, *, temp: float, threshold: float) -> Tensor:
    """FixMatch on the debiased head (Eq. 14): the true label, or the other view's if it is sure."""
    logits = debiased_cosines / temp
    confidence, guess = logits.detach().flip(0).softmax(dim=-1).max(dim=-1)
    targets = torch.where(labels >= 0, labels, guess.masked_fill(confidence < threshold, -1))
    losses = F.cross_entropy(
        logits.flatten(0, 1), targets.flatten(), ignore_index=-1, reduction="none"
    )
    return losses.mean()
