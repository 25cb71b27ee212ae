"""`newkind pack`: bring a folder of shards up to date with a list of images.

Packing, resuming and updating are one procedure: keep each shard whose images are all still
wanted and unchanged, and write the other images to new shards.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from newkind.core import storage
from newkind.core.boxes import split_name
from newkind.core.levels import Levels
from newkind.core.parallel import ordered_map
from newkind.datasets import audit, levels_survey, shard_folder, shard_writer, traits
from newkind.datasets.changes import require_unchanged
from newkind.datasets.inputs import Inputs, collect
from newkind.datasets.items import Item, threads_for
from newkind.datasets.manifest import Manifest, NoShards, ShardEntry
from newkind.datasets.problems import Broken
from newkind.datasets.readers.entries import Reading
from newkind.datasets.shard_index import UNLABELLED, IndexedShard, ShardIndex
from newkind.datasets.shard_writer import SHARD_IMAGES, LoadedItem

Progress = Callable[[int, int], None]  # images done, images in all


def pack(
    labelled: str | Path | None,
    unlabelled: str | Path,
    out: str | Path,
    *,
    reading: Reading | None = None,
    levels: Levels | None = None,
    max_side: int | None = None,
    keep_going: bool = False,
    frozen: bool = False,
    exclude: Sequence[str | Path] = (),
    shard_images: int = SHARD_IMAGES,
    progress: Progress | None = None,
) -> Manifest:
    """Pack images into shards at `out`, reusing those that are there and still right.

    Args:
        labelled: a folder, an archive or an annotation file; None to start with no labels.
        unlabelled: the same, but any classes in it are ignored.
        reading: what the user has said about how to read them.
        levels: those of an earlier round, in place of a choice from these images.
        max_side: store larger images as copies with this many pixels on the longer side.
        keep_going: go on though many images, or a whole class, cannot be read, and take labels
            that differ only in case for different classes.
        frozen: leave finished shards as they are, and raise `Changed` if the images differ.
        exclude: folders inside the inputs that are not input. `out` is always one.
    """
    out = storage.resolve(out)
    reading = reading or Reading()
    # Mistakes in the arguments show before any listing.
    levels_survey.asked_for(reading, None)
    shard_writer.require_usable(max_side)
    shard_folder.require_writable(out, [labelled, unlabelled])
    shard_folder.require_own_shards(out, [labelled, unlabelled])

    packed = None
    if frozen:
        with suppress(NoShards):
            packed = Manifest.load(out)
    with collect(
        None if labelled is None else str(labelled),
        str(unlabelled),
        reading,
        exclude=[out, *map(storage.resolve, exclude)],
        keep_going=keep_going,
    ) as inputs:
        if packed:
            return require_unchanged(out, inputs.items, max_side, reading)
        return pack_inputs(
            inputs,
            out,
            reading=reading,
            levels=levels,
            max_side=max_side,
            keep_going=keep_going,
            shard_images=shard_images,
            progress=progress,
        )


def pack_inputs(
    inputs: Inputs,
    out: str,
    *,
    reading: Reading | None = None,
    levels: Levels | None = None,
    max_side: int | None = None,
    keep_going: bool = False,
    shard_images: int = SHARD_IMAGES,
    progress: Progress | None = None,
    benchmark: str | None = None,
) -> Manifest:
    """Pack items that are listed already. The caller has checked that `out` may be written."""
    with shard_folder.claimed(out, "pack") as previous:
        known = previous.classes if previous else ()
        labels = {item.label for item in inputs.items if item.label is not None}
        classes = [*known, *sorted(labels - set(known))]
        kept = [previous.levels] if previous else []
        levels, level_notes = levels_survey.for_items(
            inputs.items, reading or Reading(), [levels] if levels else kept, keep_going
        )
        packer = _Packer(out, inputs.items, classes, max_side, levels, progress)
        packer.reuse(shard_folder.existing_entries(out, previous))
        packer.write("labelled", shard_images)
        packer.write("unlabelled", shard_images)

        shards = sorted(packer.shards, key=lambda shard: shard.entry.file)
        indexes = [shard.contents for shard in shards]
        inputs.lost += packer.broken
        audit.write_skipped(out, inputs)
        losses = audit.check_losses(out, indexes, classes, inputs.lost, keep_going)
        inputs.notes = [*losses, *inputs.notes, *level_notes]
        contents = audit.count(indexes, classes, inputs, levels)
        manifest = audit.manifest_of(shards, classes, contents, made_by="pack", benchmark=benchmark)
        shard_folder.commit(out, manifest)
    return manifest


def in_packing_order(items: Iterable[Item]) -> list[Item]:
    """Shuffled, the labelled first. An image's boxes stay together, so that it is decoded once."""

    def place(item: Item) -> tuple:
        image = split_name(item.path)[0]
        return item.label is None, shuffled_place(image), item.path, item.label

    return sorted(items, key=place)


def shuffled_place(path: str) -> bytes:
    """Sorting by this shuffles, the same way on every machine and with every library version."""
    return hashlib.sha256(path.encode()).digest()


class _Packer:
    def __init__(
        self,
        out: str,
        items: Sequence[Item],
        classes: Sequence[str],
        max_side: int | None,
        levels: Levels | None,
        progress: Progress | None,
    ) -> None:
        self.shards: list[IndexedShard] = []
        self.broken: list[Broken] = []
        self._out = out
        self._progress = progress
        self._max_side = max_side
        self._levels = levels
        self._numbers: Mapping[str | None, int] = {
            None: UNLABELLED,
            **{label: number for number, label in enumerate(classes)},
        }
        self._waiting = {(item.path, self._numbers[item.label]): item for item in items}
        self._done = 0
        self._total = len(self._waiting)
        self._next_id = 0
        self._next_shard = {"labelled": 0, "unlabelled": 0}
        self._threads = threads_for([item.url for item in items])

    def reuse(self, entries: Sequence[ShardEntry]) -> None:
        opened = ordered_map(
            lambda entry: shard_folder.open_if_whole(self._out, entry),
            entries,
            storage.threads_for(self._out),
        )
        for entry, shard in zip(entries, opened, strict=True):
            # Even a dropped shard's name and ids stay taken: the manifest in force may use them.
            kind, number = entry.file.removesuffix(".tar").split("-")
            self._next_shard[kind] = max(self._next_shard[kind], int(number) + 1)
            self._next_id = max(self._next_id, (entry.first_id or 0) + entry.images)
            if shard and (entry.max_side, entry.levels) == (self._max_side, self._levels):
                self._keep_if_current(shard)

    def write(self, kind: str, shard_images: int) -> None:
        wants_pile = kind == "unlabelled"
        items = in_packing_order(
            i for i in self._waiting.values() if (i.label is None) == wants_pile
        )
        for samples in shard_writer.split(self._load(items), shard_images):
            shard = shard_writer.write_shard(
                self._out,
                f"{kind}-{self._next_shard[kind]:06d}.tar",
                samples,
                first_id=self._next_id,
                numbers=self._numbers,
                max_side=self._max_side,
                levels=self._levels,
            )
            shard_folder.save_receipt(self._out, shard.entry)
            self.shards.append(shard)
            self._next_shard[kind] += 1
            self._next_id += shard.entry.images

    def _keep_if_current(self, shard: IndexedShard) -> None:
        entry, index = shard
        records = index.records()
        if any((record.path, record.label) not in self._waiting for record in records):
            return
        pairs = [(record, self._waiting[record.path, record.label]) for record in records]
        if any(shard_writer.edited(pairs, self._threads)):
            return
        current = [
            record._replace(
                stamp=shard_writer.stamp_of(item),
                source=shard_writer.source_of(item),
                group=item.group,
                columns=item.columns,
            )
            for record, item in pairs
        ]
        if not any(record.traits.flags & traits.HAS_COLOURS for record in records):
            # An earlier format. The images are measured, and only the index is written again.
            loaded = self._loaded([item for _, item in pairs])
            current = [
                record._replace(traits=sample.traits) if isinstance(sample, LoadedItem) else record
                for record, sample in zip(current, loaded, strict=True)
            ]
        if current != records:
            index = ShardIndex.of(current)
            entry = entry.model_copy(update={"index_sha256": index.save(self._out)})
        self.shards.append(IndexedShard(entry, index))
        for record in records:
            del self._waiting[record.path, record.label]
        self._advance(len(records))

    def _load(self, items: Sequence[Item]) -> Iterator[LoadedItem]:
        for loaded in self._loaded(items):
            self._advance(1)
            if isinstance(loaded, Broken):
                self.broken.append(loaded)
            else:
                yield loaded

    def _loaded(self, items: Sequence[Item]) -> Iterator[LoadedItem | Broken]:
        return shard_writer.load_all(items, self._max_side, self._levels, self._threads)

    def _advance(self, images: int) -> None:
        self._done += images
        if self._progress:
            self._progress(self._done, self._total)
