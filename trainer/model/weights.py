"""Finding a backbone's weights in a checkpoint, and making sure that all of them loaded."""

import logging
from collections.abc import Sequence

from torch import Tensor, nn

from newkind.core.errors import UserError

log = logging.getLogger(__name__)

_HEADS = ("head", "head_dist", "fc", "classifier", "attn_pool")
MAX_BYTES = 1_650_000_000  # an ONNX file holds 2 GiB, and int8's has the weights 1.25 times


def unwrapped(weights: dict[str, Tensor], first: str) -> dict[str, Tensor]:
    """The backbone's weights, without the prefix that a wrapper gave them, such as `module.`.

    Args:
        first: the plain name of one weight, by which the prefix is found.
    """
    prefixes = sorted(key.removesuffix(first) for key in weights if key.endswith(f".{first}"))
    if first in weights or not prefixes:
        return weights
    if len(prefixes) > 1:
        raise ValueError(
            f"it holds several backbones, under {' and '.join(map(repr, prefixes))}. "
            "Save the one that you mean by itself"
        )
    [prefix] = prefixes
    return {key.removeprefix(prefix): w for key, w in weights.items() if key.startswith(prefix)}


def require_exportable(*parts: nn.Module) -> None:
    size = sum(weights.nbytes for part in parts for weights in part.parameters())
    if size > MAX_BYTES:
        raise UserError(
            f"The network's weights take {size / 1e9:.1f} GB, and export takes up to "
            f"{MAX_BYTES / 1e9:.2f}. Use a model.backbone no larger than ViT-L."
        )


def require_whole(model: nn.Module, missing: Sequence[str], unexpected: Sequence[str]) -> None:
    """Refuse a model with a weight left random, or with fewer layers than its checkpoint.

    What belongs to no part of the model, such as a task's head, is left out.
    """
    if missing:
        found = f", and has {unexpected[0]} instead" if unexpected else ""
        raise ValueError(
            f"its checkpoint lacks {len(missing)} of the model's {len(model.state_dict())} "
            f"weights, such as {missing[0]}{found}"
        )
    parts = {key: key.split(".")[0] for key in unexpected}
    lost = [key for key, part in parts.items() if hasattr(model, part) and part not in _HEADS]
    if lost:
        raise ValueError(
            f"its config.json describes a model with no place for {len(lost)} of the "
            f"checkpoint's weights, such as {lost[0]}"
        )
    if parts:
        log.info("Not part of the backbone, and left out: %s", ", ".join(sorted({*parts.values()})))
