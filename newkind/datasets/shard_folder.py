"""Writing to a shard folder so that a kill at any moment loses at most the shard in hand.

The manifest is replaced last, and old files are removed only after it. Until then each finished
shard has a receipt, from which the next attempt goes on.
"""

import re
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock
from pydantic import ValidationError

from newkind.core import storage
from newkind.core.atomic import PARTIAL_SUFFIX
from newkind.core.errors import UserError
from newkind.core.parallel import ordered_map
from newkind.datasets.manifest import Manifest, NoShards, ShardEntry
from newkind.datasets.shard_index import IndexedShard, ShardIndex
from newkind.datasets.shard_writer import OWNER

SHARD_NAME = re.compile(r"(labelled|unlabelled)-(\d{6,})\.tar")

_RECEIPTS = "unfinished"
_LOCK = ".pack.lock"
_RECEIPT_NAME = re.compile(rf"{SHARD_NAME.pattern}\.json")
_INDEX_NAME = re.compile(r"[0-9a-f]{24}\.npz")
_PARTIAL_NAME = re.compile(rf"\.[0-9a-f]+{re.escape(PARTIAL_SUFFIX)}")


@contextmanager
def claimed(out: str, command: str) -> Iterator[Manifest | None]:
    """Keep other writers out of a local folder, and yield the manifest that is already there."""
    with ExitStack() as stack:
        if storage.is_http(out):
            raise UserError(f"Cannot write to {storage.shown(out)}. Give a folder or s3://...")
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
                f"{out} holds the work of `newkind {previous.made_by}`. Give another --out."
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
    for name in filter(SHARD_NAME.fullmatch, storage.names_in(out)):
        if name not in entries and not _is_ours(storage.join(out, name)):
            raise UserError(
                f"{out} holds {name}, which is in no manifest and would be overwritten. Give "
                "another --out, or use such shards as they are with `newkind index`."
            )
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


def _is_ours(url: str) -> bool:
    header = storage.read_range(url, 0, tarfile.BLOCKSIZE) or b""
    try:
        return tarfile.TarInfo.frombuf(header, "utf-8", "replace").uname == OWNER
    except tarfile.TarError:
        return False


def commit(out: str, manifest: Manifest) -> None:
    """Put `manifest` in force, then remove the files of ours that it does not use."""
    manifest.save(out)
    used = {name for entry in manifest.shards for name in (entry.file, entry.index_file)}
    ours = {f"{_RECEIPTS}/": _RECEIPT_NAME, "index/": _INDEX_NAME}
    ours[""] = SHARD_NAME if manifest.made_by == "pack" else _PARTIAL_NAME
    for folder, pattern in ours.items():
        for name in storage.names_in(storage.join(out, folder).rstrip("/")):
            if folder + name not in used and (
                pattern.fullmatch(name) or _PARTIAL_NAME.fullmatch(name)
            ):
                storage.remove(storage.join(out, folder + name))
    if not storage.is_remote(out):
        with suppress(OSError):
            Path(out, _RECEIPTS).rmdir()
