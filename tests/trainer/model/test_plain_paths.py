import pytest

from newkind.runs.evaluate import evaluate
from newkind.serving.model import load_model
from newkind.trainer.config.loading import build_config
from newkind.trainer.pipeline import train
from tests.tiny import settings, write_backbone


@pytest.mark.parametrize("kind", ["convolutional", "no class token"])
@pytest.mark.slow
def test_a_run_goes_from_shards_to_a_served_model(kind, pictures, shards, tmp_path):
    if kind == "convolutional":
        backbone, graphs = "timm/resnet18.a1_in1k", {"fp32", "fp16"}
    else:
        backbone = write_backbone(tmp_path / "siglip", "vit_base_patch16_siglip_224")
        graphs = {"fp32", "fp16", "int8"}
    run = tmp_path / "run"
    # Even clusters: a ResNet sees the two new colours as so alike that they would count as one.
    more = {"export__precisions": ["fp16", "int8"], "objective__prior_power": 0}
    train(build_config({}, settings(shards, backbone, run, **more)))
    assert set(load_model(run).card.graphs) == graphs
    assert evaluate(run, pictures / "truth.csv").matched.all > 0.9
