"""The comparison of the papers' methods."""

from pathlib import Path

import pytest

from benchmarks import papers
from benchmarks.papers import Result, Study
from newkind.runs.accuracy import Accuracy
from tests.tiny import settings


def remember(study, method, seed, final, old_by_epoch=(0.5, 0.5)):
    epochs = [Accuracy(0.5, old, 0.5) for old in old_by_epoch]
    result = Result(final=Accuracy(final, 0.9, 0.4), epochs=epochs, cpu_seconds=1, machine="")
    study.folder.mkdir(exist_ok=True)
    study.file(method, seed).write_text(result.model_dump_json())


def test_the_table_pairs_seeds_and_shows_only_what_has_finished(tmp_path):
    study = Study(Path("shards/cub"), Path("truth.csv"), tmp_path, {})
    remember(study, "simgcd", 0, 0.6)
    remember(study, "simgcd", 1, 0.7)
    remember(study, "degcd", 1, 0.72, old_by_epoch=(0.8, 0.75))
    remember(study, "degcd-no-contrast", 1, 0.71)
    assert papers.table(study).splitlines()[2:] == [
        "| `simgcd` | 2 | 65.0 ± 7.1 | 90.0 ± 0.0 | 40.0 ± 0.0 |  | 0.0 ± 0.0 "
        "| 60.3 / 65.6 / 57.7 |",
        "| `degcd` | 1 | 72.0 | 90.0 | 40.0 | +2.0 over `simgcd` | 5.0 | 64.2 / 68.4 / 62.1 |",
        "| `degcd-no-contrast` | 1 | 71.0 | 90.0 | 40.0 | -1.0 over `degcd` | 0.0 |  |",
    ]
    assert not Study(study.shards, study.truth, tmp_path, papers.REDUCED).finished("simgcd")


def test_each_method_gets_its_authors_settings_for_the_benchmark(tmp_path):
    study = Study(Path("shards/cifar100"), Path("truth.csv"), tmp_path, {})
    configs = {name: study.config(name, 0) for name in papers.METHODS}
    assert configs["simgcd"].objective.weights["entropy"] == 0.65 * 4
    assert configs["simgcd-entropy-1"].objective.weights["entropy"] == 0.65
    assert configs["amend"].objective.weights["entropy"] == 0.65 * 2
    assert (configs["degcd"].train.batch_size, configs["amend"].objective.neighbours) == (256, 5)
    assert (
        configs["full"].objective.readout and "contrastive" not in configs["full"].objective.weights
    )
    reduced = Study(study.shards, study.truth, tmp_path, papers.REDUCED)
    assert reduced.config("degcd-amend", 0).train.warm_restarts == 1


@pytest.mark.parametrize("method", ["simgcd-clipped", "full-clipped"])
def test_a_clipped_method_trains_the_backbone_as_the_defaults_do(method, tmp_path):
    train = Study(Path("shards/cub"), Path("truth.csv"), tmp_path, {}).config(method, 0).train
    defaults = type(train)()
    assert train.max_gradient_norm == defaults.max_gradient_norm
    assert train.backbone_learning_rate == defaults.backbone_learning_rate


@pytest.mark.slow
def test_a_run_is_measured_once_and_plotted(pictures, shards, backbone, tmp_path):
    values = settings(shards, backbone, "-")
    study = Study(Path(shards), pictures / "truth.csv", tmp_path, values)
    study.run("full", 0)
    [result] = study.finished("full").values()
    assert result.final.all == 1 and len(result.epochs) == values["train.epochs"]
    study.run("full", 0)
    assert study.finished("full") == {0: result}
    assert "| `full` | 1 | 100.0 |" in papers.report(study)
    assert (study.folder / "accuracy-by-epoch.png").read_bytes().startswith(b"\x89PNG")
