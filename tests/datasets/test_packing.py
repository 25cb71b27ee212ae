import hashlib
import io
import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from newkind.core.errors import UserError
from newkind.datasets import shard_folder, shard_writer
from newkind.datasets.changes import Changed
from newkind.datasets.dataset import Dataset
from newkind.datasets.manifest import NoShards
from tests.datasets.folders import contents, on_disk, pack_root, picture, put, snapshot, standard


@pytest.fixture
def root(tmp_path):
    return standard(tmp_path)


def test_rows_are_the_original_files_shuffled_with_sides_apart(root):
    manifest = pack_root(root)
    dataset = Dataset(root / "shards")
    dataset.check()
    assert contents(root / "shards") == on_disk(root)
    assert (manifest.labelled, manifest.unlabelled, dataset.classes) == (12, 18, ("cat", "dog"))
    assert [shard.stop - shard.start for shard in dataset.shards] == [5, 5, 2, 5, 5, 5, 3]
    assert (dataset.labels[:12] >= 0).all() and (np.diff(dataset.labels[:12]) < 0).any()
    assert (dataset.labels.dtype, dataset.digests.dtype) == (np.int32, np.uint64)
    assert dataset.source(29) == str(root / "unlabelled" / dataset.path(29))
    assert pickle.loads(pickle.dumps(dataset)).read(29) == dataset.read(29)
    for shard in dataset.shards:
        tar = (root / "shards" / shard.name).read_bytes()
        assert hashlib.sha256(tar).hexdigest() == shard.sha256


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_plain_webdataset_reads_the_shards(root):
    import webdataset

    manifest = pack_root(root)
    dataset = Dataset(root / "shards")
    urls = [(root / "shards" / shard.file).as_uri() for shard in manifest.shards]
    samples = list(webdataset.WebDataset(urls, shardshuffle=False))
    assert [int(sample["__key__"]) for sample in samples] == list(range(30))
    assert [sample["png"] for sample in samples] == [dataset.read(row) for row in range(30)]
    assert [int(sample.get("cls", -1)) for sample in samples] == dataset.labels.tolist()


def test_tar_bytes_are_fixed_because_caches_are_keyed_by_them(tmp_path):
    put(tmp_path, {"labelled/a/1.pgm": b"P5 1 1 255 \x01", "unlabelled/1.pgm": b"P5 1 1 255 \x02"})
    assert [shard.sha256[:16] for shard in pack_root(tmp_path).shards] == [
        "12ca5d66cfd27aa5",
        "5bb9d57afd76204b",
    ]


def test_a_stamp_tells_an_untouched_original_from_any_other(root):
    pack_root(root)
    dataset = Dataset(root / "shards")
    file = root / "unlabelled" / dataset.path(29)
    assert dataset.has_stamp(29, file) and not dataset.has_stamp(29, root / "gone.png")
    os.utime(file, (1, 1))
    assert not dataset.has_stamp(29, file)


def test_a_copy_elsewhere_has_the_same_fingerprint(root, tmp_path_factory):
    other = tmp_path_factory.mktemp("other")
    shutil.copytree(root, other, dirs_exist_ok=True, copy_function=shutil.copy)
    assert pack_root(root).fingerprint == pack_root(other).fingerprint


def test_shards_stay_under_the_byte_limit(root, monkeypatch):
    monkeypatch.setattr(shard_writer, "SHARD_BYTES", 60_000)
    put(root, {f"unlabelled/big{n}.png": picture(100 + n, size=(90, 90)) for n in range(6)})
    assert max(shard.bytes for shard in pack_root(root).shards) <= 60_000
    assert contents(root / "shards") == on_disk(root)


def test_smaller_copies_are_upright_and_keep_the_originals_digest(root):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = Image.open(io.BytesIO(picture(99, size=(400, 300))))
    photo.save(root / "unlabelled/photo.jpg", exif=exif)
    put(root, {"unlabelled/wide.png": picture(98, size=(800, 80))})
    pack_root(root)
    digests = Dataset(root / "shards").digests
    pack_root(root, max_side=64)
    stored = {path: data for path, _, data in contents(root / "shards")}
    assert Image.open(io.BytesIO(stored["photo.jpg"])).size == (48, 64)
    assert Image.open(io.BytesIO(stored["wide.png"])).size == (320, 32)
    assert stored["0.png"] == (root / "unlabelled/0.png").read_bytes()
    assert Dataset(root / "shards").digests.tolist() == digests.tolist()


def test_new_images_and_classes_leave_old_shards_alone(root):
    first = pack_root(root)
    before = snapshot(root / "shards", "*.tar")
    os.utime(root / "unlabelled/3.png", (1, 1))
    assert pack_root(root).fingerprint == first.fingerprint
    put(root, {"labelled/ant/1.png": picture(50), "unlabelled/new.png": picture(51)})
    assert pack_root(root).classes == ("cat", "dog", "ant")
    after = snapshot(root / "shards", "*.tar")
    assert before.items() < after.items() and len(after) == len(before) + 2
    assert Dataset(root / "shards").classes == ("ant", "cat", "dog")
    assert contents(root / "shards") == on_disk(root)


def edit_keeping_size_and_time(root):
    file = root / "unlabelled/3.png"
    status = file.stat()
    assert file.write_bytes(picture(77)) == status.st_size
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


CHANGES = {
    "1 added": lambda root: put(root, {"unlabelled/new.png": picture(50)}),
    "1 removed": lambda root: (root / "unlabelled/3.png").unlink(),
    "1 edited": edit_keeping_size_and_time,
    "1 relabelled": lambda root: (root / "labelled/cat/0.png").rename(root / "labelled/dog/x.png"),
    "6 relabelled": lambda root: (root / "labelled/cat").rename(root / "labelled/lynx"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_refused_when_frozen_and_followed_otherwise(root, change):
    put(root, {"unlabelled/broken.jpg": b"x"})
    first = pack_root(root, frozen=True)
    before = snapshot(root / "shards")
    assert pack_root(root, frozen=True) == first
    CHANGES[change](root)
    with pytest.raises(Changed, match=f"shards: {change}[^;]*$"):
        pack_root(root, frozen=True)
    assert snapshot(root / "shards") == before

    second = pack_root(root)
    assert second.fingerprint != first.fingerprint
    assert contents(root / "shards") == on_disk(root)
    assert Dataset(root / "shards").classes == tuple(
        sorted(f.name for f in root.glob("labelled/*"))
    )
    assert set(snapshot(root / "shards", "*.tar")) == {shard.file for shard in second.shards}
    assert set(snapshot(root / "shards", "*.npz")) == {shard.index_file for shard in second.shards}


PLACES = [
    f"{folder}/{n}.png" for folder in ("labelled/ant", "labelled/cat", "unlabelled") for n in "01x"
]


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=8)
@given(
    st.lists(st.dictionaries(st.sampled_from(PLACES), st.none() | st.integers(0, 3)), max_size=4)
)
def test_shards_follow_any_history_of_the_folders(tmp_path_factory, history):
    root = standard(tmp_path_factory.mktemp("history"))
    for changes in history:
        for name, seed in changes.items():
            (root / name).unlink(missing_ok=True)
            put(root, {} if seed is None else {name: picture(100 + 4 * PLACES.index(name) + seed)})
        manifest = pack_root(root)
        assert contents(root / "shards") == on_disk(root)
        ids = [s.first_id + n for s in manifest.shards for n in range(s.images)]
        assert len(set(ids)) == len(ids)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("renames", [1, 2, 3, 8, 13, 22, 23])
def test_a_killed_pack_resumes_to_the_same_bytes(root, renames):
    """Every file appears by a rename, so dying just before each one covers every state."""
    unbroken = pack_root(root, "unbroken")
    if (child := os.fork()) == 0:
        replace, left = os.replace, iter(range(renames - 1))
        os.replace = lambda *names: replace(*names) if next(left, None) is not None else os._exit(9)
        try:
            pack_root(root)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    with pytest.raises(NoShards):
        Dataset(root / "shards")
    finished = sorted(snapshot(root / "shards", "*.tar").items())[: (renames - 1) // 3]
    assert pack_root(root) == unbroken
    after = snapshot(root / "shards")
    assert all(after[name] == state for name, state in finished)
    assert after.keys() == snapshot(root / "unbroken").keys()


def test_a_stopped_update_leaves_the_old_shards_in_force(root):
    pack_root(root)
    before = on_disk(root)
    edit_keeping_size_and_time(root)
    put(root, {f"unlabelled/bad{n}.jpg": b"" for n in range(3)})
    with pytest.raises(UserError, match="cannot be read"):
        pack_root(root)
    assert contents(root / "shards") == before


def test_two_writers_and_foreign_manifests_are_refused(root):
    with shard_folder.claimed(str(root / "shards"), "pack"):  # noqa: SIM117
        with pytest.raises(UserError, match="Another command"):
            pack_root(root)
    put(root, {"shards/manifest.json": b'{"name": "an app"}'})
    with pytest.raises(UserError, match="in the way"):
        pack_root(root)


@pytest.mark.parametrize("name", ["skipped.csv", "labelled-000000.tar", "index", ".pack.lock"])
def test_a_foreign_file_in_the_way_stops_packing_before_any_work(root, name):
    put(root, {f"shards/{name}": b"mine"})
    with pytest.raises(UserError, match=name):
        pack_root(root)
    assert list(snapshot(root / "shards")) == [name]


def test_only_our_own_leftovers_are_deleted(root):
    foreign = {f"shards/index/{'a' * 24}.npz": b"mine", "shards/.1.partial": b"mine"}
    put(root, foreign)
    pack_root(root)
    assert all((root / name).read_bytes() == b"mine" for name in foreign)


DAMAGE = {
    "is missing": lambda file: file.unlink(),
    "is cut off": lambda file: file.write_bytes(file.read_bytes()[:1024]),
    "has been altered": lambda file: file.write_bytes(file.read_bytes().replace(b"IDAT", b"IDAX")),
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_a_damaged_shard_is_named_and_packing_again_mends_it(root, problem):
    pack_root(root)
    dataset, file = Dataset(root / "shards"), root / "shards/unlabelled-000001.tar"
    DAMAGE[problem](file)
    with pytest.raises(UserError, match=f"unlabelled-000001.tar {problem}"):
        dataset.read(18)
    if problem == "has been altered":
        file.unlink()
    else:
        with pytest.raises(UserError, match=problem):
            dataset.check()
    pack_root(root)
    assert contents(root / "shards") == on_disk(root)


def test_damaged_indexes_and_newer_formats_are_refused(root):
    manifest = pack_root(root)
    (root / "shards" / manifest.shards[0].index_file).write_bytes(b"x")
    with pytest.raises(UserError, match=r"index of labelled-000000\.tar, has been altered"):
        Dataset(root / "shards")
    pack_root(root)
    assert contents(root / "shards") == on_disk(root)
    (root / "shards/manifest.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(UserError, match="Upgrade newkind"):
        Dataset(root / "shards")


@pytest.mark.slow
def test_reading_needs_neither_torch_nor_webdataset(root):
    pack_root(root)
    code = (
        "import sys; sys.modules.update(torch=None, webdataset=None)\n"
        "from newkind.datasets import dataset, sources\n"
        "print(len(dataset.Dataset(sys.argv[1]).read(0)))"
    )
    output = subprocess.check_output([sys.executable, "-c", code, root / "shards"])
    assert int(output) == len(picture(0))
