"""Which reader a file goes to, and which of a folder's files describe its images."""

import functools
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import ParseError

from newkind.core import storage
from newkind.core.errors import TransientError, UserError
from newkind.core.parallel import ordered_map
from newkind.datasets import sources
from newkind.datasets.readers import class_folders, finder, json_formats, table, xml_formats, yolo
from newkind.datasets.readers.entries import NO_BOX, Document, Entry, Reading
from newkind.datasets.readers.labels import SPLIT
from newkind.datasets.sources import Listing, Skip, Source

Reader = Callable[[Document, Reading], Iterable[Entry]]
READERS: dict[str, Reader] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), table.read_csv),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), json_formats.read),
    ".xml": xml_formats.read,
}

# The names that Hugging Face, Roboflow, EcoTaxa, CVAT, COCO and Label Studio give their files.
_CONVENTIONAL = re.compile(
    r"(.*/)?(metadata\.(csv|jsonl)|_classes\.csv|_annotations\.(csv|coco\.json)|ecotaxa[^/]*\.tsv"
    r"|annotations\.(xml|json)|annotations/(?!captions|person_keypoints)[^/]*\.json|result\.json)",
    re.IGNORECASE,
)
# Words in the names of folders that are for a kind of file and not for a class.
_ROLE = re.compile(r"(?i)jpegimages|images?|imgs?|labels?|annotations?|xmls?|^(obj_\w+_)?data$")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # which JSON can spell
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, ParseError)


@dataclass
class Found:
    """Each entry with its file, or with the reason why that was not found."""

    entries: list[tuple[Entry, Source | str]] = field(default_factory=list)
    others: list[Skip] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    by_folder: bool = False  # an image that has no label there belongs to the pile

    @property
    def has_boxes(self) -> bool:
        return any(entry.region for entry, _ in self.entries)


def read_file(
    document: Document, reading: Reading, pile: str | None, exclude: Sequence[str]
) -> Found:
    """An annotation file. Its images lie near it, or in the folder `pile`."""
    address, mark, query = document.url.partition("?" if storage.is_http(document.url) else "\0")
    folder = address.rpartition("/")[0] if storage.is_remote(address) else str(Path(address).parent)
    if sources.extension(address) in (".yaml", ".yml"):
        listing = sources.scan(folder, exclude)
        if found := _sidecars(folder, listing, document.labelled, reading, [document]):
            return found
        raise UserError(f"There are no YOLO label files beside {document.name}, or under it.")
    entries = _read(READERS.get(sources.extension(address), table.read_csv), document, reading)
    root, near = _near(folder, address)
    piles = [pile] if pile else []
    if reading.images and document.labelled:
        root, near, piles = storage.resolve(reading.images), [], []
        bases = [root]
    elif storage.is_remote(folder):
        bases = [folder + mark + query]
    else:
        bases = [folder, str(Path.cwd()), *near, root, *piles]

    def scopes() -> Iterator[Sequence[Source]]:
        for top, without in ((root, [*piles, *exclude]), *((top, exclude) for top in piles)):
            with suppress(UserError):
                yield from _scopes(sources.scan(top, without).images, near)

    files = finder.find_all((entry.file for entry in entries), bases, scopes)
    return Found([(entry, files[entry.file]) for entry in entries])


def read_labelled_folder(root: str, listing: Listing, reading: Reading) -> Found:
    """Folders that are named like classes win over annotation files that say no more."""
    paths = [image.path for image in listing.images]
    tops = {next((p for p in path.split("/")[:-1] if not SPLIT.fullmatch(p)), "") for path in paths}
    classes = {top for top in tops if top and not _ROLE.search(top)}
    files = [skip.path for skip in listing.others]
    usual = list(filter(_CONVENTIONAL.fullmatch, files))
    if reading.annotations or (reading.annotations is None and len(classes) < 2):
        found = _documents(root, listing, usual, True, reading) or _sidecars(
            root, listing, True, reading
        )
        if not found and (reading.annotations or not classes):
            found = _documents(root, listing, _only_table(root, files), True, reading)
        if found:
            return found

    by_folder = Found(others=listing.others, by_folder=True)
    for image, label in zip(
        listing.images, class_folders.labels_of(paths, root, reading), strict=True
    ):
        skipped = "in the labelled folder, but in no class" if label is None else ""
        by_folder.entries.append((Entry(image.path, label or "", skipped=skipped), image))
    if reading.annotations is None and len(classes) >= 2:
        # EcoTaxa files unconfirmed objects by taxon too. A metadata file may hold anything.
        is_ecotaxa = any("ecotaxa" in path.lower() for path in usual)
        column = reading.label_column or (None if is_ecotaxa else "label")
        strict = reading.model_copy(update={"label_column": column})
        found = _if_readable(lambda: _documents(root, listing, usual, True, strict))
        if found and not found.has_boxes and (is_ecotaxa or _cuts_across(found, by_folder)):
            return found
        if unread := [
            path for path in files if sources.extension(path) in READERS and not _is_prose(path)
        ]:
            by_folder.notes.append(
                f"The classes are the folders in {root}. To read files such as {unread[0]!r} "
                "instead, add --annotations."
            )
    return by_folder


def read_pile_folder(root: str, listing: Listing, reading: Reading) -> Found:
    """Every image, unless the folder is laid out as a set of boxes."""
    groups: dict[str, str] = {}
    if reading.annotations is not False:
        files = [skip.path for skip in listing.others]
        usual = list(filter(_CONVENTIONAL.fullmatch, files))
        found = _if_readable(lambda: _documents(root, listing, usual, False, reading))
        if found and not found.has_boxes:
            groups = {f.url: entry.group for entry, f in found.entries if isinstance(f, Source)}
            found = None
        if reading.boxes and (found := found or _sidecars(root, listing, False, reading)):
            return found
    entries = [(Entry(i.path, group=groups.get(i.url, "")), i) for i in listing.images]
    return Found(list(entries), listing.others)


def _read(reader: Reader, document: Document, reading: Reading) -> list[Entry]:
    try:
        entries = list(reader(document, reading))
        for entry in entries:
            if _NOT_TEXT.search(entry.file + entry.label + entry.group):
                raise ValueError(f"{entry.where} holds a NUL or half of a character")
    except _MALFORMED as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(
            f"{document.name} is not as its format has it: {problem}. Export it again."
        ) from error
    return entries


def _if_readable(read: Callable[[], Found | None]) -> Found | None:
    """For a file that the user has not named, and that may be about something else."""
    try:
        return read()
    except TransientError:
        raise
    except UserError:
        return None


def _documents(
    root: str, listing: Listing, paths: Sequence[str], labelled: bool, reading: Reading
) -> Found | None:
    by_url = {image.url: image for image in listing.images}
    entries: list[tuple[Entry, Source | str]] = []
    for path in paths:
        document = Document(storage.join(root, path), labelled)
        folder = storage.join(root, posixpath.dirname(path)).rstrip("/")
        top, near = _near(folder, document.url)
        read = _read(READERS[sources.extension(path)], document, reading)
        scopes = functools.partial(_scopes, listing.images, [*near, folder])
        files = finder.find_all(
            (entry.file for entry in read), [folder, *near, top, root], scopes, by_url
        )
        for entry in read:
            file = files[entry.file]
            entries.append((entry, file if isinstance(file, str) else by_url.get(file.url, file)))
    return _described(root, listing, entries, paths) if paths else None


def _sidecars(
    root: str,
    listing: Listing,
    labelled: bool,
    reading: Reading,
    class_lists: Sequence[Document] = (),
) -> Found | None:
    """A VOC or YOLO file for each image: beside it, or at the same place in a parallel folder."""
    files = [skip.path for skip in listing.others]
    if not {".xml", ".txt"} & set(map(sources.extension, files)):
        return None
    images = {_place(image.path): image for image in listing.images}
    for extension, start in (
        (".xml", re.compile(rb"(?s).*?<annotation[\s>]")),
        (".txt", yolo.LINE),
    ):
        paths = [p for p in files if sources.extension(p) == extension]
        paired = [p for p in paths if _place(p) in images]
        apart = any(
            posixpath.dirname(p) != posixpath.dirname(images[_place(p)].path) for p in paired
        )
        heads = (Document(storage.join(root, path), labelled).data() for path in paired)
        if not start.match(next(filter(bytes.strip, heads), b"")):
            continue
        if not (labelled or apart or reading.annotations or 2 * len(paired) >= len(images)):
            continue
        reader: Reader = xml_formats.read
        if extension == ".txt":
            lists = [
                Document(storage.join(root, p), labelled)
                for p in files
                if yolo.CLASS_LISTS.fullmatch(p)
            ]
            reader = yolo.Yolo.described_by(class_lists or lists, reading).read
        # One without an image counts as lost, if it lies among those that have one.
        folders = set(map(posixpath.dirname, paired))
        paths = [p for p in paths if posixpath.dirname(p) in folders and not _is_prose(p)]
        paths = sorted({*paired, *(p for p in paths if not yolo.CLASS_LISTS.fullmatch(p))})
        read = functools.partial(_sidecar, reader, root, labelled, reading)
        entries = [
            (entry, images.get(_place(path), "it has no image"))
            for path, part in zip(
                paths, ordered_map(read, paths, storage.threads_for(root)), strict=True
            )
            for entry in part
        ]
        return _described(root, listing, entries, paths)
    return None


def _sidecar(reader: Reader, root: str, labelled: bool, reading: Reading, path: str) -> list[Entry]:
    try:
        entries = _read(reader, Document(storage.join(root, path), labelled), reading)
    except TransientError:
        raise
    except UserError as error:
        entries = [Entry(path, lost=str(error))]
    return [entry._replace(file=path) for entry in entries]


def _described(
    root: str, listing: Listing, entries: list[tuple[Entry, Source | str]], read: Sequence[str]
) -> Found:
    done = set(read)
    found = Found(entries, [skip for skip in listing.others if skip.path not in done])
    named = {file.url for _, file in entries if isinstance(file, Source)}
    reason = NO_BOX if found.has_boxes else "no annotation file names it"
    found.entries += [
        (Entry(i.path, skipped=reason), i) for i in listing.images if i.url not in named
    ]
    more = f" and {len(read) - 1:,} more like it" if len(read) > 1 else ""
    found.notes.append(
        f"The {'boxes' if found.has_boxes else 'labels'} in {root} are from {read[0]!r}{more}. "
        "To do without, add --no-annotations."
    )
    return found


def _only_table(root: str, files: Sequence[str]) -> list[str]:
    """A competition's folder also has a sample submission, whose labels are made up."""
    found = [p for p in files if sources.extension(p) in READERS.keys() - {".txt"}]
    found = [p for p in found if "submission" not in p.lower()]
    training = [p for p in found if re.search("(?i)train|label", posixpath.basename(p))]
    if len(found) > 1 and len(training) != 1:
        raise UserError(
            f"{root} has no class folders, and its labels may be in {found[0]!r} or {found[1]!r}. "
            "Give the right file as --labelled."
        )
    return training or found


def _cuts_across(table: Found, folders: Found) -> bool:
    """Whether the table's classes are other than the folders under other names."""
    folder_of = {file: entry.label for entry, file in folders.entries}
    pairs = {
        (entry.label, folder_of[f]) for entry, f in table.entries if entry.label and f in folder_of
    }
    return any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True))


def _near(folder: str, document: str) -> tuple[str, list[str]]:
    """The data set's own folder, and those in it that are named for this file's images."""
    name = re.split(r"[/\\]", document)[-1].rpartition(".")[0]
    split = re.sub(r"(?i)^instances_|[_-]?labels$", "", name)
    if in_annotations := re.fullmatch(r"(?i)(.+)[/\\]annotations?", folder):
        folder = in_annotations[1]
    inner = [split, f"{split}_images", f"images/{split}"] if split else []
    return folder, [storage.join(folder, path) for path in (*inner, "images")]


def _scopes(images: Sequence[Source], folders: Sequence[str]) -> list[Sequence[Source]]:
    starts = [storage.join(folder, "_")[:-1] for folder in folders]
    return [*([i for i in images if i.url.startswith(start)] for start in starts), images]


def _place(path: str) -> tuple[str, ...]:
    """The same for images/train/1.jpg and labels/train/1.txt."""
    *folders, name = finder.loosely(path).split("/")
    return (*filter(None, (_ROLE.sub("", part) for part in folders)), name.rpartition(".")[0])


def _is_prose(path: str) -> bool:
    return bool(re.match("(?i)readme|licen[cs]e|notes", posixpath.basename(path)))
