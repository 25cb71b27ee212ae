"""A folder for each class.

An image's folders are read from the outside in. First come folders that are not classes: splits
such as `train`, and one wrapper such as `images`. The next folder is the class. Folders below it
are bursts, dates or cameras. Where those may be classes instead, --class-depth must decide.
"""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

from newkind.core.errors import UserError
from newkind.datasets.problems import Cause
from newkind.datasets.readers.entries import Entry, Reading
from newkind.datasets.readers.folder import ROLE_FOLDER, Folder, Found
from newkind.datasets.readers.labels import SPLIT, SPLIT_WORD, is_no_label
from newkind.datasets.sources import Source

Folders = tuple[str, ...]  # those that an image lies in, from the outside in

# Names that say when, where or in which batch images were taken.
_OCCASION = re.compile(
    r"""
      [\W\d_]+ | (19|20)\d\d([\W_].*)? | \d{8}.* | (?=.*\d)[0-9a-f-]{8,}   # numbers, dates, ids
    | dcim | \d{3}[a-z_]{5}                                               # a camera's own folders
    | (burst|seq|sequence|clip|video|vid|track|event|session|visit|batch|run|day|week|cam|camera
       |site|station|trap|location|deployment|patient|case|slide|scan|plate|well|sample|part)
      ([\W_]*\d.* | [\W_]*[a-z] | (?<=cam|era|ite|ion|rap)[\W_].*)
    | (jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?
       |oct(ober)?|nov(ember)?|dec(ember)?)([\W_]*\d+)?
    """,
    re.IGNORECASE | re.VERBOSE,
)
_NAMES_SHOWN = 4


def top_classes(folder: Folder, *, inside_role_folders: bool) -> dict[Source, str]:
    """Each image's outermost folder but for splits, where that could be a class.

    Unlike `read`, this never refuses. It only tells detection what the folders look like.
    """
    reading = folder.reading

    def is_role(name: str) -> bool:
        return bool(ROLE_FOLDER.fullmatch(name)) and name not in reading.classes

    @functools.cache
    def top_of(names: Folders) -> str:
        for name in names:
            if not (SPLIT.fullmatch(name) or (inside_role_folders and is_role(name))):
                return "" if is_role(name) or is_no_label(name, reading) else name
        return ""

    tops = {image: top_of(_folders_of(image)) for image in folder.listing.images}
    return {image: top for image, top in tops.items() if top}


def read(folder: Folder) -> Found:
    reading = folder.reading
    images = folder.listing.images
    inner = _without_outer_folders(set(map(_folders_of, images)), folder)
    labelled = {names for names in inner.values() if names and not is_no_label(names[0], reading)}
    if reading.class_depth is None:
        _refuse_deeper_classes(labelled, folder)
    classes = {names: _class_at(names, reading.class_depth or 1) for names in labelled}
    _refuse_role_folders(classes.values(), folder)

    found = Found([], others=folder.listing.others, how="class folders", by_folder=True)
    found.usage.flags.add("class_depth")
    found.usage.remarks.update(_remarks(classes))
    for image in images:
        outer = _folders_of(image)
        names = inner[outer]
        entry = Entry(image.path, classes.get(names, names[0]) if names else "")
        if not names and not any(map(SPLIT_WORD.search, outer)):
            entry = entry.failing(Cause.NO_LABEL, "in the labelled folder, but in no class")
        found.entries.append((entry, image))
    return found


def _folders_of(image: Source) -> Folders:
    return tuple(image.path.split("/")[:-1])


def _class_at(names: Folders, depth: int | Literal["leaf"]) -> str:
    """An image that does not lie that deep has its own folder for a class."""
    return names[-1] if depth == "leaf" else names[:depth][-1]


def _without_outer_folders(places: set[Folders], folder: Folder) -> dict[Folders, Folders]:
    """For each place, its folders from the first class on. Peels off one level at a time."""
    inner = {place: place for place in places}
    while True:
        left = [names for names in inner.values() if names]
        outer = _wrapper(left, folder.reading) or _splits(left, folder)
        if not outer:
            return inner
        for place, names in inner.items():
            if names and names[0] in outer:
                inner[place] = names[1:]


def _wrapper(places: Sequence[Folders], reading: Reading) -> set[str]:
    """The only folder, if it is called `images` or holds only splits, as archives unpack."""
    tops = {names[0] for names in places if not is_no_label(names[0], reading)}
    if len(tops) != 1 or tops & set(reading.classes):
        return set()
    [top] = tops
    if ROLE_FOLDER.fullmatch(top) and all(len(names) > 1 for names in places if names[0] == top):
        return tops
    inside = {names[1] for names in places if len(names) > 2}
    return tops if inside and all(map(SPLIT.fullmatch, inside)) else set()


def _splits(places: Sequence[Folders], folder: Folder) -> set[str]:
    """The outermost folders that are splits. `train` may also be a class, beside `bus`."""
    reading = folder.reading
    tops = {names[0] for names in places}
    named = {top for top in tops if SPLIT.fullmatch(top) and top not in reading.classes}
    others = {top for top in tops - named if not is_no_label(top, reading)}
    with_subfolders = {names[0] for names in places if len(names) > 1}
    with_images = {names[0] for names in places if len(names) == 1}

    # seg_train and seg_test are splits, but steam_train and freight_train are not.
    words = {word and word[1].lower() for word in map(SPLIT_WORD.search, others | named)}
    if len(words) > 1 and None not in words and with_subfolders and not tops & set(reading.classes):
        return others | named
    if not named & with_subfolders:
        return set()
    if not others:
        return named

    inside = {names[1] for names in places if len(names) > 1 and names[0] in named}
    is_like_the_classes = named <= with_images or others <= with_subfolders
    if len(named) == 1 and is_like_the_classes and not inside & others:
        return set()
    split = min(named & with_subfolders)
    raise UserError(
        f"In {folder.name}, {split!r} looks like a split with classes inside, but lies beside "
        f"{min(others)!r}. Give the split's own folder, or move the other away. If {split!r} is "
        f"a class, add --class={split}."
    )


def _refuse_deeper_classes(places: set[Folders], folder: Folder) -> None:
    depth = _depth_of_other_classes(places)
    if depth is None:
        return
    leaves = {names[-1] for names in places}
    readings = {"1": {names[0] for names in places}}
    readings[str(depth)] = {_class_at(names, depth) for names in places}
    if leaves not in readings.values():
        readings["leaf"] = leaves
    lines = [f"  --class-depth {flag}: {_listed(names)}" for flag, names in readings.items()]
    raise UserError(
        "\n".join([f"The classes in {folder.name} may lie at several depths. Add one of:", *lines])
    )


def _depth_of_other_classes(places: set[Folders]) -> int | None:
    """The first depth below 1 at which some folder's subfolders are named like classes."""
    tops = {names[0] for names in places}
    subfolders: dict[Folders, set[str]] = defaultdict(set)
    for names in places:
        for depth in range(1, len(names)):
            subfolders[names[:depth]].add(names[depth])

    # A name under several classes is a camera or a site. Unless the "classes" are the cameras.
    under_top = {(names[0], name) for names in places for name in names[1:]}
    uses = Counter(name for _, name in under_top)
    tops_are_occasions = all(_OCCASION.fullmatch(top) and not _is_short_number(top) for top in tops)
    recurring = set() if tops_are_occasions else {name for name, n in uses.items() if n > 1}

    for parent in sorted(subfolders, key=len):
        names_here = subfolders[parent] - recurring
        if len(tops) == 1 and len(parent) == 1 and sum(map(_is_short_number, names_here)) > 1:
            return 2  # digits/0 to digits/9
        if len({_series_of(name) for name in names_here if _may_be_a_class(name)}) > 1:
            return len(parent) + 1
    return None


def _may_be_a_class(name: str) -> bool:
    return not any(pattern.fullmatch(name) for pattern in (_OCCASION, SPLIT, ROLE_FOLDER))


def _is_short_number(name: str) -> bool:
    return name.isdecimal() and len(name) <= 2


def _series_of(name: str) -> str:
    """The same for dive_01 and dive_02, which number one kind of thing. Not for class_1."""
    if re.match("(?i)class|species|categor|label|type", name):
        return name
    return re.sub(r"\d+", "0", name.casefold())


def _refuse_role_folders(classes: Iterable[str], folder: Folder) -> None:
    for name in sorted(set(classes) - {*folder.reading.classes, *folder.reading.no_label}):
        if ROLE_FOLDER.fullmatch(name):
            raise UserError(
                f"The folder {name!r} in {folder.name} is named for a kind of file, not for a "
                "class, and no table, COCO, YOLO, VOC, CVAT, LabelMe or Label Studio file was "
                "recognised there. Give the file that holds the labels as --labelled. If "
                f"{name!r} is a class, add --class={name}."
            )


def _remarks(classes: dict[Folders, str]) -> list[str]:
    remarks = []
    below = sorted(names for names, name in classes.items() if names[-1] != name)
    if below:
        remarks.append(
            f"Folders inside a class, such as {'/'.join(below[0])!r}, belong to that class "
            "(--class-depth)."
        )
    homes: dict[str, set[str]] = defaultdict(set)
    for names, name in classes.items():
        homes[name].add("/".join(names[: names.index(name) + 1]))
    shared = sorted(sorted(paths)[:2] for paths in homes.values() if len(paths) > 1)
    if shared:
        first, second = shared[0]
        remarks.append(f"Folders of one name, such as {first!r} and {second!r}, are one class.")
    return remarks


def _listed(names: set[str]) -> str:
    shown = ", ".join(sorted(names)[:_NAMES_SHOWN])
    more = ", ..." if len(names) > _NAMES_SHOWN else ""
    return f"{len(names):,} {'class' if len(names) == 1 else 'classes'} ({shown}{more})"
