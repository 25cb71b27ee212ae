"""The objective's numbers, and the recipes that choose among them."""

from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class Settings:
    """The config's `objective` section. The defaults are the papers'; a recipe overrides them."""

    recipe: str = "full"
    weights: dict[str, float] = field(default_factory=dict)  # by name in the table of terms

    # SimGCD
    student_temperature: float = 0.1
    teacher_temperature_start: float = 0.07
    teacher_temperature: float = 0.04
    teacher_warmup_share: float = 0.15
    contrastive_temperature: float = 1.0
    supervised_temperature: float = 0.07

    # AMEND
    neighbours: int = 5
    expanded_neighbours: int = 5
    expanded_weight: float = 0.1
    neighbour_temperature: float = 1.0
    queue_rows: int = 2048
    queue_warmup_rows: int = 512

    # DeGCD
    bank_neighbours: int = 5
    bank_momentum: float = 0.99
    mixing_beta: float = 0.5
    debiased_temperature: float = 0.1
    alignment_threshold: float = 0.95

    # CiPR
    cluster_temperature: float = 0.12

    # Ours
    kmeans_start: bool = False
    whitened_start: bool = False
    prototype_norm: float = 0.6
    undo_sampling: bool = False
    mean_images_per_class: float = 0.0
    prior_power: float = 0.0
    chance_unevenness: float = 0.0
    new_reserve: float = 0.0

    def __post_init__(self) -> None:
        for name in (entry.name for entry in fields(self) if entry.type in (int, float)):
            value = getattr(self, name)
            if name in _SHARES and not 0 <= value < 1:
                raise ValueError(f"{name} is {value}; it must be at least 0 and under 1")
            if value < 0 or (value == 0 and name not in _SHARES | _MAY_BE_ZERO):
                raise ValueError(f"{name} is {value}; it must be above 0")
        # One image fills half of the queue at most, so every search then finds enough rows.
        least = 2 * max(self.neighbours, self.expanded_neighbours) + 1
        if not least <= self.queue_warmup_rows <= self.queue_rows:
            raise ValueError(
                f"queue_warmup_rows is {self.queue_warmup_rows}; it must lie between {least} "
                f"and queue_rows, {self.queue_rows}"
            )


_SHARES = {
    "teacher_warmup_share",
    "bank_momentum",
    "alignment_threshold",
    "prior_power",
    "new_reserve",
}
_MAY_BE_ZERO = {"expanded_weight", "mean_images_per_class", "chance_unevenness"}

# SimGCD gives 0.35 to the supervised terms and 0.65 to the others; the entropy has eps x 0.65.
_CLASSIFIER = {"distillation": 0.65, "entropy": 1.3, "cross_entropy": 0.35}
_SIMGCD = _CLASSIFIER | {"supervised_contrastive": 0.35, "contrastive": 0.65}
_AMEND = _CLASSIFIER | {"supervised_contrastive": 0.35, "neighbour": 0.65, "margin": 1.0}
_CIPR = {"supervised_contrastive": 1.0, "cluster_contrastive": 1.7}
_DEGCD = {"semantic_calibration": 0.2, "debiased_contrastive": 0.35, "alignment": 0.2}

RECIPES: dict[str, dict[str, Any]] = {
    "simgcd": {"weights": _SIMGCD},
    "amend": {"weights": _AMEND},
    "degcd": {"weights": _SIMGCD | _DEGCD},
    "degcd-amend": {"weights": _AMEND | _DEGCD},
    "cipr": {"weights": _CIPR},
    "degcd-cipr": {"weights": _CIPR | _DEGCD},
    "full": {
        "weights": _AMEND | _DEGCD | {"entropy": 2.6},
        "kmeans_start": True,
        "whitened_start": True,
        "undo_sampling": True,
        "mean_images_per_class": 12.8,
        "neighbour_temperature": 0.2,
        "prior_power": 0.9,
        "chance_unevenness": 0.2,
        "new_reserve": 0.4,
    },
}


def with_recipe(given: dict[str, Any]) -> dict[str, Any]:
    """The values of the recipe that `given` names, under the values that it sets itself."""
    recipe = RECIPES[given.get("recipe", Settings.recipe)]
    return recipe | given | {"weights": recipe["weights"] | given.get("weights", {})}
