"""CiPR's work between epochs: cluster all images, for its loss and for the prototypes."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from newkind.runs.training_set import TrainingSet
from newkind.trainer.cipr.first_neighbours import Level, levels, merged_down
from newkind.trainer.data.feed import Feed
from newkind.trainer.objective.terms import needs
from newkind.trainer.passes import embed, gathered
from newkind.trainer.trainer import Trainer

POSITIVE_LEVEL = 2  # images that share a cluster after two rounds are positives


@torch.no_grad()
def regroup(trainer: Trainer, data: TrainingSet, feed: Feed) -> None:
    """All ranks call this together. It does nothing unless a term needs the groups.

    The method clusters all images at once, so unlike the other recipes it gathers all features.
    """
    if not needs(trainer.objective, "clusters"):
        return
    world, device = trainer.world, trainer.world.device
    own = embed(trainer.student.tail, feed.centre_views(feed.rows), len(feed.rows), world)
    features = gathered(feed.rows, own, world).to(device)
    classifier = trainer.student.classifier

    def cluster() -> tuple[Tensor, Tensor]:
        hierarchy = list(levels(features, torch.from_numpy(data.labels[data.rows]).to(device)))
        final = merged_down(hierarchy, len(classifier.weight))
        return hierarchy[: POSITIVE_LEVEL + 1][-1].members.cpu(), _placed(
            final, classifier.prototypes
        )

    members, prototypes = world.on_main(cluster)
    groups = torch.full((len(data.labels),), -1)
    groups[data.rows] = members
    trainer.memory.clusters = groups.to(device)
    classifier.weight.copy_(trainer.objective.prototype_norm * prototypes)
    if trainer.step == 0 and trainer.student.debiased:
        trainer.student.debiased.classifier.weight.copy_(classifier.weight)


def _placed(level: Level, prototypes: Tensor) -> Tensor:
    """Move each prototype to a cluster's mean: its class's, or else the one that it was nearest.

    DeGCD's bank of predictions needs a prototype to stand for the same thing as before.
    """
    means, labels, prototypes = level.means.cpu(), level.labels.cpu(), prototypes.cpu().clone()
    own_class = labels[:, None] == torch.arange(len(prototypes))
    affinity = means @ prototypes.T + 4 * len(prototypes) * own_class
    clusters, places = linear_sum_assignment(affinity.numpy(), maximize=True)
    prototypes[places] = means[clusters]
    return prototypes
