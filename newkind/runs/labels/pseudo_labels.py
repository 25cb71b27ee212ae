"""How a cluster with no labels lives on in review: its typical members are its examples."""

import numpy as np

from newkind.features.vectors import Indices, Labels
from newkind.runs.labels.answers import Answers
from newkind.runs.labels.items import Items

EXAMPLES = 16  # of a cluster. Each member that a person confirms replaces one


def cluster_examples(items: Items, answers: Answers, of_prototype: Labels) -> dict[int, Indices]:
    """Prototype -> the undecided members that are pseudo-labelled with its class, typical first.

    A pseudo-label is always the cluster's own class, however many members have been moved out. So
    only naming, merging or dissolving a cluster hands it to another class.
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
        confirmed = int((is_example[members] & (answers.of_group[members] == own)).sum())
        undecided = members[is_open[members]]
        undecided = undecided[~np.isin(undecided, answers.rejected_items(own))]
        if confirmed < EXAMPLES and len(undecided):
            examples[prototype] = answers.one_each(undecided)[: EXAMPLES - confirmed]
    return examples
