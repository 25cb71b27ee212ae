"""Running sums over an epoch's global batches. They stay on the device until they are read."""

from collections.abc import Iterable

import torch
from torch import Tensor


class EpochStats:
    def __init__(self, terms: Iterable[str], is_new: Tensor) -> None:
        """is_new: [K], for each prototype."""
        self._terms = list(terms)
        self._is_new = is_new
        zeros = torch.zeros(len(is_new), device=is_new.device)
        self.state = {
            "steps": zeros.new_zeros(()),
            "terms": zeros.new_zeros(len(self._terms)),
            "unlabelled": zeros.clone(),  # images drawn, by predicted cluster
            "confidence": zeros.clone(),  # of those images, summed
        }

    @torch.no_grad()
    def add(self, terms: dict[str, Tensor], probabilities: Tensor, labels: Tensor) -> None:
        """probabilities: [B, K]; labels: [B]."""
        confidence, cluster = probabilities.max(dim=-1)
        unlabelled = (labels < 0).float()
        self.state["steps"] += 1
        self.state["terms"] += torch.stack([terms[name] for name in self._terms])
        self.state["unlabelled"].index_add_(0, cluster, unlabelled)
        self.state["confidence"].index_add_(0, cluster, confidence * unlabelled)

    def terms(self) -> dict[str, float]:
        means = self.state["terms"] / self.state["steps"]
        return dict(zip(self._terms, means.tolist(), strict=True))

    def predictions(self) -> dict[str, float | None]:
        """What the model makes of the unlabelled images."""
        counts = self.state["unlabelled"]
        confidence = self.state["confidence"]
        new = self._is_new
        return {
            "new_share": _ratio(counts[new], counts),
            "confidence_old": _ratio(confidence[~new], counts[~new]),
            "confidence_new": _ratio(confidence[new], counts[new]),
            "clusters_in_use": int(counts.count_nonzero()),
        }

    def reset(self) -> None:
        for tensor in self.state.values():
            tensor.zero_()


def _ratio(part: Tensor, whole: Tensor) -> float | None:
    return float(part.sum() / whole.sum()) if whole.any() else None
