"""What the deployment files assume about the product, and about each other."""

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
