"""Whether the images still are what was packed, for shards that a run depends on."""

from collections.abc import Sequence

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.core.parallel import ordered_map
from newkind.datasets import shard_writer
from newkind.datasets.inputs import Item
from newkind.datasets.manifest import Manifest
from newkind.datasets.shard_index import UNLABELLED, Record, ShardIndex


class Changed(UserError):
    """The images differ from shards that must stay as they are."""


def require_unchanged(out: str, items: Sequence[Item], max_side: int | None) -> Manifest:
    """Return the manifest at `out` if packing `items` would not change it. Writes nothing."""
    manifest = Manifest.load(out)
    threads = shard_writer.threads_for(items)
    unpacked = {(item.path, item.label): item for item in items}
    removed: list[Record] = []
    edited: list[str] = []
    for entry in manifest.shards:
        pairs = []
        for record in ShardIndex.load(out, entry).records():
            label = None if record.label == UNLABELLED else manifest.classes[record.label]
            if item := unpacked.pop((record.path, label), None):
                pairs.append((record, item))
            else:
                removed.append(record)
        edited += shard_writer.edited(pairs, threads)

    # A file that is still broken was skipped then and would be now.
    loaded = ordered_map(lambda item: shard_writer.load(item, None), unpacked.values(), threads)
    new = [(s.item.path, s.digest) for s in loaded if isinstance(s, shard_writer.Sample)]
    gone, arrived = {record.digest for record in removed}, {digest for _, digest in new}
    kinds = {
        "added": [path for path, digest in new if digest not in gone],
        "removed": [record.path for record in removed if record.digest not in arrived],
        "edited": edited,
        "relabelled or renamed": [path for path, digest in new if digest in gone],
    }
    differences = [
        f"{len(paths):,} {kind} ({min(paths)!r}{', ...' if len(paths) > 1 else ''})"
        for kind, paths in kinds.items()
        if paths
    ]
    if (before := manifest.shards[0].max_side) != max_side:
        differences.append(f"the largest side stored was {before}, and is now {max_side}")
    if differences:
        raise Changed(
            f"The images have changed since they were packed into {storage.shown(out)}: "
            f"{'; '.join(differences)}. Put them back as they were, or give a new --out."
        )
    return manifest
