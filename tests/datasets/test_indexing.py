import gzip
import io
import tarfile

import pytest
from typer.testing import CliRunner

from newkind.cli.packing import app
from newkind.core.errors import UserError
from newkind.datasets.dataset import Dataset
from newkind.datasets.indexing import index_shards
from tests.datasets.folders import contents, pack_root, picture, snapshot, standard

A, B, C, D, E = (picture(seed, "JPEG") for seed in range(5))
LONG = "d.v1/" + "猫" * 60


def write_tar(path, members):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return str(path)


def test_mixed_shards_are_used_where_they_lie_and_can_move(tmp_path):
    folder = tmp_path / "theirs"
    write_tar(folder / "0.tar", {"a.cls": b"07\n", "b.JPG": B, "a.jpg": A, "._a.jpg": b"x"})
    write_tar(
        folder / "1.tar",
        {
            f"{LONG}.mask.png": picture(9),
            f"{LONG}.jpg": C,
            f"{LONG}.json": b'{"label": "cat"}',
            "./d.jpg": D,
            "./d.cls": b"-1",
            "e.jpg": E,
            "e.json": b'{"label": 7.0}',
            "f.txt": b"a caption",
        },
    )
    before = snapshot(folder)
    index_shards([str(folder)], folder)
    assert snapshot(folder, "*.tar") == before
    moved = folder.rename(tmp_path / "moved")
    assert contents(moved) == {
        ("a.jpg", "7", A),
        ("b.JPG", None, B),
        (f"{LONG}.jpg", "cat", C),
        ("d.jpg", None, D),
        ("e.jpg", "7", E),
    }
    assert dict(Dataset(moved).skipped).keys() == {"f.txt", f"{LONG}.mask.png"}


def test_the_command_hides_labels_and_tells_equal_keys_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, image in enumerate([A, B, C]):
        write_tar(tmp_path / f"t/{number}.tar", {"0.jpg": image, "0.json": b'{"kind": "cat"}'})
    command = "index t/*.tar --unlabelled t/{1..2}.tar --out out"
    assert "--label-key" in str(CliRunner().invoke(app, command).exception)
    assert CliRunner().invoke(app, f"{command} --label-key kind").exit_code == 0
    assert contents("out") == {
        ("0.tar/0.jpg", "cat", A),
        ("1.tar/0.jpg", None, B),
        ("2.tar/0.jpg", None, C),
    }


def test_broken_samples_stop_it_unless_told_to_go_on(tmp_path):
    members = {"a.jpg": A, "a.cls": b"1", "b.jpg": B, "c.jpg": b"x", "d.jpg": D, "d.json": b"{"}
    tar = write_tar(tmp_path / "0.tar", members)
    with pytest.raises(UserError, match="2 of 4 images"):
        index_shards([tar], tmp_path / "out")
    assert index_shards([tar], tmp_path / "out", keep_going=True).skipped == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:1536], "cut off"),  # exactly at a member's end
        (lambda data: data[:2100], "cut off"),
        (lambda data: data[:1536] + b"x" * 512 + data[2048:], "cut off"),
        (lambda data: b"", "not a tar file"),
        (gzip.compress, "compressed"),
    ],
)
def test_unusable_tar_files_are_refused(tmp_path, change, message):
    tar = tmp_path / "0.tar"
    write_tar(tar, {"a.jpg": A, "b.jpg": B, "b.cls": b"1"})
    tar.write_bytes(change(tar.read_bytes()))
    with pytest.raises(UserError, match=message):
        index_shards([str(tar)], tmp_path / "out")


@pytest.mark.parametrize("in_class_order", [True, False])
def test_shards_in_class_order_get_a_warning(tmp_path, in_class_order):
    for shard in range(2):
        members = {f"{shard}-{n}.png": picture(100 * shard + n) for n in range(55)}
        labels = {
            f"{shard}-{n}.cls": b"%d" % (shard if in_class_order else n % 2) for n in range(53)
        }
        write_tar(tmp_path / f"{shard}.tar", members | labels)
    notes = index_shards([str(tmp_path)], tmp_path).notes
    assert any("class order" in note for note in notes) == in_class_order


def test_other_mistakes(tmp_path):
    pack_root(standard(tmp_path))
    for shards, out, message in [
        (f"{tmp_path}/shards/labelled-00000{{0..3}}.tar", "out", r"no \.tar file at .*3\.tar"),
        ("pipe:cat 0.tar", "out", "is a command"),
        (f"{tmp_path}/shards", "shards", "the work of `newkind pack`"),
    ]:
        with pytest.raises(UserError, match=message):
            index_shards([shards], tmp_path / out)


def test_packing_never_touches_another_tools_tar_files(tmp_path):
    write_tar(standard(tmp_path) / "shards/labelled-000000.tar", {"a.jpg": A})
    with pytest.raises(UserError, match="no manifest"):
        pack_root(tmp_path)


def test_no_image_or_label_is_lost_in_silence(tmp_path):
    members = {"a.1.jpg": A, "a.1.cls": b"1", "a.2.jpg": B, "a.2.cls": b"2", "a.3.jpg": C}
    members |= {"b.cls": b"1", "b.jp2": b"x", "c.jpg": D, "c.png": picture(9), "README": b"x"}
    tar = write_tar(tmp_path / "0.tar", members)
    with pytest.raises(UserError, match="2 of 6 images"):
        index_shards([tar], tmp_path / "out")
    index_shards([tar], tmp_path / "out", keep_going=True)
    found = {path: label for path, label, _ in contents(tmp_path / "out")}
    assert found == {"a.1.jpg": "1", "a.2.jpg": "2", "a.3.jpg": None, "c.jpg": None}
    assert dict(Dataset(tmp_path / "out").skipped).keys() == {"b.cls", "c.png", "README"}


def test_one_picture_with_two_labels_is_unlabelled(tmp_path):
    members = {f"{name}.png": picture(seed) for name, seed in zip("abc", [1, 1, 2], strict=True)}
    members |= {"a.cls": b"cat", "b.cls": b"dog", "c.cls": b"dog"}
    manifest = index_shards([write_tar(tmp_path / "0.tar", members)], tmp_path / "out")
    assert (manifest.class_sizes, manifest.unlabelled) == ({"dog": 1}, 2)
