"""The number of classes, from frozen features and the labelled images alone.

All images are clustered into a tree without their labels. The labels then say two things: at
which height its clusters are what the user calls a class, and which clusters at that height hold
too few labelled images to be old. See docs/objective.md.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit
from scipy.stats import betabinom

from newkind.features.hierarchy import (
    NEIGHBOURS,
    Tree,
    grow_tree,
)
from newkind.features.neighbours import knn, knn_within
from newkind.features.vectors import unit

TREES = 16
MAX_NEW_CLASSES = 1500
HEIGHT_STEP = 0.05
SHARPNESS = 40  # a height whose fit is 1.7% under the best gets half its vote
SHRINK = 0.25  # labelled images' worth of the overall rate that is mixed into each class's
LEAK = 0.25  # a new class's cluster has this share of an old one's labelled images, by mistake
CONCENTRATION = 30  # the lower, the more the labelled share may vary between one class's clusters
DOUBT = 0.3  # clusters' worth of evidence for new classes that is put down to chance
LARGE = 4  # times an old class; a branch beyond it may be whole though the height would cut it
MIN_EVIDENCE = 4  # a log-likelihood ratio


class CountEstimate(NamedTuple):
    classes: int
    curve: tuple[tuple[int, float], ...] = ()  # (count, its fit to the labels), by count


class Census(NamedTuple):
    estimate: CountEstimate
    chances: np.ndarray  # [n] that each image lies in a new cluster


def take_census(
    features: np.ndarray, labels: np.ndarray, groups: np.ndarray, carried: np.ndarray, *, seed: int
) -> Census:
    """The number of distinct labels and carried clusters, plus that of the new classes.

    Args:
        features: [n, D]. The search for neighbours takes time in n squared.
        labels: [n]; -1 for an unlabelled image. They may have gaps.
        groups: [n]. Images of one group are not each other's neighbours.
        carried: [n] the earlier round's cluster, if it is one that has no labels; or -1.
    """
    classes = _without_gaps(labels)
    old = int(classes.max()) + 1 + len(np.unique(carried[carried >= 0]))
    if (classes >= 0).all():
        return Census(CountEstimate(classes=old, curve=()), np.zeros(len(classes)))
    points = unit(features - features.mean(axis=0))
    neighbours = knn_within(points, NEIGHBOURS, groups).indices
    labelling = _Labelling(points, neighbours, classes)

    random = np.random.default_rng(seed)
    finest = min(max(len(points) // 2, 2), 2 * old + MAX_NEW_CLASSES)
    tops = [grow_tree(points, neighbours, random).top(finest) for _ in range(TREES)]
    every = np.concatenate([tree.heights for _, tree in tops])
    heights = np.arange(every.max(), every.min() - HEIGHT_STEP, -HEIGHT_STEP)
    readings = [_read(*top, heights, labelling, _without_gaps(carried)) for top in tops]
    fit, new = (np.mean([reading[i] for reading in readings], axis=0) for i in (0, 1))
    votes = (fit / max(fit.max(), 1e-9)) ** SHARPNESS + 1e-12
    chances = [(votes @ r[2])[clusters] for r, (clusters, _) in zip(readings, tops, strict=True)]
    return Census(_vote(old + new, fit, votes), np.mean(chances, axis=0) / votes.sum())


def can_count(labels: np.ndarray) -> bool:
    """One label a class cannot say what a class is."""
    return bool((np.unique_counts(labels[labels >= 0]).counts > 1).any())


def _without_gaps(labels: np.ndarray) -> np.ndarray:
    return np.where(labels < 0, -1, np.searchsorted(np.unique(labels[labels >= 0]), labels))


class _Labelling:
    """How the labelled images lie among the rest.

    Attributes:
        rates: [n] each image's chance of being labelled, were it of the nearest old class. A
            class's rate is the labelled share of its labelled images' neighbours (after Elkan
            and Noto, 2008), so classes need not be equally common in the pile.
        in_pile: [C] whether unlabelled images count the class's images among their neighbours.
    """

    def __init__(self, points: np.ndarray, neighbours: np.ndarray, classes: np.ndarray) -> None:
        self.known = known = classes >= 0
        self.classes = classes[known]
        counts = np.bincount(self.classes)
        shares = known[neighbours[known]].mean(axis=1)
        overall = max(shares.mean(), known.mean())
        by_class = (np.bincount(self.classes, shares) + SHRINK * overall) / (counts + SHRINK)
        visits = np.bincount(classes[neighbours[~known]].ravel() + 1, minlength=len(counts) + 1)
        self.in_pile = visits[1:] > counts
        # A tiny class that the pile lacks has only strangers for neighbours: no guide to its rate.
        by_class = np.where(self.in_pile, by_class, np.maximum(by_class, overall))
        closest = knn(points, points[known], 1).indices
        self.rates = np.minimum(by_class, 0.95)[self.classes[closest[:, 0]]]


def _read(
    clusters: np.ndarray,
    tree: Tree,
    heights: np.ndarray,
    labelling: _Labelling,
    carried: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At each height of one tree: the fit, the new clusters' number, and each leaf's chance to be
    in one of them."""
    labelled = _members(tree, clusters[labelling.known], labelling.classes)
    sizes = tree.totals(np.bincount(clusters))
    rates = tree.totals(np.bincount(clusters, labelling.rates)) / sizes

    evidence = _evidence_of_new(labelled.sum(axis=1), sizes, rates)
    # However few its labels, a cluster that holds half of a class's is that class.
    evidence[((2 * labelled >= labelled[-1]) & labelling.in_pile).any(axis=1)] = -np.inf
    # The more branches there are, the more evidence chance alone gives one of them.
    beyond_doubt = evidence > max(MIN_EVIDENCE, np.log(sizes[-1] / NEIGHBOURS))
    cuts = tree.cuts(heights, beyond_doubt & _large_and_whole(tree, labelled, sizes)).astype(float)
    chances = _chances_of_new(cuts, evidence)
    # An earlier round's cluster claims the one that has most of its members. Two may claim one.
    earlier = _members(tree, clusters[carried >= 0], carried[carried >= 0])
    claimed = [
        chance[np.unique(cut[earlier[cut].argmax(axis=0)])].sum()
        for chance, cut in zip(chances, map(np.flatnonzero, cuts), strict=True)
    ]
    branches = _branches(tree, beyond_doubt) - earlier.shape[1]
    new = np.maximum(chances.sum(axis=1) - claimed, branches)
    of_leaves = tree.inherited(chances.T + beyond_doubt[:, None]).T.clip(max=1)
    return _fit(cuts, labelled, sizes), new, of_leaves


def _members(tree: Tree, leaves: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """[nodes, C] how many images of each class lie under each node."""
    counts = np.zeros((len(tree.merges) + 1, classes.max(initial=-1) + 1))
    np.add.at(counts, (leaves, classes), 1)
    return tree.totals(counts)


def _large_and_whole(tree: Tree, labelled: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[nodes] whether a branch is far larger than old classes, yet about as hard to split as one.

    A large class closes higher in the tree, so the old ones' height would cut it in pieces of
    their size. The normalised cut (Shi and Malik, 2000) between a branch's parts ignores size.
    """
    cut = sizes * np.exp(-tree.born)
    old = (np.square(labelled) / sizes[:, None]).argmax(axis=0)  # the branch most like each class
    loose = np.quantile(cut[old], 0.1, method="lower")
    return (sizes > LARGE * np.median(sizes[old])) & (cut >= loose / 2)


def _fit(cuts: np.ndarray, labelled: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[H] the Fowlkes-Mallows index of each old class, averaged over the labelled images.

    It falls when a class is split, and when its cluster takes in any other images. Counting the
    unlabelled ones there is what shows a new class merging into an old one.

    Args:
        cuts: [H, nodes] of 0 and 1.
        labelled: [nodes, C] labelled images of each class; the last node is the root.
        sizes: [nodes] all images.
    """
    labelled = labelled[:, labelled[-1] > 1]
    counts = labelled[-1]
    together = cuts @ (labelled * (labelled - 1))
    company = cuts @ (labelled * (sizes[:, None] - 1))
    index = together / np.sqrt(counts * (counts - 1) * np.maximum(company, 1))
    return index @ counts / counts.sum()


def _evidence_of_new(labelled: np.ndarray, sizes: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """The log-likelihood ratio, new against old, of each cluster's number of labelled images."""
    if_new, if_old = (
        betabinom.logpmf(labelled, sizes, CONCENTRATION * s, CONCENTRATION * (1 / rates - s))
        for s in (LEAK, 1)
    )
    return if_new - if_old


def _chances_of_new(cuts: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """[H, nodes] the chance that each cluster is new.

    The share of new clusters is itself fitted, by EM. Where chance explains every thinly labelled
    cluster, it falls to zero.
    """
    height, node = cuts.nonzero()
    clusters, cuts = cuts.sum(axis=1), cuts.copy()
    new = clusters / 2
    for _ in range(30):
        prior = logit(np.clip((new - DOUBT) / clusters, 1e-6, 0.99))
        cuts[height, node] = chances = expit(evidence[node] + prior[height])
        new = np.bincount(height, chances)
    return cuts


def _branches(tree: Tree, marked: np.ndarray) -> int:
    """The number of marked nodes with no marked node above them.

    No one height suits classes of very unequal size: where a large old class is whole, it has
    swallowed small new ones. They still show as branches, at whatever height.
    """
    counts = marked.astype(int).tolist()
    for node, (left, right) in enumerate(tree.merges.tolist(), start=len(tree.merges) + 1):
        counts[node] = counts[node] or counts[left] + counts[right]
    return counts[-1]


def _vote(counts: np.ndarray, fit: np.ndarray, votes: np.ndarray) -> CountEstimate:
    """The median of the heights' counts, weighted by fit.

    The heights are evenly spaced, so among equal fits a clustering that lasts long wins.
    """
    order = np.argsort(counts, kind="stable")
    votes = np.cumsum(votes[order])
    chosen = round(counts[order[np.searchsorted(votes, votes[-1] / 2)]])
    curve: dict[int, float] = {}
    for count, score in zip(counts.round().astype(int).tolist(), fit.tolist(), strict=True):
        if count <= 3 * chosen:
            curve[count] = max(curve.get(count, 0), round(score, 4))
    return CountEstimate(classes=chosen, curve=tuple(sorted(curve.items())))
