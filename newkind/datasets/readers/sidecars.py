"""Formats with a file for each image: beside it, or at the same place in a parallel folder."""

import itertools
import posixpath
from collections.abc import Callable, Sequence

from newkind.core import storage
from newkind.core.errors import TransientError, UserError
from newkind.core.parallel import ordered_map
from newkind.datasets import sources
from newkind.datasets.problems import Cause, Problem
from newkind.datasets.readers import finder
from newkind.datasets.readers.entries import Document, Entry, Usage
from newkind.datasets.readers.folder import (
    ROLE_FOLDER,
    Folder,
    Found,
    Reader,
    place_of,
    read_entries,
)
from newkind.datasets.sources import Source

FILES_TRIED = 5  # of those that are not empty

_NO_IMAGE = Problem(Cause.MISSING, "it has no image")


def find(extension: str, recognises: Callable[[Document], bool], folder: Folder) -> list[list[str]]:
    """The files of this format, as one set; or no set."""
    paths = [path for path in folder.annotation_files if sources.extension(path) == extension]
    paired = {path for path in paths if place_of(path) in folder.images_by_place}
    if paired and not _describes_the_folder(paired, folder):
        return []
    # A file without an image counts as lost, if it lies among those that have one.
    parents = set(map(posixpath.dirname, paired))
    if not paired:
        parents = set(filter(_is_for_labels, map(posixpath.dirname, paths))) or {""}
    paths = [path for path in paths if posixpath.dirname(path) in parents]

    tried = (folder.fresh_document(path, Usage()) for path in sorted(paired) or paths)
    filled = (document for document in tried if document.data().strip())
    if any(_is_recognised(recognises, d) for d in itertools.islice(filled, FILES_TRIED)):
        return [paths]
    return []


def read(reader: Reader, folder: Folder, paths: Sequence[str]) -> Found:
    found = Found([])

    def read_one(path: str) -> list[Entry]:
        try:
            return read_entries(reader, folder.fresh_document(path, found.usage))
        except TransientError:
            raise
        except UserError as error:
            return [Entry(path).failing(Cause.BAD_ANNOTATION, str(error))]

    images = _images_of(paths, folder, found.usage)
    contents = ordered_map(read_one, paths, storage.threads_for(folder.root))
    for path, image, entries in zip(paths, images, contents, strict=True):
        found.entries += [(entry._replace(file=path), image) for entry in entries]
    return folder.with_the_rest(found, paths)


def _describes_the_folder(paired: set[str], folder: Folder) -> bool:
    """A pile in which a few images have a file beside them is still a pile of whole images."""
    if folder.labelled or folder.reading.annotations or folder.reading.formats:
        return True
    lie_apart = any(
        posixpath.dirname(path) != posixpath.dirname(folder.images_by_place[place_of(path)][0].path)
        for path in paired
    )
    return lie_apart or 2 * len(paired) >= len(folder.images_by_place)


def _is_for_labels(parent: str) -> bool:
    return any(map(ROLE_FOLDER.fullmatch, parent.split("/")))


def _is_recognised(recognises: Callable[[Document], bool], document: Document) -> bool:
    try:
        return recognises(document)
    except TransientError:
        raise
    except UserError:
        return False


def _images_of(paths: Sequence[str], folder: Folder, usage: Usage) -> list[Source | Problem]:
    if not folder.reading.images:
        return [_only(folder.images_by_place.get(place_of(path), [])) for path in paths]
    usage.flags.add("images")
    images = sources.scan(storage.resolve(folder.reading.images)).images
    names = ["/".join(place_of(path)) for path in paths]
    files = finder.PathSearch(images).find_all(names)
    return [files[name] for name in names]


def _only(images: Sequence[Source]) -> Source | Problem:
    if len(images) > 1:
        return Problem(Cause.AMBIGUOUS_NAME, f"it may be for {images[0].path} or {images[1].path}")
    return images[0] if images else _NO_IMAGE
