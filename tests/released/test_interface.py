"""The names of docs/interface.md, as 6e70b04 had them. Add to interface.json; never take away.

The service's routes, replies and metrics are pinned in test_formats.py, where it runs.
"""

import json
from pathlib import Path

import pytest

import newkind
from newkind.cli.main import app
from newkind.serving.settings import Settings
from newkind.trainer.config.loading import build_config
from newkind.trainer.runtime.metrics import Metrics
from tests.processes import metric_lines
from tests.released import surface
from tests.tiny import ROOT

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_bytes())


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_commands_and_flags(name):
    assert set(RELEASED["commands"][name]) <= set(surface.commands(app)[name])
    assert f"`{name}`" in (ROOT / "docs/interface.md").read_text(encoding="utf-8")


def test_python_names_and_the_order_of_their_arguments():
    assert issubclass(newkind.UserError, Exception)
    for name, now in surface.python_api().items():
        assert now[: len(RELEASED["python"][name])] == RELEASED["python"][name]


def test_config_keys_and_variables():
    config = build_config({"data": {"shards": "shards"}, "output": "run"})
    assert set(RELEASED["config_keys"]) <= set(config.flat())
    assert set(RELEASED["service_settings"]) <= set(Settings.model_fields)


def test_training_metrics():
    assert set(RELEASED["training_metrics"]) <= {m.name for m in Metrics().registry.collect()}


def test_columns_and_keys(finished_run):
    for name, columns in RELEASED["columns"].items():
        header = (finished_run / name).read_text(encoding="utf-8-sig").splitlines()[0]
        assert header.split(",")[: len(columns)] == columns
    assert set(RELEASED["metrics_jsonl"]) <= set(metric_lines(finished_run)[0])
