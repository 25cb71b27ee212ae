import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from timm.models import save_for_hf

from newkind.core.errors import TransientError, UserError
from newkind.trainer.model import pretrained
from newkind.trainer.model.backbone import split
from newkind.trainer.model.pretrained import load_vit

SIZES = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=4, image_size=32)
VISION = SIZES | dict(patch_size=8, intermediate_size=48)
TEXT = dict(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
MEAN, STD = [0.2, 0.5, 0.7], [0.1, 0.4, 0.3]


def rewrite(folder, change):
    file = folder / "model.safetensors"
    save_file({k: v.clone() for k, v in change(load_file(file)).items()}, file)


def under(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


def halves(folder):
    return split(load_vit(str(folder), 32), image_size=32, trained_blocks=1)


@pytest.fixture
def folder(backbone, tmp_path):
    """As timm saves a model that had a classifier: the case in which it forgives anything."""
    folder = shutil.copytree(backbone, tmp_path / "backbone")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_classes": 10}))
    return folder


@pytest.mark.parametrize("prefix", ["", "module.", "model.backbone.", "_orig_mod.timm_model."])
def test_a_wrappers_prefix_and_head_change_nothing(backbone, folder, prefix):
    rewrite(folder, lambda weights: under(prefix, weights) | {"loss.scale": torch.ones(1)})
    for size in (32, 48):
        found, expected = (load_vit(str(f), size).state_dict() for f in (folder, backbone))
        torch.testing.assert_close(found, expected, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: {k: v for k, v in w.items() if k != "norm.bias"}, "lacks 1 of .* norm.bias"),
        (lambda w: {k.replace("blocks", "layers"): v for k, v in w.items()}, "lacks 24 .* layers"),
        (lambda w: w | {"blocks.2.norm1.bias": torch.ones(32)}, "no place for 1 .* blocks.2"),
        (lambda w: w | {"reg_token": torch.ones(1, 4, 32)}, "no place for 1 .* reg_token"),
        (lambda w: under("student.", w) | under("teacher.", w), "'student.' and 'teacher.'"),
        (lambda w: w | {"norm.bias": torch.ones(7)}, "size mismatch for norm.bias"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(folder, change, message):
    rewrite(folder, change)
    with pytest.raises(UserError, match=message):
        load_vit(str(folder), 32)


def test_a_convolutional_folder_loads(tmp_path):
    model = timm.create_model("test_resnet", num_classes=5).eval()
    save_for_hf(model, tmp_path, safe_serialization=True)
    pixels = torch.randn(2, 3, 40, 40)
    expected = model.forward_head(model.forward_features(pixels), pre_logits=True)
    torch.testing.assert_close(load_vit(str(tmp_path), 40)(pixels), expected)


@pytest.mark.parametrize(
    ("kind", "tower", "config"),
    [
        ("Dinov2Model", "", SIZES | dict(patch_size=8, use_swiglu_ffn=True)),
        ("Dinov2ForImageClassification", "dinov2", VISION | dict(layer_norm_eps=0.01)),
        ("Dinov2WithRegistersForImageClassification", "dinov2_with_registers", VISION),
        ("ViTForImageClassification", "vit", VISION | dict(qkv_bias=False)),
        ("CLIPModel", "vision_model", dict(vision_config=VISION, text_config=TEXT)),
        ("CLIPVisionModel", "", VISION | dict(hidden_act="gelu")),
        ("SiglipModel", "vision_model", dict(vision_config=VISION, text_config=TEXT)),
    ],
)
@torch.no_grad()
def test_what_transformers_saves_gives_its_embedding(transformers, tmp_path, kind, tower, config):
    torch.manual_seed(0)
    model = getattr(transformers, kind)(getattr(transformers, kind).config_class(**config)).eval()
    for parameter in model.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path)
    processor = transformers.ViTImageProcessor(image_mean=MEAN, image_std=STD, do_resize=False)
    processor.save_pretrained(tmp_path)

    images = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)
    output = model.get_submodule(tower)(**processor(list(images.numpy()), return_tensors="pt"))
    expected = output.last_hidden_state[:, 0] if tower == "vit" else output.pooler_output
    prefix, tail = halves(tmp_path)
    torch.testing.assert_close(tail(prefix(images)), expected, atol=2e-4, rtol=1e-4)

    rewrite(tmp_path, lambda weights: {k: v for k, v in weights.items() if ".1.mlp." not in k})
    if tower != "vit":
        with pytest.raises(UserError, match=r"lacks 4 of .* blocks\.1\.mlp"):
            halves(tmp_path)


def test_unusable_names_and_sizes_are_explained(backbone, tmp_path):
    with pytest.raises(UserError, match="no such folder"):
        load_vit("vit_huge_mistake", 32)
    with pytest.raises(UserError, match=r"config\.json"):
        load_vit(str(tmp_path), 32)
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(UserError, match="model_type is 'bert'"):
        load_vit(str(tmp_path), 32)
    with pytest.raises(UserError, match="multiple of 8, such as 40"):
        load_vit(str(backbone), 36)


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [(503, "", TransientError), (401, "GatedRepo", UserError), (404, "RepoNotFound", UserError)],
)
def test_only_a_passing_failure_of_the_hub_is_worth_a_retry(
    monkeypatch, tmp_path, status, code, kind
):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("X-Error-Message", "Ask the owner for access")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        place = {"endpoint": f"http://127.0.0.1:{hub.server_port}", "cache_dir": tmp_path}
        monkeypatch.setattr(pretrained, "hf_hub_download", lambda *a: hf_hub_download(*a, **place))
        monkeypatch.setattr("time.sleep", lambda _: None)  # between the client's own retries
        with pytest.raises(UserError) as raised:
            load_vit("someone/model", 32)
        hub.shutdown()
    assert raised.type is kind
    assert code != "GatedRepo" or "Ask the owner for access" in str(raised.value)
