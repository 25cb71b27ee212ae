"""How a ViT with no class token, such as SigLIP, pools its patch tokens into one."""

from typing import Any

from timm.layers import AttentionPoolLatent
from timm.models.vision_transformer import global_pool_nlc
from torch import Tensor, nn

from newkind.trainer.model.class_token import pool_tokens


class Pooling(nn.Module):
    """The model's own pooling, frozen, after blocks that train: [B, T, D] -> [B, 1, D]."""

    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.norm = vit.norm
        self.attention = vit.attn_pool
        self.kind = vit.global_pool
        self.skipped = _skipped_tokens(vit)
        self.requires_grad_(False)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.norm(tokens)[:, self.skipped :]
        if self.attention is None:
            return global_pool_nlc(tokens, self.kind, num_prefix_tokens=0)[:, None]
        return self.attention(tokens)[:, None]


def has_pooling_head(model: Any) -> bool:
    """Whether the model ends in attention pooling of SigLIP's kind, with one learnt query."""
    head = getattr(model, "attn_pool", None)
    return (
        type(head) is AttentionPoolLatent
        and head.latent_len == 1
        and head.pos_embed is None
        and head.mlp is not None
        and isinstance(head.k_norm, nn.Identity)
    )


class PoolingHead(nn.Module):
    """Attention pooling that trains, over the final tokens: [B, T, D] -> [B, 1, D].

    It has one query, so no token needs a key or a value. As in `class_token.py`, the key weights
    fold into the query, and the value weights are applied after pooling.
    """

    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.head = vit.attn_pool
        self.skipped = _skipped_tokens(vit)

    def forward(self, tokens: Tensor) -> Tensor:
        head = self.head
        tokens = tokens[:, self.skipped :]
        key_weights, value_weights = head.kv.weight.unflatten(0, (2, head.num_heads, -1))

        query = head.q(head.latent).view(head.num_heads, 1, -1) * head.scale  # [H, 1, d]
        probes = (query @ key_weights).squeeze(1)  # [H, D]
        pooled = pool_tokens(probes[None], tokens)  # [B, H, D]
        values = (pooled.transpose(0, 1) @ value_weights.mT).transpose(0, 1).flatten(1)
        if head.kv.bias is not None:
            values = values + head.kv.bias.chunk(2)[1]

        token = head.proj(values)
        token = token + head.mlp(head.norm(token))
        return token[:, None]


def _skipped_tokens(vit: Any) -> int:
    """Registers, which are not pooled."""
    return 0 if getattr(vit, "pool_include_prefix", False) else vit.num_prefix_tokens
