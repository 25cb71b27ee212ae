import shutil
import signal
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from newkind.core.errors import UserError
from newkind.runs.exports import sorting
from newkind.runs.exports.folders import FileNames, filling
from tests.runs.exports.scenes import assert_colour
from tests.runs.synthetic import newkind, read_csv


def files(folder):
    return {f.relative_to(folder): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


@pytest.mark.parametrize("options", [(), ("--copy",)])
def test_each_image_lands_once_in_its_class_and_the_originals_stay(run, pile, tmp_path, options):
    before, out = files(pile), tmp_path / "sorted"
    newkind("sort", run, "--out", out, *options)
    assert files(pile) == before
    assert sorted(files(out / "new-002").values()) == sorted(files(pile / "blue").values())
    assert len(files(out)) == len(read_csv(run / "assignments.csv")) == 52
    assert len(list(out.iterdir())) == 5
    assert {len(path.parts) for path in files(out)} == {2}
    assert (out / "new-002" / "0 é-2.png").is_symlink() == (not options)


def test_names_that_are_not_folder_names_stay_inside_and_apart(run, tmp_path):
    names = tmp_path / "names.csv"
    names.write_text("run,cluster,name\nrun-12e45678,2,../up\n,5,_._up\n,9,NUL\n")
    newkind("name", run, names)
    newkind("sort", run, "--out", tmp_path / "sorted")
    for folder in ("_._up", "_._up-2", "_NUL"):
        assert len(files(tmp_path / "sorted" / folder)) == 12


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.text(st.sampled_from("aA.-2 /\\:\n\0é猫"), max_size=90), max_size=8))
def test_any_texts_give_distinct_portable_names(texts):
    folder = FileNames()
    names = [folder.claim("a", text).removeprefix("a/") for text in texts + texts]
    assert len({name.casefold() for name in names}) == len(names)
    for name in names:
        assert 0 < len(name.encode()) <= 255
        assert name[0] not in ". -" and name[-1] not in ". " and not set(name) & set("/\\:\n\0")


def test_a_moved_pile_is_found_when_told_and_a_gap_in_it_leaves_nothing(run, pile, tmp_path):
    moved, out = shutil.copytree(pile, tmp_path / "moved"), tmp_path / "sorted"
    with pytest.raises(UserError, match="inside the pile"):
        newkind("sort", run, "--out", moved / "sorted", "--unlabelled", moved)
    newkind("sort", run, "--out", out, "--unlabelled", moved)
    assert (out / "new-002" / "0 é.png").resolve().is_relative_to(moved)

    (moved / "white" / "1" / "3 é.png").unlink()
    with pytest.raises(UserError, match="1 of the 52 images"):
        newkind("sort", run, "--out", tmp_path / "again", "--unlabelled", moved)
    assert not (tmp_path / "again").exists()


@pytest.mark.parametrize("command", [["sort"], ["dataset", "--format", "coco"]])
def test_an_export_replaces_itself_until_a_person_changes_it(run, tmp_path, command):
    out = tmp_path / "out"
    newkind(*command, run, "--out", out, "--with-labelled")
    with_labelled = len(files(out))
    newkind(*command, run, "--out", out)
    assert len(files(out)) == with_labelled - 8
    with pytest.raises(UserError, match="is in the way"):
        newkind("dataset", run, "--out", out, "--format", "imagefolder")

    image = next(out.glob("*/*.png"))
    image.rename(image.with_name("checked.png"))
    before = files(out)
    with pytest.raises(UserError, match="is in the way"):
        newkind(*command, run, "--out", out)
    assert files(out) == before


def test_a_failure_halfway_leaves_no_half_sorted_folder(run, tmp_path, monkeypatch):
    def fill_the_disk(_original, target):
        target.touch()
        raise OSError("full")

    monkeypatch.setattr(sorting.shutil, "copy2", fill_the_disk)
    with pytest.raises(OSError, match="full"):
        newkind("sort", run, "--out", tmp_path / "sorted", "--copy")
    assert not (tmp_path / "sorted").exists()


def test_the_labelled_images_join_their_classes_when_asked(run, pile, tmp_path):
    newkind("sort", run, "--out", out := tmp_path / "sorted", "--with-labelled")
    known = pile.parent / "known"
    assert sorted(files(out).values()) == sorted(
        data for data in [*files(pile).values(), *files(known).values()] if data != b"not an image"
    )
    assert len(files(out / "cat")) == 8 + 3


def test_each_box_is_cut_out_into_its_class(scenes, tmp_path):
    newkind("sort", scenes, "--out", out := tmp_path / "sorted", "--unlabelled", tmp_path / "pile")
    assert (out / "new-002" / "shelf_30_5_20_25.png").is_file()
    assert len(files(out)) == 5
    for path in files(out):
        assert_colour(Image.open(out / path), path.parent.name)


STOPPED_HALFWAY = """
import os, sys
from newkind.cli.main import app
from newkind.runs.exports import sorting
link = sorting._link
sorting._link = lambda *paths: (link(*paths), os.kill(os.getpid(), int(sys.argv[1])))
app(sys.argv[2:])
"""


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_sort_leaves_nothing_in_the_way(run, tmp_path, stop):
    command = ["sort", run, "--out", out := tmp_path / "sorted"]
    ended = subprocess.run([sys.executable, "-c", STOPPED_HALFWAY, str(int(stop)), *command])
    assert ended.returncode in (-stop, 128 + stop)
    assert out.exists() == (stop == signal.SIGKILL)
    newkind(*command)
    assert len(files(out)) == 52 and not list(out.glob(".*"))


def test_two_commands_cannot_fill_one_folder(run, tmp_path):
    with filling(out := tmp_path / "sorted", "sort") as first:
        (first / "mine").touch()
        with pytest.raises(UserError, match="Another command"):
            newkind("sort", run, "--out", out)
    assert [file.name for file in out.iterdir()] == ["mine"]
