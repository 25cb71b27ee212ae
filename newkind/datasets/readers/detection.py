"""Which format an input has.

Each format in `FORMATS` says which files of a folder it recognises. Those sets are read, and the
sets that turn out to describe the folder's images are the candidates. One candidate is used. Two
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
from newkind.datasets.sources import Source


class FileFormat(Protocol):
    """What a module offers if one of its files can be read alone."""

    @property
    def recognises(self) -> Callable[[Document], bool]: ...

    @property
    def read(self) -> Reader: ...


class Format(NamedTuple):
    name: str  # as --format takes it
    title: str
    sign: str  # why a file is taken for it
    find: Callable[[Folder], list[list[str]]]  # the sets of files that it recognises
    read: Callable[[Folder, Sequence[str]], Found]  # one such set
    file: FileFormat | None = None

    def explain(self, paths: Sequence[str]) -> str:
        more = f", as do {len(paths) - 1:,} more files" if len(paths) > 1 else ""
        return f"{self.title} ({paths[0]!r} {self.sign}{more})"


def _one_file(name: str, title: str, sign: str, module: FileFormat) -> Format:
    find = partial(documents.find, module.recognises)
    return Format(name, title, sign, find, partial(documents.read_in_folder, module.read), module)


def _file_per_image(name: str, title: str, sign: str, module: FileFormat, suffix: str) -> Format:
    find = partial(sidecars.find, suffix, module.recognises)
    return Format(name, title, sign, find, partial(sidecars.read, module.read), module)


YOLO = Format("yolo", "YOLO", "has lines of `class cx cy w h`", yolo.find, yolo.read)
FORMATS = (
    _one_file("coco", "COCO", "has a list of `images`", coco),
    _one_file("megadetector", "MegaDetector results", "has `detections`", megadetector),
    _one_file("label-studio", "Label Studio tasks", "has `data` for each task", label_studio),
    _one_file("cvat", "CVAT for images", "has `<annotations>`", cvat),
    _one_file("table", "a table", "has a row for each item", table),
    _file_per_image("voc", "Pascal VOC", "has `<annotation>`", voc, ".xml"),
    _file_per_image("labelme", "LabelMe", "has `shapes`", labelme, ".json"),
    YOLO,
    Format("capture", "a service's capture", "has an answer", capture.find, capture.read),
)
_TITLES = ", ".join(format.title for format in FORMATS if format.name != "capture")


class Candidate(NamedTuple):
    format: Format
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
    candidates, errors = _candidates(folder)
    if folder.labelled:
        found = _read_labelled(folder, candidates, errors)
    else:
        found = _read_pile(folder, candidates)
    unread = sorted({skip.path for skip in found.others} & set(folder.annotation_files))
    unread = [path for path in unread if not path.endswith((".txt", *yolo.CONFIG_EXTENSIONS))]
    if unread and folder.reading.annotations is not False:
        more = f" and {len(unread) - 1:,} more" if len(unread) > 1 else ""
        found.usage.remarks.add(
            f"Not read: {unread[0]!r}{more}. To read such a file, give it in place of the folder."
        )
    return found


def _candidates(folder: Folder) -> tuple[list[Candidate], list[UserError]]:
    """Every set of files that can be read, and the errors of those that cannot."""
    candidates: list[Candidate] = []
    errors: list[UserError] = []
    if folder.reading.annotations is False:
        return candidates, errors
    for format in FORMATS:
        for paths in format.find(folder):
            try:
                candidates.append(Candidate(format, paths, format.read(folder, paths)))
            except TransientError:
                raise
            except UserError as error:
                # A stray table may be about anything. Boxes are never passed over.
                if format.name != "table" or isinstance(error, UnclearBoxes):
                    raise UserError(f"{error} To do without it, add --no-annotations.") from error
                errors.append(error)
    return candidates, errors


def _read_labelled(folder: Folder, candidates: list[Candidate], errors: list[UserError]) -> Found:
    reading = folder.reading
    if "folders" in reading.formats:
        return _flagged(class_folders.read(folder), "format")
    if reading.class_depth:
        return class_folders.read(folder)

    usable = [candidate for candidate in candidates if _names_images(candidate.found)]
    wants_a_file = reading.annotations or reading.label_column or _named(candidates, folder)
    # Beside an annotation file, the folders in `images/` are cameras or batches, not classes.
    look_inside = not any(map(_has_a_label_column, usable))
    classes = class_folders.top_classes(folder, inside_role_folders=look_inside)
    if len(set(classes.values())) >= 2 and not wants_a_file:
        return _beside_class_folders(folder, usable, classes)
    if usable:
        return _choose(usable, folder)

    # No file describes these images. With no class folder either, one that tried says why.
    if wants_a_file or not classes:
        if candidates:
            return _choose(candidates, folder)
        if errors:
            raise errors[0]
    return class_folders.read(folder)


def _beside_class_folders(
    folder: Folder, candidates: list[Candidate], classes: dict[Source, str]
) -> Found:
    """Class folders are read unless an annotation file gives other items or other classes."""
    rivals = [c for c in candidates if _disagrees(c, classes, folder.reading.boxes)]
    if not rivals:
        return _with_details(class_folders.read(folder), candidates)
    if len(rivals) == 1 and _overrules_folders(rivals[0]):
        return _choose(rivals, folder)
    names = sorted(set(classes.values()))
    raise UserError(
        f"{folder.name} can be read as class folders (such as {names[0]!r} and {names[1]!r}), or "
        f"as {rivals[0]}. Add --format folders or --format {rivals[0].format.name}. "
        "(--no-annotations and --annotations do the same.)"
    )


def _read_pile(folder: Folder, candidates: list[Candidate]) -> Found:
    """Every image, unless a file gives boxes."""
    candidates = [candidate for candidate in candidates if _names_images(candidate.found)]
    with_boxes = [candidate for candidate in candidates if candidate.found.has_boxes]
    is_declined = "folders" in folder.reading.formats and not _named(with_boxes, folder)
    if with_boxes and folder.reading.boxes and not is_declined:
        return _choose(with_boxes, folder)
    found = Found([(Entry(image.path), image) for image in folder.listing.images])
    found.others = folder.listing.others
    found.how = "a folder of images"
    if is_declined:
        found.usage.flags.add("format")
    return _with_details(found, candidates)


def _choose(candidates: list[Candidate], folder: Folder) -> Found:
    named = _named(candidates, folder)
    candidates = named or candidates
    candidates = _prefer(_has_a_label_column, candidates)
    if len({candidate.format.name for candidate in candidates}) == 1:
        candidates = _prefer(_is_for_training, _prefer(_has_a_usual_name, candidates))
    if len(candidates) > 1:
        first, second = candidates[:2]
        fix = f"Add --format {first.format.name} or --format {second.format.name}."
        if first.format is second.format:
            fix = "Give the right file in place of the folder."
        raise UserError(f"{folder.name} can be read as {first}, or as {second}. {fix}")

    [chosen] = candidates
    chosen.found.how = str(chosen)
    return _flagged(chosen.found, "annotations", *(["format"] if named else []))


def _prefer(test: Callable[[Candidate], bool], candidates: list[Candidate]) -> list[Candidate]:
    return list(filter(test, candidates)) or candidates


def _named(candidates: list[Candidate], folder: Folder) -> list[Candidate]:
    return [c for c in candidates if c.format.name in folder.reading.formats]


def _has_a_label_column(candidate: Candidate) -> bool:
    return not candidate.found.usage.guessed_label_column


def _has_a_usual_name(candidate: Candidate) -> bool:
    return bool(documents.USUAL_NAME.fullmatch(candidate.paths[0]))


def _is_for_training(candidate: Candidate) -> bool:
    return bool(re.search("(?i)train|label", posixpath.basename(candidate.paths[0])))


def _names_images(found: Found) -> bool:
    """Whether an entry of the annotation file has a file that exists."""
    return any(
        isinstance(file, Source) and file.may_exist for entry, file in found.entries if entry.where
    )


def _disagrees(candidate: Candidate, classes: dict[Source, str], use_boxes: bool) -> bool:
    """Whether the file's items or classes are other than the folders' under other names."""
    found = candidate.found
    if found.has_boxes:
        return use_boxes
    if _has_a_usual_name(candidate) and not _has_a_label_column(candidate):
        return False  # A metadata file may hold anything, such as captions.
    if any(entry.author == "model" for entry, _ in found.entries):
        return True
    pairs = {
        (entry.label, classes[file])
        for entry, file in found.entries
        if entry.label and isinstance(file, Source) and file in classes
    }
    return any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True))


def _overrules_folders(candidate: Candidate) -> bool:
    """Hugging Face lets a metadata file's `label` win. EcoTaxa files its predictions by class."""
    found = candidate.found
    if candidate.format.name != "table" or found.has_boxes or not _has_a_usual_name(candidate):
        return False
    return found.usage.columns.get("label", "").lower() in ("label", "object_annotation_category")


def _with_details(found: Found, candidates: list[Candidate]) -> Found:
    """Take the groups and the other columns from a table that adds only those."""
    tables = [c for c in candidates if not c.found.has_boxes and c.format.name != "capture"]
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


def _as_format(format: Format, how: str, found: Found, document: Document) -> Found:
    found.how = how
    if format.name in document.reading.formats:
        found.usage.flags.add("format")
    return _flagged(found, "annotations")


def _flagged(found: Found, *flags: str) -> Found:
    found.usage.flags.update(flags)
    return found
