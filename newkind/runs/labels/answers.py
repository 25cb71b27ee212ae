"""A person's labels and rejections, extended from each item to the rest of its group."""

import numpy as np
from scipy.sparse import csr_array

from newkind.features.vectors import Groups, Indices, Labels, Mask


class Answers:
    """A group is one piece of evidence, unless the answers on its items disagree.

    Attributes:
        divided: [N] whether they do. Each item of such a group is then a group of its own.
        groups: [N] numbers from 0.
        of_group: [N] the label of the item or of another in its group; otherwise -1.
        rejected: [N, K] sparse booleans: the class was rejected for an item of the group.
        examples: one labelled item of each group, without the test set.
        unlabelled: one item of each group that has no label, without the test set.
    """

    def __init__(self, groups: Groups, known: Labels, rejected: csr_array, set_aside: Mask) -> None:
        groups = _with_lone_items(groups, set_aside)
        self.divided = _disagreeing(groups, known, rejected)
        self.groups = _with_lone_items(groups, self.divided)
        self.of_group = _group_labels(self.groups, known)
        self.rejected = _group_rejections(self.groups, rejected)
        self._rejections = self.rejected.nonzero()
        self.examples = self.one_each(np.flatnonzero((known >= 0) & ~set_aside))
        self.unlabelled = self.one_each(np.flatnonzero((self.of_group < 0) & ~set_aside))

    def one_each(self, items: Indices) -> Indices:
        """The first of `items` in each group, in their order."""
        first = np.unique(self.groups[items], return_index=True)[1]
        return items[np.sort(first)]

    def rejected_items(self, label: int) -> Indices:
        items, classes = self._rejections
        return items[classes == label]


def _with_lone_items(groups: Groups, lone: Mask) -> Groups:
    if not lone.any():
        return groups
    unused = groups.max() + 1 + np.arange(len(groups))
    return np.unique(np.where(lone, unused, groups), return_inverse=True)[1]


def _disagreeing(groups: Groups, known: Labels, rejected: csr_array) -> Mask:
    """[N] whether the item's group has two labels, a label that was rejected, or no class left."""
    of_group = _group_labels(groups, known)
    other_label = np.flatnonzero((known >= 0) & (known != of_group))
    items, classes = rejected.nonzero()
    label_rejected = items[of_group[items] == classes]
    rejections = _group_rejections(groups, rejected).sum(axis=1)
    none_left = np.flatnonzero(rejections == rejected.shape[1])
    return np.isin(groups, groups[np.concatenate([other_label, label_rejected, none_left])])


def _group_labels(groups: Groups, known: Labels) -> Labels:
    labels = np.full(groups.max() + 1, -1)
    labels[groups[known >= 0]] = known[known >= 0]
    return labels[groups]


def _group_rejections(groups: Groups, rejected: csr_array) -> csr_array:
    items, classes = rejected.nonzero()
    shape = (groups.max() + 1, rejected.shape[1])
    by_group = csr_array((np.ones(len(items), bool), (groups[items], classes)), shape=shape)
    return by_group[groups]
