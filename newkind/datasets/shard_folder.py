"""Writing to a shard folder so that a kill at any moment loses at most the shard in hand.

The manifest is replaced last, and old files are removed only after it. Until then each finished
shard has a receipt, from which the next attempt goes on.
"""

import hashlib
import re
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock
from pydantic import ValidationError

from newkind.core import overwrite, storage
from newkind.core.atomic import PARTIAL_SUFFIX
from newkind.core.errors import UserError
from newkind.core.parallel import ordered_map
from newkind.datasets.manifest import (
    MANIFEST,
    SKIPPED,
    SKIPPED_COLUMNS,
    Manifest,
    NoShards,
    ShardEntry,
    index_file,
)
from newkind.datasets.shard_index import IndexedShard, ShardIndex
from newkind.datasets.shard_writer import OWNER

SHARD_NAME = re.compile(r"(labelled|unlabelled)-(\d{6,})\.tar")

_RECEIPTS = "unfinished"
_INDEXES = "index"
_LOCK = ".pack.lock"
_RECEIPT_NAME = re.compile(rf"{SHARD_NAME.pattern}\.json")
_INDEX_NAME = re.compile(r"[0-9a-f]{24}\.npz")
_PARTIAL_NAME = re.compile(rf"\.[0-9a-f]{{12}}{re.escape(PARTIAL_SUFFIX)}")


def require_writable(
    out: str, inputs: overwrite.InputPaths = (), tables: Mapping[str, Sequence[str]] | None = None
) -> None:
    """Stop before any work if another program's file, or an input, is where we would write.

    Args:
        tables: the header of each further CSV file that the command writes, by name.
    """
    if storage.is_http(out):
        raise UserError(f"Cannot write to {storage.shown(out)}. Give a folder or s3://...")
    tables = {SKIPPED: SKIPPED_COLUMNS, **(tables or {})}
    if storage.is_remote(out):
        for name in tables.keys() & storage.names_in(out):
            header = f"{','.join(tables[name])}\r\n".encode()
            if storage.read_range(storage.join(out, name), 0, len(header)) != header:
                raise _in_the_way(out, name)
        return
    outputs = {name: overwrite.table_with(header) for name, header in tables.items()}
    outputs[MANIFEST] = overwrite.json_with("format_version")
    outputs[_LOCK] = overwrite.nothing
    overwrite.require_all_replaceable(Path(out), outputs, inputs=inputs)
    for folder in (_RECEIPTS, _INDEXES):  # which may hold other files too
        overwrite.require_all_replaceable(Path(out, folder), {})


def require_own_shards(out: str, inputs: overwrite.InputPaths = ()) -> None:
    """`pack` also replaces and deletes tar files. `index` never does."""
    listed: set[str] = set()
    with suppress(NoShards):
        listed = {entry.file for entry in Manifest.load(out).shards}
    for name in filter(SHARD_NAME.fullmatch, storage.names_in(out)):
        if name not in listed and not _is_ours(storage.join(out, name)):
            raise UserError(
                f"{storage.shown(out)} holds {name}, which is in no manifest and would be "
                "overwritten. Give another --out, or use such shards as they are with "
                "`newkind index`."
            )
        if not storage.is_remote(out):
            overwrite.require_replaceable(Path(out, name), Path.is_file, inputs=inputs)


@contextmanager
def claimed(out: str, command: str) -> Iterator[Manifest | None]:
    """Keep other writers out of a local folder, and yield the manifest that is already there."""
    with ExitStack() as stack:
        if not storage.is_remote(out):
            Path(out).mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(filelock.FileLock(Path(out, _LOCK), timeout=0))
            except filelock.Timeout:
                raise UserError(
                    f"Another command is writing shards to {out}. Wait for it to end."
                ) from None
        try:
            previous = Manifest.load(out)
        except NoShards:
            previous = None
        if previous and previous.made_by != command:
            raise UserError(
                f"{storage.shown(out)} holds the work of `newkind {previous.made_by}`. Give "
                "another --out."
            )
        yield previous


def save_receipt(out: str, entry: ShardEntry) -> None:
    receipt = storage.join(out, f"{_RECEIPTS}/{entry.file}.json")
    storage.write(receipt, entry.model_dump_json().encode())


def existing_entries(out: str, previous: Manifest | None) -> list[ShardEntry]:
    """The shards of the last finished attempt, then those of any that was stopped."""
    entries = {entry.file: entry for entry in previous.shards} if previous else {}
    folder = storage.join(out, _RECEIPTS)
    names = filter(_RECEIPT_NAME.fullmatch, storage.names_in(folder))
    urls = [storage.join(folder, name) for name in names]
    for receipt in ordered_map(storage.read, urls, storage.threads_for(out)):
        with suppress(ValidationError):
            entry = ShardEntry.model_validate_json(receipt)
            entries.setdefault(entry.file, entry)
    return [entry for entry in entries.values() if SHARD_NAME.fullmatch(entry.file)]


def open_if_whole(out: str, entry: ShardEntry) -> IndexedShard | None:
    try:
        if storage.size(storage.join(out, entry.file)) == entry.bytes:
            return IndexedShard(entry, ShardIndex.load(out, entry, details=True))
    except storage.Unreachable:
        raise
    except (FileNotFoundError, UserError):
        pass
    return None


def commit(out: str, manifest: Manifest) -> None:
    """Put `manifest` in force, then remove the files of ours that it does not use."""
    manifest.save(out)
    used = {name for entry in manifest.shards for name in (entry.file, entry.index_file)}
    for folder in ("", f"{_RECEIPTS}/", f"{_INDEXES}/"):
        for name in storage.names_in(storage.join(out, folder).rstrip("/")):
            if folder + name not in used and _is_leftover(out, folder + name, manifest):
                storage.remove(storage.join(out, folder + name))
    if not storage.is_remote(out):
        with suppress(OSError):
            Path(out, _RECEIPTS).rmdir()


def _is_leftover(out: str, path: str, manifest: Manifest) -> bool:
    folder, _, name = path.rpartition("/")
    if _PARTIAL_NAME.fullmatch(name):
        return True
    if folder == _RECEIPTS:
        return bool(_RECEIPT_NAME.fullmatch(name))
    if folder == _INDEXES and _INDEX_NAME.fullmatch(name):  # Ours are named by their content.
        content = storage.read(storage.join(out, path))
        return path == index_file(hashlib.sha256(content).hexdigest())
    return manifest.made_by == "pack" and bool(SHARD_NAME.fullmatch(path))


def _is_ours(url: str) -> bool:
    try:
        header = storage.read_range(url, 0, tarfile.BLOCKSIZE) or b""
        return tarfile.TarInfo.frombuf(header, "utf-8", "replace").uname == OWNER
    except (tarfile.TarError, IsADirectoryError):
        return False


def _in_the_way(out: str, name: str) -> UserError:
    return UserError(
        f"{storage.shown(storage.join(out, name))} is in the way: it is not an earlier output of "
        "this command. Move it away, or give another --out."
    )
