"""A transformer block that computes its class token and nothing else.

One query needs no keys or values: their projections fold into the query and into the pooled
result. With `x` the tokens after a plain LayerNorm, `g` and `b` that norm's gain and bias, and
`q` the class token's query, each head is

    a = softmax(((q Wk) * g) x^T / sqrt(d)),    out = ((a x) * g + b) Wv^T + bv

The parts of a key that all tokens share (`b` and the key bias) cancel in the softmax.
"""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import Attention
from timm.models.vision_transformer import Block
from torch import Tensor, nn


def can_fold(block: nn.Module) -> bool:
    """Whether keys and values are linear in the normalised tokens, as the folding needs."""
    if type(block) is not Block or type(block.attn) is not Attention:
        return False
    attention = block.attn
    return (
        isinstance(block.norm1, nn.LayerNorm)
        and block.norm1.bias is not None
        and isinstance(attention.k_norm, nn.Identity)
        and attention.gate is None
    )


def pool_tokens(probes: Tensor, tokens: Tensor) -> Tensor:
    """Attention with no keys or values: [B or 1, H, D] and [B, T, D] -> [B, H, D].

    It stays in the tokens' own precision, since a copy in bf16 costs more time than it saves.
    """
    with torch.autocast(tokens.device.type, enabled=False):
        scores = probes.to(tokens.dtype) @ tokens.mT
        return scores.softmax(dim=-1) @ tokens


class Standardise(nn.Module):
    """The part of the block that has no weights, and so can be cached with the frozen blocks."""

    def __init__(self, eps: float) -> None:
        super().__init__()
        self.eps = eps

    def forward(self, tokens: Tensor) -> Tensor:
        """[B, T, D] -> [B, 1 + T, D]: the raw class token, then every token normalised."""
        normalised = F.layer_norm(tokens, tokens.shape[-1:], eps=self.eps)
        return torch.cat([tokens[:, :1], normalised], dim=1)


class ClassTokenBlock(nn.Module):
    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block: Any = block

    def forward(self, standardised: Tensor) -> Tensor:
        """[B, 1 + T, D] from `Standardise` -> the block's output for the class token, [B, 1, D]."""
        block = self.block
        token = standardised[:, 0] + block.ls1(self._attend(standardised[:, 1:]))
        token = token + block.ls2(block.mlp(block.norm2(token)))
        return token[:, None]

    def _attend(self, x: Tensor) -> Tensor:
        attention = self.block.attn
        gain = self.block.norm1.weight
        bias = self.block.norm1.bias
        heads = attention.num_heads
        w_query, w_key, w_value = attention.qkv.weight.chunk(3)
        b_query, _, b_value = (
            (None, None, None) if attention.qkv.bias is None else attention.qkv.bias.chunk(3)
        )
        # Gain and bias go into the weights, which are smaller than a batch's activations.
        keys = (w_key * (gain * attention.scale)).unflatten(0, (heads, -1))  # [H, d, D]
        values = (w_value * gain).unflatten(0, (heads, -1))

        query = F.linear(x[:, 0] * gain + bias, w_query, b_query).unflatten(1, (heads, -1))
        probes = (query.transpose(0, 1) @ keys).transpose(0, 1)  # [B, H, D]
        pooled = pool_tokens(probes, x)
        out = (pooled.transpose(0, 1) @ values.mT).transpose(0, 1).flatten(1)
        return attention.proj(attention.norm(out + F.linear(bias, w_value, b_value)))
