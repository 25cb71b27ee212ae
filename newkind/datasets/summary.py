"""How packing went."""

from newkind.core import storage
from newkind.datasets.manifest import MANIFEST, SKIPPED, Manifest

CLASSES_SHOWN = 200


def summary(manifest: Manifest, out: str) -> str:
    megabytes = sum(shard.bytes for shard in manifest.shards) / 1e6
    shards = f"{len(manifest.shards):,} shard{'s' * (len(manifest.shards) > 1)}"
    whole = manifest.labelled + manifest.unlabelled - manifest.boxes
    items = " and ".join(["images"] * bool(whole) + ["boxes"] * bool(manifest.boxes))
    lines = [
        f"{out}: {manifest.labelled:,} labelled and {manifest.unlabelled:,} unlabelled {items} "
        f"in {shards} ({megabytes:,.1f} MB)."
    ]
    if sizes := [f"{_printable(name)} ({size:,})" for name, size in manifest.class_sizes.items()]:
        rest = f", and more in {MANIFEST}" * (len(sizes) > CLASSES_SHOWN)
        count = f"{len(sizes):,} class{'es' * (len(sizes) > 1)}"
        lines.append(f"{count}: {', '.join(sizes[:CLASSES_SHOWN])}{rest}.")
    if manifest.skipped:
        files = f"{manifest.skipped:,} file{'s' * (manifest.skipped > 1)}"
        lines.append(f"Skipped {files}; {storage.join(out, SKIPPED)} says why.")
    return "\n".join([*lines, *(f"note: {note}" for note in manifest.notes)])


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)
