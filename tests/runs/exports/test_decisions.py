"""What a person decided in review reaches every way out."""

import json

import numpy as np
import pandas as pd
import pytest

from newkind import Review, read_results
from tests.runs.synthetic import newkind

BLUE, YELLOW, WHITE = (
    [f"{colour}/{n // 6}/{n % 6} é.png" for n in range(12)]
    for colour in ("blue", "yellow", "white")
)


@pytest.mark.parametrize("published", [False, True])
def test_decisions_are_in_every_export_and_junk_in_no_data_set(
    run, tmp_path, monkeypatch, published
):
    review = Review(run)
    review.decide(dict.fromkeys(BLUE, "sky") | {YELLOW[0]: "cat"} | dict.fromkeys(WHITE, "junk"))
    if published:
        review.publish()
    decided = {**dict.fromkeys(BLUE, "sky"), YELLOW[0]: "cat"}

    monkeypatch.chdir(tmp_path)
    for format in ("imagefolder", "coco", "label-studio"):
        printed = newkind("dataset", run, "--format", format, "--out", format)
        assert "Wrote 40 items" in printed and "Left out 12" in printed
    newkind("dataset", run, "--format", "parquet", "--out", "a.parquet")
    newkind("embeddings", run, "--out", "a.npz")
    newkind("sort", run, "--out", "sorted")

    def by_people(table, path="path"):
        rows = table[(table["source"] == "person") & (table["label"] != "junk")]
        return dict(zip(rows[path], rows["label"], strict=True))

    assert by_people(pd.DataFrame(read_results(run))) == decided
    assert by_people(pd.read_parquet("a.parquet")) == decided
    metadata = pd.read_json("imagefolder/train/metadata.jsonl", lines=True)
    assert by_people(metadata, "original") == decided

    coco = json.loads((tmp_path / "coco/annotations.json").read_bytes())
    boxes = pd.DataFrame(coco["annotations"])
    boxes["path"] = [coco["images"][id - 1]["original"] for id in boxes["image_id"]]
    boxes["label"] = [coco["categories"][id - 1]["name"] for id in boxes["category_id"]]
    assert by_people(boxes) == decided

    tasks = json.loads((tmp_path / "label-studio/tasks.json").read_bytes())
    assert decided == {
        task["data"]["original"]: annotation["result"][0]["value"]["choices"][0]
        for task in tasks
        for annotation in task.get("annotations", [])
    }
    saved = np.load("a.npz")
    assert decided.items() <= dict(zip(saved["paths"], saved["labels"], strict=True)).items()
    for path, label in (decided | {WHITE[0]: "junk"}).items():
        assert any(str(f.resolve()).endswith(path) for f in (tmp_path / "sorted" / label).iterdir())
