"""A few steps on fixed global batches, whatever the number of ranks."""

import numpy as np
import torch

from newkind.trainer.engine import DeepSpeedEngine, Engine, join_ranks
from newkind.trainer.learner import Batch, Learner
from newkind.trainer.model.backbone import split
from newkind.trainer.model.network import Student, unit
from newkind.trainer.model.pretrained import load_vit
from newkind.trainer.objective.settings import Settings, with_recipe
from newkind.trainer.optimiser import make_optimiser

IMAGES, BATCH, CLASSES, STEPS = 41, 12, 5, 6
CLIP = 5.0  # reached in some steps only: a gradient of the wrong scale would hide behind it
# The batch is six pairs, each from its own run of images. Only the first two runs are labelled,
# so with two or three ranks some rank has no labelled image; and 41 rows never divide evenly.
RUNS = np.array_split(np.arange(IMAGES), 6)


def learn(backbone, out, variants):
    ranks = join_ranks(timeout_seconds=120)
    for variant in variants:
        torch.save(
            _learn(backbone, ranks, variant), out / f"{variant}-{ranks.size}-{ranks.rank}.pt"
        )


def _learn(backbone, ranks, variant):
    prefix, tail = split(load_vit(str(backbone), 32), image_size=32, trained_blocks=1)
    torch.manual_seed(0)
    tokens = prefix(torch.randint(256, (2 * IMAGES, 32, 32, 3), dtype=torch.uint8)).unflatten(
        0, (2, -1)
    )
    labels = torch.where(torch.arange(IMAGES) < 14, torch.arange(IMAGES) % 3, -1)
    student = Student(
        tail, 0.6 * unit(torch.randn(CLASSES, 32)), hidden=16, projection=8, debiased=True
    )
    optimiser = make_optimiser(
        student, head_rate=0.01, backbone_rate=0.01, momentum=0.9, weight_decay=5e-5
    )
    if variant == "torch":
        engine = Engine(student, optimiser, bf16=False, clip=CLIP)
    else:
        overrides = {"zero_optimization": {"stage": int(variant[-1])}} if "zero" in variant else {}
        engine = DeepSpeedEngine(
            student,
            optimiser,
            bf16=variant == "bf16",
            clip=CLIP,
            batch_size=BATCH,
            overrides=overrides,
        )

    share = len(RUNS) // ranks.size
    own = RUNS[ranks.rank * share : (ranks.rank + 1) * share]
    owned = torch.from_numpy(np.concatenate(own))
    settings = Settings(**with_recipe({"queue_rows": 30, "queue_warmup_rows": 12, "neighbours": 2}))
    learner = Learner(
        engine,
        settings,
        ranks,
        owned=owned,
        is_new=torch.arange(CLASSES) >= 3,
        seed=0,
        total_steps=STEPS,
        rate_share=lambda progress: 1 - progress,
    )
    with torch.no_grad():
        first = unit(tail(tokens[0, owned]))
        learner.memory.write_banks(owned, first, student.classifier(first))

    record = {"terms": [], "neighbours": [], "bank_rows": len(learner.memory.banks.directions)}
    for step in range(STEPS):
        ids = torch.from_numpy(np.concatenate([np.roll(run, step)[:2] for run in own]))
        pending = learner.backward(
            Batch(tokens[:, ids], ids, labels[ids], 1 + (labels[ids] < 0).float())
        )
        queries = pending.step.outputs.debiased_embeddings[0].detach()
        record["neighbours"].append(learner.memory.banks.nearest(queries, pending.ids, 5))
        record["terms"].append(pending.terms)
        learner.update(pending)
    return record | {"weights": {k: v.clone() for k, v in student.state_dict().items()}}
