"""Which device a rank trains on. A GPU that cannot be used is never passed over in silence."""

import logging
import os
from pathlib import Path

import torch

from newkind.core.errors import UserError

DEVICE_FILES = Path("/dev")
_ON_PURPOSE = "To train on the CPU on purpose, set CUDA_VISIBLE_DEVICES to an empty value."
_BUILDS = "https://pytorch.org/get-started/locally"

log = logging.getLogger(__name__)


def choose_device(local_rank: int) -> torch.device:
    if not torch.cuda.is_available():
        if _has_a_card() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
            log.warning(
                "THE GPU IS NOT USED. This machine has an NVIDIA GPU, but torch cannot use it, so "
                f"training runs on the CPU, many times slower. {_why_not()} {_ON_PURPOSE}"
            )
        return torch.device("cpu")
    count = torch.cuda.device_count()
    if local_rank >= count:
        raise UserError(
            f"The launcher started rank {local_rank} on this node, which has {count} visible "
            "GPU(s). Lower the hostfile's slots or GPUS_PER_NODE, or widen CUDA_VISIBLE_DEVICES."
        )
    device = torch.device("cuda", local_rank)
    torch.cuda.set_device(device)
    _require_kernels(device)
    return device


def _has_a_card() -> bool:
    return any(DEVICE_FILES.glob("nvidia[0-9]*"))


def _why_not() -> str:
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is built without CUDA: install another, from {_BUILDS}."
    reason = "it finds no device"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        reason = str(error).splitlines()[0].rstrip(".")
    return (
        f"torch says: {reason}. It is built for CUDA {torch.version.cuda}: update the driver until "
        f"`nvidia-smi` shows that version, or install a build for an older one, from {_BUILDS}."
    )


def _require_kernels(device: torch.device) -> None:
    """torch calls a card available though it was not compiled for it."""
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        raise UserError(
            f"torch {torch.__version__} has no code for the {torch.cuda.get_device_name(device)}; "
            f"it is built for {', '.join(torch.cuda.get_arch_list())}. Install a build that "
            f"supports this card, from {_BUILDS}. {_ON_PURPOSE}"
        ) from error
