"""How a cluster with no labels lives on in review: its typical members are its examples."""

from collections.abc import Sequence

import numpy as np

from newkind.core.card import Cluster
from newkind.features.discrepancy import discrepancy
from newkind.features.vectors import Indices, Labels, unit
from newkind.runs.labels.answers import Answers
from newkind.runs.labels.items import Items
from newkind.runs.labels.space import Space
from newkind.runs.names import is_unnamed

EXAMPLES = 16  # of a cluster. Each member that a person confirms replaces one
FAIR_SAMPLE = 0.1  # the largest discrepancy at which some members speak for their whole cluster
CORE = 2  # the most typical members. The queue asks about them first
FAIR_CORE = 0.3  # the largest discrepancy if those are among them


def cluster_examples(
    items: Items, space: Space, answers: Answers, classes: Sequence[Cluster], of_prototype: Labels
) -> dict[int, Indices]:
    """Prototype -> the members that are pseudo-labelled with its class, most typical first.

    A pseudo-label is always the cluster's own class, so no decision can give a cluster a name.
    An unnamed cluster has none left once a fair sample of it has been put in other classes.
    """
    is_example = np.zeros(len(items), bool)
    is_example[answers.examples] = True
    is_open = np.isin(answers.groups, answers.groups[answers.unlabelled])

    examples = {}
    for members in items.members:
        prototype = int(items.nearest[members[0]])
        own = int(of_prototype[prototype])
        if own < 0 or prototype in items.labelled_prototypes:
            continue
        answered = members[is_example[members]]
        confirmed = int((answers.of_group[answered] == own).sum())
        undecided = members[is_open[members]]
        undecided = undecided[~np.isin(undecided, answers.rejected_items(own))]
        if is_unnamed(classes[own]) and not confirmed:
            moved = answered[items.is_typical[answered]]
            core = answers.one_each(members)[:CORE]
            core_moved = (answers.of_group[core] >= 0).all()
            if _speak_for(space, moved, undecided, FAIR_CORE if core_moved else FAIR_SAMPLE):
                continue
        if confirmed < EXAMPLES and len(undecided):
            examples[prototype] = answers.one_each(undecided)[: EXAMPLES - confirmed]
    return examples


def _speak_for(space: Space, moved: Indices, rest: Indices, limit: float) -> bool:
    """One item never does. Nor do items that are more like each other than like the rest."""
    if len(moved) < 2:
        return False
    if len(rest) < 2:
        return True
    return discrepancy(unit(space.own[moved]), unit(space.own[rest])) < limit
