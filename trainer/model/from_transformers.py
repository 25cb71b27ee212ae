"""ViTs saved by Hugging Face `transformers`, as timm's `VisionTransformer`."""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from timm.data import constants
from timm.layers import LayerNorm, SwiGLUPacked, resample_abs_pos_embed
from timm.models import VisionTransformer
from torch import Tensor, nn

from newkind.trainer.model.weights import require_whole, unwrapped


@dataclass(frozen=True)
class Family:
    """A kind of model, with what `transformers` assumes where its files are silent."""

    first_weight: str
    config: dict[str, Any]
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)
    arguments: dict[str, Any] = field(default_factory=dict)  # of `VisionTransformer`


_DINOV2 = Family(
    "embeddings.patch_embeddings.projection.weight",
    {"layer_norm_eps": 1e-6},
    constants.IMAGENET_DEFAULT_MEAN,
    constants.IMAGENET_DEFAULT_STD,
    {"init_values": 1.0},
)
_VIT = Family("embeddings.patch_embeddings.projection.weight", {"layer_norm_eps": 1e-12})
_CLIP = Family(
    "embeddings.patch_embedding.weight",
    {"layer_norm_eps": 1e-5, "hidden_act": "quick_gelu"},
    constants.OPENAI_CLIP_MEAN,
    constants.OPENAI_CLIP_STD,
    {"pre_norm": True},
)
_SIGLIP = Family(
    "embeddings.patch_embedding.weight",
    {"layer_norm_eps": 1e-6, "hidden_act": "gelu_pytorch_tanh"},
    arguments={"class_token": False, "global_pool": "map"},
)
FAMILIES = {  # by `model_type`
    "dinov2": _DINOV2,
    "dinov2_with_registers": _DINOV2,
    "vit": _VIT,
    "clip": _CLIP,
    "clip_vision_model": _CLIP,
    "siglip": _SIGLIP,
    "siglip_vision_model": _SIGLIP,
}
_SHARED_CONFIG = {"num_hidden_layers": 12, "num_attention_heads": 12, "hidden_act": "gelu"}
_ACTIVATIONS = {"gelu_pytorch_tanh": "gelu_tanh", "gelu_new": "gelu_tanh"}  # others are alike
_TIMM_NAMES = (
    (r"^embeddings\.(cls_token|class_embedding)", "cls_token"),
    (r"^embeddings\.register_tokens", "reg_token"),
    (r"^embeddings\.position_embedding(s|\.weight)", "pos_embed"),
    (r"^embeddings\.patch_embedding(s\.projection)?", "patch_embed.proj"),
    (r"^pre_layrnorm", "norm_pre"),
    (r"^(post_)?layernorm", "norm"),
    (r"^encoder\.layers?", "blocks"),
    (r"layer_norm1|layernorm_before", "norm1"),
    (r"layer_norm2|layernorm_after", "norm2"),
    (r"attention\.attention\.([qkv])\w+", r"attn.\1"),
    (r"self_attn\.([qkv])_proj", r"attn.\1"),
    (r"attention\.output\.dense|self_attn\.out_proj", "attn.proj"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"mlp\.weights_in|intermediate\.dense", "mlp.fc1"),
    (r"mlp\.weights_out|output\.dense", "mlp.fc2"),
    (r"^head\.probe", "attn_pool.latent"),
    (r"^head\.attention\.in_proj_", "attn_pool.qkv."),
    (r"^head\.attention\.out_proj", "attn_pool.proj"),
    (r"^head\.layernorm", "attn_pool.norm"),
    (r"^head\.mlp", "attn_pool.mlp"),
)
_NOT_WEIGHTS = ("embeddings.mask_token", "embeddings.position_ids")


def convert(
    config: dict[str, Any], processor: dict[str, Any], weights: dict[str, Tensor], image_size: int
) -> nn.Module:
    """The image tower of a checkpoint, given its `config.json` and `preprocessor_config.json`."""
    family = FAMILIES[config["model_type"]]
    settings = _SHARED_CONFIG | family.config | config.get("vision_config", config)
    state = _renamed(unwrapped(weights, family.first_weight))
    for name in ("patch_embed.proj.weight", "pos_embed", "blocks.0.mlp.fc1.weight"):
        if name not in state:
            raise ValueError(f"its checkpoint has no weight for {name}")
    vit = _empty_vit(settings, state, image_size, family.arguments)

    # Registers take no position, so the class token's is added here and only patches keep one.
    positions = state["pos_embed"].reshape(1, -1, vit.embed_dim)
    if "cls_token" in state:
        state["cls_token"] = state["cls_token"].reshape(1, 1, -1) + positions[:, :1]
        positions = positions[:, 1:]
    state["pos_embed"] = resample_abs_pos_embed(
        positions, list(vit.patch_embed.grid_size), num_prefix_tokens=0
    ).contiguous()
    require_whole(vit, *vit.load_state_dict(state, strict=False, assign=True))
    vit.pretrained_cfg = _normalisation(processor, family)  # type: ignore[assignment]
    return vit


def _empty_vit(
    settings: dict[str, Any], state: dict[str, Tensor], image_size: int, arguments: dict[str, Any]
) -> VisionTransformer:
    """Sizes come from the weights; what weights cannot show comes from the config."""
    width, _, patch, _ = state["patch_embed.proj.weight"].shape
    mlp: dict[str, Any] = {
        "act_layer": _ACTIVATIONS.get(settings["hidden_act"], settings["hidden_act"])
    }
    if settings.get("use_swiglu_ffn"):
        mlp = {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
    with torch.device("meta"):  # random initial weights would take longer than the loading
        return VisionTransformer(
            img_size=max(image_size, patch),
            patch_size=patch,
            num_classes=0,
            embed_dim=width,
            depth=settings["num_hidden_layers"],
            num_heads=settings["num_attention_heads"],
            # timm truncates width x ratio; the half keeps rounding from losing a unit.
            mlp_ratio=(len(state["blocks.0.mlp.fc1.weight"]) + 0.5) / width,
            qkv_bias=settings.get("qkv_bias", True),
            reg_tokens=state["reg_token"].shape[1] if "reg_token" in state else 0,
            norm_layer=partial(LayerNorm, eps=settings["layer_norm_eps"]),
            no_embed_class=True,
            weight_init="skip",
            **mlp,
            **arguments,
        )


def _renamed(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """timm joins a block's query, key and value, and parts the pooling's query from the others."""
    state = {}
    for key, value in weights.items():
        if key not in _NOT_WEIGHTS:
            for pattern, replacement in _TIMM_NAMES:
                key = re.sub(pattern, replacement, key)
            state[key] = value.float()
    for query in [key for key in state if ".attn.q." in key]:
        keys = [query.replace(".q.", f".{part}.") for part in "qkv"]
        if all(key in state for key in keys):
            state[query.replace(".q.", ".qkv.")] = torch.cat([state.pop(key) for key in keys])
    for joined in [key for key in state if key.startswith("attn_pool.qkv.")]:
        query_part, *rest = state.pop(joined).chunk(3)
        state[joined.replace("qkv", "q")] = query_part.clone()
        state[joined.replace("qkv", "kv")] = torch.cat(rest)
    return state


def _normalisation(processor: dict[str, Any], family: Family) -> dict[str, tuple[float, ...]]:
    """timm's `mean` and `std`, which are for pixels from 0 to 1."""
    mean = processor.get("image_mean") or family.mean
    std = processor.get("image_std") or family.std
    if processor.get("do_normalize") is False:
        mean, std = 0, 1
    white = 255 * (processor.get("rescale_factor") or 1 / 255)
    if processor.get("do_rescale") is False:
        white = 255
    return {
        name: tuple((np.broadcast_to(values, 3) / white).tolist())
        for name, values in (("mean", mean), ("std", std))
    }
