"""All, Old and New accuracy on the standard benchmarks, in percent, as the two papers print it.

DeGCD: Guo, Song and Wang, Tables 2 and 3, which are also the source of the SimGCD and CiPR rows.
AMEND: Banerjee, Kallooriyakath and Biswas, Tables 2 and 3.
"""

from newkind.core.errors import UserError

Figures = tuple[float, float, float]

SETTING = "DINO ViT-B/16, the whole benchmark, the true number of classes"

PUBLISHED: dict[str, dict[str, Figures]] = {
    "cifar10": {
        "SimGCD": (97.1, 95.1, 98.1),
        "CiPR": (97.7, 97.5, 97.7),
        "AMEND": (96.8, 94.6, 97.8),
        "DeGCD on SimGCD": (97.6, 96.3, 98.3),
        "DeGCD on CiPR": (98.0, 97.6, 98.1),
    },
    "cifar100": {
        "SimGCD": (80.1, 81.2, 77.8),
        "CiPR": (81.5, 82.4, 79.7),
        "AMEND": (81.0, 79.9, 83.3),
        "DeGCD on SimGCD": (83.2, 83.3, 82.9),
        "DeGCD on CiPR": (83.0, 83.5, 80.8),
    },
    "imagenet100": {
        "SimGCD": (83.0, 93.1, 77.9),
        "CiPR": (80.5, 84.9, 78.3),
        "AMEND": (83.2, 92.9, 78.3),
        "DeGCD on SimGCD": (84.8, 94.7, 80.1),
        "DeGCD on CiPR": (83.0, 86.1, 80.9),
    },
    "cub": {
        "SimGCD": (60.3, 65.6, 57.7),
        "CiPR": (57.1, 58.7, 55.6),
        "AMEND": (64.9, 75.6, 59.6),
        "DeGCD on SimGCD": (64.2, 68.4, 62.1),
        "DeGCD on CiPR": (65.3, 70.9, 64.1),
    },
    "scars": {
        "SimGCD": (53.8, 71.9, 45.0),
        "CiPR": (47.0, 61.5, 40.1),
        "AMEND": (56.4, 73.3, 48.2),
        "DeGCD on SimGCD": (55.3, 75.2, 45.7),
        "DeGCD on CiPR": (51.4, 71.3, 41.8),
    },
    "aircraft": {
        "AMEND": (52.8, 61.8, 48.3),
    },
    "herbarium19": {
        "SimGCD": (43.0, 58.0, 35.1),
        "CiPR": (36.8, 45.4, 32.6),
        "AMEND": (44.2, 60.5, 35.4),
        "DeGCD on SimGCD": (45.9, 59.3, 37.4),
        "DeGCD on CiPR": (41.3, 47.5, 35.4),
    },
}


def published(benchmark: str) -> dict[str, Figures]:
    """Method -> All, Old and New."""
    if benchmark not in PUBLISHED:
        raise UserError(
            f"There are no published figures for {benchmark!r}. "
            f"Choose one of: {', '.join(PUBLISHED)}."
        )
    return PUBLISHED[benchmark]
