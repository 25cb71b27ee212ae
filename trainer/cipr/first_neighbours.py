"""CiPR's clustering by first neighbours, held apart by labels (Hao et al., 2024).

An unlabelled node links to its nearest node, and a labelled one only along a chain of its own
class. Following the links from any node therefore ends in one chain at most, so different labels
never merge. The connected parts are the next level's nodes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from newkind.kernels import top_k

QUERY_ROWS = 4096


@dataclass(frozen=True)
class Level:
    members: Tensor  # [N] each image's node
    sums: Tensor  # [n, D] of each node's features
    labels: Tensor  # [n], -1 where a node has no labelled image

    @property
    def means(self) -> Tensor:
        return F.normalize(self.sums, dim=-1)

    def linked(self, targets: Tensor) -> "Level":
        """Join each node to its target, [n]."""
        count = len(targets)
        links = (np.arange(count), targets.cpu().numpy())
        graph = coo_array((np.ones(count), links), shape=(count, count))
        parts, part = connected_components(graph, directed=False)
        part = torch.from_numpy(part).to(targets)
        return Level(
            part[self.members],
            self.sums.new_zeros(parts, self.sums.shape[1]).index_add_(0, part, self.sums),
            self.labels.new_full((parts,), -1).scatter_reduce_(0, part, self.labels, "amax"),
        )


def levels(features: Tensor, labels: Tensor) -> Iterator[Level]:
    """From one node for each image, until nothing more can merge. features: [N, D], unit."""
    level = Level(torch.arange(len(features), device=features.device), features, labels)
    while True:
        yield level
        means = level.means
        targets = _nearest(means, torch.arange(len(means), device=means.device))[1]
        for label in level.labels[level.labels >= 0].unique():
            nodes = (level.labels == label).nonzero().flatten()
            targets[nodes] = nodes[_chains(means[nodes].cpu().numpy())]
        above = level.linked(targets)
        if len(above.sums) == len(level.sums):
            return
        level = above


def merged_down(hierarchy: list[Level], classes: int) -> Level:
    """Take the coarsest level with enough clusters, and merge closest pairs down to `classes`.

    Each label becomes one cluster first, because a model has one prototype for an old class.
    Fewer clusters come back only if there are too few images.
    """
    for candidate in reversed(hierarchy):
        level = _one_node_per_label(candidate)
        if len(level.sums) >= classes:
            break
    while len(level.sums) > classes:
        free = (level.labels < 0).nonzero().flatten()
        scores, nearest = _nearest(level.means, free)
        # Far from the goal, a tenth of the way is taken at once.
        closest = scores.topk(max(1, (len(level.sums) - classes) // 10)).indices
        targets = torch.arange(len(level.sums), device=free.device)
        targets[free[closest]] = nearest[closest]
        level = level.linked(targets)
    return level


def _nearest(means: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """The similarity and number of each of `nodes`' nearest other node, or itself if alone."""
    found = [top_k(means[block], means, 1, exclude=block) for block in nodes.split(QUERY_ROWS)]
    scores, rows = (torch.cat(part)[:, 0] for part in zip(*found, strict=True))
    return scores, torch.where(rows >= 0, rows, nodes)


def _chains(means: np.ndarray) -> Tensor:
    """Cut one class's n nodes into chains of ceil(sqrt(n)), each step to the nearest free node."""
    targets = np.arange(len(means))
    free = np.ones(len(means), bool)
    length = math.ceil(math.sqrt(len(means)))
    node = 0
    for taken in range(len(means)):
        if taken % length:
            targets[node] = np.where(free, means @ means[node], -np.inf).argmax()
            node = int(targets[node])
        else:
            node = int(free.argmax())
        free[node] = False
    return torch.from_numpy(targets)


def _one_node_per_label(level: Level) -> Level:
    targets = torch.arange(len(level.labels), device=level.labels.device)
    for label in level.labels[level.labels >= 0].unique():
        same = level.labels == label
        targets[same] = targets[same].min()
    return level.linked(targets)
