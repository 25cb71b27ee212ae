"""Reading shards from front to back through WebDataset, as they arrive from a disk or a server.

WebDataset unpacks the tar streams. The order comes from the sampler and the checksums from the
shards' indexes, because its own shuffle can neither resume nor give every rank as many steps.
"""

import tarfile
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import webdataset as wds
from webdataset.tariterators import tar_file_iterator

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.core.parallel import read_ahead
from newkind.datasets.dataset import Dataset
from newkind.datasets.joined import Images, Joined
from newkind.datasets.shard_index import hash64

JUMP_BYTES = 2**24  # a longer gap between wanted images is skipped with a new request
REMOTE_AHEAD = 64  # images of each open shard, so that no shard waits for another's server

ImageFile = tuple[int, bytes]  # a row, and its image file


def batches(images: Images, passes: Iterable[np.ndarray], size: int) -> Iterator[list[ImageFile]]:
    """Each pass's rows in that order, `size` at a time."""
    pipeline = wds.DataPipeline(
        lambda: passes,
        lambda orders: (sample for order in orders for sample in in_order(images, order)),
        wds.batched(size, collation_fn=None),
    )
    return iter(pipeline)


def in_order(images: Images, order: np.ndarray) -> Iterator[ImageFile]:
    """These rows' images. Each shard is read once; what comes early waits in memory."""
    rows = np.sort(order)
    repeats = Counter(rows[1:][rows[1:] == rows[:-1]].tolist())
    starts = np.array([shard.start for shard in images.shards])
    by_shard = np.split(rows, rows.searchsorted(starts[1:]))
    unread: dict[int, int] = {}
    streams: dict[int, Generator[ImageFile, None, None]] = {}
    waiting: dict[int, bytes] = {}
    for row in map(int, order):
        shard = int(starts.searchsorted(row, "right")) - 1
        if shard not in unread:
            wanted = np.unique(by_shard[shard])
            unread[shard], streams[shard] = len(wanted), _shard_samples(images, wanted)
        while row not in waiting:
            found, file = next(streams[shard])
            waiting[found] = file
            unread[shard] -= 1
            if not unread[shard]:
                streams.pop(shard).close()
        yield row, waiting[row]
        if repeats[row]:
            repeats[row] -= 1
        else:
            del waiting[row]


def _shard_samples(images: Images, rows: np.ndarray) -> Generator[ImageFile, None, None]:
    """Some rows of one shard, in the order in which they lie."""
    dataset, first = (
        images.locate(int(rows[0])) if isinstance(images, Joined) else (images, rows[0])
    )
    number, position = dataset.find(first)
    shard = dataset.shards[number]
    shift = int(rows[0] - first)  # from a row of `dataset` to the same row of `images`
    records = dataset.index(number).rows[rows - rows[0] + position]
    by_offset = np.argsort(records["offset"], kind="stable")
    gaps = np.diff(records["offset"][by_offset]) - records["size"][by_offset][:-1]

    def samples() -> Generator[ImageFile, None, None]:
        for run in np.split(by_offset, np.flatnonzero(gaps > JUMP_BYTES) + 1):
            pipeline = wds.DataPipeline(
                partial(_members, shard.url, int(records["offset"][run[0]])),
                partial(_checked, dataset, rows[run] - shift, records[run]),
                wds.map(lambda sample: (sample[0] + shift, sample[1])),
            )
            with dataset.explaining(first):
                yield from pipeline

    return read_ahead(samples(), REMOTE_AHEAD) if storage.is_remote(shard.url) else samples()


def _members(url: str, offset: int) -> Iterator[dict[str, Any]]:
    """The tar file's members from the one whose content is at `offset`, up to any damage."""
    with storage.stream(url, offset - tarfile.BLOCKSIZE) as stream, suppress(tarfile.TarError):
        try:
            yield from tar_file_iterator(stream, skip_meta=None)
        except UserError as error:  # WebDataset has added the stream's repr to the message
            error.args = (error.args[0].removesuffix(f" @ {stream}"),)
            raise


def _checked(
    dataset: Dataset, rows: np.ndarray, records: np.ndarray, members: Iterator[dict[str, Any]]
) -> Iterator[ImageFile]:
    """Find each wanted image by its checksum, since other tools' shards may repeat their keys."""
    wanted = zip(rows.tolist(), records["size"].tolist(), records["checksum"].tolist(), strict=True)
    for row, size, checksum in wanted:
        files = (member["data"] for member in members)
        file = next((f for f in files if len(f) == size and hash64(f) == checksum), None)
        if file is None:
            raise dataset.damage(row)
        yield row, file
