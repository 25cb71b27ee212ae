"""Everything that one step takes from earlier ones, and leaves for later ones."""

import torch
from torch import Tensor

from newkind.trainer.config.objective import Objective
from newkind.trainer.memory.banks import Banks
from newkind.trainer.memory.queue import FeatureQueue
from newkind.trainer.model.network import Outputs, Student
from newkind.trainer.objective.lookup import Lookup, QueueNeighbours
from newkind.trainer.objective.simgcd import mean_prediction
from newkind.trainer.runtime.distributed import World

EMPTY_CLUSTER_SIZE = 0.1  # added to each expected size, since 0 has no logarithm


class Memory:
    def __init__(
        self,
        objective: Objective,
        classes: int,
        device: torch.device,
        *,
        queue: FeatureQueue | None,
        banks: Banks | None,
        groups: Tensor | None = None,
    ) -> None:
        """groups: by image id. No search returns an image of the group that it starts from."""
        self._groups = groups
        self._objective = objective
        self.queue = queue
        self.banks = banks
        self.prior = torch.full((classes,), 1 / classes, device=device)
        self.running_mean = self.prior.clone()
        self.clusters: Tensor | None = None  # by image id; CiPR's, set anew each epoch

    @property
    def is_filling(self) -> bool:
        """Whether the queue has too few rows to be searched yet."""
        return self.queue is not None and self.queue.written < self._objective.queue_warmup_rows

    def lookup(self, outputs: Outputs, ids: Tensor, sampling_weights: Tensor) -> Lookup:
        """Look up the global batch. Nothing changes until `update`."""
        objective = self._objective
        # Half of a batch is labelled, hence old. Unweighted, asking for an even mean prediction
        # would push unlabelled old images into new classes.
        weights = sampling_weights if objective.undo_sampling else torch.ones_like(sampling_weights)
        batch_mean = mean_prediction(outputs.cosines, weights, temp=objective.student_temperature)
        # One batch cannot cover many classes evenly, so the mean is taken over several.
        span = objective.mean_images_per_class * len(batch_mean)
        running_mean = self.running_mean.lerp(batch_mean.detach(), len(ids) / max(span, len(ids)))
        return Lookup(
            batch_mean,
            running_mean,
            self.prior,
            self._queue_neighbours(outputs, ids),
            self._neighbourhood(outputs, ids),
            None if self.clusters is None else self.clusters[ids],
        )

    @torch.no_grad()
    def update(self, lookup: Lookup, outputs: Outputs, ids: Tensor, own: slice) -> None:
        """Keep the first view of each image. `own` is this rank's part of the batch."""
        self.running_mean = lookup.running_mean
        if self.queue:
            self.queue.write(self._group_of(ids), outputs.projections[0])
        if self.banks:
            predictions = self._probabilities(outputs.cosines[0, own])
            self.banks.write(ids[own], outputs.embeddings[0, own], predictions)

    def fill_banks(self, ids: Tensor, embeddings: Tensor, cosines: Tensor) -> None:
        """Before the first step, so that every row can be searched."""
        assert self.banks is not None
        self.banks.fill(ids, embeddings, self._probabilities(cosines))

    def set_prior(self, sizes: Tensor) -> None:
        """Aim the mean prediction at these cluster sizes, [K], in place of equal ones."""
        padded = sizes.to(self.prior.device) + EMPTY_CLUSTER_SIZE
        self.prior = padded / padded.sum()
        self.running_mean = self.prior.clone()

    def shared_state(self) -> dict[str, Tensor]:
        """What is the same on all ranks. The banks are not."""
        state = {"running_mean": self.running_mean, "prior": self.prior}
        if self.queue:
            state["queue_vectors"] = self.queue.vectors
            state["queue_ids"] = self.queue.ids
            state["queue_written"] = torch.tensor(self.queue.written)
        if self.clusters is not None:
            state["clusters"] = self.clusters
        return state

    def load_shared_state(self, state: dict[str, Tensor]) -> None:
        self.running_mean.copy_(state["running_mean"])
        self.prior.copy_(state["prior"])
        if "clusters" in state:
            self.clusters = state["clusters"].to(self.prior.device)
        if self.queue:
            self.queue.load(state["queue_ids"], state["queue_vectors"], int(state["queue_written"]))

    def _probabilities(self, cosines: Tensor) -> Tensor:
        return (cosines / self._objective.student_temperature).softmax(dim=-1)

    def _group_of(self, ids: Tensor) -> Tensor:
        return ids if self._groups is None else self._groups[ids]

    @torch.no_grad()
    def _queue_neighbours(self, outputs: Outputs, ids: Tensor) -> QueueNeighbours | None:
        objective = self._objective
        if self.queue is None or self.is_filling:
            return None
        return self.queue.neighbours(
            outputs.projections,
            self._group_of(ids),
            n=objective.neighbours,
            m=objective.expanded_neighbours,
        )

    @torch.no_grad()
    def _neighbourhood(self, outputs: Outputs, ids: Tensor) -> Tensor | None:
        if self.banks is None:
            return None
        queries = outputs.debiased_embeddings.flatten(0, 1)
        nearest = self.banks.nearest(
            queries, self._group_of(ids).repeat(2), self._objective.bank_neighbours
        )
        return self.banks.mean_prediction(nearest).unflatten(0, (2, -1))


def build_memory(
    objective: Objective,
    student: Student,
    owned: Tensor,
    world: World,
    *,
    queue: bool,
    banks: bool,
    groups: Tensor | None = None,
) -> Memory:
    """owned: the ids of this rank's images, ascending."""
    classes, width = student.classifier.weight.shape
    own_banks = None
    if banks:
        own_banks = Banks(
            owned,
            width,
            classes,
            momentum=objective.bank_momentum,
            plain_momentum=objective.plain_momentum,
            world=world,
            groups=None if groups is None else groups[owned],
        )
    return Memory(
        objective,
        classes,
        world.device,
        queue=FeatureQueue(objective.queue_rows, student.projection_size, world.device)
        if queue
        else None,
        banks=own_banks,
        groups=groups,
    )
