import copy
import json

import pytest
import timm
import torch
from safetensors.torch import save_file

from newkind.core.errors import UserError
from newkind.trainer.model.backbone import split
from newkind.trainer.model.class_token import ClassTokenBlock
from newkind.trainer.model.pretrained import load_vit

SMALL = dict(img_size=32, patch_size=8, embed_dim=32, depth=3, num_heads=2, num_classes=0)


def random_vit(name, **arguments):
    torch.manual_seed(0)
    vit = timm.create_model(name, **SMALL | arguments).double().eval()
    with torch.no_grad():
        for parameter in vit.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return vit.float()


@pytest.mark.parametrize("trained_blocks", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "arguments", "folds"),
    [
        ("vit_tiny_patch16_224", {}, True),
        ("vit_tiny_patch16_224", {"qkv_bias": False, "pre_norm": True}, True),
        ("vit_tiny_patch16_224", {"global_pool": "avg"}, True),
        ("vit_small_patch14_reg4_dinov2", {}, True),
        ("vit_giant_patch14_dinov2", {"mlp_ratio": 4}, True),
        ("vit_tiny_patch16_224", {"qk_norm": True}, False),
        ("vit_small_patch16_dinov3", {}, False),  # rotary positions
        ("beit_base_patch16_224", {"use_shared_rel_pos_bias": True}, False),
    ],
)
def test_values_and_gradients_equal_timms(name, arguments, folds, trained_blocks):
    whole = random_vit(name, **arguments)
    ours = copy.deepcopy(whole)
    pairs = list(zip(whole.blocks.parameters(), ours.blocks.parameters(), strict=True))
    prefix, tail = split(ours, image_size=32, trained_blocks=trained_blocks)
    assert isinstance(tail.blocks[-1], ClassTokenBlock) == folds

    images = torch.randint(256, (5, 32, 32, 3), dtype=torch.uint8)
    mean, std = (torch.tensor(whole.pretrained_cfg[key]) for key in ("mean", "std"))
    pixels = ((images / 255 - mean) / std).permute(0, 3, 1, 2)
    expected = whole.fc_norm(whole.forward_features(pixels)[:, 0])
    actual = tail(prefix(images))
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)

    direction = torch.randn_like(expected)
    (expected * direction).sum().backward()
    (actual * direction).sum().backward()
    trained = [(theirs, mine) for theirs, mine in pairs if mine.requires_grad]
    assert len(trained) == len(pairs) * trained_blocks // 3
    for theirs, mine in trained:
        torch.testing.assert_close(mine.grad, theirs.grad, atol=5e-5, rtol=1e-4)
    assert not any(parameter.requires_grad for parameter in prefix.parameters())


def as_hugging_face(vit, folder, registers):
    """Save a timm DINOv2 the way the facebook/dinov2 repositories are laid out."""
    state = vit.state_dict()
    class_position = torch.randn(1, 1, 32)
    weights = {
        "embeddings.cls_token": state["cls_token"] - class_position,
        "embeddings.mask_token": torch.zeros(1, 32),
        "embeddings.position_embeddings": torch.cat([class_position, state["pos_embed"]], dim=1),
    }
    if registers:
        weights["embeddings.register_tokens"] = state["reg_token"]
    mlp = ("weights_in", "weights_out") if registers else ("fc1", "fc2")
    for kind in ("weight", "bias"):
        weights[f"embeddings.patch_embeddings.projection.{kind}"] = state[
            f"patch_embed.proj.{kind}"
        ]
        weights[f"layernorm.{kind}"] = state[f"norm.{kind}"]
        for i in range(3):
            layer, block = f"encoder.layer.{i}", f"blocks.{i}"
            joined = state[f"{block}.attn.qkv.{kind}"].chunk(3)
            for name, part in zip(("query", "key", "value"), joined, strict=True):
                weights[f"{layer}.attention.attention.{name}.{kind}"] = part.clone()
            weights[f"{layer}.attention.output.dense.{kind}"] = state[f"{block}.attn.proj.{kind}"]
            for n in (1, 2):
                weights[f"{layer}.norm{n}.{kind}"] = state[f"{block}.norm{n}.{kind}"]
                weights[f"{layer}.mlp.{mlp[n - 1]}.{kind}"] = state[f"{block}.mlp.fc{n}.{kind}"]
                weights[f"{layer}.layer_scale{n}.lambda1"] = state[f"{block}.ls{n}.gamma"]
    save_file(weights, folder / "model.safetensors")
    config = {
        "model_type": "dinov2_with_registers" if registers else "dinov2",
        "patch_size": 8,
        "hidden_size": 32,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "num_register_tokens": registers,
        "use_swiglu_ffn": bool(registers),
    }
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("name", "registers"), [("vit_small_patch14_dinov2", 0), ("vit_giant_patch14_reg4_dinov2", 4)]
)
def test_hugging_face_dinov2_loads(name, registers, tmp_path):
    vit = random_vit(name, no_embed_class=True, mlp_ratio=4)
    as_hugging_face(vit, tmp_path, registers)
    pixels = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(load_vit(str(tmp_path), 32)(pixels), vit(pixels))
    assert load_vit(str(tmp_path), 48)(torch.randn(1, 3, 48, 48)).shape == (1, 32)


def test_fingerprint_follows_the_frozen_weights(backbone):
    def fingerprint(change=0.0, trained_blocks=1):
        vit = load_vit(str(backbone), 32)
        vit.blocks[0].mlp.fc1.bias.data[0] += change
        return split(vit, image_size=32, trained_blocks=trained_blocks)[0].fingerprint()

    assert fingerprint() == fingerprint()
    assert len({fingerprint(), fingerprint(1e-3), fingerprint(trained_blocks=2)}) == 3


def test_unusable_backbones_are_explained(backbone, tmp_path):
    with pytest.raises(UserError, match="no such folder"):
        load_vit("vit_huge_mistake", 32)
    with pytest.raises(UserError, match=r"config\.json"):
        load_vit(str(tmp_path), 32)
    with pytest.raises(UserError, match="multiple of 8, such as 40"):
        load_vit(str(backbone), 36)
    with pytest.raises(UserError, match="has 2 blocks"):
        split(load_vit(str(backbone), 32), image_size=32, trained_blocks=3)
