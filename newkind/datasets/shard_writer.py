"""From images to WebDataset tar files. The same images always give the same bytes."""

import hashlib
import io
import itertools
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from newkind.core import images, storage
from newkind.core.cpus import cpu_count
from newkind.core.parallel import ordered_map
from newkind.datasets import sources, traits
from newkind.datasets.inputs import Item
from newkind.datasets.manifest import ShardEntry
from newkind.datasets.shard_index import UNLABELLED, IndexedShard, Record, ShardIndex, hash64

SHARD_IMAGES = 1000
SHARD_BYTES = 256_000_000
COPY_QUALITY = 95
OWNER = "newkind"  # of every member, by which our tar files are known
MAX_DECODING_THREADS = 8  # a 50-megapixel PNG takes 200 MB while it is checked

# The most that tar adds: headers, padding and a label for a sample, and the marks at the end.
_SAMPLE_OVERHEAD = 4 * tarfile.BLOCKSIZE
_END_OVERHEAD = 2 * tarfile.RECORDSIZE
_USUAL_EXTENSION = {alias: group[0] for group in images.FORMATS.values() for alias in group}


class Sample(NamedTuple):
    item: Item
    data: bytes
    extension: str
    digest: int
    traits: traits.Traits


class Broken(NamedTuple):
    path: str
    label: str | None
    reason: str


def original(item: Item) -> bytes | OSError:
    return item.render() if item.render else sources.read(item.url)


def load(item: Item, max_side: int | None) -> Sample | Broken:
    """Read an image and decode it, so that training never meets a file that it cannot use."""
    data = original(item)
    if isinstance(data, OSError):
        reason = "there is no such file" if isinstance(data, FileNotFoundError) else None
        return Broken(item.path, item.label, reason or f"cannot be read: {storage.describe(data)}")
    try:
        picture = images.read_picture(data, max((max_side or 0) + 1, traits.LEAST_SIDE))
    except images.ImageError as error:
        return Broken(item.path, item.label, str(error))
    found = traits.measure(picture)
    if max_side and (copy := _smaller_copy(picture.image, max_side)) and len(copy) < len(data):
        return Sample(item, copy, ".jpg", hash64(data), found)
    extension = _USUAL_EXTENSION.get(sources.extension(item.path), ".img")
    return Sample(item, data, extension, hash64(data), found)


def edited(pairs: Iterable[tuple[Record, Item]], threads: int) -> Iterator[str]:
    """The paths of the items that no longer hold what was recorded."""

    def differs(pair: tuple[Record, Item]) -> bool:
        data = original(pair[1])
        return isinstance(data, OSError) or hash64(data) != pair[0].digest

    # A new stamp may mean no more than a copy or a `touch`, so the content decides.
    doubted = [(r, item) for r, item in pairs if not item.stamp or r.stamp != stamp_of(item)]
    paths = (item.path for _, item in doubted)
    return itertools.compress(paths, ordered_map(differs, doubted, threads))


def threads_for(items: Iterable[Item]) -> int:
    if any(storage.is_remote(item.url) for item in items):
        return storage.REMOTE_THREADS
    return min(cpu_count(), MAX_DECODING_THREADS)


def stamp_of(item: Item) -> int:
    # Hashed, because the times of a benchmark's files follow their classes.
    return hash64(item.stamp.encode()) if item.stamp else 0


def source_of(item: Item) -> str:
    return "" if item.secret else storage.shown(item.url)


def split(samples: Iterable[Sample], most: int) -> Iterator[Iterator[Sample]]:
    """Cut a stream into shards, without holding one in memory."""
    shard = count = 0
    size = _END_OVERHEAD

    def shard_of(sample: Sample) -> int:
        nonlocal shard, count, size
        need = len(sample.data) + _SAMPLE_OVERHEAD
        if count == most or size + need > SHARD_BYTES:
            shard, count, size = shard + 1, 0, _END_OVERHEAD
        count, size = count + 1, size + need
        return shard

    return (group for _, group in itertools.groupby(samples, shard_of))


def write_shard(
    out: str,
    name: str,
    samples: Iterable[Sample],
    *,
    first_id: int,
    numbers: Mapping[str | None, int],
    max_side: int | None,
) -> IndexedShard:
    """Write a tar file and its index. `numbers` gives each label's number."""
    with storage.replacing(storage.join(out, name)) as aside:
        records = _write_tar(aside, samples, first_id, numbers)
        size, sha256 = aside.stat().st_size, sha256_of(aside)
    index = ShardIndex.of(records)
    entry = ShardEntry(
        file=name,
        images=len(records),
        labelled=sum(record.label != UNLABELLED for record in records),
        bytes=size,
        sha256=sha256,
        index_sha256=index.save(out),
        first_id=first_id,
        max_side=max_side,
    )
    return IndexedShard(entry, index)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_tar(
    path: Path, samples: Iterable[Sample], first_id: int, numbers: Mapping[str | None, int]
) -> list[Record]:
    from webdataset import TarWriter  # which imports torch: only pay for that with work to do

    records = []
    with (
        path.open("wb") as file,
        TarWriter(file, user=OWNER, group=OWNER, encoder=False, mtime=0) as writer,
    ):
        for number, (item, data, extension, digest, found) in enumerate(samples, first_id):
            key, label = f"{number:09d}", numbers[item.label]
            offset = writer.tarstream.offset + tarfile.BLOCKSIZE  # a USTAR header is one block
            writer.write({"__key__": key, extension[1:]: data})
            if label != UNLABELLED:
                writer.write({"__key__": key, "cls": str(label).encode()})
            records.append(
                Record(
                    offset,
                    len(data),
                    label,
                    hash64(data),
                    digest,
                    stamp_of(item),
                    item.path,
                    source_of(item),
                    item.group,
                    found,
                )
            )
    return records


def _smaller_copy(image: Image.Image, max_side: int) -> bytes | None:
    # A panorama keeps half of `max_side` on its short side, which is what the model looks across.
    scale = max(max_side / max(image.size), max_side / 2 / min(image.size))
    if scale >= 1:
        return None
    width, height = (min(max(1, round(extent * scale)), 65_500) for extent in image.size)
    buffer = io.BytesIO()
    smaller = image.resize((width, height), Image.Resampling.LANCZOS)
    smaller.save(buffer, "JPEG", quality=COPY_QUALITY, subsampling=0)
    return buffer.getvalue()
