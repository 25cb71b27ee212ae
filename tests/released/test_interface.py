"""The names that the latest release, 0.2.0, documented. Pin interface.json again at each release.

A name may go only where users gain by it, with an upgrade step in the changelog. The service's
routes, replies and metrics are checked in test_0_1_0.py, where it runs.
"""

import json
from pathlib import Path

import pytest

import newkind
from newkind.cli.main import app
from newkind.serving.settings import Settings
from newkind.trainer.config.loading import build_config
from newkind.trainer.config.migration import RETIRED_KEYS
from newkind.trainer.runtime.metrics import Metrics
from tests.processes import metric_lines
from tests.released import surface
from tests.review.apps import Script
from tests.runs.synthetic import small_run
from tests.tiny import ROOT

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_bytes())
POSITIONAL = {"discover": 3, "predict": 2}  # their other arguments are keywords only


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_commands_and_flags(name):
    assert set(RELEASED["commands"][name]) <= set(surface.commands(app)[name])
    assert f"`{name}`" in (ROOT / "docs/interface.md").read_text(encoding="utf-8")


def test_python_names_and_the_order_of_their_arguments():
    assert set(RELEASED["python_names"]) <= set(newkind.__all__)
    assert issubclass(newkind.UserError, Exception)
    for name, now in surface.python_api().items():
        released = RELEASED["python"][name]
        positional = POSITIONAL.get(name, len(released))
        assert now[:positional] == released[:positional] and set(released) <= set(now)


def test_config_keys_and_variables():
    config = build_config({"data": {"shards": "shards"}, "output": "run"})
    assert set(RELEASED["config_keys"]) <= {*config.flat(), *RETIRED_KEYS}
    assert set(RELEASED["service_settings"]) <= set(Settings.model_fields)


def test_training_metrics():
    assert set(RELEASED["training_metrics"]) <= {m.name for m in Metrics().registry.collect()}


def test_review_routes_and_replies(tmp_path):
    small_run(tmp_path)
    app = Script.in_process(tmp_path)
    for method, route in map(str.split, RELEASED["review_routes"]):
        assert app.client.request(method, route).status_code not in (404, 405), route
    assert set(RELEASED["review_state"]) <= app.get("state").keys()
    assert set(RELEASED["review_image"]) <= app.get("next")["images"][0].keys()


@pytest.mark.slow
def test_columns_and_keys(finished_run):
    for name, columns in RELEASED["columns"].items():
        header = (finished_run / name).read_text(encoding="utf-8-sig").splitlines()[0]
        assert header.split(",")[: len(columns)] == columns
    assert set(RELEASED["metrics_jsonl"]) <= set(metric_lines(finished_run)[0])
