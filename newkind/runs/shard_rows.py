"""Where a run's items are in the shards at hand."""

import numpy as np

from newkind.features.vectors import Indices
from newkind.runs.run import Run


def shard_rows(run: Run) -> Indices:
    """[N] each item's row in `run.images`, or -1 if its image is not there.

    The shards may have been packed again since the run, so an item that is no longer in its own
    row is looked up by its digest.
    """
    items = run.items
    if run.images is None:
        return np.full(len(items), -1)
    digests = run.images.digests
    order = np.argsort(digests)
    by_digest = order[np.searchsorted(digests, items.digests, sorter=order) % len(order)]
    own = np.minimum(items.rows, len(digests) - 1)
    rows = np.where(digests[own] == items.digests, own, by_digest)
    return np.where(digests[rows] == items.digests, rows, -1)
