"""Whether the images still are what was packed, for shards that a run depends on."""

from collections.abc import Sequence

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.datasets import levels_survey, shard_writer
from newkind.datasets.items import Item, threads_for
from newkind.datasets.manifest import Manifest
from newkind.datasets.readers.entries import Reading
from newkind.datasets.shard_index import UNLABELLED, Record, ShardIndex


class Changed(UserError):
    """The images differ from shards that must stay as they are."""


def require_unchanged(
    out: str, items: Sequence[Item], max_side: int | None, reading: Reading
) -> Manifest:
    """Return the manifest at `out` if packing `items` would not change it. Writes nothing."""
    manifest = Manifest.load(out)
    threads = threads_for([item.url for item in items])
    unpacked = {(item.path, item.label): item for item in items}
    removed: list[Record] = []
    edited: list[str] = []
    regrouped: list[str] = []
    for entry in manifest.shards:
        pairs = []
        for record in ShardIndex.load(out, entry, details=True).records():
            label = None if record.label == UNLABELLED else manifest.classes[record.label]
            item = unpacked.pop((record.path, label), None)
            if item:
                pairs.append((record, item))
            else:
                removed.append(record)
        regrouped += [i.path for r, i in pairs if r.group != i.group]
        edited += shard_writer.edited(pairs, threads)

    # A file that is still broken was skipped then and would be now.
    waiting = list(unpacked.values())
    loaded = shard_writer.load_all(waiting, None, manifest.levels, threads)
    new = [(s.item.path, s.digest) for s in loaded if isinstance(s, shard_writer.LoadedItem)]
    gone = {record.digest for record in removed}
    arrived = {digest for _, digest in new}
    kinds = {
        "added": [path for path, digest in new if digest not in gone],
        "removed": [record.path for record in removed if record.digest not in arrived],
        "edited": edited,
        "in another group": regrouped,
        "relabelled or renamed": [path for path, digest in new if digest in gone],
    }
    differences = [
        f"{len(paths):,} {kind} ({min(paths)!r}{', ...' if len(paths) > 1 else ''})"
        for kind, paths in kinds.items()
        if paths
    ]
    before = manifest.shards[0].max_side
    if before != max_side:
        differences.append(f"the largest side stored was {before}, and is now {max_side}")
    if levels_survey.asked_for(reading, manifest.levels) != manifest.levels:
        differences.append("--scale or --bands is not what it was")
    if differences:
        raise Changed(
            f"The images have changed since they were packed into {storage.shown(out)}: "
            f"{'; '.join(differences)}. Put them back as they were, or give a new --out."
        )
    return manifest
