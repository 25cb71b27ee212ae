"""From `--labelled` and `--unlabelled` to the list of items to pack."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from newkind.core import images, storage
from newkind.core.boxes import item_name, split_name
from newkind.core.errors import UserError
from newkind.core.levels import Levels
from newkind.core.parallel import ordered_map
from newkind.datasets import sources
from newkind.datasets.items import Item, threads_for, unsigned, with_two_labels, with_unique_paths
from newkind.datasets.problems import Broken, Cause, Problem, Skip
from newkind.datasets.readers import finder, labels, regions
from newkind.datasets.readers.entries import Entry, Reading, flag_of
from newkind.datasets.readers.folder import Found
from newkind.datasets.readers.opening import Opener
from newkind.datasets.sources import Listing, Source

IGNORED_SHOWN = 12

# Flags that only some readers use, and what each is for. The others apply to every input.
_READERS_FLAGS = {
    "format": "chooses among the formats that recognise a folder",
    "annotations": "reads the annotation files in a folder",
    "class_depth": "is for class folders",
    "path_column": "names a column of a table",
    "label_column": "names a column or an attribute on the labelled side",
    "group_column": "names a column of a table, or a field of COCO's images",
    "box_columns": "names columns of a table",
    "box_format": "is for the boxes in a table",
    "images": "is for an annotation file",
    "encoding": "is for annotation files and zip files",
    "min_confidence": "is for items that have a score",
    "accept_predictions": "is for labels that a model gave",
}

ImageSize = tuple[tuple[int, int], object]  # upright, and the EXIF orientation


@dataclass
class Inputs:
    items: list[Item] = field(default_factory=list)
    left_out: list[Skip] = field(default_factory=list)  # nothing to pack, so not counted as lost
    lost: list[Broken] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    how_read: list[str] = field(default_factory=list)  # lines for the summary


@contextmanager
def collect(
    labelled: str | None,
    unlabelled: str | None,
    reading: Reading | None = None,
    *,
    exclude: Sequence[str] = (),
    keep_going: bool = False,
) -> Iterator[Inputs]:
    """List both sides. Neither takes images from inside the other, or from `exclude`.

    What comes from an archive can be read until the block ends.
    """
    reading = reading or Reading()
    labelled = None if labelled is None else storage.resolve(labelled)
    unlabelled = None if unlabelled is None else storage.resolve(unlabelled)
    with ExitStack() as stack:
        opener = Opener(stack, [*exclude, *filter(None, (labelled, unlabelled))])
        inputs = Inputs()
        known = pile = None
        if labelled:
            known = opener.read(labelled, reading, labelled=True, pile=unlabelled)
            inputs.how_read += _describe("Labelled", labelled, known)
        if unlabelled:
            pile = opener.read(unlabelled, _for_the_pile(reading, known), labelled=False)
            inputs.how_read += _describe("Unlabelled", unlabelled, pile)
        inputs.lost += opener.lost
        _require_flags_used(reading, [side for side in (known, pile) if side], inputs.how_read)

        if known and labelled:
            _add_labelled(inputs, known, labelled, reading, keep_going)
            is_one_folder = known.by_folder and _identity(labelled) == _identity(unlabelled or "/")
            if is_one_folder and all(item.label for item in inputs.items):
                raise UserError(
                    f"--labelled and --unlabelled are both {storage.shown(labelled)}. Give two "
                    "folders; one may lie inside the other."
                )
            _unlabel_conflicts(inputs)
        if pile and unlabelled:
            _add_pile(inputs, pile, unlabelled)

        inputs.items = [
            item._replace(secret=opener.is_temporary(item.url))
            for item in with_unique_paths(inputs.items)
        ]
        inputs.left_out = list(dict.fromkeys(inputs.left_out))
        inputs.lost = list(dict.fromkeys(inputs.lost))
        yield inputs


def read_classes(location: str) -> dict[str, str]:
    """Each item's name and class, for a truth to score against. No class name is doubted."""
    reading = Reading()
    with ExitStack() as stack:
        try:
            found = Opener(stack, ()).read(storage.resolve(location), reading, labelled=True)
        except UserError as error:
            if " --" not in str(error):
                raise
            raise UserError(
                f"{error}\nThose flags are not offered for a truth. Give it as a CSV file with "
                "the columns path,label."
            ) from error
        items = _items(Inputs(), found)
    labelled = {item.path: item.label or "" for item in items}
    classes = {name: c for name, c in labelled.items() if not labels.is_no_label(c, reading)}
    if not classes:
        raise UserError(
            f"No image in {storage.shown(location)} has a class that a person gave. Give class "
            "folders, an annotation file, or a CSV file with the columns path,label."
        )
    return classes


def may_have_boxes(listing: Listing) -> bool:
    """Whether `collect` could find more in this folder than its whole images."""
    extensions = {sources.extension(skip.path) for skip in listing.others}
    return bool(listing.answers or extensions & sources.ANNOTATION_EXTENSIONS)


def _for_the_pile(reading: Reading, known: Found | None) -> Reading:
    """--images is for the labelled file if that can use it, and otherwise for the pile's."""
    if known and "images" in known.usage.flags:
        return reading.model_copy(update={"images": None})
    return reading


def _describe(side: str, location: str, found: Found) -> list[str]:
    lines = [f"{side}: {storage.base_name(location)}, read as {found.how}."]
    usage = found.usage
    if usage.columns:
        used = "; ".join(f"{role} = {titles}" for role, titles in usage.columns.items())
        lines.append(f"  Used: {used}.")
    if usage.ignored:
        ignored = sorted(usage.ignored)
        more = f" and {len(ignored) - IGNORED_SHOWN:,} more" if len(ignored) > IGNORED_SHOWN else ""
        lines.append(f"  Ignored: {', '.join(ignored[:IGNORED_SHOWN])}{more}.")
    return lines + [f"  {remark}" for remark in sorted(usage.remarks)]


def _require_flags_used(reading: Reading, sides: Sequence[Found], how_read: list[str]) -> None:
    used = {flag for side in sides for flag in side.usage.flags}
    for name, purpose in _READERS_FLAGS.items():
        value = getattr(reading, name)
        is_given = value is not None and value is not False and value not in ((), [])
        if is_given and name not in used:
            problem = (
                f"{flag_of(name)} {purpose}, and nothing in these inputs fits it. Correct it, or "
                "leave it out. This is what was found:"
            )
            raise UserError("\n".join([problem, *how_read]))


def _add_labelled(
    inputs: Inputs, found: Found, location: str, reading: Reading, keep_going: bool
) -> None:
    texts = {entry.label for entry, _ in found.entries if not _is_skipped(entry)}
    classes, notes = labels.classes_of(texts, reading, keep_going)
    for at, (entry, file) in enumerate(found.entries):
        entry = entry._replace(label=classes.get(entry.label) or "")
        if not (entry.label or entry.problem or found.by_folder):
            entry = entry.failing(Cause.NO_LABEL, f"no label on {entry.where}")
        found.entries[at] = (entry, file)
    inputs.items += _items(inputs, found)
    if not any(item.label for item in inputs.items):
        raise _nothing_labelled(inputs, found, location)

    inputs.notes += notes
    classless = [item.path for item in inputs.items if item.label is None]
    if classless:
        inputs.notes.append(
            f"Images in the labelled folder that have no class: {len(classless):,}, such as "
            f"{classless[0]!r}. They join the unlabelled ones."
        )


def _nothing_labelled(inputs: Inputs, found: Found, location: str) -> UserError:
    name = storage.shown(location)
    if inputs.lost:
        first = inputs.lost[0]
        is_missing = first.problem.cause is Cause.MISSING
        advice = "If the images lie elsewhere, give --images" if is_missing else "Mend the file"
        return UserError(
            f"There is no usable labelled image in {name}. For example {first.path!r}: "
            f"{first.reason}. {advice}."
        )
    if any(skip.problem.cause is Cause.PREDICTION for skip in inputs.left_out):
        return UserError(
            f"The classes in {name} are a model's predictions, and no person has checked them. To "
            "learn from them all the same, add --accept-predictions with the least confidence to "
            "take, such as 0.9, or 0 for all."
        )
    if not found.by_folder:
        return UserError(
            f"There is no labelled image in {name}, read as {found.how}: nothing in it has a "
            "label. If the labels are in another column or attribute, give --label-column."
        )
    return UserError(
        f"There is no labelled image in {name}: it has no class folders, and no table, COCO, YOLO, "
        "VOC, CVAT, LabelMe or Label Studio file with labels. Put each class's images in a "
        "subfolder named after it (cat/1.jpg, dog/2.jpg), or give a CSV file with the columns "
        "path,label. To start with no labels, leave --labelled out."
    )


def _unlabel_conflicts(inputs: Inputs) -> None:
    """One of a picture's two labels is wrong, and only a person knows which."""
    conflicts = with_two_labels(inputs.items)
    if not conflicts:
        return
    doubted = {item for conflict in conflicts for item in conflict}
    items = (item._replace(label=None) if item in doubted else item for item in inputs.items)
    inputs.items = list({(item.url, item.label, item.box): item for item in items}.values())
    notes = labels.conflict_notes([[(i.path, i.label or "") for i in c] for c in conflicts])
    if not any(item.label for item in inputs.items):
        raise UserError(f"Every labelled image has two labels. Keep one for each. {notes[0]}")
    inputs.notes += notes


def _add_pile(inputs: Inputs, found: Found, location: str) -> None:
    """The labelled side may name files or boxes of the pile. Those are not unlabelled."""
    real_folder = functools.cache(_identity)

    def file_of(item: Item) -> tuple[str, str]:
        parent, name = os.path.split(unsigned(item.url))
        return real_folder(parent), name

    skips_of_labelled = inputs.left_out
    inputs.left_out = []
    pile = _items(inputs, found)
    skips_of_pile = inputs.left_out
    # A labelled box also takes its whole image out of the pile.
    taken = {(file_of(item), box): item for item in inputs.items for box in (item.box, None)}
    rest = [item for item in pile if (file_of(item), item.box) not in taken]
    twins = [taken.get((file_of(item), item.box)) for item in pile]
    both = [twin.path for twin in twins if twin and twin.label]
    if both:
        inputs.notes.append(
            f"Labelled files that lie among the unlabelled ones: {len(both):,}, such as "
            f"{both[0]!r}. They count as labelled only."
        )
        # A row without a label is then simply an unlabelled image.
        names = {split_name(item.path)[0] for item in rest}
        skips_of_labelled = [skip for skip in skips_of_labelled if skip.path not in names]
    inputs.left_out = skips_of_labelled + skips_of_pile

    if not rest and not inputs.lost and all(item.label for item in inputs.items):
        only = ""
        if skips_of_pile and not both:
            only = f", only files such as {skips_of_pile[0].path!r} ({skips_of_pile[0].reason})"
        raise UserError(
            f"There is no unlabelled image in {storage.shown(location)}{only}. Give a folder of "
            "images to sort."
        )
    has_boxes = {any(item.box for item in side) for side in (inputs.items, rest) if side}
    if len(has_boxes) > 1:
        inputs.notes.append(
            "One side has boxes and the other whole images. They compare well only if each whole "
            "image is framed as closely as a box."
        )
    inputs.items += rest


def _items(inputs: Inputs, found: Found) -> list[Item]:
    """An item for each entry that can be packed. Each of the others is recorded in `inputs`."""
    sizes = _sizes_of_boxed_images(found)
    items: dict[tuple, Item] = {}
    for entry, file in found.entries:
        item = _item(entry, file, sizes)
        if isinstance(item, Item):
            items.setdefault((unsigned(item.url), item.label, item.box), item)
            continue
        path = file.path if isinstance(file, Source) else finder.name_of(entry.file)
        if item.is_loss:
            inputs.lost.append(Broken(path, entry.label or None, item))
        else:
            inputs.left_out.append(Skip(path, item))

    unread = sources.unread_pictures(
        (skip.path for skip in found.others), (item.path for item in items.values())
    )
    for skip in found.others:
        if skip.path in unread:
            inputs.lost.append(Broken(skip.path, None, sources.UNREAD_FORMAT))
        else:
            inputs.left_out.append(skip)
    tilted = sum(item.corners is not None for item in items.values())
    if tilted:
        inputs.notes.append(
            f"Rotated boxes: {tilted:,}. Each is cut out turned, and named by the upright box "
            "around it."
        )
    return list(items.values())


def _item(
    entry: Entry, file: Source | Problem, sizes: dict[str, ImageSize | Problem]
) -> Item | Problem:
    if entry.problem:
        return entry.problem
    if isinstance(file, Problem):
        return file
    label = entry.label or None
    item = Item(file.path, label, file.url, file.stamp, group=entry.group, columns=entry.columns)
    if entry.region is None:
        return item

    size = sizes[file.url]
    placed = size if isinstance(size, Problem) else regions.place(entry.region, *size)
    if isinstance(placed, Problem):
        return placed
    name = item_name(file.path, placed.box)
    return item._replace(path=name, box=placed.box, corners=placed.corners)


def _sizes_of_boxed_images(found: Found) -> dict[str, ImageSize | Problem]:
    boxed = (file for entry, file in found.entries if entry.region and not entry.problem)
    urls = list(dict.fromkeys(file.url for file in boxed if isinstance(file, Source)))
    return dict(zip(urls, ordered_map(_size, urls, threads_for(urls)), strict=True))


def _size(url: str) -> ImageSize | Problem:
    data = sources.read(url)
    if isinstance(data, OSError):
        return sources.problem_for(data)
    try:
        return images.upright_size(data, Levels())
    except images.ImageError as error:
        return Problem(Cause.UNREADABLE, str(error))


def _is_skipped(entry: Entry) -> bool:
    return entry.problem is not None and not entry.problem.is_loss


def _identity(location: str) -> str:
    return location if storage.is_remote(location) else os.path.realpath(location)
