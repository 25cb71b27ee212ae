"""The last step of the served network: frozen and trained features, in one metric."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from newkind.runs.results import ReadoutWeights
from newkind.trainer.model.backbone import Tail


def frozen_features(tail: Tail, tokens: Tensor) -> Tensor:
    """[B, 1 + M, D] the class token, then the middle blocks' mean tokens."""
    return torch.cat([tail(tokens)[:, None], tail.middle(tokens)], dim=1)


class Readout(nn.Module):
    """The prefix's tokens [B, T, D] -> embeddings [B, E], before they are normalised."""

    def __init__(self, frozen: Tail, trained: Tail | None, weights: ReadoutWeights) -> None:
        """`trained` is left out if the weights have rows for the frozen features alone."""
        super().__init__()
        reads_trained = len(weights.mean) > len(weights.columns) * frozen.width
        self.frozen = frozen
        self.trained = trained if reads_trained else None
        self._columns = weights.columns.tolist()
        self.width = weights.matrix.shape[1]
        self.mean = nn.Buffer(torch.from_numpy(weights.mean))
        self.matrix = nn.Buffer(torch.from_numpy(weights.matrix))

    def forward(self, tokens: Tensor) -> Tensor:
        features = frozen_features(self.frozen, tokens)[:, self._columns].flatten(1)
        if self.trained is not None:
            trained = F.normalize(self.trained(tokens), dim=-1)
            features = torch.cat([features, trained], dim=1)
        return (features - self.mean) @ self.matrix
