"""SGD as the papers set it, and its schedule."""

import math

import torch

from newkind.trainer.model.network import Student


def make_optimizer(
    student: Student,
    *,
    head_rate: float,
    backbone_rate: float,
    momentum: float,
    weight_decay: float,
) -> torch.optim.SGD:
    """Biases and norms do not decay. Each group keeps its full rate as `peak_lr`."""
    groups: dict[tuple[float, float], list[torch.nn.Parameter]] = {}
    for name, parameter in student.named_parameters():
        if parameter.requires_grad:
            rate = backbone_rate if name.startswith("tail.") else head_rate
            decay = weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault((rate, decay), []).append(parameter)
    return torch.optim.SGD(
        [
            {"params": parameters, "lr": rate, "peak_lr": rate, "weight_decay": decay}
            for (rate, decay), parameters in groups.items()
        ],
        momentum=momentum,
        fused=True,
    )


def rate_share(progress: float, *, final_share: float, warm_restarts: int) -> float:
    """Cosine decay from 1 to `final_share`, once more after each restart."""
    within_cycle = (progress * (warm_restarts + 1)) % 1
    return final_share + (1 - final_share) * (1 + math.cos(math.pi * within_cycle)) / 2
