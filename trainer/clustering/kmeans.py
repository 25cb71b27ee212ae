"""k-means on the unit sphere, plain and semi-supervised (Vaze et al., 2022).

It runs on the CPU whatever the input's device, so that a seed always gives the same centres.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from newkind.kernels import top_k

STARTS = 4
MAX_ITERATIONS = 50
TOLERANCE = 1e-4  # stop once an iteration removes less than this share of the cost
BLOCK_ROWS = 8192
BLOCK_SCORES = 1 << 24
MANY = 1000  # centres to seed. Past it, starts hardly differ and clusters are small
REACH = 32  # neighbours by which a candidate for one of so many centres is judged


def kmeans(
    features: Tensor, classes: int, *, seed: int, starts: int = STARTS
) -> tuple[Tensor, Tensor]:
    """Plain k-means: `semi_supervised_kmeans` with no labels."""
    labels = torch.full((len(features),), -1)
    return semi_supervised_kmeans(features, labels, classes, seed=seed, starts=starts)


@torch.no_grad()
def semi_supervised_kmeans(
    features: Tensor,
    labels: Tensor,
    classes: int,
    *,
    seed: int,
    starts: int = STARTS,
) -> tuple[Tensor, Tensor]:
    """Cluster all images, holding those with label c in cluster c.

    Args:
        features: [n, D], unit length.
        labels: [n], below `classes`; -1 for an unlabelled image. They may have gaps.
        starts: the best of this many runs is kept. In each, a centre starts at the mean of its
            labelled images or, if it has none, by greedy k-means++. One run is enough where none
            is left to seed, or `MANY` are.

    Returns:
        The centres, [classes, D] of unit length, and each image's cluster, [n].
    """
    device = features.device
    features, labels = features.float().cpu(), labels.long().cpu()
    known = labels >= 0
    anchors = cluster_sums(features[known], labels[known], classes)
    pile = features[~known]

    given = normalize(anchors, dim=1)
    free = int((~given.any(dim=1)).sum())

    generator = torch.Generator().manual_seed(seed)
    runs = (
        _lloyd(pile, anchors, _seed(pile if len(pile) else features, given, generator))
        for _ in range(starts if 0 < free <= MANY else 1)
    )
    centres, clusters, _ = max(runs, key=lambda run: run[2])
    assigned = labels.masked_scatter(~known, clusters)
    return centres.to(device), assigned.to(device)


def cluster_sums(points: Tensor, clusters: Tensor, classes: int) -> Tensor:
    return points.new_zeros(classes, points.shape[1]).index_add_(0, clusters, points)


def _seed(points: Tensor, given: Tensor, generator: torch.Generator) -> Tensor:
    """Fill the zero rows of `given` [K, D] by greedy k-means++ (Arthur and Vassilvitskii, 2007)."""
    centres = given.clone()
    placed = centres.any(dim=1)
    cost = torch.full((len(points),), 2.0)
    if placed.any():
        cost = 1 - _nearest(points, centres[placed])[0]
    free = (~placed).nonzero().flatten().tolist()
    near = top_k(points, points, min(REACH, len(points))) if len(free) > MANY else None
    trials = 2 + 2 * int(math.log(len(centres)))
    for row in free:
        odds = cost.clamp(min=1e-12)  # when every point is a centre already, any will do
        drawn = torch.multinomial(odds, trials, True, generator=generator)
        if near:  # only the most promising candidate is compared with every point
            cosines, neighbours = (part[drawn] for part in near)
            drawn = drawn[(cost[neighbours] + cosines - 1).relu().sum(dim=1).argmax(0, True)]
        candidates = points[drawn]
        costs = torch.minimum(cost, 1 - candidates @ points.T)
        best = costs.sum(dim=1).argmin()
        centres[row], cost = candidates[best], costs[best]
    return centres


def _lloyd(pile: Tensor, anchors: Tensor, centres: Tensor) -> tuple[Tensor, Tensor, float]:
    """Refine `centres`, to each of which `anchors` [K, D] adds its labelled images' sum.

    Returns:
        The centres, the pile's clusters, and the sum of every image's cosine to its centre.
    """
    fit, ceiling = -math.inf, len(pile) + float(anchors.norm(dim=1).sum())
    for _ in range(MAX_ITERATIONS):
        sums = anchors + cluster_sums(pile, _nearest(pile, centres)[1], len(centres))
        lengths = sums.norm(dim=1, keepdim=True)
        centres = torch.where(lengths > 0, sums / lengths, centres)  # an empty cluster stays put
        previous, fit = fit, float(lengths.double().sum())
        if fit - previous <= TOLERANCE * abs(ceiling - fit):
            break
    return centres, _nearest(pile, centres)[1], fit


def _nearest(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's highest cosine to a centre, and that centre."""
    blocks = points.split(min(BLOCK_ROWS, BLOCK_SCORES // len(centres)))
    best = [(block @ centres.T).max(dim=1) for block in blocks]
    return torch.cat([b.values for b in best]), torch.cat([b.indices for b in best])
