"""What `newkind serve` captures: images, and in `.answers/` the boxes that clients asked about."""

import posixpath
from collections.abc import Iterator, Sequence

from newkind.core import storage
from newkind.core.errors import TransientError, UserError
from newkind.core.parallel import ordered_map
from newkind.datasets.problems import Cause
from newkind.datasets.readers.entries import Document, Entry, Usage
from newkind.datasets.readers.folder import Folder, Found, read_entries
from newkind.datasets.readers.regions import Region
from newkind.datasets.sources import ANSWERS, Source


def find(folder: Folder) -> list[list[str]]:
    """The answers are the model's own, so a capture has no labels."""
    return [folder.listing.answers] if folder.listing.answers and not folder.labelled else []


def read(folder: Folder, paths: Sequence[str]) -> Found:
    """An image with no record is packed whole. A record with no image has been trimmed away."""
    records = set(paths)

    def entries_of(image: Source) -> list[Entry]:
        parent, name = posixpath.split(image.path)
        record = posixpath.join(parent, ANSWERS, f"{name.rpartition('.')[0]}.json")
        if record not in records:
            return [Entry(image.path)]
        try:
            return read_entries(_read_record, folder.fresh_document(record, Usage()))
        except TransientError:
            raise
        except UserError as error:
            return [Entry(image.path).failing(Cause.BAD_ANNOTATION, str(error))]

    images = folder.listing.images
    contents = ordered_map(entries_of, images, storage.threads_for(folder.root))
    found = Found([], others=folder.listing.others)
    for image, entries in zip(images, contents, strict=True):
        found.entries += [(entry, image) for entry in entries]
    return found


def _read_record(document: Document) -> Iterator[Entry]:
    entry = Entry(document.json["image"], where=document.name)
    for prediction in document.json["predictions"] or [{}]:
        box = prediction.get("box")
        yield entry._replace(region=Region.of(box, "xywh") if box else None)
