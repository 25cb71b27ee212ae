"""The config's `objective` section, and the recipes that choose among its numbers."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from newkind.trainer.config.fields import Amount, Count, Section, Share

Positive = Annotated[float, Field(gt=0)]


class Objective(Section):
    """The defaults are the papers'. [The objective](objective.md) explains terms and recipes."""

    recipe: str = "full"
    """`full`, `simgcd`, `amend`, `degcd`, `degcd-amend`, `cipr` or `degcd-cipr`."""
    weights: dict[str, float] = Field(default_factory=dict)
    """Each term's weight, as in `objective.weights.margin`; 0 removes the term."""

    student_temperature: Positive = 0.1
    """SimGCD: the temperature of the class probabilities."""
    teacher_temperature_start: Positive = 0.07
    """SimGCD: the temperature of the distillation's targets, at the first step."""
    teacher_temperature: Positive = 0.04
    """SimGCD: the same after the warm-up, reached along a cosine."""
    teacher_warmup_share: Share = 0.15
    """SimGCD: the share of the run that this warm-up takes."""
    contrastive_temperature: Positive = 1.0
    """SimGCD: the temperature of InfoNCE between an image's views."""
    supervised_temperature: Positive = 0.07
    """SimGCD: the temperature of the supervised contrastive loss."""

    neighbours: Count = 5
    """AMEND: n, the queue's nearest rows that count as positives."""
    expanded_neighbours: Count = 5
    """AMEND: how many nearest rows of each of those rows are positives too."""
    expanded_weight: Amount = 0.1
    """AMEND: the weight of these expanded positives."""
    neighbour_temperature: Positive = 1.0
    """AMEND: the temperature of the neighbour loss."""
    queue_rows: Count = 2048
    """AMEND: the size of the queue."""
    queue_warmup_rows: Count = 512
    """AMEND: until the queue has this many rows, `neighbour` is plain InfoNCE."""

    bank_neighbours: Count = 5
    """DeGCD: k, the memory bank's nearest rows."""
    bank_momentum: Share = 0.99
    """DeGCD: the momentum of the memory banks' rows. `degcd` and `degcd-amend` set it to 0."""
    mixing_beta: Positive = 0.5
    """DeGCD: the parameter of the Gamma distribution that mixes the two heads."""
    debiased_temperature: Positive = 0.1
    """DeGCD: the temperature of the debiased head."""
    alignment_threshold: Share = 0.95
    """DeGCD: the confidence from which a prediction becomes a pseudo-label."""

    ramp: bool = True
    """DeGCD: its terms' weights grow from 0 over the run. `false` is the paper as printed."""
    plain_momentum: bool = False
    """DeGCD: `true` updates the banks as Eq. 6 is printed. By default a row is a bias-corrected
    average of what training wrote."""
    forward_calibration: bool = True
    """DeGCD: calibrate by KL(neighbours, prediction). `false` is the reverse, as Eq. 10 is
    printed."""
    clamp_mixing: bool = True
    """DeGCD: the mixing factor is at most 1. `false` is Eq. 11 as printed."""
    contrast_on_logits: bool = False
    """DeGCD: `true` contrasts the images' logits, as Eq. 12 is printed. By default the classes'
    probabilities are contrasted."""
    align_to_labels: bool = True
    """DeGCD: alignment uses a labelled image's label. `false` uses only pseudo-labels, as Eq. 14 is
    printed."""

    cluster_temperature: Positive = 0.12
    """CiPR: the temperature of the contrastive loss on its clusters."""

    kmeans_start: bool = False
    """Start the prototypes from semi-supervised k-means."""
    prototype_norm: Positive = 0.6
    """The first norm of the prototypes' weights, which sets their effective learning rate."""
    undo_sampling: bool = False
    """Weight the mean prediction by the inverse of each image's sampling rate."""
    mean_images_per_class: Amount = 0.0
    """Average the mean prediction over this many images for each class; 0 uses one batch."""
    prior_power: Share = 0.0
    """0 fills all clusters evenly, as the papers do. With any other value, clusters of
    [unequal classes](method.md) keep the sizes that the frozen features give."""
    readout: bool = False
    """Serve a [classifier on frozen and trained features](method.md), in place of
    the prototypes that training ends with."""

    @property
    def is_anchored(self) -> bool:
        """Whether the frozen features decide how many clusters train, and their sizes."""
        return self.prior_power > 0

    @model_validator(mode="after")
    def _queue_can_answer(self) -> Self:
        # One image fills half of the queue at most, so every search then finds enough rows.
        least = 2 * max(self.neighbours, self.expanded_neighbours) + 1
        if not least <= self.queue_warmup_rows <= self.queue_rows:
            raise ValueError(
                f"queue_warmup_rows is {self.queue_warmup_rows}; it must lie between {least} "
                f"and queue_rows, {self.queue_rows}"
            )
        return self


# SimGCD gives 0.35 to the supervised terms and 0.65 to the others; the entropy has eps x 0.65.
_CLASSIFIER = {"distillation": 0.65, "entropy": 1.3, "cross_entropy": 0.35}
_SIMGCD = _CLASSIFIER | {"supervised_contrastive": 0.35, "contrastive": 0.65}
_AMEND = _CLASSIFIER | {"supervised_contrastive": 0.35, "neighbour": 0.65, "margin": 1.0}
_CIPR = {"supervised_contrastive": 1.0, "cluster_contrastive": 1.7}
_DEGCD = {"semantic_calibration": 0.2, "debiased_contrastive": 0.35, "alignment": 0.2}

RECIPES: dict[str, dict[str, Any]] = {
    "simgcd": {"weights": _SIMGCD},
    "amend": {"weights": _AMEND},
    # These start from random prototypes, and a long memory would hold them to their early mistakes.
    "degcd": {"weights": _SIMGCD | _DEGCD, "bank_momentum": 0.0},
    "degcd-amend": {"weights": _AMEND | _DEGCD, "bank_momentum": 0.0},
    "cipr": {"weights": _CIPR},
    "degcd-cipr": {"weights": _CIPR | _DEGCD},
    "full": {
        "weights": _AMEND | _DEGCD | {"entropy": 2.6},
        "kmeans_start": True,
        "undo_sampling": True,
        "mean_images_per_class": 12.8,
        "neighbour_temperature": 0.2,
        "readout": True,
        "prior_power": 0.9,
    },
}


def with_recipe(given: dict[str, Any]) -> dict[str, Any]:
    """The values of the recipe that `given` names, under the values that it sets itself."""
    recipe = RECIPES[given.get("recipe", "full")]
    return recipe | given | {"weights": recipe["weights"] | given.get("weights", {})}


def without_recipe(given: dict[str, Any]) -> dict[str, Any]:
    """Only what differs from the recipe that `given` names. A saved config spells out all of it."""
    recipe = Objective(**with_recipe({"recipe": given.get("recipe", "full")})).model_dump()
    weights = {k: v for k, v in given.get("weights", {}).items() if recipe["weights"].get(k) != v}
    return {k: v for k, v in given.items() if recipe.get(k) != v} | {"weights": weights}
