"""A tree of clusters over a graph of nearest neighbours.

Clusters merge in the order of the weight between them over the product of their degrees (Paris:
Bonald et al., 2018). Unlike k-means, that follows a class of any shape.
"""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist

from newkind.features.vectors import unit

NEIGHBOURS = 12
CROWD = 400  # points that may have one neighbour in common
STEADINESS = 4  # the shape of the Gamma noise on the edges' weights
GAP = 2.0  # in height, between the last merge along an edge and the first along none


@dataclass(frozen=True)
class Tree:
    """Nodes 0 to n - 1 are the points. Row m of `merges` joins two nodes into node n + m."""

    merges: np.ndarray  # [n - 1, 2]
    heights: np.ndarray  # [n - 1], rising: minus the logarithm of each merge's strength

    def top(self, count: int) -> tuple[np.ndarray, "Tree"]:
        """Cut into `count` clusters: each point's cluster, and the tree over those clusters."""
        points = len(self.merges) + 1
        below, first_above = points - count, 2 * points - count
        root = np.arange(first_above)
        for merge in range(below - 1, -1, -1):
            root[self.merges[merge]] = root[points + merge]
        roots, clusters = np.unique(root[:points], return_inverse=True)
        nodes = np.concatenate([roots, np.arange(first_above, 2 * points - 1)])
        return clusters, Tree(np.searchsorted(nodes, self.merges[below:]), self.heights[below:])

    def totals(self, values: np.ndarray) -> np.ndarray:
        """[n, ...] values of the points -> [2n - 1, ...] their sums under each node."""
        totals = np.concatenate([values, np.zeros_like(values[1:])])
        for node, (left, right) in enumerate(self.merges.tolist(), start=len(values)):
            totals[node] = totals[left] + totals[right]
        return totals

    def inherited(self, values: np.ndarray) -> np.ndarray:
        """[2n - 1, ...] values of the nodes -> [n, ...] their sums above and at each point."""
        values, points = values.copy(), len(self.merges) + 1
        for merge in range(len(self.merges) - 1, -1, -1):
            values[self.merges[merge]] += values[points + merge]
        return values[:points]

    @property
    def born(self) -> np.ndarray:
        """[2n - 1] the height at which each node is made."""
        return np.concatenate([np.full(len(self.merges) + 1, -np.inf), self.heights])

    def cuts(self, heights: np.ndarray, whole: np.ndarray) -> np.ndarray:
        """[H, 2n - 1] whether each node is a cluster once the merges up to each height are made.

        The nodes that `whole` marks are never cut.
        """
        whole, points = whole.copy(), len(self.merges) + 1
        for merge in range(len(self.merges) - 1, -1, -1):
            whole[self.merges[merge]] |= whole[points + merge]
        born, merged = np.where(whole, -np.inf, self.born), np.full(len(whole), np.inf)
        merged[self.merges] = born[points:, None]
        return (born <= heights[:, None]) & (heights[:, None] < merged)


def grow_tree(points: np.ndarray, neighbours: np.ndarray, random: np.random.Generator) -> Tree:
    """One tree over [n, D] unit vectors. The edges are shaken, so each call gives another."""
    merges, heights, parts, nodes = _agglomerate(_graph(neighbours, random))
    if len(nodes) == 1:
        return Tree(merges, heights)
    # No edge joins the graph's separate parts, so they go on merging by their means' distances.
    steps = linkage(pdist(unit(_membership(parts) @ points)), "average")
    nodes = np.concatenate([nodes, len(points) + len(merges) + np.arange(len(steps))])
    distances = np.log(steps[:, 2] + 1e-3)
    return Tree(
        np.concatenate([merges, nodes[steps[:, :2].astype(int)]]),
        np.concatenate([heights, heights[-1] + GAP + 2 * (distances - distances[0])]),
    )


def _graph(neighbours: np.ndarray, random: np.random.Generator) -> csr_array:
    count, k = neighbours.shape
    weights = random.gamma(STEADINESS, size=(count, k)) / np.sqrt(np.arange(1, k + 1))
    edges = (np.repeat(np.arange(count), k), neighbours.ravel())
    graph = csr_array((weights.ravel(), _without_hubs(*edges, random)), shape=(count, count))
    return graph + graph.T


def _without_hubs(
    sources: np.ndarray, targets: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Where too many edges end at one point, the later ones go to an earlier one's source.

    Thousands of copies, or of empty frames, all have the same few neighbours. Each of those would
    grow a cluster of its own, by one point a round. Linked to each other, they make one, quickly.
    """
    order = np.argsort(targets, kind="stable")
    first = np.searchsorted(targets[order], targets[order])
    late = np.flatnonzero(np.arange(len(order)) - first >= CROWD)
    targets = targets.copy()
    targets[order[late]] = sources[order[random.integers(first[late], late)]]
    return sources, targets


def _agglomerate(graph: csr_array) -> tuple[np.ndarray, ...]:
    """Merge along the edges until none is left.

    A merge never brings two other clusters closer, so all pairs that prefer each other can merge
    at once, and be put in order afterwards.

    Returns:
        The merges in order, their heights, each row's connected part, and each part's node.
    """
    first_node = graph.shape[0]
    degrees, parts, nodes = graph.sum(axis=1), np.arange(first_node), np.arange(first_node)
    pairs, strengths, made = [], [], first_node
    weakest = np.full(len(nodes), np.inf)  # keeps rounding from putting a merge before its parts
    while graph.nnz:
        left, right, strength = _mutual_best(graph, degrees)
        pairs.append(np.stack([nodes[left], nodes[right]], axis=1))
        weakest[left] = np.minimum.reduce([strength, weakest[left], weakest[right]])
        strengths.append(weakest[left])
        nodes[left] = np.arange(made, made := made + len(left))

        kept = np.ones(len(nodes), bool)
        kept[right] = False
        joined = np.cumsum(kept) - 1
        joined[right] = joined[left]
        join = _membership(joined)
        graph = join @ graph @ join.T
        graph.data[_row_of_each_edge(graph) == graph.indices] = 0
        graph.eliminate_zeros()
        degrees, parts, nodes, weakest = join @ degrees, joined[parts], nodes[kept], weakest[kept]

    heights = -np.log(np.concatenate(strengths))
    order = np.argsort(heights, kind="stable")
    renumbered = np.concatenate([np.arange(first_node), first_node + np.argsort(order)])
    return renumbered[np.concatenate(pairs)[order]], heights[order], parts, renumbered[nodes]


def _mutual_best(graph: csr_array, degrees: np.ndarray) -> tuple[np.ndarray, ...]:
    """Left rows, right rows and strengths of the edges that are the strongest at both ends."""
    rows, columns = _row_of_each_edge(graph), graph.indices
    rows, columns, weights = (of[rows < columns] for of in (rows, columns, graph.data))
    strengths = weights / (degrees[rows] * degrees[columns])
    ranks = np.empty(len(strengths), int)  # unlike strengths, they cannot tie
    ranks[np.argsort(strengths, kind="stable")] = np.arange(len(strengths))
    best = np.zeros(len(degrees), int)
    np.maximum.at(best, rows, ranks)
    np.maximum.at(best, columns, ranks)
    mutual = (ranks == best[rows]) & (ranks == best[columns])
    return rows[mutual], columns[mutual], strengths[mutual]


def _row_of_each_edge(graph: csr_array) -> np.ndarray:
    return np.repeat(np.arange(graph.shape[0]), np.diff(graph.indptr))


def _membership(groups: np.ndarray) -> csr_array:
    """[groups, n], one where an item is in a group."""
    return csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
