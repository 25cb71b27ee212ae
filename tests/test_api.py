"""From folders to a finished run, and on to the next round."""

import csv
import shutil
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

import newkind
from newkind.core.boxes import Box, split_name
from newkind.core.card import Cluster, ModelCard
from newkind.core.tables import write_table
from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from newkind.runs.evaluate import evaluate
from newkind.runs.rounds import following_members, next_round
from newkind.trainer.config.loading import build_config
from newkind.trainer.prepare import defaults
from tests.tiny import BIN, finish, flags, start, write_pictures

pytestmark = pytest.mark.slow

BLOCKED = "import sys; sys.modules.update(deepspeed=None, triton=None)\n"
MAIN = "from newkind.cli.main import main; main()"


def small(backbone):
    return {
        "model.backbone": str(backbone),
        "model.image_size": 32,
        "model.hidden_size": 32,
        "train.epochs": 4,
        "export.precisions": [],
    }


def clusters_of(run, truth):
    """True class -> the (cluster, label, status) of its images."""
    with truth.open() as first, (run / "assignments.csv").open(encoding="utf-8") as second:
        true = {row["path"]: row["label"] for row in csv.DictReader(first)}
        found = {}
        for row in csv.DictReader(second):
            answer = (int(row["cluster"]), row["label"], row["status"])
            found.setdefault(true[row["path"]], set()).add(answer)
    return found


@pytest.fixture(scope="module")
def first(backbone, tmp_path_factory):
    """A first round, made as on a laptop: with neither DeepSpeed nor Triton."""
    root = write_pictures(tmp_path_factory.mktemp("first"))
    (root / "unlabelled/broken.png").write_bytes(b"no image")
    arguments = ["--labelled", root / "labelled", "--unlabelled", root / "unlabelled"]
    arguments += ["--out", root / "run", "--classes", 4, *flags(small(backbone))]
    printed = finish(start([sys.executable, "-c", BLOCKED + MAIN, "discover", *arguments]))
    return root, printed


def test_discover_plans_sorts_and_lists_what_it_skipped(first):
    root, printed = first
    assert (
        printed.index("Skipped 1 file")
        < printed.index("expected  about")
        < printed.index("epoch 1/")
    )
    assert evaluate(root / "run", root / "truth.csv").pinned.all == 1
    assert "broken.png" in (root / "run/skipped.csv").read_text()
    assert {p.label for p in newkind.predict(root / "run", root / "labelled/red")} == {"red"}


def test_running_again_notices_changed_folders_and_loses_nothing(first, backbone, tmp_path, capsys):
    root = shutil.copytree(first[0], tmp_path / "copy")
    arguments = (root / "labelled", root / "unlabelled", root / "run")
    newkind.discover(*arguments, classes=4, settings=small(backbone))
    assert "epoch" not in capsys.readouterr().out

    before = {file: file.read_bytes() for file in (root / "run").rglob("*") if file.is_file()}
    shutil.copy(root / "labelled/red/0.png", root / "unlabelled/late.png")
    with pytest.raises(newkind.UserError, match=r"late\.png"):
        newkind.discover(*arguments, classes=4, settings=small(backbone))
    assert {file: file.read_bytes() for file in before} == before


@pytest.fixture
def named(first, tmp_path):
    """The first round with its blue cluster named; and the ids of blue and yellow."""
    run = shutil.copytree(first[0] / "run", tmp_path / "named")
    found = clusters_of(run, first[0] / "truth.csv")
    ((blue, *_),), ((yellow, *_),) = found["blue"], found["yellow"]
    card = ModelCard.load(run)
    clusters = [c.model_copy(update={"label": "sky"}) if c.id == blue else c for c in card.clusters]
    card.model_copy(update={"clusters": tuple(clusters)}).save(run)
    return run, blue, yellow


def test_the_next_round_keeps_ids_and_names_and_finds_more(named, backbone, tmp_path):
    run, blue, yellow = named
    root = write_pictures(tmp_path / "second", new=("blue", "yellow", "black"), seed=1)
    settings = {"train.epochs": 4, "export.precisions": []}
    newkind.discover(
        root / "labelled",
        root / "unlabelled",
        root / "run",
        classes=5,
        previous=run,
        settings=settings,
    )
    assert clusters_of(root / "run", root / "truth.csv") == {
        "green": {(0, "green", "old")},
        "red": {(1, "red", "old")},
        "blue": {(blue, "sky", "old")},
        "yellow": {(yellow, f"new-00{yellow}", "new")},
        "black": {(4, "new-004", "new")},
    }


def test_a_persons_label_wins_and_unnamed_clusters_are_not_taught(first, named, tmp_path):
    run, blue, yellow = named
    root = shutil.copytree(first[0], tmp_path / "again", ignore=shutil.ignore_patterns("run"))

    def roster():
        pack(root / "labelled", root / "unlabelled", tmp_path / "shards")
        dataset = Dataset(tmp_path / "shards")
        return dataset, next_round(dataset, run, held_out_share=0, seed=0)

    dataset, before = roster()
    assert len(before.rows) == len(dataset)  # the earlier images are here, so none is brought
    assert yellow in before.pseudo_labels and yellow not in before.labels
    member = dataset.path(np.flatnonzero(before.labels == blue)[0])

    (root / "labelled/sea").mkdir()
    (root / "unlabelled" / member).rename(root / "labelled/sea" / member)
    dataset, after = roster()
    (row,) = (row for row in range(len(dataset)) if dataset.path(row) == f"sea/{member}")
    assert (after.known[after.labels[row]].id, after.known[after.labels[row]].label) == (4, "sea")


def test_sixty_images_a_class_of_two_and_an_old_class_missing_from_the_pile(backbone, tmp_path):
    root = write_pictures(
        tmp_path, old=("red",), new=("blue", "yellow"), labelled=10, unlabelled=16
    )
    write_pictures(tmp_path / "rare", old=("green",), new=(), labelled=2, unlabelled=0)
    (tmp_path / "rare/labelled/green").rename(root / "labelled/green")
    folders = (root / "labelled", root / "unlabelled", root / "run")
    newkind.discover(*folders, classes=4, settings=small(backbone))
    assert evaluate(root / "run", root / "truth.csv").pinned.all > 0.9


def test_an_unnamed_id_follows_its_members_to_another_prototype():
    clusters = tuple(
        Cluster(id=i, label=f"new-{i:03d}", status="new" if i else "old") for i in (0, 2, 5, 6)
    )
    earlier, now = np.array([1, 1, 1, 1, 2]), np.array([3, 3, 0, 2, 2])
    assert [cluster.id for cluster in following_members(clusters, earlier, now)] == [0, 6, 5, 2]


@pytest.mark.parametrize(("gpus", "batch"), [(0, 17), (3, 15), (8, 16)])
def test_the_plan_fits_the_images_and_the_gpus(shards, gpus, batch):
    fitting = defaults.fitting_settings(Dataset(shards), gpus=gpus)
    config = build_config({"output": "-", "data": {"shards": "-"}}, fitting)
    assert (config.train.batch_size, config.model.image_size) == (batch, "auto")


def test_a_missing_folder_is_one_message(tmp_path):
    folders = [
        "--labelled",
        tmp_path / "nowhere",
        "--unlabelled",
        tmp_path,
        "--out",
        tmp_path / "run",
    ]
    printed = finish(start([BIN / "newkind", "discover", *folders]), status=2)
    assert printed.startswith("error:") and "nowhere" in printed and "Traceback" not in printed


def test_without_the_train_extra_the_message_says_so(pictures, tmp_path):
    folders = ["--labelled", pictures / "labelled", "--unlabelled", pictures / "unlabelled"]
    folders += ["--out", tmp_path / "run"]
    script = f"import sys; sys.modules['torch'] = None; {MAIN}"
    assert "`train` extra" in finish(
        start([sys.executable, "-c", script, "discover", *folders]), status=2
    )


def test_boxes_in_12_bit_frames_are_sorted_and_then_served_alike(pictures, backbone, tmp_path):
    truth = dict(csv.reader((pictures / "truth.csv").read_text().splitlines()[1:]))
    sides = {
        "labelled": [(file, file.parent.name) for file in sorted(pictures.glob("labelled/*/*"))],
        "unlabelled": [(pictures / "unlabelled" / name, label) for name, label in truth.items()],
    }
    for side, objects in sides.items():
        frame = np.hstack([Image.open(file) for file, _ in objects]).astype(np.uint16) * 16
        tifffile.imwrite(tmp_path / f"{side}.tif", frame, photometric="rgb")
        rows = [(f"{side}.tif", label, 44 * n, 0, 44, 40) for n, (_, label) in enumerate(objects)]
        write_table(tmp_path / f"{side}.csv", ["path", "label", *Box._fields], rows)

    tables = tmp_path / "labelled.csv", tmp_path / "unlabelled.csv"
    run = newkind.discover(*tables, tmp_path / "run", classes=4, settings=small(backbone))
    assert evaluate(run, tables[1]).pinned.all == 1
    preprocessing, dataset = ModelCard.load(run).preprocessing, Dataset(run / "shards")
    path, box = split_name(dataset.path(0))
    served = preprocessing.prepare((tmp_path / path).read_bytes(), box=box)
    assert served.max() > 200 and np.array_equal(served, preprocessing.prepare(dataset.read(0)))


def test_a_pile_is_sorted_with_no_labels_at_all(pictures, backbone, tmp_path):
    run = newkind.discover(
        None, pictures / "unlabelled", tmp_path / "run", settings=small(backbone)
    )
    found = clusters_of(run, pictures / "truth.csv")
    answers = [answer for of_class in found.values() for answer in of_class]
    assert len(found) == 4 and len(set(answers)) == len(answers)  # no cluster mixes two classes
    assert {status for *_, status in answers} == {"new"} and (run / "report.html").is_file()
