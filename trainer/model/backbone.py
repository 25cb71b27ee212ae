"""A ViT cut in two: a frozen prefix whose output can be cached, and a tail that trains."""

import hashlib
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from newkind.core.errors import UserError
from newkind.trainer.model.class_token import ClassTokenBlock, Standardise, can_fold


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
    """The prefix's tokens [B, T, D] -> the final class token, [B, D]."""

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


class Backbone(NamedTuple):
    prefix: Prefix
    tail: Tail

    def to(self, device: torch.device) -> "Backbone":
        return Backbone(self.prefix.to(device), self.tail.to(device))


def split(vit: Any, *, image_size: int, trained_blocks: int) -> Backbone:
    """Take a timm ViT apart. Both halves stay in eval mode: the method has no dropout."""
    if trained_blocks > len(vit.blocks):
        raise UserError(
            f"model.trained_blocks is {trained_blocks}, but the backbone has "
            f"{len(vit.blocks)} blocks. Lower it."
        )
    trained = list(vit.blocks[-trained_blocks:])
    arguments = _fixed_arguments(vit, trained, image_size)
    blocks: list[nn.Module] = [PlainBlock(block, arguments[block]) for block in trained]
    finish: nn.Module = nn.Identity()
    if can_fold(last := trained[-1]):
        standardise = Standardise(last.norm1.eps)
        if trained_blocks == 1:
            finish, blocks = standardise, [ClassTokenBlock(last)]
        else:
            blocks[-1:] = [standardise, ClassTokenBlock(last)]

    depth = len(vit.blocks)
    quarters = {depth * quarter // 4 for quarter in (1, 2, 3)}
    middle = tuple(sorted(block for block in quarters if 0 < block <= depth - trained_blocks))

    # Models that pool their patches have their final norm in `fc_norm`.
    norm = nn.Sequential(vit.norm, getattr(vit, "fc_norm", nn.Identity()))
    vit.blocks, vit.norm, vit.fc_norm = vit.blocks[:-trained_blocks], nn.Identity(), nn.Identity()
    return Backbone(
        Prefix(vit, finish, middle).eval(), Tail(blocks, norm, vit.embed_dim, middle).eval()
    )


@torch.no_grad()
def _fixed_arguments(
    vit: Any, blocks: list[nn.Module], image_size: int
) -> dict[nn.Module, dict[str, Tensor]]:
    """Watch one forward pass for the tensors that each block gets besides the tokens."""
    seen = {}

    def record(block: nn.Module, _tokens: Any, keywords: dict[str, Any]) -> None:
        seen[block] = {k: v.detach() for k, v in keywords.items() if isinstance(v, Tensor)}

    hooks = [block.register_forward_pre_hook(record, with_kwargs=True) for block in blocks]
    vit.forward_features(torch.zeros(1, 3, image_size, image_size))
    for hook in hooks:
        hook.remove()
    return seen
