"""Draw many different piles from one image set's cached features."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from sklearn.utils.extmath import randomized_svd

from newkind.features.vectors import Groups, Labels, Points, column_scales

LABELLED, PILE, TEST = range(3)  # the values of `parts` in a file of features
COMPONENTS = 384  # the method's own first step keeps as many
FEWEST_LABELS, MOST_LABELS = 5, 24  # a class
PILE_SIZES = (200, 500, 1000, 2000, 2000)  # at most
NEW_SHARES = (1.0, 1.0, 0.5, 0.25)  # of a new class's images that are kept
SIZE_SPREADS = (0.0, 0.7)  # of the logarithm of a random factor on each class's size


@dataclass(frozen=True)
class Images:
    """Features with their true classes. Only scoring and drawing read `truth`."""

    features: Points
    truth: Labels  # the old classes come first
    labels: Labels  # -1 in the pile
    groups: Groups

    @property
    def old_classes(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def classes(self) -> int:
        return int(self.truth.max()) + 1


def load(file: Path) -> tuple[Images, Images]:
    """The set as it is published, and its test images.

    The middle blocks and the principal components are chosen once, and serve every redrawn pile.
    """
    stored = np.load(file)
    parts, classes, blocks = stored["parts"], stored["classes"].tolist(), stored["blocks"]
    old = sorted({name for name, part in zip(classes, parts, strict=True) if part == LABELLED})
    names = old + sorted(set(classes) - set(old))
    truth = np.array([names.index(name) for name in classes])
    labels = np.where(parts == LABELLED, truth, -1)
    groups = bursts(stored["paths"].tolist(), parts)

    features = blocks[:, stored["chosen_columns"]].reshape(len(labels), -1)
    seen = parts != TEST
    features = (features - features[seen].mean(axis=0)) * column_scales(features[seen])
    if features.shape[1] > COMPONENTS:
        features = (
            features @ randomized_svd(features[seen], COMPONENTS, n_iter=2, random_state=0)[2].T
        )
    return (
        Images(features[seen], truth[seen], labels[seen], groups[seen]),
        Images(features[~seen], truth[~seen], labels[~seen], groups[~seen]),
    )


def bursts(paths: list[str], parts: np.ndarray) -> np.ndarray:
    """A folder is a burst, unless it is a class's own."""
    keys = []
    for path, part in zip(map(PurePosixPath, paths), parts, strict=True):
        in_burst = len(path.parts) > (2 if part == LABELLED else 1)
        keys.append(f"{part}/{path.parent if in_burst else path}")
    return np.unique(keys, return_inverse=True)[1]


def redraw(images: Images, seed: int, *, with_new: bool = True) -> Images:
    """Choose the old classes, their labels and the class sizes at random. Groups stay whole."""
    random = np.random.default_rng(seed)
    labels_a_class = int(random.integers(FEWEST_LABELS, MOST_LABELS + 1))
    pile_size = PILE_SIZES[seed % len(PILE_SIZES)]
    new_share = random.choice(NEW_SHARES) if with_new else 0.0
    spread = random.choice(SIZE_SPREADS)

    groups_of = {
        name: _shuffled_groups(images, name, random) for name in random.permutation(images.classes)
    }
    # A small pile has fewer classes, or most would have one or two images.
    class_count = min(images.classes, pile_size // 20)
    old_count = max(2, round(class_count * images.old_classes / images.classes))
    old = [name for name, groups in groups_of.items() if len(groups) >= 6][:old_count]
    new = [name for name in groups_of if name not in old][: class_count - old_count]

    labelled = []
    for name in old:
        groups = groups_of[name]
        enough = np.searchsorted(np.cumsum([len(rows) for rows in groups]), labels_a_class) + 1
        taken = int(np.clip(enough, 2, len(groups) // 2))
        labelled += groups[:taken]
        groups_of[name] = groups[taken:]

    shares = {name: min(1.0, random.lognormal(0, spread)) for name in old + new}
    shares |= {name: shares[name] * new_share for name in new}
    total = sum(shares[name] * sum(map(len, groups_of[name])) for name in shares)
    pile = []
    for name, share in shares.items():
        kept = round(share * min(1.0, pile_size / total) * len(groups_of[name]))
        pile += groups_of[name][:kept]

    rows = random.permutation(np.concatenate(labelled + pile))
    present = old + [name for name in new if name in images.truth[rows]]
    truth = np.array([present.index(name) for name in images.truth[rows]])
    labels = np.where(np.isin(rows, np.concatenate(labelled)), truth, -1)
    features = images.features[rows]
    return Images(features - features.mean(axis=0), truth, labels, images.groups[rows])


def _shuffled_groups(images: Images, name: int, random: np.random.Generator) -> list[np.ndarray]:
    rows = np.flatnonzero(images.truth == name)
    groups = random.permutation(np.unique(images.groups[rows]))
    return [rows[images.groups[rows] == group] for group in groups]
