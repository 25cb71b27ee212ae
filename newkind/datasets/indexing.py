"""`newkind index`: use another tool's WebDataset shards where they lie."""

import fnmatch
import glob
import itertools
import os
import re
import tarfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from braceexpand import braceexpand

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.core.images import read_picture
from newkind.core.levels import Levels
from newkind.core.parallel import ordered_map
from newkind.datasets import (
    audit,
    levels_survey,
    shard_folder,
    shard_writer,
    signed_urls,
    sources,
    traits,
)
from newkind.datasets.inputs import Inputs
from newkind.datasets.manifest import Manifest, ShardEntry, locate
from newkind.datasets.packing import Progress
from newkind.datasets.problems import Broken, Cause, Problem, Skip
from newkind.datasets.readers import labels, tar_samples
from newkind.datasets.readers.entries import Reading
from newkind.datasets.shard_index import UNLABELLED, IndexedShard, Record, ShardIndex, hash64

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
    shard_folder.require_writable(out, keys)
    with shard_folder.claimed(out, "index") as previous:
        kept = [previous.levels] if previous else []
        levels, level_notes = _choose_levels(keys, reading, kept, keep_going)
        scans = []
        for scan in ordered_map(lambda url: _scan(url, keys[url], reading, levels), keys, _THREADS):
            scans.append(scan)
            if progress:
                progress(len(scans), len(keys))
        _make_paths_unique(scans)
        inputs = _settle_labels(scans, reading, keep_going)
        classes = sorted({label for scan in scans for _, label in scan.images if label})
        has_images = any(scan.images for scan in scans)
        if any(keys.values()) and has_images and not (classes or any(i.label for i in inputs.lost)):
            raise UserError(
                f"No sample has a label: a .cls file, or a .json with the field {label_key!r}. "
                "Name the field with --label-key, or give the shards with --unlabelled."
            )

        scans = [scan for scan in scans if scan.images]
        indexed = [_save(out, scan, classes) for scan in scans]
        indexes = [shard.contents for shard in indexed]
        audit.write_skipped(out, inputs)
        losses = audit.check_losses(out, indexes, classes, inputs.lost, keep_going)
        inputs.notes += [*level_notes, *losses, *audit.order_notes(indexes)]
        signed = {
            shard.entry.index_sha256: scan.url
            for shard, scan in zip(indexed, scans, strict=True)
            if scan.url != storage.shown(scan.url)
        }
        if signed:
            inputs.notes.append(
                "The shards' tokens are not in the manifest. They are kept for this user on this "
                "machine. On another, repeat the `newkind index` command."
            )
        contents = audit.count(indexes, classes, inputs, levels)
        manifest = audit.manifest_of(indexed, classes, contents, made_by="index")
        signed_urls.remember(manifest.fingerprint, signed)
        shard_folder.commit(out, manifest)
    return manifest


def _settle_labels(scans: Sequence[_Scan], reading: Reading, keep_going: bool) -> Inputs:
    """Give each image its class, or "", in place of its label's text. Return all else."""
    broken = [image for scan in scans for image in scan.broken]
    texts = {text for scan in scans for _, text in scan.images}
    texts |= {image.label or "" for image in broken}
    class_of, notes = labels.classes_of(texts, reading, keep_going)

    copies: dict[int, list[tuple[str, str]]] = defaultdict(list)
    for scan in scans:
        scan.images = [(record, class_of[text] or "") for record, text in scan.images]
        for record, label in scan.images:
            if label:
                copies[record.digest].append((record.path, label))
    conflicts = {d: found for d, found in copies.items() if len({label for _, label in found}) > 1}
    for scan in scans:
        scan.images = [(r, "" if r.digest in conflicts else label) for r, label in scan.images]
    return Inputs(
        left_out=[skip for scan in scans for skip in scan.left_out],
        lost=[image._replace(label=class_of[image.label or ""]) for image in broken],
        notes=notes + labels.conflict_notes(list(conflicts.values())),
    )


def _expand(patterns: Sequence[str]) -> Iterator[str]:
    for pattern in patterns:
        if pattern.startswith("pipe:"):
            raise UserError("`pipe:` is a command. Give the shards' path or URL instead.")
        try:
            names = [pattern] if Path(pattern).exists() else braceexpand(pattern, escape=False)
            locations = list(itertools.islice(names, MAX_SHARDS + 1))
        except ValueError as error:
            raise UserError(f"Cannot expand {storage.shown(pattern)!r}: {error}.") from error
        if len(locations) > MAX_SHARDS:
            raise UserError(
                f"{storage.shown(pattern)!r} names more than the limit of {MAX_SHARDS:,} shards."
            )
        for location in map(storage.resolve, locations):
            found = _tar_files(location)
            if not found:
                raise UserError(f"There is no .tar file at {storage.shown(location)}. Check it.")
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


def _choose_levels(
    keys: Mapping[str, str | None],
    reading: Reading,
    kept: Sequence[Levels | None],
    keep_going: bool,
) -> tuple[Levels | None, list[str]]:
    """From the first shard of each side."""

    def read(member: tar_samples.Member) -> bytes | OSError:
        try:
            return member.content(sources.MAX_FILE_BYTES)
        except ValueError as error:
            return OSError(error)

    sides: dict[str, dict[str, tar_samples.Member]] = {}
    with ExitStack() as stack:
        for url, label_key in keys.items():
            side = "unlabelled" if label_key is None else "labelled"
            if side not in sides:
                _, members = stack.enter_context(_opened(url))
                samples = (sample for sample in tar_samples.samples(members) if not sample.problem)
                sides[side] = {sample.member.path: sample.member for sample in samples}
        return levels_survey.choose(sides, read, 1, reading, kept, keep_going)


def _scan(url: str, label_key: str | None, reading: Reading, levels: Levels | None) -> _Scan:
    with _opened(url) as (path, members):
        scan = _Scan(url, path.stat().st_size, shard_writer.sha256_of(path))
        for member, label_files, problem in tar_samples.samples(members):
            if problem and not problem.is_loss:
                scan.left_out.append(Skip(member.path, problem))
                continue
            label = ""
            try:
                if label_key is not None:
                    label = tar_samples.label(label_files, label_key, reading)
                if not problem:
                    scan.images.append((_record_of(member, levels), label))
            except ValueError as error:
                problem = Problem(Cause.UNREADABLE, str(error))
            if problem:
                scan.broken.append(Broken(member.path, label, problem))
    return scan


def _record_of(member: tar_samples.Member, levels: Levels | None) -> Record:
    data = member.content(sources.MAX_FILE_BYTES)
    checksum = hash64(data)
    return Record(
        offset=member.info.offset_data,
        size=len(data),
        label=UNLABELLED,
        checksum=checksum,
        digest=checksum,
        stamp=0,
        path=member.path,
        source="",
        traits=traits.measure(read_picture(data, traits.LEAST_SIDE, levels=levels)),
    )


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
    numbers = {"": UNLABELLED} | {name: number for number, name in enumerate(classes)}
    index = ShardIndex.of([record._replace(label=numbers[label]) for record, label in scan.images])
    file = storage.shown(scan.url)
    inside = storage.as_prefix(storage.shown(out))
    if file.startswith(inside):  # Relative, so that the folder can be moved or served.
        file = Path(file.removeprefix(inside)).as_posix()
    entry = ShardEntry(
        file=file,
        images=len(scan.images),
        labelled=sum(bool(label) for _, label in scan.images),
        bytes=scan.size,
        sha256=scan.sha256,
        index_sha256=index.save(out),
    )
    locate(out, entry)  # Refuse now what could not be read later.
    return IndexedShard(entry, index)
