"""A tree of clusters by Ward's method, and the best way to cut it."""

from functools import cached_property

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from newkind.features.vectors import Floats, Indices, Points


class Tree:
    """Nodes 0 to n - 1 are the points. Row m of `children` joins two nodes into node n + m.

    Attributes:
        sizes: [nodes] the number of points under each node.
        order: [n] the points from left to right, so that those under a node lie together.
    """

    def __init__(self, merges: Floats) -> None:
        """`merges` is SciPy's linkage matrix."""
        self.points = len(merges) + 1
        self.children = merges[:, :2].astype(int)
        self.sizes = np.concatenate([np.ones(self.points, int), merges[:, 3].astype(int)])
        self.order = leaves_list(merges)

    @cached_property
    def starts(self) -> Indices:
        """[nodes] where each node's points begin in `order`."""
        starts = np.argsort(self.order).tolist()
        for left in self.children[:, 0].tolist():
            starts.append(starts[left])
        return np.array(starts)

    def members(self, node: int) -> Indices:
        return self.order[self.starts[node] : self.starts[node] + self.sizes[node]]

    def totals(self, values: Floats | Indices) -> Floats:
        """[n, ...] values of the points -> [nodes, ...] their sums under each node."""
        running = np.cumsum(values[self.order], axis=0, dtype=float)
        running = np.insert(running, 0, 0, axis=0)
        return running[self.starts + self.sizes] - running[self.starts]

    def best_branches(self, values: Floats) -> list[int]:
        """The nodes, none under another, whose `values` [nodes] add up to the most."""
        best = values.clip(0).tolist()
        for node, (left, right) in enumerate(self.children.tolist(), start=self.points):
            best[node] = max(best[node], best[left] + best[right])

        chosen = []
        waiting = [len(best) - 1]
        while waiting:
            node = waiting.pop()
            if best[node] == 0:
                continue
            if values[node] == best[node]:
                chosen.append(node)
            else:
                waiting.extend(self.children[node - self.points])
        return chosen


def ward_tree(points: Points) -> Tree:
    """Over two or more unit points."""
    distances = np.sqrt((2 - 2 * points @ points.T).clip(0))  # much faster than SciPy's pdist
    return Tree(linkage(squareform(distances, checks=False), "ward"))
