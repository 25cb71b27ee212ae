"""`newkind index`: use another tool's WebDataset shards where they lie."""

import fnmatch
import glob
import itertools
import os
import re
import tarfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from braceexpand import braceexpand

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.core.images import read_picture
from newkind.core.levels import Levels
from newkind.core.parallel import ordered_map
from newkind.datasets import audit, levels_survey, shard_folder, shard_writer, sources, traits
from newkind.datasets.manifest import Manifest, ShardEntry, locate
from newkind.datasets.packing import Progress
from newkind.datasets.readers import labels, tar_samples
from newkind.datasets.readers.entries import Reading
from newkind.datasets.shard_index import UNLABELLED, IndexedShard, Record, ShardIndex, hash64
from newkind.datasets.sources import Broken, Skip

MAX_SHARDS = 1_000_000
_THREADS = 4  # each holds one downloaded shard on disk
_COMPRESSED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_WILDCARD = re.compile(r"[*?\[]")


@dataclass
class _Scan:
    """What one tar file holds. Label numbers wait until all classes are known."""

    url: str
    size: int
    sha256: str
    images: list[tuple[Record, str]] = field(default_factory=list)
    broken: list[Broken] = field(default_factory=list)
    left_out: list[Skip] = field(default_factory=list)


def index_shards(
    shards: Sequence[str],
    out: str | Path,
    *,
    unlabelled: Sequence[str] = (),
    label_key: str = "label",
    reading: Reading | None = None,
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
    if not keys:
        raise UserError("Give some tar files to index.")
    reading = reading or Reading()
    with shard_folder.claimed(out, "index") as previous:
        kept = [previous.levels] if previous else []
        levels, notes = levels_survey.choose(_survey(next(iter(keys))), reading, kept)
        scans = []
        for scan in ordered_map(lambda url: _scan(url, keys[url], reading, levels), keys, _THREADS):
            scans.append(scan)
            if progress:
                progress(len(scans), len(keys))
        broken = [image for scan in scans for image in scan.broken]
        texts = {text for scan in scans for _, text in scan.images}
        class_of, label_notes = labels.classes_of(
            texts | {image.label or "" for image in broken}, reading, keep_going
        )
        classes = sorted(set(filter(None, map(class_of.get, texts))))
        if any(keys.values()) and texts and not any(class_of.values()):
            raise UserError(
                f"No sample has a label: a .cls file, or a .json with the field {label_key!r}. "
                "Name the field with --label-key, or give the shards with --unlabelled."
            )
        _make_paths_unique(scans)
        numbers = {name: number for number, name in enumerate(classes)}
        numbers = {text: numbers.get(class_of[text] or "", UNLABELLED) for text in texts}
        indexed = [_save(out, scan, numbers) for scan in scans if scan.images]
        broken = [image._replace(label=class_of[image.label or ""]) for image in broken]
        skipped = audit.write_skipped(out, broken, (s for scan in scans for s in scan.left_out))
        notes += label_notes + audit.check_losses(out, indexed, classes, broken, keep_going)
        notes += audit.order_notes(indexed)
        manifest = audit.describe(
            indexed, classes, made_by="index", skipped=skipped, levels=levels, notes=notes
        )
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


@contextmanager
def _opened(url: str) -> Iterator[tuple[Path, list[tar_samples.Member]]]:
    name = storage.shown(url)
    try:
        with storage.local_copy(url) as path, path.open("rb") as file:
            if file.read(8).startswith(_COMPRESSED):
                raise UserError(
                    f"{name} is compressed, so its images cannot be read one by one. "
                    "Decompress it to a plain .tar file."
                )
            yield path, tar_samples.members(file)
    except tarfile.TarError as error:
        raise UserError(
            f"{name} is cut off, or is not a tar file ({error}). Copy it again."
        ) from error
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(f"Cannot read {name}: {storage.describe(error)}.") from error


def _survey(url: str) -> Iterator[bytes]:
    with _opened(url) as (_, members):
        for member in levels_survey.sample((member.path, member) for member in members):
            with suppress(ValueError):
                yield member.content(sources.MAX_FILE_BYTES)


def _scan(url: str, label_key: str | None, reading: Reading, levels: Levels | None) -> _Scan:
    with _opened(url) as (path, members):
        scan = _Scan(url, path.stat().st_size, shard_writer.sha256_of(path))
        for member, label_files, skipped, lost in tar_samples.samples(members):
            label = ""
            try:
                if skipped:
                    scan.left_out.append(Skip(member.path, skipped))
                    continue
                if label_key is not None:
                    label = tar_samples.label(label_files, label_key, reading)
                if lost:
                    raise ValueError(lost)
                data = member.content(sources.MAX_FILE_BYTES)
                found = traits.measure(read_picture(data, traits.LEAST_SIDE, levels=levels))
            except ValueError as error:
                scan.broken.append(Broken(member.path, label, str(error)))
                continue
            checksum, offset = hash64(data), member.info.offset_data
            record = Record(offset, len(data), UNLABELLED, checksum, checksum, 0, member.path, "")
            scan.images.append((record._replace(traits=found), label))
    return scan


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


def _save(out: str, scan: _Scan, numbers: Mapping[str, int]) -> IndexedShard:
    index = ShardIndex.of([record._replace(label=numbers[label]) for record, label in scan.images])
    inside = storage.join(out, "_")[:-1]
    entry = ShardEntry(
        # Relative where it can be, so that the folder can be moved or served.
        file=Path(scan.url.removeprefix(inside)).as_posix()
        if scan.url.startswith(inside)
        else scan.url,
        images=len(scan.images),
        labelled=sum(numbers[label] != UNLABELLED for _, label in scan.images),
        bytes=scan.size,
        sha256=scan.sha256,
        index_sha256=index.save(out),
    )
    locate(out, entry)  # Refuse now what could not be read later.
    return IndexedShard(entry, index)
