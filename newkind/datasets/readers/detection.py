"""Which format an input has.

Each format in `FORMATS` says which files of a folder it recognises. Those sets are read, and the
sets that turn out to describe the folder's images are the matches. A single match is used. Two
are never chosen between in silence: the error names both, and a flag decides.

To add a format, write a module in `formats/`, give it a row here, and name it in `FormatName`.
"""

import posixpath
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from newkind.core.errors import TransientError, UserError
from newkind.datasets.readers import documents, sidecars
from newkind.datasets.readers.entries import Document, Entry
from newkind.datasets.readers.folder import Folder, Found, Reader
from newkind.datasets.readers.formats import (
    capture,
    class_folders,
    coco,
    cvat,
    label_studio,
    labelme,
    megadetector,
    table,
    voc,
    yolo,
)
from newkind.datasets.readers.formats.columns import UnclearBoxes
from newkind.datasets.readers.labels import SPLIT_WORD
from newkind.datasets.sources import Source


class FileFormat(Protocol):
    """What a module offers if one of its files can be read alone."""

    @property
    def recognises(self) -> Callable[[Document], bool]: ...

    @property
    def read(self) -> Reader: ...


class InputFormat(NamedTuple):
    name: str  # as --format takes it
    title: str
    sign: str  # why a file is taken for it
    find: Callable[[Folder], list[list[str]]]  # the sets of files that it recognises
    read: Callable[[Folder, Sequence[str]], Found]  # one such set
    file: FileFormat | None = None

    def explain(self, paths: Sequence[str]) -> str:
        more = f"; {len(paths):,} files in all" if len(paths) > 1 else ""
        return f"{self.title} ({paths[0]!r} {self.sign}{more})"


def _one_file(name: str, title: str, sign: str, module: FileFormat) -> InputFormat:
    find = partial(documents.find, module.recognises)
    return InputFormat(
        name, title, sign, find, partial(documents.read_in_folder, module.read), module
    )


def _file_per_image(
    name: str, title: str, sign: str, module: FileFormat, suffix: str
) -> InputFormat:
    find = partial(sidecars.find, suffix, module.recognises)
    return InputFormat(name, title, sign, find, partial(sidecars.read, module.read), module)


YOLO = InputFormat("yolo", "YOLO", "has lines of `class cx cy w h`", yolo.find, yolo.read)
FORMATS = (
    _one_file("coco", "COCO", "has a list of `images`", coco),
    _one_file("megadetector", "MegaDetector results", "has `detections`", megadetector),
    _one_file("label-studio", "Label Studio tasks", "has `data` for each task", label_studio),
    _one_file("cvat", "CVAT for images", "has `<annotations>`", cvat),
    _one_file("table", "a table", "has a row for each item", table),
    _file_per_image("voc", "Pascal VOC", "has `<annotation>`", voc, ".xml"),
    _file_per_image("labelme", "LabelMe", "has `shapes`", labelme, ".json"),
    YOLO,
    InputFormat("capture", "a service's capture", "has an answer", capture.find, capture.read),
)
_TITLES = ", ".join(format.title for format in FORMATS if format.name != "capture")


class Match(NamedTuple):
    format: InputFormat
    paths: Sequence[str]
    found: Found

    def __str__(self) -> str:
        return self.format.explain(self.paths)


def read_file(document: Document, pile: str | None, exclude: Sequence[str]) -> Found:
    """An annotation file that the user has named. No two formats recognise the same file."""
    if document.extension in yolo.CONFIG_EXTENSIONS:
        found = yolo.read_config(document, exclude)
        return _as_format(
            YOLO, f"YOLO (the splits and names in {document.name!r})", found, document
        )
    for format in FORMATS:
        if format.file and format.file.recognises(document):
            found = documents.read_alone(format.file.read, document, pile, exclude)
            return _as_format(format, format.title, found, document)
    raise UserError(
        f"{document.name} is in none of the formats that newkind reads: {_TITLES}. Export one of "
        "those, or give a CSV file with the columns path,label."
    )


def read_folder(folder: Folder) -> Found:
    matches, errors = _matches(folder)
    if folder.labelled:
        found = _read_labelled(folder, matches, errors)
    else:
        found = _read_pile(folder, matches)
    unread = sorted({skip.path for skip in found.others} & set(folder.annotation_files))
    unread = [path for path in unread if not path.endswith((".txt", *yolo.CONFIG_EXTENSIONS))]
    if unread and folder.reading.annotations is not False:
        more = f" and {len(unread) - 1:,} more" if len(unread) > 1 else ""
        found.usage.remarks.add(
            f"Not read: {unread[0]!r}{more}. To read such a file, give it in place of the folder."
        )
    return found


def _matches(folder: Folder) -> tuple[list[Match], list[UserError]]:
    """Every set of files that can be read, and the errors of those that cannot."""
    matches: list[Match] = []
    errors: list[UserError] = []
    if folder.reading.annotations is False:
        return matches, errors
    for format in FORMATS:
        for paths in format.find(folder):
            try:
                matches.append(Match(format, paths, format.read(folder, paths)))
            except TransientError:
                raise
            except UserError as error:
                # A stray table may be about anything. Boxes are never passed over.
                if format.name != "table" or isinstance(error, UnclearBoxes):
                    raise UserError(f"{error} To do without it, add --no-annotations.") from error
                errors.append(error)
    return matches, errors


def _read_labelled(folder: Folder, matches: list[Match], errors: list[UserError]) -> Found:
    reading = folder.reading
    if "folders" in reading.formats:
        return _flagged(class_folders.read(folder), "format")
    if reading.class_depth:
        return class_folders.read(folder)

    usable = [match for match in matches if _images_named(match.found)]
    wants_a_file = reading.annotations or reading.label_column or _named(matches, folder)
    # Beside an annotation file, the folders in `images/` are cameras or batches, not classes.
    look_inside = not any(map(_has_a_label_column, usable))
    classes = class_folders.top_classes(folder, inside_role_folders=look_inside)
    if len(set(classes.values())) >= 2 and not wants_a_file:
        return _beside_class_folders(folder, usable, classes)
    if usable:
        return _choose(usable, folder)

    # No file describes these images. With no class folder either, one that tried says why.
    if wants_a_file or not classes:
        if matches:
            return _choose(matches, folder)
        if errors:
            raise errors[0]
    return class_folders.read(folder)


def _beside_class_folders(
    folder: Folder, matches: list[Match], classes: dict[Source, str]
) -> Found:
    """Class folders are read unless an annotation file gives other items or other classes."""
    rivals = [m for m in matches if _disagrees(m, classes, folder.reading.boxes)]
    if not rivals:
        return _with_details(class_folders.read(folder), matches)
    if len(rivals) == 1 and _overrules_folders(rivals[0]):
        return _choose(rivals, folder)
    names = sorted(set(classes.values()))
    raise UserError(
        f"{folder.name} can be read as class folders (such as {names[0]!r} and {names[1]!r}), or "
        f"as {rivals[0]}. Add --format folders or --format {rivals[0].format.name}. "
        "(--no-annotations and --annotations do the same.)"
    )


def _read_pile(folder: Folder, matches: list[Match]) -> Found:
    """Every image, unless a file gives boxes."""
    matches = [match for match in matches if _images_named(match.found)]
    with_boxes = [match for match in matches if match.found.has_boxes]
    is_declined = "folders" in folder.reading.formats and not _named(with_boxes, folder)
    if with_boxes and folder.reading.boxes and not is_declined:
        return _choose(with_boxes, folder)
    found = Found([(Entry(image.path), image) for image in folder.listing.images])
    found.others = folder.listing.others
    found.how = "a folder of images"
    if is_declined:
        found.usage.flags.add("format")
    return _with_details(found, matches)


def _choose(matches: list[Match], folder: Folder) -> Found:
    named = _named(matches, folder)
    matches = named or matches
    matches = _prefer(_has_a_label_column, matches)
    if len({match.format.name for match in matches}) == 1:
        matches = _join_splits(_prefer(_has_a_usual_name, matches), folder)
        matches = _prefer(_is_for_training, matches)
    if len(matches) > 1:
        first, second = matches[:2]
        fix = f"Add --format {first.format.name} or --format {second.format.name}."
        if first.format is second.format:
            fix = "Give the right file in place of the folder."
        raise UserError(f"{folder.name} can be read as {first}, or as {second}. {fix}")

    [chosen] = matches
    chosen.found.how = str(chosen)
    return _flagged(chosen.found, "annotations", *(["format"] if named else []))


def _join_splits(matches: list[Match], folder: Folder) -> list[Match]:
    """Files such as train.json and val.json are one data set, unless they share an image."""
    first = matches[0]
    paths = [path for match in matches for path in match.paths]
    are_splits = all(SPLIT_WORD.search(path) for path in paths)
    are_alike = all(m.found.usage.columns == first.found.usage.columns for m in matches)
    if len(matches) == 1 or not (are_splits and are_alike):
        return matches
    images = [image for match in matches for image in _images_named(match.found)]
    if len(set(images)) < len(images):
        return matches
    return [Match(first.format, paths, first.format.read(folder, paths))]


def _prefer(test: Callable[[Match], bool], matches: list[Match]) -> list[Match]:
    return list(filter(test, matches)) or matches


def _named(matches: list[Match], folder: Folder) -> list[Match]:
    return [m for m in matches if m.format.name in folder.reading.formats]


def _has_a_label_column(match: Match) -> bool:
    return not match.found.usage.guessed_label_column


def _has_a_usual_name(match: Match) -> bool:
    return bool(documents.USUAL_NAME.fullmatch(match.paths[0]))


def _is_for_training(match: Match) -> bool:
    return bool(re.search("(?i)train|label", posixpath.basename(match.paths[0])))


def _images_named(found: Found) -> set[Source]:
    """The images that the annotation file names, and that exist."""
    files = (file for entry, file in found.entries if entry.where)
    return {file for file in files if isinstance(file, Source) and file.may_exist}


def _disagrees(match: Match, classes: dict[Source, str], use_boxes: bool) -> bool:
    """Whether the file's items or classes are other than the folders' under other names."""
    found = match.found
    if found.has_boxes:
        return use_boxes
    if _has_a_usual_name(match) and not _has_a_label_column(match):
        return False  # A metadata file may hold anything, such as captions.
    if any(entry.author == "model" for entry, _ in found.entries):
        return True
    pairs = {
        (entry.label, classes[file])
        for entry, file in found.entries
        if entry.label and isinstance(file, Source) and file in classes
    }
    return any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True))


def _overrules_folders(match: Match) -> bool:
    """Hugging Face lets a metadata file's `label` win. EcoTaxa files its predictions by class."""
    found = match.found
    if match.format.name != "table" or found.has_boxes or not _has_a_usual_name(match):
        return False
    return found.usage.columns.get("label", "").lower() in ("label", "object_annotation_category")


def _with_details(found: Found, matches: list[Match]) -> Found:
    """Take the groups and the other columns from a table that adds only those."""
    tables = [m for m in matches if not m.found.has_boxes and m.format.name != "capture"]
    if len(tables) != 1:
        return found
    [source] = tables
    rows = {file: entry for entry, file in source.found.entries}
    for at, (entry, file) in enumerate(found.entries):
        row = rows.get(file, entry)
        found.entries[at] = (entry._replace(group=row.group, columns=row.columns), file)
    source.found.usage.columns.pop("label", None)
    found.usage.add(source.found.usage)
    found.usage.flags.add("annotations")
    found.usage.remarks.add(f"Only groups and other columns are taken from {source.paths[0]!r}.")
    found.others = [skip for skip in found.others if skip.path not in source.paths]
    return found


def _as_format(format: InputFormat, how: str, found: Found, document: Document) -> Found:
    found.how = how
    if format.name in document.reading.formats:
        found.usage.flags.add("format")
    return _flagged(found, "annotations")


def _flagged(found: Found, *flags: str) -> Found:
    found.usage.flags.update(flags)
    return found
