"""The dashboards and alerts, against a real Prometheus that scrapes a real service and trainer."""

import json
import math
import re
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import httpx
import pytest
import yaml

from tests import tiny
from tests.serving.servers import NEWKIND, by_command

PROMETHEUS = tiny.ROOT / "deploy" / "prometheus"
DASHBOARDS = {
    file.stem: json.loads(file.read_bytes())
    for file in sorted((tiny.ROOT / "deploy" / "grafana" / "dashboards").glob("*.json"))
}
RULES = [
    rule
    for group in yaml.safe_load((PROMETHEUS / "alerts.yml").read_bytes())["groups"]
    for rule in group["rules"]
]


class Prometheus(httpx.Client):
    def data(self, route, **parameters):
        reply = self.get(f"/api/v1/{route}", params=parameters).json()
        assert reply["status"] == "success", (parameters, reply)
        return reply["data"]

    def has_data(self, query):
        values = [float(series["value"][1]) for series in self.data("query", query=query)["result"]]
        return any(map(math.isfinite, values))


@contextmanager
def running(command, log):
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def write_config(folder, ports):
    """The shipped config, with these ports as its targets and a quicker pace."""
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_bytes())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    for job in config["scrape_configs"]:
        job["static_configs"] = [{"targets": [f"127.0.0.1:{ports[job['job_name']]}"]}]
    shutil.copy(PROMETHEUS / "alerts.yml", folder)
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    return folder / "prometheus.yml"


@pytest.fixture(scope="module")
def prometheus(prometheus_installed, finished_run, pictures, shards, backbone, tmp_path_factory):
    """Its client, once it has scraped both at work a few times."""
    folder = tmp_path_factory.mktemp("monitoring")
    port, trainer_port = tiny.free_port(), tiny.free_port()
    more = {"train__epochs": 100_000, "train__metrics_port": trainer_port}
    job = tiny.write_config(
        folder / "job.json", tiny.settings(shards, backbone, folder / "run", **more)
    )
    images = [file.read_bytes() for file in sorted((pictures / "unlabelled").iterdir())[:4]]
    with ExitStack() as stack:
        start = stack.enter_context
        trainer = start(running([*NEWKIND, "train", "--config", job], folder / "trainer.log"))
        flags = ["--capture", str(folder / "capture"), "--shadow", str(finished_run)]
        shares = {"NEWKIND_CAPTURE_SHARE": "1", "NEWKIND_SHADOW_SHARE": "1"}
        service = start(by_command(finished_run, folder / "service.log", *flags, **shares)).client
        ports = {"newkind-serve": service.port, "newkind-train": trainer_port}
        flags = [
            f"--config.file={write_config(folder, ports)}",
            f"--storage.tsdb.path={folder / 'db'}",
        ]
        flags += [f"--web.listen-address=127.0.0.1:{port}"]
        server = start(running(["prometheus", *flags], folder / "prometheus.log"))
        client = start(Prometheus(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False))

        deadline = time.monotonic() + 300
        while not has_seen_work(client):
            assert trainer.poll() is None, (folder / "trainer.log").read_text()
            assert server.poll() is None, (folder / "prometheus.log").read_text()
            assert time.monotonic() < deadline, client.data("targets")
            assert service.predict(*images, b"not an image").status_code == 200
            time.sleep(0.5)
        yield client


def has_seen_work(prometheus):
    with suppress(httpx.TransportError, json.JSONDecodeError):  # it is still starting
        return all(
            prometheus.has_data(f"changes({name}[5m]) >= 3")
            for name in ("newkind_train_step", "newkind_predictions_total")
        ) and prometheus.has_data("newkind_train_clusters_in_use > 0")


@pytest.mark.prometheus
@pytest.mark.parametrize("name", ["serving", "training"])
def test_every_panel_has_data(prometheus, name):
    dashboard = DASHBOARDS[name]
    variable = next(v for v in dashboard["templating"]["list"] if v["name"] == "instance")
    metric = re.fullmatch(r"label_values\((\w+), instance\)", variable["query"])[1]
    [instance] = prometheus.data("label/instance/values", **{"match[]": metric})
    empty = [
        (panel["title"], target["expr"])
        for panel in dashboard["panels"]
        for target in panel["targets"]
        if not prometheus.has_data(
            target["expr"].replace("$instance", instance).replace("$__rate_interval", "5m")
        )
    ]
    assert empty == []


@pytest.mark.prometheus
def test_every_alert_runs_on_series_that_exist(prometheus):
    """An alert on a misspelt series would run too, and never fire."""
    for rule in RULES:
        prometheus.data("query", query=rule["expr"])
        selectors = re.findall(r"\b(?:up|newkind_\w+)(?:\{.*?\})?", rule["expr"])
        assert selectors and all(map(prometheus.has_data, selectors)), rule
    loaded = [rule for group in prometheus.data("rules")["groups"] for rule in group["rules"]]
    names = [rule.get("alert") or rule["record"] for rule in RULES]
    assert {rule["name"]: rule["health"] for rule in loaded} == dict.fromkeys(names, "ok")


@pytest.mark.prometheus
def test_promtool_accepts_the_config_and_the_alerts_pass_their_tests(prometheus_installed):
    for command in (["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]):
        subprocess.run(["promtool", *command], cwd=PROMETHEUS, check=True)


def test_every_alert_has_a_test():
    tests = yaml.safe_load((PROMETHEUS / "alerts.test.yml").read_bytes())["tests"]
    tested = {case["alertname"] for test in tests for case in test["alert_rule_test"]}
    assert tested == {rule["alert"] for rule in RULES if "alert" in rule}
