"""What a model keeps to tell an unfamiliar image from an ordinary one."""

from typing import Self

from pydantic import BaseModel, Field

from newkind.core.arrays import Arrays
from newkind.features.neighbours import knn
from newkind.features.novelty import KernelClassifier
from newkind.features.unknown import NoveltyDetector
from newkind.features.vectors import Affine, Floats, Points

NEIGHBOURS = 3


class Novelty(BaseModel, frozen=True, allow_inf_nan=False):
    """A stored `NoveltyDetector`, which reads the model's embeddings."""

    arrays: Arrays  # `mean`, `matrix`, `anchors` and `weights`
    sharpness: float
    bar: float
    midpoint: float
    slope: float
    chance_real: dict[int, float] = {}  # cluster id -> that it is no part of an old class

    @classmethod
    def of(cls, detector: NoveltyDetector, chance_real: dict[int, float]) -> Self:
        metric, anchors, weights, sharpness = detector.classifier
        return cls(
            arrays=Arrays.of(
                mean=metric.mean, matrix=metric.matrix, anchors=anchors, weights=weights
            ),
            sharpness=sharpness,
            bar=round(detector.bar, 5),
            midpoint=round(detector.midpoint, 5),
            slope=round(detector.slope, 5),
            chance_real=chance_real,
        )

    @property
    def detector(self) -> NoveltyDetector:
        arrays = self.arrays
        metric = Affine(arrays["mean"], arrays["matrix"])
        classifier = KernelClassifier(metric, arrays["anchors"], arrays["weights"], self.sharpness)
        return NoveltyDetector(classifier, self.bar, self.midpoint, self.slope)


class Familiarity(BaseModel, frozen=True, allow_inf_nan=False):
    """What a model of format 2 keeps: a bar on the distance to the nearest of training's images."""

    arrays: Arrays  # `points` [M, D], and the `scales` [M] of distances to each
    bar: float = Field(ge=0)

    def distances(self, embeddings: Points) -> Floats:
        """[n], to compare with `bar`."""
        rows, similarities = knn(embeddings, self.arrays["points"], NEIGHBOURS)
        return ((1 - similarities) / self.arrays["scales"][rows]).mean(axis=1)
