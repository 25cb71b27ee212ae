"""A listed folder, the roles of the files in it, and what a reader finds there."""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.datasets import sources
from newkind.datasets.problems import NO_BOX, Cause, Problem, Skip
from newkind.datasets.readers import finder
from newkind.datasets.readers.entries import Document, Entry, Reading, Usage
from newkind.datasets.sources import Listing, Source

Reader = Callable[[Document], Iterable[Entry]]

_MASKS = r"masks|segmentations?(class|object)?(aug)?|imagesets"
_MASK_FOLDER = re.compile(_MASKS, re.IGNORECASE)
# A folder that is named for a kind of file, and not for a class.
ROLE_FOLDER = re.compile(
    r"((train|val|valid|test|all|raw)(ing|idation)?[ _-]?)?"
    rf"((jpe?g|png)?[ _-]?(images?|imgs?)|photos|frames|labels|annotations?|xmls?|data|{_MASKS})"
    r"([ _-]?(train|val|valid|test|all|raw|\d+))?|obj_\w+_data",
    re.IGNORECASE,
)
# The word by which parallel folders differ, such as train_images and train_labels.
_ROLE_WORD = re.compile(r"(?i)jpegimages|images?|imgs?|labels?|annotations?|xmls?|^(obj_)?data$")
_PROSE = re.compile(r"(?i)readme|licen[cs]e|notes")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # which JSON can spell
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)


@dataclass
class Found:
    """Each entry with its image file, or with the reason why that was not found."""

    entries: list[tuple[Entry, Source | Problem]]
    usage: Usage = field(default_factory=Usage)
    others: list[Skip] = field(default_factory=list)  # the files that are neither read nor images
    how: str = ""  # the format, and why it was chosen
    by_folder: bool = False  # then an image that has no label joins the pile

    @property
    def has_boxes(self) -> bool:
        return any(entry.region for entry, _ in self.entries)


@dataclass
class Folder:
    root: str
    name: str  # for messages; an unpacked archive goes by the archive's
    listing: Listing
    labelled: bool
    reading: Reading
    _documents: dict[str, Document] = field(default_factory=dict)

    @cached_property
    def annotation_files(self) -> list[str]:
        """The paths of the files that may describe the images."""
        return [
            skip.path
            for skip in self.listing.others
            if sources.extension(skip.path) in sources.ANNOTATION_EXTENSIONS
            and not _PROSE.match(posixpath.basename(skip.path))
        ]

    @cached_property
    def images_by_place(self) -> dict[tuple[str, ...], list[Source]]:
        images: dict[tuple[str, ...], list[Source]] = {}
        for image in self.listing.images:
            if not any(map(_MASK_FOLDER.fullmatch, image.path.split("/")[:-1])):
                images.setdefault(place_of(image.path), []).append(image)
        return images

    def document(self, path: str) -> Document:
        """The same object each time, so that a file is parsed once for all formats."""
        if path not in self._documents:
            self._documents[path] = self.fresh_document(path, Usage())
        return self._documents[path]

    def fresh_document(self, path: str, usage: Usage) -> Document:
        return Document(storage.join(self.root, path), path, self.labelled, self.reading, usage)

    def with_the_rest(self, found: Found, read: Sequence[str]) -> Found:
        """Add the images that no entry names, and the other files but those `read`."""
        named = {file.url for _, file in found.entries if isinstance(file, Source)}
        not_listed = Problem(Cause.NOT_LISTED, "no annotation file names it")
        problem = NO_BOX if found.has_boxes else not_listed
        for image in self.listing.images:
            if image.url not in named:
                found.entries.append((Entry(image.path, problem=problem), image))
        done = set(read)
        found.others = [skip for skip in self.listing.others if skip.path not in done]
        return found


def place_of(path: str) -> tuple[str, ...]:
    """The same for images/train/1.jpg and labels/train/1.txt."""
    *folders, name = finder.loosely(path).split("/")
    kept = filter(None, (_ROLE_WORD.sub("", folder) for folder in folders))
    return (*kept, name.rpartition(".")[0])


def read_entries(reader: Reader, document: Document) -> list[Entry]:
    """Run a reader. Readers index into the content freely, and this explains what they raise."""
    try:
        entries = list(reader(document))
        for entry in entries:
            if not isinstance(entry.file, str):
                raise ValueError(f"{entry.where} has no file name")
            if _NOT_TEXT.search(entry.file + entry.label + entry.group):
                raise ValueError(f"{entry.where} holds a NUL or half of a character")
    except _MALFORMED as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(
            f"{document.name} does not follow its format: {problem}. Export it again."
        ) from error
    return entries
