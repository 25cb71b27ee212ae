"""What `pack`, `index`, `discover` and `inspect` print about the inputs."""

from newkind.core import storage
from newkind.datasets.manifest import MANIFEST, SKIPPED, Contents, Manifest

CLASSES_SHOWN = 200


def summary(contents: Contents, out: str) -> str:
    """`out` is the folder that has the list of skipped files, and any shards."""
    out = storage.shown(out)
    lines = [*contents.how_read, _counts(contents, out)]
    sizes = [f"{name} ({size:,})" for name, size in contents.class_sizes.items()]
    if sizes:
        rest = ""
        if len(sizes) > CLASSES_SHOWN:
            rest = f", and more in {MANIFEST}" if isinstance(contents, Manifest) else ", and more"
        count = _counted(len(sizes), "class", "classes")
        lines.append(f"{count}: {', '.join(sizes[:CLASSES_SHOWN])}{rest}.")
    if contents.skipped:
        count = _counted(contents.skipped, "file", "files")
        lines.append(f"Skipped {count}; {storage.join(out, SKIPPED)} says why.")
        lines += [f"  {cause}: {n:,}" for cause, n in contents.skipped_by_cause.items()]
    lines += [f"note: {note}" for note in contents.notes]
    return "\n".join(map(_printable, lines))


def _counts(contents: Contents, out: str) -> str:
    if not contents.boxes:
        items = "images"
    elif contents.boxes == contents.labelled + contents.unlabelled:
        items = "boxes"
    else:
        items = "images and boxes"
    counts = f"{contents.labelled:,} labelled and {contents.unlabelled:,} unlabelled {items}"
    if not isinstance(contents, Manifest):
        return f"{counts}."
    megabytes = sum(shard.bytes for shard in contents.shards) / 1e6
    shards = _counted(len(contents.shards), "shard", "shards")
    return f"{out}: {counts} in {shards} ({megabytes:,.1f} MB)."


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def _printable(line: str) -> str:
    """A name may hold control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)
