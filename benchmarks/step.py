"""A cached training step on random tokens. It needs only torch and timm."""

import time
from collections.abc import Callable

import timm
import torch

from newkind.trainer.engine import Engine
from newkind.trainer.learner import Batch, Learner
from newkind.trainer.model.backbone import split
from newkind.trainer.model.network import Student, unit
from newkind.trainer.objective.settings import Settings, with_recipe
from newkind.trainer.objective.terms import needs
from newkind.trainer.optimiser import make_optimiser
from newkind.trainer.ranks import Ranks

CLASSES = 100
WARM_UP_STEPS = 10
CACHE_IMAGES = 4096  # far more tokens than a GPU's own cache holds; the bank has all `images`


def cached_step_milliseconds(
    device: str | torch.device, *, backbone: str, batch_size: int, images: int, steps: int
) -> float:
    """The full objective, with the cache on the device and the finite check's one wait a step."""
    step = _stepper(torch.device(device), backbone, batch_size, images)
    for _ in range(WARM_UP_STEPS):
        step()
    began = time.perf_counter()
    for _ in range(steps):
        step()
    return 1000 * (time.perf_counter() - began) / steps


def _stepper(
    device: torch.device, backbone: str, batch_size: int, images: int
) -> Callable[[], None]:
    torch.manual_seed(0)
    vit = timm.create_model(backbone, num_classes=0, img_size=224)
    prefix, tail = split(vit, image_size=224, trained_blocks=1)
    shape = prefix(torch.zeros(1, 224, 224, 3, dtype=torch.uint8)).shape[1:]
    cache = torch.randn(min(images, CACHE_IMAGES), *shape, dtype=torch.float16, device=device)

    settings = Settings(**with_recipe({"queue_warmup_rows": max(11, batch_size)}))
    student = Student(
        tail,
        settings.prototype_norm * unit(torch.randn(CLASSES, tail.width)),
        hidden=2048,
        projection=256,
        debiased=needs(settings, "debiased_head"),
    ).to(device)
    optimiser = make_optimiser(
        student, head_rate=0.1, backbone_rate=0.01, momentum=0.9, weight_decay=5e-5
    )
    ranks, owned = Ranks(device=device), torch.arange(images, device=device)
    learner = Learner(
        Engine(student, optimiser, bf16=device.type == "cuda", clip=1.0),
        settings,
        ranks,
        owned=owned,
        is_new=torch.arange(CLASSES, device=device) >= CLASSES // 2,
        seed=0,
        total_steps=10**6,
        rate_share=lambda _: 1.0,
    )
    with torch.no_grad():
        features = unit(torch.randn(images, tail.width, device=device))
        learner.memory.write_banks(owned, features, student.classifier(features))
    labels = torch.where(owned % 2 == 0, owned % (CLASSES // 2), -1)
    weights = torch.ones(batch_size, device=device)

    def step() -> None:
        ids = (owned[:batch_size] + learner.step * batch_size) % images
        tokens = cache[torch.stack([ids, ids + batch_size]) % len(cache)].float()
        pending = learner.backward(Batch(tokens, ids, labels[ids], weights))
        if ranks.anyone(~pending.terms["loss"].isfinite())[0]:
            raise ArithmeticError("the loss is not finite")
        learner.update(pending)

    return step
