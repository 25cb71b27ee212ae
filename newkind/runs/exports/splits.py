"""Splitting items into train, validation and test: by class, and never through a group."""

from collections import Counter
from collections.abc import Container, Sequence
from typing import Literal

from scipy.cluster.hierarchy import DisjointSet

from newkind.core.boxes import split_name
from newkind.runs.assignments import Assignment

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")


def related_items(assignments: Sequence[Assignment]) -> list[list[Assignment]]:
    """The sets that must stay together: a group, the boxes of one image, and equal files."""
    sets = DisjointSet(range(len(assignments)))
    first_with: dict[tuple[object, ...], int] = {}
    for index, item in enumerate(assignments):
        path, box = split_name(item.path)
        ties: list[tuple[object, ...]] = [("group", item.round, item.group), ("file", item.digest)]
        if box:
            ties.append(("image", item.round, path))
        for tie in ties:
            sets.merge(index, first_with.setdefault(tie, index))
    return [[assignments[index] for index in sorted(members)] for members in sets.subsets()]


def split_by_class(
    related: Sequence[Sequence[Assignment]],
    *,
    exported: Container[int],
    validation: float,
    test: float,
) -> dict[int, Split]:
    """The split of each row. What is already set aside stays in the test set, and counts.

    The sets are drawn in the order of their files' hashes: at random, but the same every time.

    Args:
        exported: the rows that count towards the shares. The others only follow their sets.
        validation, test: the share of each class that is wanted there.
    """
    related = sorted(related, key=lambda members: min(item.digest for item in members))
    sizes = [Counter(i.label for i in members if i.row in exported) for members in related]
    splits: list[Split] = [
        "test" if any(item.set_aside for item in members) else "train" for members in related
    ]
    class_sizes: Counter[str] = Counter()
    held: dict[Split, Counter[str]] = {split: Counter() for split in SPLITS}
    for split, size in zip(splits, sizes, strict=True):
        class_sizes.update(size)
        held[split].update(size)

    shares: dict[Split, float] = {"test": test, "validation": validation}
    for target, share in shares.items():
        for index, size in enumerate(sizes):
            if splits[index] != "train" or not size:
                continue
            # An image may hold several classes. Its rarest one has the fewest other chances.
            rarest = min(size, key=lambda label: (class_sizes[label], label))
            comes_closer = held[target][rarest] + size[rarest] / 2 <= share * class_sizes[rarest]
            leaves_some = all(held["train"][label] > count for label, count in size.items())
            if comes_closer and leaves_some:
                splits[index] = target
                held[target].update(size)
                held["train"].subtract(size)
    return {i.row: split for members, split in zip(related, splits, strict=True) for i in members}
