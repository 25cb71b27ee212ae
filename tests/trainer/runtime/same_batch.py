"""A few steps on fixed global batches, whatever the number of ranks."""

import warnings

import numpy as np
import torch

from newkind.trainer.config.objective import Objective, with_recipe
from newkind.trainer.data.feed import Batch
from newkind.trainer.memory.memory import build_memory
from newkind.trainer.model.backbone import split
from newkind.trainer.model.network import Student, unit
from newkind.trainer.model.pretrained import load_vit
from newkind.trainer.runtime.engine import DeepSpeedEngine, Engine, init_distributed
from newkind.trainer.runtime.optimizer import make_optimizer
from newkind.trainer.trainer import Trainer
from tests.gpu.tracing import traced_only

IMAGES, BATCH, CLASSES, STEPS = 41, 12, 5, 6
CLIP = 5.0  # reached in some steps only: a gradient of the wrong scale would hide behind it
# The batch is six pairs, each from its own run of images. Only the first two runs are labelled,
# so with two or three ranks some rank has no labelled image; and 41 rows never divide evenly.
RUNS = np.array_split(np.arange(IMAGES), 6)


def learn(backbone, out, variants):
    world = init_distributed(timeout_seconds=120)
    for variant in variants:
        torch.save(
            _learn(backbone, world, variant), out / f"{variant}-{world.size}-{world.rank}.pt"
        )


def _learn(backbone, world, variant):
    prefix, tail = split(load_vit(str(backbone), 32), image_size=32, trained_blocks=1)
    torch.manual_seed(0)
    tokens = prefix(torch.randint(256, (2 * IMAGES, 32, 32, 3), dtype=torch.uint8)).unflatten(
        0, (2, -1)
    )
    labels = torch.where(torch.arange(IMAGES) < 14, torch.arange(IMAGES) % 3, -1)
    student = Student(
        tail, 0.6 * unit(torch.randn(CLASSES, 32)), hidden=16, projection=8, debiased=True
    )
    optimizer = make_optimizer(
        student, head_rate=0.01, backbone_rate=0.01, momentum=0.9, weight_decay=5e-5
    )
    if variant == "torch":
        engine = Engine(student, optimizer, bf16=False, clip=CLIP)
    else:
        overrides = {"zero_optimization": {"stage": int(variant[-1])}} if "zero" in variant else {}
        engine = DeepSpeedEngine(
            student,
            optimizer,
            bf16=variant == "bf16",
            clip=CLIP,
            batch_size=BATCH,
            overrides=overrides,
        )
        assert not engine._engine.tput_timer.config.enabled

    share = len(RUNS) // world.size
    own = RUNS[world.rank * share : (world.rank + 1) * share]
    owned = torch.from_numpy(np.concatenate(own))
    settings = Objective(
        **with_recipe({"queue_rows": 30, "queue_warmup_rows": 12, "neighbours": 2})
    )
    trainer = Trainer(
        engine,
        settings,
        build_memory(settings, student, owned, world, queue=True, banks=True),
        world,
        is_new=torch.arange(CLASSES) >= 3,
        seed=0,
        epochs=1,
        steps_per_epoch=STEPS,
        schedule=lambda progress: 1 - progress,
    )
    if "compiled" in variant:
        torch.compile = traced_only([])
        warnings.filterwarnings("error", "Could not compile")
        trainer.capture()
    with torch.no_grad():
        first = unit(tail(tokens[0, owned]))
        trainer.memory.fill_banks(owned, first, student.classifier(first))

    record = {"terms": [], "neighbours": [], "bank_rows": len(trainer.memory.banks.directions)}
    for step in range(STEPS):
        ids = torch.from_numpy(np.concatenate([np.roll(run, step)[:2] for run in own]))
        batch = Batch(tokens[:, ids], ids, labels[ids], 1 + (labels[ids] < 0).float())
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            queries = world.gather_with_grad(engine.forward(batch.tokens).debiased_embeddings[0])
        nearest = trainer.memory.banks.nearest(queries, world.gather_with_grad(ids), 5)
        record["neighbours"].append(nearest)
        record["terms"].append(trainer.train_step(batch)[0])
    return record | {"weights": {k: v.clone() for k, v in student.state_dict().items()}}
