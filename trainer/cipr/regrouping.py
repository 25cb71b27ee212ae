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
    """All ranks call this together. It does nothing unless a term needs CiPR's clusters.

    The method clusters all images at once, so unlike the other recipes it gathers all features.
    """
    if not needs(trainer.objective, "clusters"):
        return
    world = trainer.world
    device = world.device
    own = embed(trainer.student.tail, feed.centre_views(feed.rows), len(feed.rows), world)
    features = gathered(feed.rows, own, world).to(device)
    classifier = trainer.student.classifier

    def cluster() -> tuple[Tensor, Tensor]:
        hierarchy = list(levels(features, torch.from_numpy(data.labels[data.rows]).to(device)))
        final = merged_down(hierarchy, len(classifier.weight))
        positives = hierarchy[min(POSITIVE_LEVEL, len(hierarchy) - 1)]
        return positives.members.cpu(), _placed(final, classifier.prototypes)

    members, prototypes = world.on_main(cluster)
    clusters = torch.full((len(data.labels),), -1)
    clusters[data.rows] = members
    trainer.memory.clusters = clusters.to(device)
    classifier.weight.copy_(trainer.objective.prototype_norm * prototypes)
    if trainer.step == 0 and trainer.student.debiased:
        trainer.student.debiased.classifier.weight.copy_(classifier.weight)


def _placed(level: Level, prototypes: Tensor) -> Tensor:
    """Move each prototype to a cluster's mean: its class's, or else the one that it was nearest.

    DeGCD's bank of predictions needs a prototype to stand for the same thing as before.
    """
    means = level.means.cpu()
    prototypes = prototypes.cpu().clone()
    own_class = level.labels.cpu()[:, None] == torch.arange(len(prototypes))
    label_bonus = 4 * len(prototypes)  # more than all cosines together, so that labels decide
    affinity = means @ prototypes.T + label_bonus * own_class
    clusters, places = linear_sum_assignment(affinity.numpy(), maximize=True)
    prototypes[places] = means[clusters]
    return prototypes
