"""Every key of the `objective` section changes what is learnt."""

import pytest
from safetensors.torch import load_file

from newkind.trainer.config.objective import Objective
from tests.tiny import settings

OTHER_VALUES = {
    "recipe": "simgcd",
    "weights": {"margin": 3.0},
    "student_temperature": 0.2,
    "teacher_temperature_start": 0.2,
    "teacher_temperature": 0.02,
    "teacher_warmup_share": 0.9,
    "contrastive_temperature": 0.5,
    "supervised_temperature": 0.5,
    "neighbours": 2,
    "expanded_neighbours": 2,
    "expanded_weight": 1.0,
    "neighbour_temperature": 1.0,
    "queue_rows": 24,
    "queue_warmup_rows": 36,
    "bank_neighbours": 20,
    "bank_momentum": 0.0,
    "mixing_beta": 5.0,
    "debiased_temperature": 0.5,
    "alignment_threshold": 0.0,
    "ramp": False,
    "plain_momentum": True,
    "forward_calibration": False,
    "clamp_mixing": False,
    "contrast_on_logits": True,
    "align_to_labels": False,
    "cluster_temperature": 0.5,
    "kmeans_start": False,
    "prototype_norm": 2.0,
    "undo_sampling": False,
    "mean_images_per_class": 0.0,
    "prior_power": 0.0,
    "readout": False,
}
# On these easy pictures, `full` is confident and right from its first step.
RECIPE_FOR = {
    "alignment_threshold": "degcd",
    "align_to_labels": "degcd",
    "cluster_temperature": "cipr",
}


def test_every_key_is_listed():
    assert set(OTHER_VALUES) == set(Objective.model_fields)


@pytest.mark.slow
def test_every_key_has_an_effect(quickly, shards, backbone, tmp_path):
    def learnt(name, more):
        values = settings(shards, backbone, tmp_path / name, train__epochs=2, train__trackers=[])
        quickly(values | more)
        last = max((tmp_path / name).glob("checkpoints/*/shared.safetensors"))
        weights = [value for key, value in sorted(load_file(last).items()) if "student." in key]
        served = (tmp_path / name / "results/prototypes.npy").read_bytes()
        return [served, *(tensor.numpy().tobytes() for tensor in weights)]

    usual = {
        recipe: learnt(f"usual-{recipe}", {"objective.recipe": recipe})
        for recipe in ("full", "cipr", "degcd")
    }
    assert learnt("again", {}) == usual["full"]
    idle = []
    for key, value in OTHER_VALUES.items():
        recipe = RECIPE_FOR.get(key, "full")
        if learnt(key, {"objective.recipe": recipe, f"objective.{key}": value}) == usual[recipe]:
            idle.append(key)
    assert idle == []
