"""How packing went."""

from newkind.core import storage
from newkind.datasets.manifest import SKIPPED, Manifest


def summary(manifest: Manifest, out: str) -> str:
    megabytes = sum(shard.bytes for shard in manifest.shards) / 1e6
    shards = f"{len(manifest.shards):,} shard{'s' * (len(manifest.shards) > 1)}"
    lines = [
        f"{out}: {manifest.labelled:,} labelled and {manifest.unlabelled:,} unlabelled images "
        f"in {shards} ({megabytes:,.1f} MB)."
    ]
    if manifest.skipped:
        files = f"{manifest.skipped:,} file{'s' * (manifest.skipped > 1)}"
        lines.append(f"Skipped {files}; {storage.join(out, SKIPPED)} says why.")
    return "\n".join([*lines, *(f"note: {note}" for note in manifest.notes)])
