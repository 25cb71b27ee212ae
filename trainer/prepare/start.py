"""Before the first step: where the prototypes begin, and how large each cluster should end."""

import logging

import numpy as np
import torch
from torch import Tensor

from newkind.features.vectors import sums, unit
from newkind.trainer.config.objective import Objective
from newkind.trainer.data.feed import Feed
from newkind.trainer.memory.memory import Memory
from newkind.trainer.model.network import Student
from newkind.trainer.passes import embed
from newkind.trainer.prepare.frozen import FrozenClustering
from newkind.trainer.runtime.distributed import World

FILL_ROWS = 8192

log = logging.getLogger(__name__)


def first_prototypes(
    frozen: FrozenClustering, count: int, objective: Objective, seed: int, *, later_round: bool
) -> Tensor:
    """[K, D]. Only their direction is read, so their norm sets their learning rate.

    Spare clusters get none: it takes most of a run to empty them, and they split classes meanwhile.
    """
    tokens = unit(frozen.sample.blocks[:, 0])
    used = frozen.partition(count).used if objective.is_anchored else count
    start = torch.randn(used, tokens.shape[1], generator=torch.Generator().manual_seed(seed))
    if count > 1 and (objective.kmeans_start or later_round):
        if objective.is_anchored:
            clusters = frozen.partition(count).clusters
        else:
            clusters = frozen.kmeans(count)
        centres = unit(sums(tokens, clusters, used))
        # What all centres share would make every score high. The speck of noise keeps
        # centres that coincide, as identical images give, from ending at zero.
        start = torch.from_numpy(centres - centres[centres.any(axis=1)].mean(axis=0)) + 1e-6 * start
    return objective.prototype_norm * torch.nn.functional.normalize(start, dim=-1)


def anchored_sizes(frozen: FrozenClustering, count: int) -> Tensor:
    """The images to expect in each cluster that is used, of those drawn for the sample."""
    clusters, used, even, _ = frozen.partition(count)
    sizes = np.bincount(clusters[frozen.sample.drawn], minlength=used).astype(np.float32)
    if even:
        sizes[:] = sizes.mean()
    if used < count:
        log.warning(
            "The labels support %d classes, so %d of the %d clusters stay empty. Rarer classes may "
            "be in candidates.csv. To fill all clusters evenly, set objective.prior_power=0.",
            *(used, count - used, count),
        )
    return torch.from_numpy(sizes)


@torch.no_grad()
def fill_banks(memory: Memory, student: Student, feed: Feed, world: World) -> None:
    if banks := memory.banks:
        blocks = feed.centre_views(feed.rows)
        every = embed(student.tail, blocks, len(feed.rows), world, "Filling the memory banks")
        for ids, features in zip(banks.ids.split(FILL_ROWS), every.split(FILL_ROWS), strict=True):
            features = features.to(ids.device)
            memory.fill_banks(ids, features, student.classifier(features))
