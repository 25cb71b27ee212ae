"""Formats with one annotation file for many images: finding those files, and their images."""

import functools
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from newkind.core import storage
from newkind.core.errors import TransientError, UserError
from newkind.datasets import sources
from newkind.datasets.readers import finder
from newkind.datasets.readers.entries import Document
from newkind.datasets.readers.folder import Folder, Found, Reader, place_of, read_entries
from newkind.datasets.sources import Source

# The names that Hugging Face, Roboflow, EcoTaxa, CVAT, COCO, FiftyOne and Label Studio give.
USUAL_NAME = re.compile(
    r"(.*/)?(metadata\.(csv|jsonl|parquet)|_classes\.csv|_annotations\.(csv|coco\.json)"
    r"|ecotaxa[^/]*\.tsv|annotations\.(xml|json)|labels\.json|result\.json"
    r"|annotations/(?!captions|person_keypoints|image_info|panoptic)[^/]*\.json)",
    re.IGNORECASE,
)
MOST_OTHER_FILES = 20  # that are opened; a photo library may have a JSON file for each photo

_EXTENSIONS = sources.ANNOTATION_EXTENSIONS - {".txt", ".yaml", ".yml"}


def find(recognises: Callable[[Document], bool], folder: Folder) -> list[list[str]]:
    """The sets of files to try: all that have a usual name together, and each other one alone."""
    usual, others = _files_to_open(folder)
    sets = [[path] for path in others if _is_recognised(recognises, folder, path)]
    together = [path for path in usual if _is_recognised(recognises, folder, path)]
    return [together, *sets] if together else sets


def read_in_folder(reader: Reader, folder: Folder, paths: Sequence[str]) -> Found:
    found = Found([])
    images = folder.listing.images
    fixed_base = None
    if folder.reading.images:
        fixed_base = storage.resolve(folder.reading.images)
        images = sources.scan(fixed_base).images
        found.usage.flags.add("images")
    by_url = {image.url: image for image in images}

    for path in paths:
        document = folder.document(path)
        entries = read_entries(reader, document)
        parent = storage.join(folder.root, posixpath.dirname(path)).rstrip("/")
        top, near = _near(parent, path)
        bases = [fixed_base] if fixed_base else [parent, *near, top, folder.root]
        scopes = functools.partial(_scopes, images, [*near, parent])
        files = finder.find_all((entry.file for entry in entries), bases, scopes, by_url)
        for entry in entries:
            file = files[entry.file]
            if isinstance(file, Source):
                file = by_url.get(file.url, file)  # which has its path from the folder's root
            found.entries.append((entry, file))
        found.usage.add(document.usage)
    return folder.with_the_rest(found, paths)


def read_alone(
    reader: Reader, document: Document, pile: str | None, exclude: Sequence[str]
) -> Found:
    """A file that the user has named. Its images lie near it, or in the local folder `pile`."""
    entries = read_entries(reader, document)
    parent = storage.parent(document.url)
    root, near = _near(parent, document.name)
    piles = [pile] if pile else []
    if document.reading.images:
        document.usage.flags.add("images")
        root = storage.resolve(document.reading.images)
        bases = [root]
        near = piles = []
    elif storage.is_remote(parent):
        bases = [parent]
    else:
        bases = [parent, str(Path.cwd()), *near, root, *piles]

    def scopes() -> Iterator[Sequence[Source]]:
        with suppress(UserError):
            yield from _scopes(sources.scan(root, [*piles, *exclude]).images, near)
        for top in piles:
            with suppress(UserError):
                yield from _scopes(sources.scan(top, exclude).images, near)

    files = finder.find_all((entry.file for entry in entries), bases, scopes)
    return Found([(entry, files[entry.file]) for entry in entries], document.usage)


def _files_to_open(folder: Folder) -> tuple[list[str], list[str]]:
    """The files with a usual name, and the others that are worth opening."""
    usual: list[str] = []
    others: list[str] = []
    for path in folder.annotation_files:
        extension = sources.extension(path)
        is_sidecar = extension in (".json", ".xml") and place_of(path) in folder.images_by_place
        # A competition's sample submission has made-up labels.
        if extension in _EXTENSIONS and not is_sidecar and "submission" not in path.lower():
            (usual if USUAL_NAME.fullmatch(path) else others).append(path)
    # A stray file does not turn a pile of photos into boxes unless the user asks.
    if not (folder.labelled or folder.reading.annotations or folder.reading.formats):
        return usual, []
    return usual, sorted(others, key=lambda path: path.count("/"))[:MOST_OTHER_FILES]


def _is_recognised(recognises: Callable[[Document], bool], folder: Folder, path: str) -> bool:
    try:
        return recognises(folder.document(path))
    except TransientError:
        raise
    except UserError as error:
        if USUAL_NAME.fullmatch(path):
            raise UserError(f"{error} To do without it, add --no-annotations.") from error
        return False  # It may be about anything. The summary names it as not read.


def _near(folder: str, name: str) -> tuple[str, list[str]]:
    """The data set's own folder, and those in it that are named for this file's images."""
    stem = posixpath.basename(name).rpartition(".")[0]
    split = re.sub(r"(?i)^instances_|[_-]?labels$", "", stem)
    in_annotations = re.fullmatch(r"(?i)(.+)[/\\]annotations?", folder)
    top = in_annotations[1] if in_annotations else folder
    inner = [split, f"{split}_images", f"images/{split}"] if split else []
    return top, [storage.join(top, path) for path in (*inner, "images")]


def _scopes(images: Sequence[Source], folders: Sequence[str]) -> list[Sequence[Source]]:
    """The images of each folder, and then all."""
    prefixes = map(storage.as_prefix, folders)
    return [*([i for i in images if i.url.startswith(prefix)] for prefix in prefixes), images]
