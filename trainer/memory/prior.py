"""What the mean prediction should be: even, or as uneven as the classes seem."""

import torch
from torch import Tensor

from newkind.features.sizes import Sizes
from newkind.trainer.config.objective import Objective

SMALL_CLUSTER = 6  # with this many images a cluster, the prior follows their sizes halfway
SPARE_IMAGES = 0.1  # what an empty cluster is expected to hold; none would have no logarithm


class Prior:
    """It stays even unless `anchor` or `expect` finds cause. All ranks hold the same."""

    def __init__(self, classes: int, device: torch.device, *, anchored: bool = False) -> None:
        self._anchored = anchored
        self.shares = torch.full((classes,), 1 / classes, device=device)
        self.power = torch.zeros((), device=device)
        self.reserve = torch.zeros(classes, device=device)  # images; 0 for a known class

    def anchor(self, sizes: Tensor) -> None:
        """Keep to these sizes, [K], throughout.

        A prior that follows the clusters is led by its own pull on them, and ends even.
        """
        softened = sizes.to(self.shares.device) + SPARE_IMAGES
        self.shares = softened / softened.sum()

    def expect(self, sizes: Sizes, objective: Objective) -> None:
        """Decide, once, how far to follow the clusters' sizes.

        Where classes are even, insisting on it keeps like ones from merging. So the prior stays
        even up to the unevenness that chance gives, and follows fully from twice that. Small
        clusters are followed less, since a few stray images would be enough to end one.
        """
        chance, mean = objective.chance_unevenness, float(sizes.images.mean())
        evidence = min(max(sizes.unevenness / chance - 1, 0), 1) if chance else 1
        self.power.fill_(evidence * min(objective.prior_power, mean / (mean + SMALL_CLUSTER)))
        images = torch.as_tensor(sizes.images, device=self.shares.device)
        self.reserve[sizes.known :] = objective.new_reserve * images[sizes.known :]
        self.follow(images)

    def follow(self, sizes: Tensor) -> None:
        """Move part of the way from even to the clusters' sizes, [K].

        Labels feed only the old classes, which would swallow rare new ones. So the new clusters
        are topped up whenever they hold less, together, than their reserve.
        """
        if self._anchored:
            return
        held = (sizes * (self.reserve > 0)).sum() / self.reserve.sum().clamp_min(1e-9)
        softened = (sizes + (1 - held).clamp_min(0) * self.reserve + 1) ** self.power
        self.shares = softened / softened.sum()

    def state(self) -> dict[str, Tensor]:
        return {"prior": self.shares, "prior_power": self.power, "prior_reserve": self.reserve}
