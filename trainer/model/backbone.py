"""A backbone cut in two: a frozen prefix whose output can be cached, and a tail that trains."""

import hashlib
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import global_pool_nlc
from torch import Tensor, nn

from newkind.core.errors import UserError
from newkind.trainer.model import chain
from newkind.trainer.model.class_token import ClassTokenBlock, Standardise, can_fold

SPLIT_TOLERANCE = 1e-3  # of the embedding's length; rounding gives about 1e-6


class Prefix(nn.Module):
    """uint8 images [B, S, S, 3] -> the tokens that the tail starts from, [B, T, D].

    The last rows are the mean patch token after each of `middle_blocks`, counted from 1. They keep
    the texture and shape that later blocks trade for meaning.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, vit: Any, finish: nn.Module, middle_blocks: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.vit, self.finish, self.middle_blocks = vit, finish, middle_blocks
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(vit.pretrained_cfg[name]).view(3, 1, 1))
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        pixels = (images.permute(0, 3, 1, 2).float() - self.mean) / self.std
        if not self.middle_blocks:
            return self.finish(self.vit.forward_features(pixels))
        indices = [block - 1 for block in self.middle_blocks]
        tokens, middle = self.vit.forward_intermediates(pixels, indices, output_fmt="NLC")
        means = [F.layer_norm(one, one.shape[-1:]).mean(dim=1, keepdim=True) for one in middle]
        return torch.cat([self.finish(tokens), *means], dim=1)

    def fingerprint(self) -> str:
        """Changes whenever the output for some image would."""
        digest = hashlib.sha256(type(self.finish).__name__.encode())
        for name, value in sorted(self.state_dict().items()):
            if "pos_embed" in name:  # resampled on loading, which CPUs round differently
                digest.update(f"{name}{tuple(value.shape)}".encode())
            else:
                digest.update(value.cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()


class Tail(nn.Module):
    """The prefix's tokens [B, T, D] -> the class token, or the pooled features, [B, D]."""

    def __init__(
        self,
        blocks: list[nn.Module],
        norm: nn.Module,
        width: int,
        middle_blocks: tuple[int, ...] = (),
    ) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*blocks)
        self.norm = norm.requires_grad_(False)  # the papers train whole blocks only
        self.width, self.middle_blocks = width, middle_blocks

    def forward(self, tokens: Tensor) -> Tensor:
        return self.norm(self.blocks(tokens[:, : self._own_rows(tokens)])[:, 0])

    def middle(self, tokens: Tensor) -> Tensor:
        """[B, M, D] the rows that the prefix took from its middle blocks."""
        return tokens[:, self._own_rows(tokens) :]

    def _own_rows(self, tokens: Tensor) -> int:
        return tokens.shape[1] - len(self.middle_blocks)


class PlainBlock(nn.Module):
    """A block with the fixed arguments, such as rotary positions, that its model passes it."""

    def __init__(self, block: nn.Module, arguments: dict[str, Tensor]) -> None:
        super().__init__()
        self.block = block
        for name, value in arguments.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.block(tokens, **dict(self.named_buffers(recurse=False)))


class Pooling(nn.Module):
    """How a ViT with no class token reads its last block: [B, T, D] -> [B, 1, D]."""

    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.norm, self.attention, self.kind = vit.norm, vit.attn_pool, vit.global_pool
        self.skipped = 0 if getattr(vit, "pool_include_prefix", False) else vit.num_prefix_tokens
        self.requires_grad_(False)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.norm(tokens)[:, self.skipped :]
        if self.attention is None:
            return global_pool_nlc(tokens, self.kind, num_prefix_tokens=0)[:, None]
        return self.attention(tokens)[:, None]


class Backbone(NamedTuple):
    prefix: Prefix
    tail: Tail

    def to(self, device: torch.device) -> "Backbone":
        return Backbone(self.prefix.to(device), self.tail.to(device))


@torch.no_grad()
def split(model: Any, *, image_size: int, trained_blocks: int) -> Backbone:
    """Take a timm model apart. Both halves stay in eval mode: no dropout, and fixed batch norms."""
    noise = torch.Generator().manual_seed(0)
    image = torch.randint(256, (1, image_size, image_size, 3), dtype=torch.uint8, generator=noise)
    mean, std = (torch.tensor(model.pretrained_cfg[name]) for name in ("mean", "std"))
    pixels = ((image / 255 - mean) / std).permute(0, 3, 1, 2)
    is_vit = hasattr(model, "blocks") and (_has_class_token(model) or hasattr(model, "attn_pool"))
    backbone, expected = (_split_vit if is_vit else _split_chain)(model, pixels, trained_blocks)
    try:
        error = (backbone.tail(backbone.prefix(image)) - expected).norm() / expected.norm()
    except (RuntimeError, TypeError) as failure:  # its blocks take what we do not pass on
        raise _cannot_split(model) from failure
    if not error < SPLIT_TOLERANCE:
        raise _cannot_split(model)
    return backbone


def _has_class_token(model: nn.Module) -> bool:
    return getattr(model, "cls_token", None) is not None


def _split_vit(vit: Any, pixels: Tensor, trained_blocks: int) -> tuple[Backbone, Tensor]:
    """The halves, and what the whole made of `pixels`."""
    depth = len(vit.blocks)
    _require_enough_blocks(trained_blocks, depth)
    trained = list(vit.blocks[-trained_blocks:])
    tokens, arguments = _watched_pass(vit, trained, pixels)
    blocks: list[nn.Module] = [PlainBlock(block, arguments[block]) for block in trained]
    finish: nn.Module = nn.Identity()
    norm: nn.Module
    last_norm = getattr(vit, "fc_norm", nn.Identity())  # where models that pool have theirs

    if _has_class_token(vit):
        expected, norm = last_norm(tokens[:, 0]), nn.Sequential(vit.norm, last_norm)
        if can_fold(last := trained[-1]):
            standardise = Standardise(last.norm1.eps)
            if trained_blocks == 1:
                finish, blocks = standardise, [ClassTokenBlock(last)]
            else:
                blocks[-1:] = [standardise, ClassTokenBlock(last)]
    else:
        expected, norm = vit.forward_head(tokens, pre_logits=True), last_norm
        blocks.append(Pooling(vit))
        vit.attn_pool = None

    quarters = {depth * quarter // 4 for quarter in (1, 2, 3)}
    middle = tuple(sorted(block for block in quarters if 0 < block <= depth - trained_blocks))
    vit.blocks, vit.norm, vit.fc_norm = vit.blocks[:-trained_blocks], nn.Identity(), nn.Identity()
    prefix = Prefix(vit, finish, middle)
    return Backbone(prefix.eval(), Tail(blocks, norm, expected.shape[1], middle).eval()), expected


def _watched_pass(
    vit: Any, blocks: list[nn.Module], pixels: Tensor
) -> tuple[Tensor, dict[nn.Module, dict[str, Tensor]]]:
    """The final tokens, and the tensors that each block got besides its tokens."""
    seen = {}

    def record(block: nn.Module, _tokens: Any, keywords: dict[str, Any]) -> None:
        seen[block] = {k: v.detach() for k, v in keywords.items() if isinstance(v, Tensor)}

    hooks = [block.register_forward_pre_hook(record, with_kwargs=True) for block in blocks]
    tokens = vit.forward_features(pixels)
    for hook in hooks:
        hook.remove()
    return tokens, seen


def _split_chain(model: Any, pixels: Tensor, trained_blocks: int) -> tuple[Backbone, Tensor]:
    layers, expected = chain.layers_of(model, pixels), model(pixels)
    starts = [at for at, layer in enumerate(layers) if chain.is_block(layer)]
    if len(starts) < 2:
        raise _cannot_split(model)
    _require_enough_blocks(trained_blocks, len(starts))
    cut = starts[-trained_blocks]
    stem = chain.Stem(*layers[:cut])
    rest = chain.Rest(layers[cut:], stem(pixels).shape[1:])
    stem.pretrained_cfg = model.pretrained_cfg
    prefix = Prefix(stem, nn.Identity())
    return Backbone(prefix.eval(), Tail([rest], nn.Identity(), expected.shape[1]).eval()), expected


def _require_enough_blocks(trained_blocks: int, depth: int) -> None:
    if trained_blocks > depth:
        raise UserError(
            f"model.trained_blocks is {trained_blocks}, but the backbone has {depth} blocks. "
            "Lower it."
        )


def _cannot_split(model: nn.Module) -> UserError:
    return UserError(
        f"model.backbone is a {type(model).__name__}, which cannot be cut into a frozen and a "
        "trained part. Use a plain ViT, or a model such as a ResNet or ConvNeXt."
    )
