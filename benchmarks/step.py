"""A cached step on random tokens, by recipe and as the bank grows: `python -m benchmarks.step`."""

import argparse
import statistics
import time
from collections.abc import Callable

import timm
import torch

from benchmarks.machine import describe
from newkind.trainer.config.objective import Objective, with_recipe
from newkind.trainer.data.feed import Batch
from newkind.trainer.memory.memory import build_memory
from newkind.trainer.model.backbone import split
from newkind.trainer.model.network import Student, unit
from newkind.trainer.objective.terms import needs
from newkind.trainer.runtime.distributed import World
from newkind.trainer.runtime.engine import Engine
from newkind.trainer.runtime.optimizer import make_optimizer
from newkind.trainer.trainer import Trainer

CLASSES = 100
BACKBONE = "vit_small_patch14_dinov2"
WARM_UP_STEPS = 16  # by then the queue is full
CACHE_IMAGES = 4096  # far more tokens than a GPU's own cache holds; the bank has all `images`


def stepper(
    device: torch.device,
    backbone: str,
    batch_size: int,
    images: int,
    size: int = 224,
    recipe: str = "full",
) -> tuple[Trainer, Callable[[], dict[str, torch.Tensor]]]:
    """A trainer with its cache on the device, and a call that steps it."""
    torch.manual_seed(0)
    vit = timm.create_model(backbone, num_classes=0, img_size=size)
    prefix, tail = split(vit, image_size=size, trained_blocks=1)
    shape = prefix(torch.zeros(1, size, size, 3, dtype=torch.uint8)).shape[1:]
    cache = torch.randn(min(images, CACHE_IMAGES), *shape, dtype=torch.float16, device=device)

    settings = Objective(
        **with_recipe({"recipe": recipe, "queue_warmup_rows": max(11, batch_size)})
    )
    student = Student(
        tail,
        settings.prototype_norm * unit(torch.randn(CLASSES, tail.width)),
        hidden=2048 if tail.width > 384 else 512,
        projection=256,
        debiased=needs(settings, "debiased_head"),
    ).to(device)
    optimizer = make_optimizer(
        student, head_rate=0.1, backbone_rate=0.01, momentum=0.9, weight_decay=5e-5
    )
    world = World(device=device)
    owned = torch.arange(images, device=device)
    has_queue = needs(settings, "queue")
    has_banks = needs(settings, "banks")
    trainer = Trainer(
        Engine(student, optimizer, bf16=device.type == "cuda", clip=1.0),
        settings,
        build_memory(settings, student, owned, world, queue=has_queue, banks=has_banks),
        world,
        is_new=torch.arange(CLASSES, device=device) >= CLASSES // 2,
        seed=0,
        epochs=1,
        steps_per_epoch=10**6,
        schedule=lambda _: 1.0,
    )
    if has_banks:
        _fill_banks_at_random(trainer, owned)
    labels = torch.where(owned % 2 == 0, owned % (CLASSES // 2), -1)
    weights = torch.ones(batch_size, device=device)

    def step() -> dict[str, torch.Tensor]:
        ids = (owned[:batch_size] + trainer.step * batch_size) % images
        tokens = cache[torch.stack([ids, ids + batch_size]) % len(cache)].float()
        return trainer.train_step(Batch(tokens, ids, labels[ids], weights))[0]

    return trainer, step


@torch.no_grad()
def _fill_banks_at_random(trainer: Trainer, owned: torch.Tensor) -> None:
    student = trainer.student
    for ids in owned.split(8192):
        features = unit(torch.rand(len(ids), student.tail.width, device=owned.device) - 0.5)
        trainer.memory.fill_banks(ids, features, student.classifier(features))


def main() -> None:
    """ViT-S/14 at 112 px and batch 128, on the CPU. The cases take turns, on one thread."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[3_000, 20_000, 200_000, 1_000_000])
    sizes = parser.parse_args().rows
    torch.set_num_threads(1)
    cpu = torch.device("cpu")
    cases = [("simgcd", sizes[0]), *(("full", rows) for rows in sizes)]  # simgcd has no bank
    steps = [stepper(cpu, BACKBONE, 128, rows, 112, recipe)[1] for recipe, rows in cases]
    seconds: list[list[float]] = [[] for _ in cases]
    for _ in range(2 * WARM_UP_STEPS):
        for step, times in zip(steps, seconds, strict=True):
            began = time.process_time()
            step()
            times.append(time.process_time() - began)

    medians = [statistics.median(times[WARM_UP_STEPS:]) for times in seconds]
    print(describe(), end="\n\n")
    print("| Recipe | Images | CPU seconds a step | Against `simgcd` |\n|---|--:|--:|--:|")
    for (recipe, rows), median in zip(cases, medians, strict=True):
        print(f"| `{recipe}` | {rows:,} | {median:.3f} | {median / medians[0]:.2f} |")


if __name__ == "__main__":
    main()
