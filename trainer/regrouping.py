"""CiPR's work between epochs: cluster all images, for its loss and for the prototypes."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from .clustering.first_neighbours import Level, levels, merged_down
from .job import Job
from .learner import Learner
from .objective.terms import needs
from .passes import embed, gathered

POSITIVE_LEVEL = 2  # images that share a cluster after two rounds are positives


@torch.no_grad()
def regroup(job: Job, learner: Learner) -> None:
    """All ranks call this together. It does nothing unless a term needs the groups.

    The method clusters all images at once, so unlike the other recipes it gathers all features.
    """
    if not needs(learner.settings, "groups"):
        return
    roster, device = job.roster, job.ranks.device
    own = embed(job, job.open_feed().centre_views(job.rows), len(job.rows))
    features = gathered(job, job.rows, own).to(device)
    classifier = learner.student.classifier

    def cluster() -> tuple[Tensor, Tensor]:
        hierarchy = list(levels(features, torch.from_numpy(roster.labels[roster.rows]).to(device)))
        final = merged_down(hierarchy, len(classifier.weight))
        return hierarchy[: POSITIVE_LEVEL + 1][-1].members.cpu(), _placed(
            final, classifier.prototypes
        )

    members, prototypes = job.ranks.first(cluster)
    groups = torch.full((len(roster.labels),), -1)
    groups[roster.rows] = members
    learner.memory.groups = groups.to(device)
    classifier.weight.copy_(learner.settings.prototype_norm * prototypes)
    if learner.step == 0 and learner.student.debiased:
        learner.student.debiased.classifier.weight.copy_(classifier.weight)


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
