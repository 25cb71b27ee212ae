from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from newkind.cli.packing import app
from tests.datasets.folders import put, snapshot, standard

SIDES = "--labelled t.csv --unlabelled unlabelled"


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(standard(tmp_path))
    frame = Image.new("RGB", (40, 20), "blue")
    frame.paste("red", (0, 0, 20, 20))
    frame.save("frame.png")
    rows = ["frame.png,red,0,0,20,20,north", "frame.png,../blue,20,0,20,20,north"]
    Path("t.csv").write_text("\n".join(["file,species,x,y,w,h,site", *rows]))
    put(tmp_path, {"unlabelled/consent.pdf": b"x"})
    return tmp_path


def run(command):
    return CliRunner().invoke(app, command)


def test_it_prints_what_pack_prints_and_shows_the_boxes_as_they_are_cut(root):
    printed = run(f"inspect {SIDES} --out look").output
    assert "Labelled: t.csv, read as a table.\n" in printed
    assert "  Used: path = file; label = species; box = x, y, w, h.\n  Ignored: site.\n" in printed
    assert "2 labelled and 18 unlabelled images and boxes.\n" in printed
    assert "  not an image: 1\n" in printed
    packed = run(f"pack {SIDES} --out shards").output.splitlines()
    assert [line for line in packed if line not in printed] == [s for s in packed if "shards" in s]

    sheets = ["000-unlabelled.jpg", "001-_blue.jpg", "002-red.jpg"]
    assert sorted(snapshot(root / "look")) == [*sheets, "skipped.csv", "summary.txt"]
    for sheet, colour in zip(sheets[1:], [(0, 0, 255), (255, 0, 0)], strict=True):
        tile = np.asarray(Image.open(root / "look" / sheet))[50:150, 20:130]
        np.testing.assert_allclose(tile, np.broadcast_to(colour, tile.shape), atol=6)


def test_it_replaces_only_its_own_files(root):
    put(root, {"look/mine.jpg": b"mine"})
    assert run(f"inspect {SIDES} --out look").exit_code == 0
    assert run("inspect --labelled labelled --out look").exit_code == 0
    assert sorted(snapshot(root / "look", "*.jpg")) == ["001-cat.jpg", "002-dog.jpg", "mine.jpg"]
    put(root, {"look/summary.txt": b"mine"})
    assert "in the way" in str(run(f"inspect {SIDES} --out look").exception)
    assert "is inside" in str(run(f"inspect {SIDES} --out unlabelled/look").exception)


def test_it_shows_the_summary_before_it_stops_where_pack_would(root):
    put(root, {f"unlabelled/bad{n}.png": b"x" for n in range(5)})
    result = run(f"inspect {SIDES} --out look")
    assert "an unreadable image: 5" in result.output and "--keep-going" in str(result.exception)
