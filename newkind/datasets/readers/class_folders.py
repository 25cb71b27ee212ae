"""A folder for each class, which may lie inside a folder for each split."""

import re
from collections.abc import Sequence

from newkind.core.errors import UserError
from newkind.datasets.readers.entries import Reading
from newkind.datasets.readers.labels import SPLIT, is_no_label

_SPLIT_WORD = re.compile(r"(?i)(?<![a-z])(train|val|test|fold[ _-]?\d+)(ing|id|idation)?(?![a-z])")


def labels_of(paths: Sequence[str], root: str, reading: Reading) -> list[str | None]:
    """Each image's class folder. Empty in a split that has no classes; None outside any folder."""
    folders = [path.split("/")[:-1] for path in paths]
    tops = {parts[0] for parts in folders if parts}
    # As Kaggle and Roboflow archives unpack: one folder around the splits.
    if len(tops) == 1 and not tops & set(reading.classes) and not SPLIT.fullmatch(min(tops)):
        inner = {parts[1] for parts in folders if len(parts) > 2}
        if inner and all(map(SPLIT.fullmatch, inner)):
            return labels_of([path.partition("/")[2] for path in paths], root, reading)
    splits = _splits(folders, tops, root, reading)

    def label(parts: list[str]) -> str | None:
        if not parts or parts[0] not in splits:
            return parts[0] if parts else None
        return parts[1] if len(parts) > 1 else ""

    return list(map(label, folders))


def doubts(images: Sequence[tuple[str, str]]) -> list[str]:
    """Notes for folders that may be one level above the classes, from each path and its label."""
    inner: dict[str, set[str]] = {label: set() for _, label in images}
    for path, label in images:
        if (parts := path.split("/"))[0] == label and len(parts) > 2:
            inner[label].add(parts[1])
    first, *rest = inner
    if len(inner[first]) < 2 or any(inner[label] != inner[first] for label in rest):
        return []
    if not rest:
        return [
            f"The only class is {first!r}. If its {len(inner[first])} subfolders are the classes, "
            "give that folder as --labelled."
        ]
    return [
        f"Every class has the same subfolders, such as {min(inner[first])!r}. If those are the "
        "classes, give a path,label table."
    ]


def _splits(folders: list[list[str]], tops: set[str], root: str, reading: Reading) -> set[str]:
    named = {top for top in tops if SPLIT.fullmatch(top) and top not in reading.classes}
    others = {top for top in tops - named if not is_no_label(top, reading)}
    nested = {parts[0] for parts in folders if len(parts) > 1}
    # seg_train and seg_test, but not steam_train and freight_train
    words = {top: _SPLIT_WORD.search(top) for top in others | named}
    kinds = {word and word[1].lower() for word in words.values()}
    if len(kinds) > 1 and None not in kinds and nested and not tops & set(reading.classes):
        return others | named
    if not named & nested:
        return set()  # `train` beside `bus`, each with its own images
    if not others:
        return named
    flat = {parts[0] for parts in folders if len(parts) == 1}
    inside = {parts[1] for parts in folders if len(parts) > 1 and parts[0] in named}
    if len(named) == 1 and not inside & others and (named <= flat or others <= nested):
        return set()  # laid out as the other classes are
    split = min(named & nested)
    raise UserError(
        f"In {root}, {split!r} looks like a split with classes inside, but lies beside "
        f"{min(others)!r}. Give the split's own folder, or move the other away. If {split!r} is "
        f"a class, add --class={split}."
    )
