"""Everything that one step takes from earlier ones, and leaves for later ones."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..clustering.sizes import Sizes
from ..model.network import Outputs
from ..objective.settings import Settings
from ..objective.simgcd import mean_prediction
from .banks import Banks
from .queue import Queue

SMALL_CLUSTER = 6  # with this many images a cluster, the prior follows their sizes halfway


@dataclass(frozen=True)
class Recall:
    batch_mean: Tensor  # [K] this batch's mean prediction, with its gradient
    running_mean: Tensor  # [K] over the latest batches, this one included
    prior: Tensor  # [K] what the mean prediction should be
    queue_neighbours: tuple[Tensor, Tensor] | None  # see Queue.neighbours
    neighbourhood: Tensor | None  # [2, B, K] the mean prediction of the banks' nearest images
    groups: Tensor | None  # [B] each image's cluster in CiPR's hierarchy


class Memory:
    def __init__(
        self,
        settings: Settings,
        classes: int,
        device: torch.device,
        *,
        queue: Queue | None,
        banks: Banks | None,
    ) -> None:
        self._settings, self.queue, self.banks = settings, queue, banks
        self.running_mean = torch.full((classes,), 1 / classes, device=device)
        self.prior = self.running_mean.clone()
        self.prior_power = torch.zeros((), device=device)
        self.groups: Tensor | None = None  # by image id; set anew each epoch, if a term needs it

    def recall(self, outputs: Outputs, ids: Tensor, sampling_weights: Tensor) -> Recall:
        """Look up the global batch. Nothing changes until `remember`."""
        settings = self._settings
        # Half of a batch is labelled, hence old. Unweighted, asking for an even mean prediction
        # would push unlabelled old images into new classes.
        weights = sampling_weights if settings.undo_sampling else torch.ones_like(sampling_weights)
        batch_mean = mean_prediction(outputs.cosines, weights, temp=settings.student_temperature)
        # One batch cannot cover many classes evenly, so the mean is taken over several.
        span = settings.mean_images_per_class * len(batch_mean)
        running_mean = self.running_mean.lerp(batch_mean.detach(), len(ids) / max(span, len(ids)))
        return Recall(
            batch_mean,
            running_mean,
            self.prior,
            self._queue_neighbours(outputs, ids),
            self._neighbourhood(outputs, ids),
            None if self.groups is None else self.groups[ids],
        )

    @torch.no_grad()
    def remember(self, recall: Recall, outputs: Outputs, ids: Tensor, own: slice) -> None:
        """Keep the first view of each image. `own` is this rank's part of the batch."""
        self.running_mean = recall.running_mean
        if self.queue:
            self.queue.write(ids, outputs.projections[0])
        if self.banks:
            self.write_banks(ids[own], outputs.embeddings[0, own], outputs.cosines[0, own])

    def write_banks(self, ids: Tensor, embeddings: Tensor, cosines: Tensor) -> None:
        assert self.banks is not None
        predictions = (cosines / self._settings.student_temperature).softmax(dim=-1)
        self.banks.write(ids, embeddings, predictions)

    def expect(self, sizes: Sizes) -> None:
        """Decide, once, how far the prior follows the clusters' sizes.

        Where classes are even, insisting on it keeps like ones from merging. So the prior stays
        even up to the unevenness that chance gives, and follows fully from twice that. Small
        clusters are followed less, since a few stray images would be enough to end one.
        """
        settings, mean = self._settings, float(sizes.images.mean())
        chance = settings.chance_unevenness
        evidence = min(max(sizes.unevenness / chance - 1, 0), 1) if chance else 1
        self.prior_power.fill_(evidence * min(settings.prior_power, mean / (mean + SMALL_CLUSTER)))
        self.set_prior(sizes.images.to(self.prior.device))
        self.running_mean = self.prior.clone()

    def set_prior(self, sizes: Tensor) -> None:
        """Aim the mean prediction part of the way from even to the clusters' sizes, [K]."""
        softened = (sizes + 1) ** self.prior_power
        self.prior = softened / softened.sum()

    def shared_state(self) -> dict[str, Tensor]:
        """What is the same on all ranks. The banks are not."""
        state = {name: getattr(self, name) for name in ("running_mean", "prior", "prior_power")}
        if self.queue:
            state["queue_vectors"], state["queue_ids"] = self.queue.vectors, self.queue.ids
            state["queue_written"] = torch.tensor(self.queue.written)
        if self.groups is not None:
            state["groups"] = self.groups
        return state

    def load_shared_state(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.shared_state().items():
            tensor.copy_(state[name])
        if "groups" in state:
            self.groups = state["groups"].to(self.prior.device)
        if self.queue:
            self.queue.written = int(state["queue_written"])

    @torch.no_grad()
    def _queue_neighbours(self, outputs: Outputs, ids: Tensor) -> tuple[Tensor, Tensor] | None:
        settings = self._settings
        if self.queue is None or self.queue.written < settings.queue_warmup_rows:
            return None
        return self.queue.neighbours(
            outputs.projections, ids, n=settings.neighbours, m=settings.expanded_neighbours
        )

    @torch.no_grad()
    def _neighbourhood(self, outputs: Outputs, ids: Tensor) -> Tensor | None:
        if self.banks is None:
            return None
        queries = outputs.debiased_embeddings.flatten(0, 1)
        nearest = self.banks.nearest(queries, ids.repeat(2), self._settings.bank_neighbours)
        return self.banks.mean_prediction(nearest).unflatten(0, (2, -1))
