"""Shards in sequence, from a disk and from a real server."""

import io
import shutil
import tarfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.datasets.dataset import Dataset
from newkind.datasets.indexing import index_shards
from newkind.datasets.joined import Joined
from newkind.datasets.packing import pack
from newkind.trainer.data import stream
from tests.datasets.folders import picture
from tests.http_files import serving


@pytest.fixture(params=[True, False], ids=["ranges", "no ranges"])
def server(shards, tmp_path, request, monkeypatch):
    monkeypatch.setattr(storage, "RETRY_PAUSES", (0.01, 0.01))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(shutil.copytree(shards, tmp_path / "served"), ranges=request.param) as server:
        yield server


def streamed(images, rows=None):
    return list(stream.in_order(images, np.arange(len(images)) if rows is None else rows))


def one_by_one(images, rows=None):
    return [(row, images.read(row)) for row in (range(len(images)) if rows is None else rows)]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.integers(0, 2 * 68 - 1), max_size=40), st.sampled_from([0, 2**24]))
def test_any_rows_come_in_the_order_asked_for(shards, rows, jump):
    images = Joined([Dataset(shards), Dataset(shards)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream, "JUMP_BYTES", jump)
        assert streamed(images, np.array(rows, int)) == one_by_one(images, rows)


def test_a_shuffled_pass_asks_for_each_shard_once(shards, server):
    dataset, rows = Dataset(server.url), np.random.default_rng(0).permutation(68)
    server.requests.clear()
    assert streamed(dataset, rows) == one_by_one(Dataset(shards), rows)
    assert sorted(server.requests) == [f"/{shard.name}" for shard in dataset.shards]


def test_images_come_while_their_shard_is_still_arriving(pictures, server):
    pack(pictures / "labelled", pictures / "unlabelled", server.root / "large")
    local, remote = Dataset(server.root / "large"), Dataset(f"{server.url}/large")
    rows = np.flatnonzero(local.labels < 0)
    server.second_halves.clear()
    batches = stream.batches(remote, [rows], 4)
    assert next(batches) == one_by_one(local, rows[:4])
    server.second_halves.set()
    assert [sample for batch in batches for sample in batch] == one_by_one(local, rows[4:])


def test_a_broken_connection_is_taken_up_and_a_dead_server_named(shards, server):
    dataset = Dataset(server.url)
    server.faults += ["hang up", 503]
    assert streamed(dataset) == one_by_one(Dataset(shards))
    server.faults += ["hang up", 503, 503, 503]
    with pytest.raises(storage.Unreachable, match=r"^Cannot reach .*503.*command again\.$"):
        streamed(dataset)


@pytest.mark.parametrize("remote", [False, True])
def test_damage_is_named_and_never_skipped(server, remote):
    dataset = Dataset(server.url if remote else server.root)
    file = server.root / dataset.shards[2].name
    whole, member_end = file.read_bytes(), int(dataset.index(2).rows["offset"][5]) - 512
    for problem, content in [
        ("has been altered", whole[:20_000] + whole[20_000:].replace(b"IDAT", b"IDAX", 1)),
        ("has been altered", whole[:member_end].ljust(len(whole), b"x")),
        ("is cut off", whole[:member_end]),
        ("is cut off", whole[: member_end + 600]),
        ("is cut off", b""),
        ("is missing", None),
    ]:
        file.unlink() if content is None else file.write_bytes(content)
        with pytest.raises(UserError, match=f"{file.name} {problem}"):
            streamed(dataset)


@pytest.mark.parametrize("dialect", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_another_tools_shard_with_long_scattered_and_repeated_keys(tmp_path, dialect):
    long = "猫" * 120
    members = [("b.cls", b"1"), (f"{long}.png", picture(0)), ("__a__/a.png", picture(1))]
    members += [("b.png", picture(2)), (f"{long}.cls", b"0"), ("b.png", picture(2))]
    with tarfile.open(tmp_path / "0.tar", "w", format=dialect) as archive:
        for name, content in members:
            (header := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(header, io.BytesIO(content))
    index_shards([str(tmp_path / "0.tar")], tmp_path / "index", keep_going=True)
    dataset = Dataset(tmp_path / "index")
    assert len(dataset) == 4 and streamed(dataset) == one_by_one(dataset)
