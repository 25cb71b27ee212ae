"""A model that is no ViT, such as a convolutional one, as a chain of layers that can be cut."""

from typing import Any

import torch
from torch import Tensor, nn


@torch.no_grad()
def layers_of(module: nn.Module, example: Tensor) -> list[nn.Module]:
    """The smallest parts that compute `module` when run one after another.

    A residual block stays whole, since its children alone do not compute it.
    """
    called: list[nn.Module] = []
    hooks = [
        child.register_forward_pre_hook(lambda child, _: called.append(child))
        for child in module.children()
    ]
    expected = module(example.clone())  # a layer may work in place
    for hook in hooks:
        hook.remove()
    if not called or not _computes(nn.Sequential(*called), example, expected):
        return [module]
    layers = []
    for child in called:
        layers += layers_of(child, example)
        example = child(example.clone())
    return layers


def _computes(chain: nn.Module, example: Tensor, expected: Any) -> bool:
    try:
        torch.testing.assert_close(chain(example.clone()), expected)
    except (AssertionError, IndexError, RuntimeError, TypeError, ValueError):
        return False  # its parts take other shapes or arguments than they give each other
    return True


def is_block(layer: nn.Module) -> bool:
    """A residual block, or a convolution or linear layer outside one; not a norm."""
    return any(weights.ndim > 1 for weights in layer.parameters())


class Stem(nn.Sequential):
    """The layers before the cut, as if a ViT: pixels -> a token a position, [B, H x W, C]."""

    pretrained_cfg: dict[str, Any]

    def forward_features(self, pixels: Tensor) -> Tensor:
        maps = self(pixels)
        return maps.reshape(*maps.shape[:2], -1).mT.contiguous()


class Rest(nn.Module):
    """The layers after the cut: the stem's tokens -> the pooled features, [B, 1, D]."""

    def __init__(self, layers: list[nn.Module], shape: torch.Size) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.shape = tuple(shape)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(tokens.mT.reshape(-1, *self.shape))[:, None]
