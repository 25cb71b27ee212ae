"""Finding a pretrained ViT by name and loading it as a timm model."""

import json
import re
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from timm.layers import SwiGLUPacked, resample_abs_pos_embed
from timm.models import VisionTransformer
from torch import Tensor, nn

from newkind.core.errors import UserError

_IMAGENET_STATISTICS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_DINOV2_TO_TIMM = (
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.register_tokens", "reg_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^encoder\.layer", "blocks"),
    (r"^layernorm", "norm"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"weights_in", "fc1"),
    (r"weights_out", "fc2"),
)


def load_vit(name: str, image_size: int) -> nn.Module:
    """Load a timm name, a Hugging Face repository or a folder, for square images of this size."""
    try:
        vit = _load(name, image_size)
    except UserError:
        raise
    except Exception as error:  # timm, the hub and its HTTP client share no base class
        reason = str(error).strip().splitlines()[0] if str(error).strip() else repr(error)
        raise UserError(
            f"Cannot load model.backbone {name!r}: {reason}\nGive the timm name of a ViT, a "
            "DINOv2 repository such as facebook/dinov2-small, or, without a network, a folder "
            "with its config.json and model.safetensors."
        ) from error
    if getattr(vit, "cls_token", None) is None or not hasattr(vit, "blocks"):
        raise UserError(
            f"model.backbone {name!r} is not a ViT with a class token. "
            "Use one that is, such as facebook/dinov2-small."
        )
    return vit.eval()


def _load(name: str, image_size: int) -> nn.Module:
    if timm.is_model(name) and not Path(name).is_dir():
        return _load_timm(name, image_size)
    config = json.loads(_fetch(name, "config.json").read_bytes())
    if config.get("model_type") in ("dinov2", "dinov2_with_registers"):
        return _load_dinov2(config, load_file(_fetch(name, "model.safetensors")), image_size)
    if "architecture" not in config:
        raise ValueError("its config.json is neither timm's nor DINOv2's")
    return _load_timm(f"{'local-dir' if Path(name).is_dir() else 'hf-hub'}:{name}", image_size)


def _fetch(name: str, file: str) -> Path:
    if Path(name).is_dir():
        return Path(name, file)
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise ValueError("there is no such folder, and timm has no model of that name")
    return Path(hf_hub_download(name, file))


def _load_timm(name: str, image_size: int) -> nn.Module:
    vit: Any = timm.create_model(name, pretrained=True, num_classes=0, img_size=image_size)
    if patch := getattr(getattr(vit, "patch_embed", None), "patch_size", None):
        _require_whole_patches(image_size, patch[0])
    return vit


def _require_whole_patches(image_size: int, patch: int) -> None:
    if image_size % patch:
        raise UserError(
            f"model.image_size is {image_size}, but this backbone cuts images into patches of "
            f"{patch} pixels. Use a multiple of {patch}, such as {-(-image_size // patch) * patch}."
        )


def _load_dinov2(config: dict[str, Any], weights: dict[str, Tensor], image_size: int) -> nn.Module:
    _require_whole_patches(image_size, config["patch_size"])
    state = _renamed(weights, config["num_hidden_layers"])
    gated: dict[str, Any] = {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
    with torch.device("meta"):  # random initial weights would take longer than the loading
        vit = VisionTransformer(
            img_size=image_size,
            patch_size=config["patch_size"],
            num_classes=0,
            embed_dim=config["hidden_size"],
            depth=config["num_hidden_layers"],
            num_heads=config["num_attention_heads"],
            # timm truncates width x ratio; the half keeps rounding from losing a unit.
            mlp_ratio=(len(state["blocks.0.mlp.fc1.weight"]) + 0.5) / config["hidden_size"],
            init_values=1.0,
            reg_tokens=config.get("num_register_tokens", 0),
            no_embed_class=True,
            weight_init="skip",
            **(gated if config.get("use_swiglu_ffn") else {}),
        )
    # Registers take no position, so the class token's is added here and only patches keep one.
    positions = state["pos_embed"]
    state["cls_token"] = state["cls_token"] + positions[:, :1]
    state["pos_embed"] = resample_abs_pos_embed(
        positions[:, 1:], list(vit.patch_embed.grid_size), num_prefix_tokens=0
    ).contiguous()
    vit.load_state_dict(state, assign=True)
    vit.pretrained_cfg = _IMAGENET_STATISTICS  # type: ignore[assignment]
    return vit


def _renamed(weights: dict[str, Tensor], depth: int) -> dict[str, Tensor]:
    """Hugging Face's DINOv2 weights under timm's names."""
    state = {}
    for key, value in weights.items():
        for pattern, replacement in _DINOV2_TO_TIMM:
            key = re.sub(pattern, replacement, key)
        state[key] = value.float()
    state.pop("embeddings.mask_token", None)
    for block in range(depth):
        for kind in ("weight", "bias"):
            parts = [
                state.pop(f"blocks.{block}.attention.attention.{part}.{kind}")
                for part in ("query", "key", "value")
            ]
            state[f"blocks.{block}.attn.qkv.{kind}"] = torch.cat(parts)
    return state
