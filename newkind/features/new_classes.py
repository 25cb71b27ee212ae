"""Which parts of the pile are new classes. docs/method.md explains each step.

The pile is clustered into a tree. Each branch gets a value: the points that it would put right as
a class of its own, less those that it would take from an old class. The branches with the highest
total value are the new classes, if other trees find them again.

A point is a pool here: the frames of a burst are one point.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from newkind.features.evidence import Evidence, EvidenceWeights
from newkind.features.tree import Tree, ward_tree
from newkind.features.vectors import Floats, Indices, Mask, Points, unit

MOST_SEARCHED = 5000  # the least familiar points; a tree takes memory in their number squared
STEADINESS = 8  # the shape of the Gamma noise on each dimension's weight, which varies the trees


@dataclass(frozen=True)
class Rules:
    """`benchmarks.redrawn` measures what each rule is worth."""

    weights: EvidenceWeights = field(default_factory=EvidenceWeights)
    least_link: float = 0.02  # the share of a part's neighbours that joins it to the next part
    least_images: int = 6
    trees: int = 7
    least_trees: int = 5  # that must find a class
    least_chance: float = 2 / 3  # that a class is new, once EM has settled its members


class NewClass(NamedTuple):
    members: Indices
    value: float


def find_new_classes(
    points: Points, images: Indices, evidence: Evidence, rules: Rules, seed: int
) -> list[NewClass]:
    """The most valuable first.

    Args:
        points: [n, D] unit length, labelled ones too.
        images: [n] how many images each point stands for.
    """
    searched = evidence.unfamiliar[:MOST_SEARCHED]
    if len(searched) < 2:
        return []
    place_in_tree = np.full(len(points), -1)
    place_in_tree[searched] = np.arange(len(searched))
    neighbours = place_in_tree[evidence.neighbours[searched]]

    random = np.random.default_rng(seed)
    found = []
    for _ in range(rules.trees):
        scales = np.sqrt(random.gamma(STEADINESS, size=points.shape[1]), dtype=np.float32)
        tree = ward_tree(unit(points[searched] * scales))
        totals = tree.totals(evidence.of_points[searched])
        chance_new = evidence.chance_new(totals, tree.sizes, rules.weights)

        share_right = _share_of_one_class(tree, neighbours, chance_new > 0.5, rules.least_link)
        values = tree.sizes * (chance_new * share_right - (1 - chance_new))
        values[tree.totals(images[searched]) < rules.least_images] = 0

        for node in tree.best_branches(values):
            found.append(NewClass(searched[tree.members(node)], values[node]))
    return _recurring(found, len(points), rules.least_trees)


def _share_of_one_class(tree: Tree, neighbours: Indices, wanted: Mask, least_link: float) -> Floats:
    """[nodes] a branch's cohesion, times the share of it that is in its largest linked part.

    Cohesion is the share of its points' nearest neighbours that a branch holds. A whole class holds
    nearly all, and a slice of one holds few. A neighbour of -1 is outside the tree.
    """
    positions = np.where(neighbours >= 0, tree.starts[neighbours], -1)

    def share_inside(source: int, target: int) -> float:
        nearest = positions[tree.members(source), : tree.sizes[source] - 1]
        start = tree.starts[target]
        return np.mean((nearest >= start) & (nearest < start + tree.sizes[target]))

    cohesion = np.zeros(len(tree.sizes))
    largest_part = tree.sizes.copy()
    for node in np.flatnonzero(wanted & (tree.sizes > 1)).tolist():
        cohesion[node] = share_inside(node, node)
        small, large = sorted(tree.children[node - tree.points], key=tree.sizes.__getitem__)
        # A few points are often each other's nearest, so their links say nothing.
        if tree.sizes[small] < neighbours.shape[1] / 2 or share_inside(small, large) >= least_link:
            largest_part[node] = largest_part[small] + largest_part[large]
        else:
            largest_part[node] = max(largest_part[small], largest_part[large])
    return cohesion * largest_part / tree.sizes


def _recurring(found: list[NewClass], points: int, least_trees: int) -> list[NewClass]:
    """The classes that enough of the trees find, with the points that most of those agree on."""
    membership = np.zeros((len(found), points), np.float32)
    for row, new in zip(membership, found, strict=True):
        row[new.members] = 1
    sizes = membership.sum(axis=1)
    shared = membership @ membership.T
    overlap = shared / (sizes[:, None] + sizes - shared)  # Jaccard
    same = overlap > 0.5

    classes = []
    free = np.ones(points, bool)
    for one in np.argsort(-(overlap * same).sum(axis=1), kind="stable"):
        versions = np.flatnonzero(same[one])
        members = membership[versions].mean(axis=0) >= 0.5
        if len(versions) >= least_trees and free[members].mean() > 0.5:
            value = float(np.mean([found[version].value for version in versions]))
            classes.append(NewClass(np.flatnonzero(members & free), value))
            free &= ~members
    return sorted(classes, key=lambda new: -new.value)
