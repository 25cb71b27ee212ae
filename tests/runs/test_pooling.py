import numpy as np
import pytest

from newkind.features.vectors import unit
from newkind.runs.pooling import write_pooled
from newkind.runs.results import IMAGE_FIELDS

DEER, BOAR = [1, 0, 1, 0], [0, 1, 1, 0]
BLURRED = [0.45, 0.55, 1, 0]  # a little more like a boar
STRANGER = [0.02, 0, 0, 1]  # of no class, and nearest to the deer


def pooled(tmp_path, embeddings, frames):
    """The class of each item of one sequence, which lies in two parts, and its pool."""
    embeddings, frames = unit(np.array(embeddings, float)), np.array(frames)
    stems, parts = [tmp_path / "a", tmp_path / "b"], np.array_split(np.arange(len(frames)), 2)
    for stem, rows in zip(stems, parts, strict=True):
        images = np.zeros(len(rows), IMAGE_FIELDS)
        images["row"] = rows
        np.save(f"{stem}.images.npy", images)
        np.save(f"{stem}.groups.npy", np.zeros(len(rows), int))
        np.save(f"{stem}.embeddings.npy", embeddings[rows])
    write_pooled(stems, [frames[rows] for rows in parts], lambda points: points[:, :2])
    means, pools = (
        np.concatenate([np.load(f"{stem}.{name}.npy") for stem in stems])
        for name in ("pooled", "pools")
    )
    return means[:, :2].argmax(axis=1).tolist(), pools


def test_a_poor_frame_takes_its_bursts_class(tmp_path):
    classes, pools = pooled(tmp_path, [DEER] * 5 + [BLURRED], [-1] * 6)
    assert classes == [0] * 6 and len(set(pools)) == 1


@pytest.mark.parametrize(("other", "its_class"), [(BOAR, 1), (STRANGER, 0)])
def test_a_member_that_clearly_differs_keeps_its_own_answer(other, its_class, tmp_path):
    classes, pools = pooled(tmp_path, [DEER] * 5 + [other], [-1] * 6)
    assert classes == [0] * 5 + [its_class]
    assert len(set(pools[:5])) == 1 and pools[5] != pools[0]


def test_two_boxes_of_one_frame_are_never_pooled(tmp_path):
    classes, pools = pooled(tmp_path, [DEER, DEER, DEER, BLURRED], [0, 1, 2, 2])
    assert classes == [0, 0, 0, 1]
    assert pools[0] == pools[1] and len(set(pools)) == 3
