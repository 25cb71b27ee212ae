"""What the deployment files assume about the product, and about each other."""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from newkind.serving.openapi import describe
from newkind.serving.settings import Settings
from newkind.trainer.config.loading import load_config
from tests.tiny import BIN, ROOT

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
        assert container[probe]["httpGet"]["path"] in describe(settings)["paths"]
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pause + settings.timeout


def test_the_bento_lists_what_serving_imports_as_pyproject_does():
    listed = yaml.safe_load((ROOT / "bentofile.yaml").read_bytes())["python"]["packages"]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(listed) <= set(project["dependencies"])

    imported = set()
    for file in (ROOT / "serving").glob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                imported.add(node.module.split(".")[0])
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 1, f"{file.name} imports from outside serving/"
    names = {canonicalize_name(Requirement(line).name) for line in listed}
    providers = packages_distributions()
    for module in imported - sys.stdlib_module_names:
        assert names & set(map(canonicalize_name, providers[module])), module


def test_bentoml_builds(finished_run, tmp_path):
    context = tmp_path / "checkout"
    shutil.copytree(ROOT / "serving", context / "serving")
    shutil.copytree(finished_run / "model", context / "model")
    recipe = yaml.safe_load((ROOT / "bentofile.yaml").read_bytes())
    recipe["python"]["lock_packages"] = False  # locking needs the network
    (context / "bentofile.yaml").write_text(yaml.safe_dump(recipe))
    environment = os.environ | {"BENTOML_HOME": str(tmp_path / "home")}
    subprocess.run([BIN / "bentoml", "build"], cwd=context, env=environment, check=True)
    [bento] = (tmp_path / "home" / "bentos" / "newkind").glob("*/src")
    for name in ("model/model.json", "model/model.onnx", "serving/page.html"):
        assert (bento / name).is_file()
