"""Showing how packing goes, and how it went."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from . import storage
from .manifest import SKIPPED, Manifest
from .packing import Progress

PLAIN_LINE_SECONDS = 30


@contextmanager
def showing_progress(unit: str) -> Iterator[Progress]:
    """A bar on a terminal; elsewhere a plain line now and then."""
    if sys.stderr.isatty():
        columns = (bars.BarColumn(), bars.MofNCompleteColumn(), unit, bars.TimeRemainingColumn())
        with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(unit, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        return
    last = time.monotonic()

    def print_line(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= PLAIN_LINE_SECONDS:
            last = time.monotonic()
            print(f"{done:,} of {total:,} {unit}", file=sys.stderr, flush=True)

    yield print_line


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
