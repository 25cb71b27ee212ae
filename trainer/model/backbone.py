"""A backbone cut in two: a frozen prefix whose output can be cached, and a tail that trains."""

import hashlib
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from newkind.core.errors import UserError
from newkind.trainer.model import chain
from newkind.trainer.model.class_token import ClassTokenBlock, Standardise, can_fold
from newkind.trainer.model.pooling import Pooling, PoolingHead, has_pooling_head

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
        self.vit = vit
        self.finish = finish
        self.middle_blocks = middle_blocks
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
        *,
        trained_blocks: int = 1,
        is_image_text: bool = False,
    ) -> None:
        """`is_image_text`: whether the output, before training, is SigLIP's image embedding."""
        super().__init__()
        self.blocks = nn.Sequential(*blocks)
        self.norm = norm.requires_grad_(False)  # the papers train whole blocks only
        self.width = width
        self.middle_blocks = middle_blocks
        self.trained_blocks = trained_blocks
        self.is_image_text = is_image_text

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


class Backbone(NamedTuple):
    prefix: Prefix
    tail: Tail

    def to(self, device: torch.device) -> "Backbone":
        return Backbone(self.prefix.to(device), self.tail.to(device))


@torch.no_grad()
def split(model: Any, *, image_size: int, trained_blocks: int | Literal["auto"]) -> Backbone:
    """Take a timm model apart. Both halves stay in eval mode: no dropout, and fixed batch norms.

    Args:
        trained_blocks: with 0, the attention-pooling head trains alone. "auto" is 0 for a model
            that has one, since its last block would have to compute every token, and otherwise 1.
    """
    noise = torch.Generator().manual_seed(0)
    image = torch.randint(256, (1, image_size, image_size, 3), dtype=torch.uint8, generator=noise)
    mean = torch.tensor(model.pretrained_cfg["mean"])
    std = torch.tensor(model.pretrained_cfg["std"])
    pixels = ((image / 255 - mean) / std).permute(0, 3, 1, 2)

    is_vit = hasattr(model, "blocks") and (_has_class_token(model) or hasattr(model, "attn_pool"))
    head_can_train = is_vit and not _has_class_token(model) and has_pooling_head(model)
    if trained_blocks == "auto":
        trained_blocks = 0 if head_can_train else 1
    if trained_blocks == 0 and not head_can_train:
        raise UserError(
            "model.trained_blocks is 0, but this backbone has no attention-pooling head to train. "
            "Set it to 1, or use `discover --quick` for a run with no training."
        )
    if trained_blocks == 0:
        backbone, expected = _split_at_head(model, pixels)
    elif is_vit:
        backbone, expected = _split_vit(model, pixels, trained_blocks)
    else:
        backbone, expected = _split_chain(model, pixels, trained_blocks)

    try:
        error = (backbone.tail(backbone.prefix(image)) - expected).norm() / expected.norm()
    except (RuntimeError, TypeError) as failure:  # its blocks take what we do not pass on
        raise _cannot_split(model) from failure
    if not error < SPLIT_TOLERANCE:
        raise _cannot_split(model)
    return backbone


def _has_class_token(model: nn.Module) -> bool:
    return getattr(model, "cls_token", None) is not None


def _split_at_head(vit: Any, pixels: Tensor) -> tuple[Backbone, Tensor]:
    """The halves, and what the whole made of `pixels`."""
    expected = vit.forward_head(vit.forward_features(pixels), pre_logits=True)
    middle = _middle_blocks(len(vit.blocks), trained_blocks=0)
    width = expected.shape[1]
    tail = Tail(
        [PoolingHead(vit)], vit.fc_norm, width, middle, trained_blocks=0, is_image_text=True
    )
    final_norm = vit.norm
    vit.attn_pool = None
    vit.norm = vit.fc_norm = nn.Identity()
    return Backbone(Prefix(vit, final_norm, middle).eval(), tail.eval()), expected


def _split_vit(vit: Any, pixels: Tensor, trained_blocks: int) -> tuple[Backbone, Tensor]:
    depth = len(vit.blocks)
    _require_enough_blocks(trained_blocks, depth)
    trained = list(vit.blocks[-trained_blocks:])
    tokens, arguments = _watched_pass(vit, trained, pixels)
    blocks: list[nn.Module] = [PlainBlock(block, arguments[block]) for block in trained]
    finish: nn.Module = nn.Identity()
    norm: nn.Module = getattr(vit, "fc_norm", nn.Identity())  # where models that pool have theirs
    is_image_text = False

    if _has_class_token(vit):
        expected = norm(tokens[:, 0])
        norm = nn.Sequential(vit.norm, norm)
        last = trained[-1]
        if can_fold(last):
            standardise = Standardise(last.norm1.eps)
            if trained_blocks == 1:
                finish = standardise
                blocks = [ClassTokenBlock(last)]
            else:
                blocks[-1:] = [standardise, ClassTokenBlock(last)]
    else:
        expected = vit.forward_head(tokens, pre_logits=True)
        is_image_text = has_pooling_head(vit)
        blocks.append(Pooling(vit))
        vit.attn_pool = None

    middle = _middle_blocks(depth, trained_blocks)
    width = expected.shape[1]
    tail = Tail(
        blocks, norm, width, middle, trained_blocks=trained_blocks, is_image_text=is_image_text
    )
    vit.blocks = vit.blocks[:-trained_blocks]
    vit.norm = vit.fc_norm = nn.Identity()
    return Backbone(Prefix(vit, finish, middle).eval(), tail.eval()), expected


def _middle_blocks(depth: int, trained_blocks: int) -> tuple[int, ...]:
    """The frozen blocks at a quarter, half and three quarters of the depth, counted from 1."""
    quarters = {depth * quarter // 4 for quarter in (1, 2, 3)}
    return tuple(sorted(block for block in quarters if 0 < block <= depth - trained_blocks))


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
    layers = chain.layers_of(model, pixels)
    expected = model(pixels)
    starts = [at for at, layer in enumerate(layers) if chain.is_block(layer)]
    if len(starts) < 2:
        raise _cannot_split(model)
    _require_enough_blocks(trained_blocks, len(starts))
    cut = starts[-trained_blocks]
    stem = chain.Stem(*layers[:cut])
    rest = chain.Rest(layers[cut:], stem(pixels).shape[1:])
    stem.pretrained_cfg = model.pretrained_cfg
    tail = Tail([rest], nn.Identity(), expected.shape[1], trained_blocks=trained_blocks)
    return Backbone(Prefix(stem, nn.Identity()).eval(), tail.eval()), expected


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
