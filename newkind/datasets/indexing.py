"""`newkind index`: use another tool's WebDataset shards where they lie."""

import fnmatch
import glob
import itertools
import json
import os
import posixpath
import re
import tarfile
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from braceexpand import braceexpand

from newkind.core import images, storage
from newkind.core.errors import UserError
from newkind.core.parallel import ordered_map
from newkind.datasets import audit, inputs, shard_folder, shard_writer, sources, traits
from newkind.datasets.manifest import Manifest, ShardEntry, locate
from newkind.datasets.packing import Progress
from newkind.datasets.shard_index import UNLABELLED, IndexedShard, Record, ShardIndex, hash64
from newkind.datasets.shard_writer import Broken
from newkind.datasets.sources import Skip

MAX_SHARDS = 1_000_000
MAX_LABEL_BYTES = 2**24
_THREADS = 4  # each holds one downloaded shard on disk
_COMPRESSED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_LABELS = ("cls", "json")
_WILDCARD = re.compile(r"[*?\[]")
_INTEGER = re.compile(r"[+-]?\d{1,18}(\.0*)?")


@dataclass
class _Scan:
    """What one tar file holds. Label numbers wait until all classes are known."""

    url: str
    size: int
    sha256: str
    images: list[tuple[Record, str | None]] = field(default_factory=list)
    broken: list[Broken] = field(default_factory=list)
    left_out: list[Skip] = field(default_factory=list)


def index_shards(
    shards: Sequence[str],
    out: str | Path,
    *,
    unlabelled: Sequence[str] = (),
    label_key: str = "label",
    keep_going: bool = False,
    progress: Progress | None = None,
) -> Manifest:
    """Write a manifest and indexes to `out` for existing tar files, which are only read.

    Args:
        shards: tar files, folders of them, or patterns with `*` or `{000..127}`.
        unlabelled: more of the same, whose labels are ignored.
        label_key: the field of a sample's `.json` that holds its label, if it has no `.cls`.
        progress: told the shards done and the shards in all.
    """
    out = storage.resolve(out)
    keys: dict[str, str | None] = dict.fromkeys(_expand(shards), label_key)
    keys |= dict.fromkeys(_expand(unlabelled))
    with shard_folder.claimed(out, "index"):
        scans = []
        for scan in ordered_map(lambda url: _scan(url, keys[url]), keys, _THREADS):
            scans.append(scan)
            if progress:
                progress(len(scans), len(keys))
        labels = {label for scan in scans for _, label in scan.images if label is not None}
        if not labels and any(scan.images for scan in scans):
            raise UserError(
                f"No sample has a label: a .cls file, or a .json with the field {label_key!r}. "
                "Name the field with --label-key."
            )
        notes, classes = inputs.check_labels(labels, keep_going), sorted(labels)
        _make_paths_unique(scans)
        indexed = [_save(out, scan, classes) for scan in scans if scan.images]
        broken = [image for scan in scans for image in scan.broken]
        skipped = audit.write_skipped(out, broken, (s for scan in scans for s in scan.left_out))
        notes += audit.check_losses(out, indexed, classes, broken, keep_going)
        notes += audit.order_notes(indexed)
        manifest = audit.describe(indexed, classes, made_by="index", skipped=skipped, notes=notes)
        shard_folder.commit(out, manifest)
    return manifest


def _expand(patterns: Sequence[str]) -> Iterator[str]:
    for pattern in patterns:
        if pattern.startswith("pipe:"):
            raise UserError(f"{pattern!r} is a command. Give the shards' path or URL instead.")
        try:
            names = [pattern] if Path(pattern).exists() else braceexpand(pattern, escape=False)
            locations = list(itertools.islice(names, MAX_SHARDS + 1))
        except ValueError as error:
            raise UserError(f"Cannot expand {pattern!r}: {error}.") from error
        if len(locations) > MAX_SHARDS:
            raise UserError(f"{pattern!r} names more than the limit of {MAX_SHARDS:,} shards.")
        for location in map(storage.resolve, locations):
            if not (found := _tar_files(location)):
                raise UserError(f"There is no .tar file at {location}. Check the path.")
            yield from found


def _tar_files(location: str) -> list[str]:
    if storage.is_http(location) or Path(location).is_file():
        return [location]
    if storage.is_remote(location):
        folder, _, name = location.rpartition("/")
        if not _WILDCARD.search(name):
            if name.endswith(".tar"):
                return [location]
            folder, name = location, "*.tar"
        return [storage.join(folder, n) for n in fnmatch.filter(storage.names_in(folder), name)]
    if Path(location).is_dir():
        location = str(Path(glob.escape(location), "*.tar"))
    return sorted(glob.glob(location))  # noqa: PTH207 (Path.glob takes no absolute pattern)


def _scan(url: str, label_key: str | None) -> _Scan:
    name = storage.shown(url)
    try:
        with storage.local_copy(url) as path, path.open("rb") as file:
            if file.read(8).startswith(_COMPRESSED):
                raise UserError(
                    f"{name} is compressed, so its images cannot be read one by one. "
                    "Decompress it to a plain .tar file."
                )
            scan = _Scan(url, path.stat().st_size, shard_writer.sha256_of(path))
            for members in _samples(file):
                _add_sample(scan, file, members, label_key)
    except tarfile.TarError as error:
        raise UserError(
            f"{name} is cut off, or is not a tar file ({error}). Copy it again."
        ) from error
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(f"Cannot read {name}: {storage.describe(error)}.") from error
    return scan


def _samples(file: IO[bytes]) -> Iterator[dict[str, tarfile.TarInfo]]:
    """Extension -> member, for each run of members with one key, as WebDataset groups them."""
    file.seek(0)
    with tarfile.open(fileobj=file, mode="r:") as archive:
        members = [member for member in archive if not member.isdir()]
        # tarfile takes a file that stops at the end of a member, or a bad header, for the end.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it has no end mark")
    samples: dict[str, list[dict[str, tarfile.TarInfo]]] = {}
    for member in members:
        folder, name = posixpath.split(member.name)
        stem, _, extension = name.lower().partition(".")
        if stem and extension:
            # Plain `tar` may scatter a sample's files, and joined archives may repeat a key.
            with_key = samples.setdefault(posixpath.join(folder, name[: len(stem)]), [{}])
            if extension in with_key[-1]:
                with_key.append({})
            with_key[-1][extension] = member
    return itertools.chain.from_iterable(samples.values())


def _add_sample(
    scan: _Scan, file: IO[bytes], members: dict[str, tarfile.TarInfo], label_key: str | None
) -> None:
    def content(member: tarfile.TarInfo, limit: int) -> bytes:
        if not member.isreg() or member.issparse():
            raise ValueError("it is a link or a sparse file in the archive")
        if member.size > limit:
            raise ValueError(f"it is over the limit of {limit // 10**6} MB")
        file.seek(member.offset_data)
        return file.read(member.size)

    def path_of(member: tarfile.TarInfo) -> str:
        return sources.printable(posixpath.normpath(member.name))

    # `a.jpg` before `a.mask.png`: extensions with a dot are a sample's extras.
    kinds = [kind for kind in members if sources.extension(f".{kind}") in images.EXTENSIONS]
    if not kinds:
        scan.left_out.append(Skip(path_of(next(iter(members.values()))), "a sample with no image"))
        return
    image, *others = sorted(kinds, key=lambda kind: kind.count("."))
    for other in others:
        scan.left_out.append(Skip(path_of(members[other]), "its sample has another image"))
    member, label = members[image], None
    try:
        if label_key is not None:
            files = {k: content(m, MAX_LABEL_BYTES) for k, m in members.items() if k in _LABELS}
            label = _label(files, label_key)
        data = content(member, sources.MAX_FILE_BYTES)
        found = traits.measure(images.read_picture(data, traits.LEAST_SIDE))
    except ValueError as error:
        scan.broken.append(Broken(path_of(member), label, str(error)))
        return
    checksum = hash64(data)
    record = Record(
        member.offset_data, len(data), UNLABELLED, checksum, checksum, 0, path_of(member), ""
    )
    scan.images.append((record._replace(traits=found), label))


def _label(files: dict[str, bytes], key: str) -> str | None:
    """A number or a name. Absent, empty, null and negative all mean unlabelled."""
    value: object
    try:
        if "cls" in files:
            value = files["cls"].decode("utf-8-sig")
        elif "json" in files:
            value = json.loads(files["json"])
            value = value.get(key) if isinstance(value, dict) else value
        else:
            return None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its label file is damaged: {error}") from error
    if isinstance(value, list | dict):
        raise ValueError(f"its {key!r} is not one name or number")
    text = "" if value is None else unicodedata.normalize("NFC", str(value).strip())
    if _INTEGER.fullmatch(text):
        number = int(text.partition(".")[0])
        return str(number) if number >= 0 else None
    return text or None


def _make_paths_unique(scans: Sequence[_Scan]) -> None:
    """Many tools count keys from 0 in every shard. Then paths start with the shard's name."""
    counts = Counter(record.path for scan in scans for record, _ in scan.images)
    if len(counts) == counts.total():
        return
    shards = [storage.shown(scan.url).replace(os.sep, "/") for scan in scans]
    common = os.path.commonprefix(shards).rfind("/") + 1  # noqa: RUF071
    seen: Counter[str] = Counter()
    for scan, shard in zip(scans, shards, strict=True):
        for at, (record, label) in enumerate(scan.images):
            path = f"{sources.printable(shard[common:])}/{record.path}"
            seen[path] += 1
            if seen[path] > 1:
                stem, dot, extension = path.rpartition(".")
                path = f"{stem} ({seen[path]}){dot}{extension}"
            scan.images[at] = (record._replace(path=path), label)


def _save(out: str, scan: _Scan, classes: Sequence[str]) -> IndexedShard:
    numbers = {None: UNLABELLED} | {label: number for number, label in enumerate(classes)}
    index = ShardIndex.of([record._replace(label=numbers[label]) for record, label in scan.images])
    inside = storage.join(out, "_")[:-1]
    entry = ShardEntry(
        # Relative where it can be, so that the folder can be moved or served.
        file=Path(scan.url.removeprefix(inside)).as_posix()
        if scan.url.startswith(inside)
        else scan.url,
        images=len(scan.images),
        labelled=sum(label is not None for _, label in scan.images),
        bytes=scan.size,
        sha256=scan.sha256,
        index_sha256=index.save(out),
    )
    locate(out, entry)  # Refuse now what could not be read later.
    return IndexedShard(entry, index)
