"""Whole runs in one process."""

import csv
import json
import shutil

import pytest
from PIL import Image

from newkind.core.card import ModelCard
from newkind.core.errors import UserError
from newkind.datasets.packing import pack
from newkind.runs.evaluate import evaluate
from newkind.trainer import pipeline
from newkind.trainer.config.loading import build_config
from newkind.trainer.config.objective import RECIPES
from newkind.trainer.data import cache
from newkind.trainer.objective import terms
from newkind.trainer.runtime import checkpoint
from newkind.trainer.runtime.distributed import World
from tests.processes import metric_lines, outcome
from tests.tiny import settings, write_siglip

pytestmark = pytest.mark.slow


@pytest.fixture
def values(shards, backbone, tmp_path):
    return settings(shards, backbone, tmp_path / "run")


def test_a_run_sorts_the_pile(finished_run, pictures):
    assert evaluate(finished_run, pictures / "truth.csv").pinned.all == 1
    with (finished_run / "assignments.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:6] == ["path", "cluster", "label", "status", "confidence", "source"]
    assert {(row["label"], row["status"]) for row in rows} == {
        ("green", "old"),
        ("red", "old"),
        ("new-002", "new"),
        ("new-003", "new"),
    }
    assert [line["epoch"] for line in metric_lines(finished_run)] == [1, 2, 3, 4]


def test_a_backbone_with_attention_pooling_gets_every_precision(values, tmp_path):
    siglip = write_siglip(tmp_path / "siglip", embed_dim=128)  # too wide to fold its query away
    asked = {"model.backbone": str(siglip), "export.precisions": ["fp16", "int8"]}
    pipeline.train(build_config({}, values | asked | {"train.epochs": 1}))
    assert set(ModelCard.load(tmp_path / "run").agreement) == {"fp16", "int8"}


@pytest.mark.parametrize("views", [0, 3])
@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_learns_from_each_feed(recipe, views, values, quickly, pictures, tmp_path):
    truth = {"evaluation.truth": str(pictures / "truth.csv"), "train.learning_rate": 0.02}
    quickly(values | truth | {"objective.recipe": recipe, "data.cached_views": views})
    last = metric_lines(tmp_path / "run")[-1]
    assert set(RECIPES[recipe]["weights"]) == set(last) & set(terms.TERMS)
    assert last["accuracy_old"] == 1


@pytest.mark.parametrize("readout", [True, False])
def test_spare_clusters_stay_out_of_training_and_end_empty(readout, values, tmp_path):
    generous = {"model.classes": 40, "train.epochs": 2, "objective.readout": readout}
    pipeline.train(build_config({}, values | generous))
    trained = checkpoint.newest(tmp_path / "run", World()).weights()["classifier.weight"]
    with (tmp_path / "run" / "assignments.csv").open(encoding="utf-8") as file:
        used = {row["cluster"] for row in csv.DictReader(file)}
    assert len(used) <= len(trained) < len(ModelCard.load(tmp_path / "run").clusters) == 40
    assert (tmp_path / "run" / "report.html").is_file()


def test_watching_the_truth_changes_nothing_learnt(
    values, quickly, pictures, finished_run, tmp_path
):
    quickly(values | {"evaluation.truth": str(pictures / "truth.csv")})
    watched, plain = outcome(tmp_path / "run"), outcome(finished_run)
    assert "accuracy_new" in watched.pop("metrics")[0]
    assert watched.items() <= {k: v for k, v in plain.items() if k != "metrics"}.items()


def test_a_new_term_needs_only_its_table_entry(values, quickly, monkeypatch, tmp_path):
    counting = terms.Term(lambda step: step.outputs.cosines.new_tensor(len(step.labels)))
    monkeypatch.setitem(terms.TERMS, "images", counting)
    quickly(values | {"objective.weights.images": 1, "train.epochs": 1})
    assert metric_lines(tmp_path / "run")[0]["images"] == 12


def test_two_trained_blocks_and_whole_frames(values, quickly, pictures, tmp_path):
    more = {"model.trained_blocks": 2, "data.framing": "whole", "train.precision": "bf16"}
    quickly(values | more | {"evaluation.truth": str(pictures / "truth.csv")})
    assert metric_lines(tmp_path / "run")[-1]["accuracy_old"] == 1


def test_export_again_keeps_the_names(finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    card = ModelCard.load(run)
    named = (*card.clusters[:3], card.clusters[3].model_copy(update={"label": "mine"}))
    card.model_copy(update={"clusters": named}).save(run)
    (run / "model/model.onnx").unlink()
    pipeline.export(run, {})
    assert (run / "model/model.onnx").read_bytes() == (
        finished_run / "model/model.onnx"
    ).read_bytes()
    assert ",mine," in (run / "assignments.csv").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model.classes": 1}, "is 1, but 2 classes are known already"),
        ({"model.classes": 69}, "only 68 images"),
        ({"train.batch_size": 100}, "is 100, but there are only 68 images. Set it to 68 or less"),
        ({"data.shards": "nowhere"}, "newkind pack --labelled A --unlabelled B --out nowhere"),
        ({"objective.weights.margn": 1}, "Did you mean margin"),
        ({"deepspeed.zero_optimization.stage": 3}, "must be 0, 1 or 2"),
        ({"deepspeed.bf16.enabled": True}, "use train.precision"),
        ({"deepspeed.zero_optimization.stage": 1}, "only applies under DeepSpeed's launcher"),
    ],
)
def test_mistakes_are_named_before_any_work(change, message, values, quickly, tmp_path):
    with pytest.raises(UserError, match=message):
        quickly(values | change)
    assert not (tmp_path / "run").exists()


def test_a_cache_that_would_fill_the_disk_is_refused(values, quickly, monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "free_bytes", lambda _: 1000)
    with pytest.raises(UserError, match=r"Caching 3 views needs 248\.1 kB"):
        quickly(values | {"data.cache": str(tmp_path / "cache")})
    quickly(values | {"data.cached_views": 0})  # the advice works in the same folder


@pytest.mark.parametrize("damage", ["missing", "cut off", "altered"])
def test_a_damaged_shard_stops_a_stream(damage, values, quickly, tmp_path):
    shards = shutil.copytree(values["data.shards"], tmp_path / "shards")
    shard = max(shards.rglob("*.tar"))
    content = shard.read_bytes()
    shard.unlink()
    if damage != "missing":
        middle = content.index(b"IDAT") + 20
        shard.write_bytes(content[:middle] + (b"x" + content[middle + 1 :]) * (damage == "altered"))
    streaming = {"data.shards": str(shards), "data.cached_views": 0, "data.workers": 1}
    with pytest.raises(UserError, match=f"^The shard .*{shard.name} .*{damage}"):
        quickly(values | streaming)


def test_resolved_config_spells_out_the_recipe(finished_run):
    config = json.loads((finished_run / "config.json").read_text())
    assert config["objective"]["weights"]["entropy"] == RECIPES["full"]["weights"]["entropy"]
    assert config["train"]["from"] is None


def test_the_frames_of_a_burst_get_one_answer(values, pictures, tmp_path):
    pile = tmp_path / "pile"
    for index, file in enumerate(sorted((pictures / "unlabelled").iterdir())):
        (pile / str(index)).mkdir(parents=True)
        for frame in range(3):
            image = Image.open(file)
            image.paste("grey", (0, 0, 6 * frame, 6 * frame))
            image.save(pile / f"{index}/{frame}.png")
    pack(pictures / "labelled", pile, tmp_path / "shards")
    more = {"data.shards": str(tmp_path / "shards"), "data.groups": "folders", "train.epochs": 1}
    pipeline.train(build_config({}, values | more))
    with (tmp_path / "run" / "assignments.csv").open(encoding="utf-8") as file:
        answers = {(r["path"][:-6], r["cluster"], r["confidence"]) for r in csv.DictReader(file)}
    assert len(answers) == 48 and len({cluster for _, cluster, _ in answers}) == 4
