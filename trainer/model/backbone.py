"""A ViT cut in two: a frozen prefix whose output can be cached, and a tail that trains."""

import hashlib
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from newkind.core.errors import UserError
from newkind.trainer.model.class_token import ClassTokenBlock, Standardise, can_fold


class Prefix(nn.Module):
    """uint8 images [B, S, S, 3] -> the tokens that the tail starts from, [B, T, D]."""

    mean: Tensor
    std: Tensor

    def __init__(self, vit: Any, finish: nn.Module) -> None:
        super().__init__()
        self.vit, self.finish = vit, finish
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(vit.pretrained_cfg[name]).view(3, 1, 1))
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        pixels = (images.permute(0, 3, 1, 2).float() - self.mean) / self.std
        return self.finish(self.vit.forward_features(pixels))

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

    def __init__(self, blocks: list[nn.Module], norm: nn.Module, width: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*blocks)
        self.norm = norm.requires_grad_(False)  # the papers train whole blocks only
        self.width = width

    def forward(self, tokens: Tensor) -> Tensor:
        return self.norm(self.blocks(tokens)[:, 0])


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

    # Models that pool their patches have their final norm in `fc_norm`.
    norm = nn.Sequential(vit.norm, getattr(vit, "fc_norm", nn.Identity()))
    vit.blocks, vit.norm, vit.fc_norm = vit.blocks[:-trained_blocks], nn.Identity(), nn.Identity()
    return Backbone(Prefix(vit, finish).eval(), Tail(blocks, norm, vit.embed_dim).eval())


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
