import itertools

import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage, to_tree

from newkind.features.tree import ward_tree
from newkind.features.vectors import unit


def points(count, seed=0):
    return unit(np.random.default_rng(seed).normal(size=(count, 5)))


def test_members_and_totals_equal_scipys_tree():
    tree, values = ward_tree(points(40)), np.arange(40.0) ** 2
    for node in to_tree(linkage(points(40), "ward"), rd=True)[1]:
        assert sorted(tree.members(node.id)) == sorted(node.pre_order())
        assert tree.totals(values)[node.id] == values[node.pre_order()].sum()


@pytest.mark.parametrize("seed", range(5))
def test_the_best_branches_equal_those_of_trying_every_choice(seed):
    tree = ward_tree(points(6, seed))
    values = np.random.default_rng(seed).normal(size=11) * tree.sizes

    def apart(nodes):
        members = [point for node in nodes for point in tree.members(node)]
        return len(set(members)) == len(members)

    choices = (c for size in range(7) for c in itertools.combinations(range(11), size) if apart(c))
    assert set(tree.best_branches(values)) == set(max(choices, key=lambda c: values[list(c)].sum()))
