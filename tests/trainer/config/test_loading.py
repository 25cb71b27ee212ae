import json
import re

import pytest

from newkind.core.errors import UserError
from newkind.datasets.benchmark_sets import BENCHMARKS, SPLITS
from newkind.trainer.config import reference
from newkind.trainer.config.loading import load_config
from newkind.trainer.runtime.optimizer import rate_share
from tests.tiny import ROOT

LEAST = {"data": {"shards": "s"}, "output": "résumé"}


def write_record(run, version):
    inputs = {"data": "d", "images": 1, "backbone": "b", "labels": "l"}
    (run / "run.json").write_text(json.dumps({"format_version": version, "inputs": inputs}))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LEAST))
    return tmp_path / "config.json"


def test_overrides_beat_the_recipe(file):
    config = load_config(
        file,
        ["objective.recipe=amend", "objective.weights.margin=0", "output=2026", "train.from=a=b"],
    )
    assert config.objective.weights["margin"] == 0 and config.objective.weights["neighbour"] == 0.65
    assert not config.objective.kmeans_start and load_config(file).objective.kmeans_start
    assert (config.output, config.train.previous_run) == ("2026", "a=b")


def test_a_saved_config_loads_to_itself(file):
    config = load_config(file, ["objective.recipe=degcd", "train.from=x", "train.learning_rate=1"])
    file.write_text(config.model_dump_json(), encoding="utf-8")
    assert load_config(file) == config


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_however_it_was_saved(file, encoding):
    file.write_text(json.dumps(LEAST, ensure_ascii=False, indent=2), encoding, newline="\r\n")
    assert load_config(file).output == "résumé"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "train.epoch is not a config key. Did you mean train.epochs?"),
        ("epochs=3", "Did you mean train.epochs?"),
        ("trian.epochs=3", "Did you mean train?"),
        ("objective.neighbors=3", "Did you mean objective.neighbours?"),
        ("objective.recipe=best", "Choose from simgcd"),
        ("train.epochs=-1", "train.epochs is -1, but should be greater than or equal to 0."),
        ("train.epochs=true", "should be a valid integer"),
        ("train.learning_rate=NaN", "finite"),
        (
            "model.classes=ten",
            "model.classes is \"ten\", but should be a valid integer, or 'auto'.",
        ),
        ("data.cached_views=1", "should be 0, or greater than or equal to 2, or 'auto'."),
        (
            "objective.student_temperature=0",
            "objective.student_temperature is 0, but should be greater than 0",
        ),
        ("objective.weights.margin=much", 'objective.weights.margin is "much"'),
        ("output.folder=x", "output is a value, not a section"),
        ("objective.new_reserve=0", "objective.new_reserve no longer exists"),
        ("train.epochs", "has no value"),
    ],
)
def test_mistakes_name_the_key_and_the_fix(file, override, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load_config(file, [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"output": "x"}', "data.shards is missing"),
        ('{"output": "x",}', "line 1 column 1"),
        ('{"train": {}, "train": {}}', "'train' appears twice"),
        ("[]", "must hold an object"),
    ],
)
def test_bad_files_are_explained(file, text, message):
    file.write_text(text)
    with pytest.raises(UserError, match=message):
        load_config(file)


def test_imagenet100_has_the_papers_settings():
    config = load_config(ROOT / "deploy/imagenet100.json")
    assert config.model.backbone == "vit_base_patch16_224.dino"
    assert (config.train.epochs, config.train.batch_size, config.train.learning_rate) == (
        200,
        256,
        0.1,
    )
    assert (config.objective.recipe, config.objective.neighbours) == ("full", 6)
    assert config.data.cached_views == 0


@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_benchmark_has_its_config(name):
    config = load_config(ROOT / f"deploy/{name}.json")
    assert (config.data.shards, config.model.classes) == (
        f"shards/{name}",
        SPLITS[name]["classes"],
    )


def test_cosine_schedule_with_and_without_restarts():
    plain = [rate_share(p, final_share=0.001, warm_restarts=0) for p in (0, 0.5, 0.99999)]
    assert plain == pytest.approx([1, 0.5005, 0.001], abs=1e-6)
    assert rate_share(0.5, final_share=0.001, warm_restarts=1) == 1


def test_the_manual_is_generated_from_the_schema(file):
    page = (ROOT / "docs/config.md").read_text(encoding="utf-8")
    assert page == reference.page(), "python -m newkind.trainer.config.reference > docs/config.md"
    keys = [key for key in load_config(file).flat() if not key.startswith("objective.weights")]
    assert [key for key in keys if f"`{key}`" not in page] == []


def test_another_recipe_on_a_saved_config_brings_its_own_values(file):
    own = ["objective.neighbours=4", "objective.weights.distillation=1"]
    fresh = load_config(file, [*own, "objective.recipe=simgcd"])
    file.write_text(load_config(file, own).model_dump_json(), encoding="utf-8")
    assert load_config(file, ["objective.recipe=simgcd"]) == fresh
    assert "neighbour" not in fresh.objective.weights and not fresh.objective.kmeans_start


@pytest.mark.parametrize("inside", [True, False])
def test_a_copied_runs_config_acts_on_the_copy(inside, tmp_path):
    shards = "runs/first/shards" if inside else "s3://bucket/shards"
    write_record(tmp_path, version=2)
    (tmp_path / "config.json").write_text(
        json.dumps({"output": "runs/first", "data": {"shards": shards}})
    )
    config = load_config(tmp_path / "config.json")
    assert config.output == str(tmp_path)
    assert config.data.shards == (str(tmp_path / "shards") if inside else shards)
    assert load_config(tmp_path / "config.json", ["output=other"]).output == "other"


@pytest.mark.parametrize(("version", "chosen"), [(1, False), (2, True)])
def test_a_stored_config_opens_in_todays_keys_and_is_left_as_it_was(file, version, chosen):
    write_record(file.parent, version)
    objective = {"anchored_prior": False, "class_contrast": False, "forward_calibration": False}
    stored = json.dumps(LEAST | {"objective": objective | {"readout": False, "new_reserve": 0.4}})
    file.write_text(stored)
    config = load_config(file)
    assert (config.data.groups, config.model.middle_blocks) == ("none", ())
    assert config.objective.readout == config.objective.forward_calibration == (not chosen)
    assert file.read_text() == stored


def test_a_copy_of_a_stored_config_opens_and_names_the_retired_keys(file, caplog, capsys):
    file.write_text(json.dumps(LEAST | {"objective": {"whitened_start": True}}))
    assert load_config(file).data.groups == "auto"
    assert "Remove objective.whitened_start" in caplog.text + "".join(capsys.readouterr())


@pytest.mark.parametrize("paper", ["simgcd", "amend", "degcd"])
def test_each_paper_has_a_config_without_our_changes(paper):
    config = load_config(ROOT / f"deploy/{paper}.json")
    assert config.objective.recipe == paper
    assert (config.train.max_gradient_norm, config.train.backbone_learning_rate) == (0, 0.1)
    cycle = config.train.epochs / (config.train.warm_restarts + 1)
    assert cycle == (30 if paper == "amend" else 200)
    assert round(config.objective.teacher_warmup_share * config.train.epochs) == 30
