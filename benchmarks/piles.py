"""Harder versions of an image set with even classes, made by leaving images out."""

import numpy as np

PILES = {
    "whole": "every image",
    "tail10": "the largest class is 10 times the smallest",
    "tail50": "the largest class is 50 times the smallest",
    "hidden-tail10": "as tail10 in the pile, but the labelled classes stay even",
    "tenth-new": "a tenth of the pile is of new classes",
    "no-new": "the pile has old classes only",
    "old-missing": "two old classes in five are missing from the pile",
}


def chosen_rows(pile: str, classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The rows that stay. `classes` holds every image's true class, with the old ones first."""
    random, old, labelled = np.random.default_rng(0), labels.max() + 1, labels >= 0
    if pile == "old-missing":
        return np.flatnonzero(labelled | (classes >= 0.4 * old))
    sizes = np.bincount(classes).astype(float)
    if "tail" in pile:  # old and new classes are both spread along the tail
        ratio = float(pile.partition("tail")[2])
        sizes *= ratio ** -random.permutation(np.linspace(0, 1, len(sizes)))
    elif pile == "tenth-new":  # half of the old classes' images are in the pile
        sizes[old:] *= sizes[:old].sum() / 2 / 9 / sizes[old:].sum()
    elif pile == "no-new":
        sizes[old:] = 0
    stays = labelled & pile.startswith("hidden")
    for number, size in enumerate(np.ceil(sizes).astype(int)):
        stays[random.permutation(np.flatnonzero(classes == number))[:size]] = True
    return np.flatnonzero(stays)
