"""Reading one side of the input: a folder, an archive or an annotation file."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from newkind.core import images, storage
from newkind.core.errors import UserError
from newkind.datasets import sources
from newkind.datasets.problems import Broken, Cause
from newkind.datasets.readers import archives, detection, predictions
from newkind.datasets.readers.entries import Document, Entry, Reading
from newkind.datasets.readers.folder import Folder, Found


class Opener:
    """Archives that it unpacks can be read until `stack` closes.

    Attributes:
        lost: the images that could not be taken out of them.
    """

    def __init__(self, stack: ExitStack, exclude: Sequence[str]) -> None:
        self.lost: list[Broken] = []
        self._stack = stack
        self._exclude = exclude
        self._unpacked: dict[str, str] = {}

    def is_temporary(self, url: str) -> bool:
        return url.startswith(tuple(self._unpacked.values()))

    def read(
        self, location: str, reading: Reading, *, labelled: bool, pile: str | None = None
    ) -> Found:
        """A labelled file's images may lie in the folder `pile`."""
        found = self._read(location, reading, labelled, pile)
        for at, (entry, file) in enumerate(found.entries):
            if not labelled:
                entry = entry._replace(label="")
            if not reading.boxes:
                entry = _whole_image(entry)
            if sources.is_video(storage.shown(entry.file)):
                entry = entry._replace(problem=sources.VIDEO)
            found.entries[at] = (predictions.screen(entry, reading, found.usage), file)
        return found

    def _read(self, location: str, reading: Reading, labelled: bool, pile: str | None) -> Found:
        exclude = [other for other in self._exclude if other != location]
        name = storage.base_name(location)
        path = Path(location)
        is_remote = storage.is_remote(location)
        if not is_remote and not path.exists():
            raise UserError(
                f"{location} does not exist. Give a folder of images, an archive, or a table such "
                f"as a CSV file with the columns {'path,label' if labelled else 'path'}."
            )

        if archives.NAME.fullmatch(name) and not path.is_dir():
            root = str(archives.inside_wrapper(self._unpack(location, reading), labelled=labelled))
            found = detection.read_folder(Folder(root, name, sources.scan(root), labelled, reading))
            found.usage.flags.add("encoding")  # of the names in a zip file
            return found

        extension = sources.extension(name)
        if path.is_file() or (is_remote and extension in sources.ANNOTATION_EXTENSIONS):
            if extension in images.EXTENSIONS:
                raise UserError(f"{name} is one image. Give its folder.")
            local_pile = pile if pile and Path(pile).is_dir() else None
            document = Document(location, name, labelled, reading)
            return detection.read_file(document, local_pile, exclude)

        listing = sources.scan(location, exclude)
        other_side = {url.removeprefix(storage.as_prefix(location)) for url in exclude}
        listing.others = [skip for skip in listing.others if skip.path not in other_side]
        folder = Folder(location, storage.shown(location), listing, labelled, reading)
        return detection.read_folder(folder)

    def _unpack(self, location: str, reading: Reading) -> Path:
        if location not in self._unpacked:
            folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="newkind-"))
            self.lost += archives.unpack(location, Path(folder), reading.encoding)
            self._unpacked[location] = folder
        return Path(self._unpacked[location])


def _whole_image(entry: Entry) -> Entry:
    if entry.problem and entry.problem.cause in (Cause.NO_BOX, Cause.OTHER_SHAPE):
        return entry._replace(problem=None)
    return entry._replace(region=None)
