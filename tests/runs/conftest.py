import shutil

import numpy as np
import pytest
from PIL import Image

from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from newkind.runs.results import ClassCount
from newkind.runs.run import Run
from tests.review.apps import Script
from tests.runs.synthetic import MARKUP, old_and_new, unit, write_run

COLOURS = {MARKUP: "red", "cat": "green", "blue": "blue", "yellow": "yellow", "white": "white"}


@pytest.fixture(scope="session")
def _sorted_colours(tmp_path_factory):
    root = tmp_path_factory.mktemp("colours")
    random = np.random.default_rng(0)
    labels = ["path,label"]
    for c, (name, colour) in enumerate(COLOURS.items()):
        for n in range(12):
            # Equal names in different folders, and one green image labelled as the red class.
            labelled = c < 2 and n < 4
            file = root / ("known" if labelled else "pile") / f"{colour}/{n // 6}/{n % 6} é.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            image = Image.new("RGB", (48, 36), colour)
            image.putpixel((n, 0), (9, 9, 9))
            image.save(file)
            if labelled:
                label = (MARKUP if n == 0 else name).replace('"', '""')
                labels.append(f'{file.relative_to(root).as_posix()},"{label}"')
    (root / "pile" / "broken.png").write_text("not an image")
    (root / "labels.csv").write_text("\n".join(labels), encoding="utf-8")
    pack(root / "labels.csv", root / "pile", root / "shards")

    dataset = Dataset(root / "shards")
    paths = [dataset.path(row) for row in range(len(dataset))]
    truth = [list(COLOURS.values()).index(path.split("/")[-3]) for path in paths]
    prototypes = np.eye(6, 16, dtype=np.float32)  # the last one gets no image
    run = root / "run"
    write_run(
        run,
        unit(prototypes[truth] + 0.1 * random.normal(size=(len(truth), 16))),
        dataset.labels,
        prototypes,
        old_and_new(dataset.classes, [2, 5, 9, 11]),
        paths=paths,
        digests=dataset.digests,
        shards=str(root / "shards"),
        class_count=ClassCount(classes=6, score_name="fit", curve=((2, 0.1), (6, 0.9), (9, 0.5))),
    )
    (run / "metrics.jsonl").write_text(
        '{"epoch": 1, "loss": 3.0, "distil": 2.0, "confidence_old": 0.5, "confidence_new": null}\n'
        '{"epoch": 2, "loss": 2.5, "distil": NaN, "confidence_old": 0.7, "confidence_new": 0.6}\n'
        '{"epoch": 3, "lo'
    )
    Run(run).write_report()
    return run


@pytest.fixture
def run(_sorted_colours, tmp_path):
    """A finished run on real files: red and green are old; 2 is blue, 5 yellow and 9 white."""
    return shutil.copytree(_sorted_colours, tmp_path / "run")


@pytest.fixture
def app(run):
    return Script.in_process(run)


@pytest.fixture
def pile(_sorted_colours):
    """The unlabelled folder of `run`. Read only."""
    return _sorted_colours.parent / "pile"
