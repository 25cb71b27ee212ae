"""The number of classes, from frozen features and the labelled images alone."""

from torch import Tensor

from ..results import ClassCount
from .count_baseline import estimate_by_labelled_accuracy


def estimate_classes(features: Tensor, labels: Tensor, *, seed: int) -> ClassCount:
    return estimate_by_labelled_accuracy(features, labels, seed=seed)
