"""What the deployment files assume about the product, and about each other."""

import shutil
import subprocess
import sys
import zipfile

import pytest
import yaml

from newkind.serving.api import create_app
from newkind.serving.settings import Settings
from newkind.trainer.config.loading import load_config
from tests.tiny import ROOT

DEPLOY = ROOT / "deploy"


def manifests(name):
    text = (DEPLOY / "kubernetes" / name / f"{name}.yaml").read_text()
    return {item["kind"]: item for item in yaml.safe_load_all(text)}


def test_the_training_job_has_a_valid_config_and_one_number_of_nodes():
    found = manifests("train")
    job, pod = found["Job"]["spec"], found["Job"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    file, *overrides = (argument.split("=", 1)[1] for argument in container["args"])
    config = load_config(DEPLOY / file.removeprefix("/opt/deploy/"), overrides)
    variables = {variable["name"]: variable.get("value") for variable in container["env"]}
    nodes, gpus = int(variables["NODES"]), int(variables["GPUS_PER_NODE"])

    assert job["completions"] == job["parallelism"] == nodes
    assert container["resources"]["limits"]["nvidia.com/gpu"] == gpus
    assert config.train.batch_size % (nodes * gpus) == 0
    assert config.train.metrics_port == container["ports"][0]["containerPort"]
    assert pod["subdomain"] == found["Service"]["metadata"]["name"]
    assert variables["MASTER_ADDR"] == f"{found['Job']['metadata']['name']}-0.{pod['subdomain']}"


def test_probes_name_real_routes_and_a_pod_has_time_to_drain():
    pod = manifests("serve")["Deployment"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    settings = Settings()
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert container[probe]["httpGet"]["path"] in create_app(settings).openapi()["paths"]
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pause + settings.timeout


def test_no_deployment_starts_the_service_without_a_token():
    pod = manifests("serve")["Deployment"]["spec"]["template"]["spec"]
    variables = {variable["name"]: variable for variable in pod["containers"][0]["env"]}
    assert not variables["NEWKIND_TOKEN"]["valueFrom"]["secretKeyRef"].get("optional")
    assert "NEWKIND_NO_TOKEN" not in variables

    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["serve"]
    assert any(v.startswith("NEWKIND_TOKEN=${NEWKIND_TOKEN:?") for v in service["environment"])


@pytest.mark.slow
def test_a_wheel_from_the_docker_context_has_every_file_of_the_package(tmp_path):
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    (context := tmp_path / "context").mkdir()
    for name in (rule[1:] for rule in rules if rule.startswith("!") and "/" not in rule):
        if (ROOT / name).is_dir():
            litter = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / name, context / name, symlinks=True, ignore=litter)
        else:
            shutil.copy(ROOT / name, context)
    package = context / "newkind"
    expected = {
        file.relative_to(context).as_posix()
        for part in package.iterdir()  # each by itself, because rglob follows no links
        for file in (part, *part.rglob("*"))
        if file.is_file()
    }

    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    # -I, or our kernels/ would hide the installed package of that name, a plug-in of setuptools.
    subprocess.run([sys.executable, "-I", "-c", build], cwd=context, check=True)
    [wheel] = context.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == expected and "newkind/serving/page/static/page.js" in packed
