"""The heads on the tail, and the network that is exported."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from newkind.trainer.model.backbone import Prefix, Tail
from newkind.trainer.model.readout import Readout


class Outputs(NamedTuple):
    """Two views of B images, in float32. A head that the recipe lacks has width 0."""

    embeddings: Tensor  # [2, B, D] h, unit length
    cosines: Tensor  # [2, B, K] h . c
    projections: Tensor  # [2, B, P] z, unit length
    debiased_embeddings: Tensor  # [2, B, D] r, unit length
    debiased_cosines: Tensor  # [2, B, K]


class CosineClassifier(nn.Module):
    def __init__(self, start: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(start.clone())

    @property
    def prototypes(self) -> Tensor:
        return F.normalize(self.weight, dim=-1)

    def forward(self, embeddings: Tensor) -> Tensor:
        # At a temperature of 0.04, bfloat16's error in a cosine would move a logit by 0.1.
        with torch.autocast(embeddings.device.type, enabled=False):
            return embeddings @ self.prototypes.T


class DebiasedHead(nn.Module):
    """DeGCD's second head, for training only. It starts as a copy of the first."""

    def __init__(self, prototypes: Tensor, hidden: int) -> None:
        super().__init__()
        width = prototypes.shape[1]
        last = nn.Linear(hidden, width)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), last)
        self.classifier = CosineClassifier(prototypes)

    def forward(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        debiased = unit(embeddings + self.mlp(embeddings))
        return debiased, self.classifier(debiased)


class Classifier(nn.Module):
    """What is served, after the prefix: its tokens -> an embedding, and each cluster's score."""

    def __init__(self, tail: Tail | Readout, prototypes: Tensor, biases: Tensor) -> None:
        super().__init__()
        self.tail = tail
        self.prototypes = nn.Buffer(prototypes)  # [K, E]
        self.biases = nn.Buffer(biases)  # [K]

    def scores(self, embeddings: Tensor) -> Tensor:
        return embeddings @ self.prototypes.T + self.biases


class Student(nn.Module):
    """Everything that trains."""

    def __init__(
        self, tail: Tail, prototypes: Tensor, *, hidden: int, projection: int, debiased: bool
    ) -> None:
        super().__init__()
        self.tail = tail
        self.classifier = CosineClassifier(prototypes)
        self.projection_size = projection
        self.projector = _projector(tail.width, hidden, projection)
        self.debiased = DebiasedHead(prototypes, hidden) if debiased else None

    def scores(self, embeddings: Tensor) -> Tensor:
        return self.classifier(embeddings)

    def forward(self, tokens: Tensor) -> Outputs:
        """tokens: [2, B, T, D] from the prefix."""
        token = self.tail(tokens.flatten(0, 1)).unflatten(0, tokens.shape[:2])
        embeddings = unit(token)
        absent = embeddings.new_empty(*tokens.shape[:2], 0)
        return Outputs(
            embeddings,
            self.classifier(embeddings),
            unit(self.projector(token)),
            *(self.debiased(embeddings) if self.debiased else (absent, absent)),
        )


class Network(nn.Module):
    """What is served: uint8 images [B, S, S, 3] -> embeddings [B, D] and scores [B, K]."""

    def __init__(self, prefix: Prefix, model: Classifier) -> None:
        super().__init__()
        self.prefix = prefix
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        embeddings = unit(self.model.tail(self.prefix(images)))
        return embeddings, self.model.scores(embeddings)


def unit(vectors: Tensor) -> Tensor:
    return F.normalize(vectors.float(), dim=-1)


def _projector(width: int, hidden: int, out: int) -> nn.Module:
    first = nn.Linear(width, hidden)
    second = nn.Linear(hidden, hidden)
    third = nn.Linear(hidden, out)
    for layer in (first, second, third):  # as DINO starts its head
        nn.init.trunc_normal_(layer.weight, std=0.02)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(first, nn.GELU(), second, nn.GELU(), third)
