"""From images to WebDataset tar files. The same images always give the same bytes."""

import hashlib
import io
import itertools
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from newkind.core import images, storage
from newkind.core.errors import UserError
from newkind.core.levels import Levels
from newkind.core.parallel import ordered_map
from newkind.datasets import sources, traits
from newkind.datasets.items import Item
from newkind.datasets.manifest import ShardEntry
from newkind.datasets.problems import Broken, Cause, Problem
from newkind.datasets.shard_index import (
    UNLABELLED,
    IndexedShard,
    Record,
    ShardIndex,
    hash64,
    item_digest,
)

SHARD_IMAGES = 1000
SHARD_BYTES = 256_000_000
COPY_QUALITY = 95
MIN_MAX_SIDE = 32
OWNER = "newkind"  # of every member, by which our tar files are known

# The most that tar adds: headers, padding and a label for a sample, and the marks at the end.
_SAMPLE_OVERHEAD = 4 * tarfile.BLOCKSIZE
_END_OVERHEAD = 2 * tarfile.RECORDSIZE
_USUAL_EXTENSION = {alias: group[0] for group in images.FORMATS.values() for alias in group}


class LoadedItem(NamedTuple):
    item: Item
    data: bytes
    extension: str
    digest: int
    traits: traits.Traits


def require_usable(max_side: int | None) -> None:
    if max_side is not None and max_side < MIN_MAX_SIDE:
        raise UserError(f"--max-side is {max_side}. Give {MIN_MAX_SIDE} or more, or leave it out.")


def original(item: Item) -> bytes | OSError:
    return item.render() if item.render else sources.read(item.url)


def load_all(
    items: Iterable[Item], max_side: int | None, levels: Levels | None, threads: int
) -> Iterator[LoadedItem | Broken]:
    """Read and decode each image, so that training never meets a file that it cannot use.

    Boxes of one image that follow each other share the work.
    """

    def load(run: list[Item]) -> Sequence[LoadedItem | Broken]:
        data = original(run[0])
        try:
            if isinstance(data, bytes):
                return _samples(run, data, max_side, levels)
            problem = sources.problem_for(data)
        except images.ImageError as error:
            problem = Problem(Cause.UNREADABLE, str(error))
        except MemoryError as error:
            raise MemoryError(f"while decoding {run[0].path!r}") from error
        return [Broken(item.path, item.label, problem) for item in run]

    return itertools.chain.from_iterable(ordered_map(load, _runs(items), threads))


def edited(pairs: Iterable[tuple[Record, Item]], threads: int) -> Iterator[str]:
    """The paths of the items that no longer hold what was recorded."""
    # A new stamp may mean no more than a copy or a `touch`, so the content decides.
    doubted = {item: r.digest for r, item in pairs if not item.stamp or r.stamp != stamp_of(item)}

    def differing(run: list[Item]) -> list[str]:
        data = original(run[0])
        digest = hash64(data) if isinstance(data, bytes) else 0
        return [item.path for item in run if item_digest(digest, item.box) != doubted[item]]

    return itertools.chain.from_iterable(ordered_map(differing, _runs(doubted), threads))


def stamp_of(item: Item) -> int:
    # Hashed, because the times of a benchmark's files follow their classes.
    return hash64(item.stamp.encode()) if item.stamp else 0


def source_of(item: Item) -> str:
    return "" if item.secret else storage.shown(item.url)


def split(samples: Iterable[LoadedItem], most: int) -> Iterator[Iterator[LoadedItem]]:
    """Cut a stream into shards, without holding one in memory."""
    shard = count = 0
    size = _END_OVERHEAD

    def shard_of(sample: LoadedItem) -> int:
        nonlocal shard, count, size
        need = len(sample.data) + _SAMPLE_OVERHEAD
        if count == most or size + need > SHARD_BYTES:
            shard += 1
            count = 0
            size = _END_OVERHEAD
        count += 1
        size += need
        return shard

    return (group for _, group in itertools.groupby(samples, shard_of))


def write_shard(
    out: str,
    name: str,
    samples: Iterable[LoadedItem],
    *,
    first_id: int,
    numbers: Mapping[str | None, int],
    max_side: int | None,
    levels: Levels | None,
) -> IndexedShard:
    """Write a tar file and its index. `numbers` gives each label's number."""
    with storage.replacing(storage.join(out, name)) as aside:
        records = _write_tar(aside, samples, first_id, numbers)
        size = aside.stat().st_size
        sha256 = sha256_of(aside)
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
        levels=levels,
    )
    return IndexedShard(entry, index)


def record_of(sample: LoadedItem, offset: int, label: int) -> Record:
    item = sample.item
    return Record(
        offset=offset,
        size=len(sample.data),
        label=label,
        checksum=hash64(sample.data),
        digest=sample.digest,
        stamp=stamp_of(item),
        path=item.path,
        source=source_of(item),
        group=item.group,
        traits=sample.traits,
        columns=item.columns,
    )


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_tar(
    path: Path, samples: Iterable[LoadedItem], first_id: int, numbers: Mapping[str | None, int]
) -> list[Record]:
    from webdataset import TarWriter  # which imports torch: only pay for that with work to do

    records = []
    with (
        path.open("wb") as file,
        TarWriter(file, user=OWNER, group=OWNER, encoder=False, mtime=0) as writer,
    ):
        for number, sample in enumerate(samples, first_id):
            key = f"{number:09d}"
            label = numbers[sample.item.label]
            offset = writer.tarstream.offset + tarfile.BLOCKSIZE  # a USTAR header is one block
            writer.write({"__key__": key, sample.extension[1:]: sample.data})
            if label != UNLABELLED:
                writer.write({"__key__": key, "cls": str(label).encode()})
            records.append(record_of(sample, offset, label))
    return records


def _runs(items: Iterable[Item]) -> Iterator[list[Item]]:
    """Neighbouring boxes of one file together, and each whole image alone."""
    runs = itertools.groupby(items, lambda item: item.url if item.box else item)
    return (list(run) for _, run in runs)


def _samples(
    run: list[Item], data: bytes, max_side: int | None, levels: Levels | None
) -> list[LoadedItem]:
    """A box, and sensor data, are stored as the picture that the model is to see."""
    whole_size = run[0].box or (levels and not max_side)
    min_side = None if whole_size else max((max_side or 0) + 1, traits.LEAST_SIDE)
    picture = images.read_picture(data, min_side, levels=levels)
    digest = hash64(data)
    samples = []
    for item in run:
        image = _cut_out(picture.image, item)
        stored = data
        extension = _USUAL_EXTENSION.get(sources.extension(item.path), ".img")
        copy = _smaller_copy(image, max_side) if max_side else None
        if copy and (item.box or picture.levelled or len(copy) < len(data)):
            stored, extension = copy, ".jpg"
        elif item.box or picture.levelled:
            buffer = io.BytesIO()
            image.save(buffer, "PNG", compress_level=1)
            stored, extension = buffer.getvalue(), ".png"
        found = traits.measure(picture._replace(image=image))
        samples.append(LoadedItem(item, stored, extension, item_digest(digest, item.box), found))
    return samples


def _cut_out(image: Image.Image, item: Item) -> Image.Image:
    if item.corners:
        return images.crop_turned(image, item.corners)
    return images.crop(image, item.box) if item.box else image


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
