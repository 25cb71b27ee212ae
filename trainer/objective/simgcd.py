"""SimGCD (Wen et al., 2023), the base of both papers. Equation numbers are DeGCD's.

Inputs are float32 and hold two views of B images. A label of -1 marks an unlabelled image.
Masks stand in for selections, so no term makes the host wait for a GPU.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

# Stands for minus infinity, which would make the gradient NaN where a whole row is masked.
MASKED = -1e9


def distillation(cosines: Tensor, *, student_temp: float, teacher_temp: float | Tensor) -> Tensor:
    """Teach each view the other's sharpened prediction (Eq. 4). cosines: [2, B, K]."""
    targets = (cosines.detach().flip(0) / teacher_temp).softmax(dim=-1)
    return -(targets * (cosines / student_temp).log_softmax(dim=-1)).sum(dim=-1).mean()


def mean_prediction(cosines: Tensor, weights: Tensor, *, temp: float) -> Tensor:
    """The batch's mean class probabilities, [K], with weights [B] for the images."""
    return (weights / weights.sum()) @ (cosines / temp).softmax(dim=-1).mean(dim=0)


def negative_entropy(batch_mean: Tensor, running_mean: Tensor, prior: Tensor) -> Tensor:
    """Keep every class in use (Eq. 4). All are distributions over the K classes.

    With the batch's own mean as the running one and a uniform prior, the value and the
    gradient are those of -H(batch_mean). Another prior moves the optimum to that prior.
    """
    tiny = torch.finfo(batch_mean.dtype).tiny
    excess = running_mean.detach().clamp_min(tiny).log() - prior.log()
    return (batch_mean * excess).sum() - math.log(len(prior))


def cross_entropy(cosines: Tensor, labels: Tensor, *, temp: float) -> Tensor:
    """Classify the labelled images (Eq. 5). cosines: [2, B, K]; labels: [B]."""
    targets = labels.repeat(2)
    total = F.cross_entropy(cosines.flatten(0, 1) / temp, targets, ignore_index=-1, reduction="sum")
    return total / (targets >= 0).sum().clamp_min(1)


def contrastive(vectors: Tensor, *, temp: float) -> Tensor:
    """InfoNCE: pick an image's other view out of the batch (Eq. 2). vectors: [2, B, P]."""
    flat = vectors.flatten(0, 1)
    index = torch.arange(len(flat), device=flat.device)
    logits = (flat @ flat.T / temp).masked_fill(index[:, None] == index, MASKED)
    return F.cross_entropy(logits, index.roll(vectors.shape[1]))


def supervised_contrastive(vectors: Tensor, labels: Tensor, *, temp: float) -> Tensor:
    """Among labelled images, pull each view to the others of its class (Eq. 1)."""
    flat = vectors.flatten(0, 1)
    labels = labels.repeat(2)
    known = labels >= 0
    others = known[:, None] & known & ~torch.eye(len(flat), dtype=torch.bool, device=flat.device)
    positives = others & (labels[:, None] == labels)
    log_probs = (flat @ flat.T / temp).masked_fill(~others, MASKED).log_softmax(dim=-1)
    per_view = -(log_probs * positives).sum(dim=-1) / positives.sum(dim=-1).clamp_min(1)
    return per_view.sum() / known.sum().clamp_min(1)
