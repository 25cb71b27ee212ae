"""Labels that the other labels speak against.

A classifier that disagrees with a label is weak evidence, since it errs on hard items. A label is
suspect only if two different classifiers, fitted without it, find it less likely than a label
drawn at random. The more labels there are, the more right ones look odd by chance, so the stronger
the evidence must be.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from newkind.features.neighbours import knn
from newkind.features.self_training import USUAL_TEMPERATURE, held_out_scores, thinned
from newkind.features.temperature import fit_temperature
from newkind.features.vectors import Floats, Groups, Indices, Labels, Points

NEIGHBOURS = 3
FEW_LABELS = 60  # with n times as many, a label must be n times less likely than a random one
JUDGED = 1000  # labels that get the neighbours' opinion: the most doubted, and a sample as large
BANK = 6000  # about as many labels are searched for neighbours


class Suspects(NamedTuple):
    """The strongest evidence first."""

    indices: Indices
    suggested: Labels


def suspect_labels(points: Points, labels: Labels, groups: Groups) -> Suspects:
    """No label is judged by its own group, nor in a class of NEIGHBOURS groups or fewer."""
    classes, labels = np.unique(labels, return_inverse=True)
    class_groups = np.unique(np.stack([labels, groups]), axis=1)[0]
    judgeable = np.flatnonzero(np.bincount(class_groups)[labels] > NEIGHBOURS)
    if len(classes) < 2 or not len(judgeable):
        return Suspects(np.zeros(0, int), np.zeros(0, int))

    linear = held_out_scores(points, labels, len(classes), groups)
    doubt = linear[judgeable].max(axis=1) - linear[judgeable, labels[judgeable]]
    sample = thinned(judgeable, JUDGED)
    judged = np.union1d(sample, judgeable[np.argsort(-doubt)[:JUDGED]])
    scores = (linear[judged] + _neighbour_scores(points, labels, groups, judged)) / 2
    own = labels[judged]
    bar = np.log(min(1, FEW_LABELS / len(labels)) / (len(classes) - 1))

    # Wrong labels make the classifiers look unsure, so the second pass leaves the suspects out.
    is_suspect = np.zeros(len(judged), bool)
    for _ in range(2):
        calibrating = np.isin(judged, sample) & ~is_suspect
        temperature = fit_temperature(
            scores[calibrating], own[calibrating], prior=USUAL_TEMPERATURE
        )
        own_log_probability = log_softmax(scores / temperature, axis=1)[np.arange(len(own)), own]
        is_suspect = (own_log_probability < bar) & (scores.argmax(axis=1) != own)

    found = np.flatnonzero(is_suspect)
    found = found[np.argsort(own_log_probability[found], kind="stable")]
    return Suspects(judged[found], classes[scores[found].argmax(axis=1)])


def _neighbour_scores(points: Points, labels: Labels, groups: Groups, queries: Indices) -> Floats:
    """[queries, K] the mean cosine to each class's nearest labels outside the query's group."""
    count = labels.max() + 1
    query_points = points[queries]
    columns = []
    for label in range(count):
        bank = thinned(np.flatnonzero(labels == label), max(20, BANK // count))
        near = knn(query_points, points[bank], NEIGHBOURS, groups=(groups[queries], groups[bank]))
        outside = np.isfinite(near.similarities)
        total = near.similarities.sum(axis=1, where=outside)
        columns.append(total / np.maximum(outside.sum(axis=1), 1))
    return np.stack(columns, axis=1)
