"""The dashboards against Grafana's own schema, as its Foundation SDK carries it."""

import json
import sys
from itertools import product
from typing import get_type_hints

import pytest
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.cog.runtime import panelcfg_config
from grafana_foundation_sdk.models.dashboard import Dashboard
from pydantic import TypeAdapter

from tests.tiny import ROOT

FOLDER = ROOT / "deploy/grafana/dashboards"


def assert_valid(content):
    register_default_plugins()
    dashboard = Dashboard.from_json(content)
    assert_kept(content, json.loads(JSONEncoder().encode(dashboard)))
    assert_typed(dashboard)
    assert all(panelcfg_config(panel["type"]) for panel in content["panels"])


def assert_kept(given, read):
    """Reading drops every key that the schema lacks."""
    if isinstance(given, dict):
        assert given.keys() <= read.keys()
        for key in given:
            assert_kept(given[key], read[key])
    elif isinstance(given, list):
        for pair in zip(given, read, strict=True):
            assert_kept(*pair)


def assert_typed(part):
    if isinstance(part, list):
        for item in part:
            assert_typed(item)
    elif hasattr(part, "to_json"):
        for name, hint in get_type_hints(type(part), vars(sys.modules[part.__module__])).items():
            if isinstance(value := getattr(part, name), str | int | float):
                adapter = TypeAdapter(hint, config={"arbitrary_types_allowed": True})
                assert adapter.validate_python(value) == value, name
            assert_typed(value)


@pytest.mark.parametrize("name", ["serving", "training"])
def test_a_dashboard_fits_the_schema_and_the_grid(name):
    content = json.loads((FOLDER / f"{name}.json").read_bytes())
    assert_valid(content)
    panels = content["panels"]
    cells = [
        cell
        for at in (panel["gridPos"] for panel in panels)
        for cell in product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
    ]
    assert sorted(cells) == list(product(range(24), range(len(cells) // 24)))
    assert len({panel["id"] for panel in panels}) == len(panels)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('"legendFormat"', '"legend_format"'),
        ('"timeseries"', '"time-series"'),
        ('"graphTooltip": 1', '"graphTooltip": 7'),
    ],
)
def test_a_mistake_would_be_noticed(right, wrong):
    with pytest.raises((AssertionError, ValueError)):
        assert_valid(json.loads((FOLDER / "serving.json").read_text().replace(right, wrong)))
