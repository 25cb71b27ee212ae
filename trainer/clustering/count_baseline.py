"""The number of classes as Vaze et al. (2022) estimate it, and DeGCD after them."""

from functools import cache

from scipy.optimize import minimize_scalar
from torch import Tensor

from newkind.runs.accuracy import matched
from newkind.runs.results import ClassCount
from newkind.trainer.clustering.kmeans import kmeans

MAX_CLASSES = 1000  # the authors' upper bound


def estimate_by_labelled_accuracy(features: Tensor, labels: Tensor, *, seed: int) -> ClassCount:
    """Search by Brent's method for the K at which plain k-means best sorts the labelled images.

    Args:
        features: [n, D], unit length.
        labels: [n]; -1 for an unlabelled image.
    """
    known = (labels >= 0).cpu().numpy()
    truth = labels.cpu().numpy()[known]
    old = len(set(truth.tolist()))
    curve: dict[int, float] = {}

    @cache
    def accuracy(count: int) -> float:
        clusters = kmeans(features, count, seed=seed, starts=1)[1].cpu().numpy()
        curve[count] = float(matched(truth, clusters[known]).mean())
        return curve[count]

    most = max(old + 1, min(max(MAX_CLASSES, 2 * old), len(features) // 2))
    minimize_scalar(
        lambda count: -accuracy(round(count)),
        bounds=(old, most),
        method="bounded",
        options={"xatol": 0.5},
    )
    return ClassCount(
        classes=max(sorted(curve), key=accuracy),
        score_name="k-means accuracy on the labelled images",
        curve=tuple(sorted(curve.items())),
    )
