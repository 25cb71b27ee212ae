"""From `--labelled` and `--unlabelled` to the list of items to pack."""

import functools
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from newkind.core import images, storage
from newkind.core.boxes import Box, item_name
from newkind.core.cpus import cpu_count
from newkind.core.errors import UserError
from newkind.core.levels import Levels
from newkind.core.parallel import ordered_map
from newkind.datasets import sources
from newkind.datasets.readers import archives, class_folders, finder, labels, layouts, regions
from newkind.datasets.readers.entries import NO_BOX, Document, Entry, Reading
from newkind.datasets.readers.layouts import Found
from newkind.datasets.sources import Broken, Skip, Source

MAX_DECODING_THREADS = 8  # a 50-megapixel PNG takes 200 MB while it is checked


class Item(NamedTuple):
    """An image to pack, or a box in one."""

    path: str  # its name in every output
    label: str | None
    url: str
    stamp: str = ""
    secret: bool = False  # the url is not recorded: it gives away a class, or will not last
    render: Callable[[], bytes] | None = None  # for an image that is not a file
    group: str = ""
    box: Box | None = None


@dataclass
class Inputs:
    items: list[Item] = field(default_factory=list)
    left_out: list[Skip] = field(default_factory=list)  # nothing to pack, so not counted as lost
    lost: list[Broken] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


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
    reading, inputs = reading or Reading(), Inputs()
    labelled, unlabelled = (
        None if s is None else storage.resolve(s) for s in (labelled, unlabelled)
    )
    exclude = [*exclude, *filter(None, (labelled, unlabelled))]
    with ExitStack() as stack:
        opener = _Opener(stack, reading, inputs, exclude)
        pile = opener.read(unlabelled, labelled=False) if unlabelled else None
        if labelled:
            known = opener.read(labelled, labelled=True, pile=unlabelled)
            _add_labelled(inputs, known, labelled, reading, keep_going)
            same = unlabelled and _identity(labelled) == _identity(unlabelled)
            if same and known.by_folder and all(item.label for item in inputs.items):
                raise UserError(
                    f"--labelled and --unlabelled are both {labelled}. Give two folders; one may "
                    "lie inside the other."
                )
        if pile and unlabelled:
            _add_pile(inputs, pile, unlabelled)
        _make_paths_unique(inputs.items)
        inputs.items = [i._replace(secret=True) if opener.made(i.url) else i for i in inputs.items]
        inputs.left_out = list(dict.fromkeys(inputs.left_out))
        inputs.lost = list(dict.fromkeys(inputs.lost))
        yield inputs


def threads_for(urls: Sequence[str]) -> int:
    if any(map(storage.is_remote, urls)):
        return storage.REMOTE_THREADS
    return min(cpu_count(), MAX_DECODING_THREADS)


class _Opener:
    """Reads a folder, an archive or an annotation file."""

    def __init__(
        self, stack: ExitStack, reading: Reading, inputs: Inputs, exclude: list[str]
    ) -> None:
        self._stack, self._reading, self._inputs, self._exclude = stack, reading, inputs, exclude
        self._unpacked: dict[str, str] = {}

    def made(self, url: str) -> bool:
        return url.startswith(tuple(self._unpacked.values()))

    def read(self, location: str, *, labelled: bool, pile: str | None = None) -> Found:
        found = self._read(location, labelled, pile if pile and Path(pile).is_dir() else None)
        if not self._reading.boxes:
            found.entries = [(_whole_image(entry), file) for entry, file in found.entries]
        return found

    def _read(self, location: str, labelled: bool, pile: str | None) -> Found:
        exclude = [other for other in self._exclude if other != location]
        name, remote = storage.shown(location), storage.is_remote(location)
        if not remote and not Path(location).exists():
            raise UserError(
                f"{location} does not exist. Give a folder of images, an archive, or a table such "
                f"as a CSV file with the columns path{',label' * labelled}."
            )
        if archives.NAME.fullmatch(name) and not Path(location).is_dir():
            return self._read_archive(location, labelled)
        if Path(location).is_file() or (remote and sources.extension(name) in layouts.READERS):
            if sources.extension(name) in images.EXTENSIONS:
                raise UserError(f"{name} is one image. Give its folder.")
            return layouts.read_file(Document(location, labelled), self._reading, pile, exclude)
        return self._read_folder(location, labelled, exclude)

    def _read_folder(self, root: str, labelled: bool, exclude: Sequence[str]) -> Found:
        read = layouts.read_labelled_folder if labelled else layouts.read_pile_folder
        listing = sources.scan(root, exclude)
        other_side = {url.removeprefix(storage.join(root, "_")[:-1]) for url in exclude}
        listing.others = [skip for skip in listing.others if skip.path not in other_side]
        return read(root, listing, self._reading)

    def _read_archive(self, location: str, labelled: bool) -> Found:
        root = str(archives.inside_wrapper(Path(self._unpack(location)), labelled=labelled))

        def said(text: str) -> str:
            return text.replace(root, storage.shown(location))

        try:
            found = self._read_folder(root, labelled, ())
        except UserError as error:
            raise UserError(said(str(error))) from error
        found.notes = list(map(said, found.notes))
        found.entries = [
            (e._replace(where=said(e.where), skipped=said(e.skipped), lost=said(e.lost)), file)
            for e, file in found.entries
        ]
        return found

    def _unpack(self, location: str) -> str:
        if location not in self._unpacked:
            folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="newkind-"))
            self._inputs.lost += archives.unpack(location, Path(folder), self._reading.encoding)
            self._unpacked[location] = folder
        return self._unpacked[location]


def _add_labelled(
    inputs: Inputs, found: Found, location: str, reading: Reading, keep_going: bool
) -> None:
    texts = {entry.label for entry, _ in found.entries}
    classes, notes = labels.classes_of(texts, reading, keep_going)
    entries = []
    for entry, file in found.entries:
        label = classes.get(entry.label) or ""
        if not (label or found.by_folder or entry.skipped or entry.lost):
            entry = entry._replace(skipped=f"no label on {entry.where}")
        entries.append((entry._replace(label=label), file))
    inputs.items += _items(inputs, found, entries)
    if not any(item.label for item in inputs.items):
        if lost := next(iter(inputs.lost), None):
            raise UserError(
                f"There is no usable labelled image in {storage.shown(location)}. For example "
                f"{lost.path!r}: {lost.reason}. If the images lie elsewhere, give --images."
            )
        raise UserError(
            f"There is no labelled image in {storage.shown(location)}. Put each class's images in "
            "a subfolder named after it (cat/1.jpg, dog/2.jpg), or give a CSV file with the "
            "columns path,label. To start with no labels, leave --labelled out."
        )
    inputs.notes += notes
    if pile := [item.path for item in inputs.items if item.label is None]:
        inputs.notes.append(
            f"{len(pile):,} images in the labelled folder have no class, such as {pile[0]!r}. "
            "They join the unlabelled ones."
        )
    if found.by_folder:
        inputs.notes += class_folders.doubts([(i.path, i.label) for i in inputs.items if i.label])


def _add_pile(inputs: Inputs, found: Found, location: str) -> None:
    """The labelled side may name files or boxes of the pile. Those are not unlabelled."""
    folder = functools.cache(_identity)

    def place(url: str) -> tuple[str, str]:
        parent, name = os.path.split(url)
        return folder(parent), name

    no_label = len(inputs.left_out)
    pile = _items(inputs, found, [(e._replace(label=""), f) for e, f in found.entries])
    listed = {(place(item.url), box) for item in inputs.items for box in (item.box, None)}
    rest = [item for item in pile if (place(item.url), item.box) not in listed]
    if both := [item.path for item in pile if (place(item.url), item.box) in listed]:
        inputs.notes.append(
            f"{len(both):,} of the labelled files lie among the unlabelled ones, such as "
            f"{both[0]!r}. They count as labelled only."
        )
        # A row without a label is then simply an unlabelled image.
        names = {item.path.partition("#xywh=")[0] for item in rest}
        inputs.left_out[:no_label] = [s for s in inputs.left_out[:no_label] if s.path not in names]
    if not rest and not inputs.lost and all(item.label for item in inputs.items):
        other = inputs.left_out[no_label:] if not both else []
        only = f", only files such as {other[0].path!r} ({other[0].reason})" if other else ""
        raise UserError(
            f"There is no unlabelled image in {storage.shown(location)}{only}. Give a folder of "
            "images to sort."
        )
    if len({any(item.box for item in side) for side in (inputs.items, rest) if side}) > 1:
        inputs.notes.append(
            "One side has boxes and the other whole images. They compare well only if each whole "
            "image is framed as closely as a box."
        )
    inputs.items += rest


def _items(inputs: Inputs, found: Found, entries: list[tuple[Entry, Source | str]]) -> list[Item]:
    """An item for each entry that can be packed. Each of the others is recorded in `inputs`."""
    urls = list({f.url: None for entry, f in entries if entry.region and isinstance(f, Source)})
    sizes = dict(zip(urls, ordered_map(_size, urls, threads_for(urls)), strict=True))
    items: dict[tuple, Item] = {}
    for entry, file in entries:
        path = file.path if isinstance(file, Source) else finder.portable(entry.file)
        label, problem, box = entry.label or None, entry.lost, None
        if isinstance(file, str):
            problem = problem or file
        elif entry.region and not problem:
            size = sizes[file.url]
            placed = size if isinstance(size, str) else regions.place(entry.region, *size)
            problem, box = (placed, None) if isinstance(placed, str) else ("", placed)
        if entry.skipped:
            inputs.left_out.append(Skip(path, entry.skipped))
        elif problem or isinstance(file, str):
            inputs.lost.append(Broken(path, label, problem))
        else:
            item = Item(item_name(path, box), label, *file[1:], group=entry.group, box=box)
            items.setdefault((file.url, label, box), item)
    unread = sources.unread_pictures(found.others, (item.path for item in items.values()))
    for skip in found.others:
        if skip.path in unread:
            inputs.lost.append(Broken(skip.path, None, sources.UNREAD_FORMAT))
        else:
            inputs.left_out.append(skip)
    inputs.notes += found.notes
    return list(items.values())


def _whole_image(entry: Entry) -> Entry:
    skipped = "" if entry.skipped.startswith(NO_BOX) else entry.skipped
    return entry._replace(region=None, skipped=skipped)


def _size(url: str) -> tuple[tuple[int, int], object] | str:
    data = sources.read(url)
    if isinstance(data, OSError):
        return sources.reason_for(data)
    try:
        return images.upright_size(data, Levels())
    except images.ImageError as error:
        return str(error)


def _make_paths_unique(items: list[Item]) -> None:
    """Two files may come to one name from two folders. The later then goes by its location."""
    urls: dict[tuple[str, str | None], str] = {}
    for at, item in enumerate(items):
        if urls.setdefault((item.path, item.label), item.url) != item.url:
            side = "unlabelled" if item.label is None else "labelled"
            items[at] = item._replace(path=f"{side}/{item.path}")


def _identity(location: str) -> str:
    return location if storage.is_remote(location) else os.path.realpath(location)
