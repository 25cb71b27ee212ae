import numpy as np
import pytest

from newkind.features.ridge import RELATIVE_ALPHA
from newkind.features.vectors import standardised, unit
from newkind.trainer.prepare.trial import Trial, best_middle_blocks
from tests.features.samples import sample_of
from tests.runs.synthetic import blobs


def test_the_closed_form_equals_refitting_without_each_group():
    features, _, labels = blobs([8] * 3, old=3, noise=2)
    groups = np.arange(24) // 3
    errors = Trial(labels, groups).errors(features[:, None])
    points, targets = unit(standardised(features[:, None])), np.eye(3)[labels] - 1 / 3
    for group in range(8):
        x, y, out = points[groups != group], targets[groups != group], groups == group
        guess = points[out] @ np.linalg.solve(
            x.T @ x + RELATIVE_ALPHA * np.eye(x.shape[1]), x.T @ y
        )
        assert errors.squared[out] == pytest.approx(
            np.square(guess - targets[out]).sum(1), abs=1e-4
        )


@pytest.mark.parametrize("telling", [0, 1, 2])
def test_middle_blocks_join_only_where_they_tell_the_classes_apart(telling):
    signal, labels, _ = blobs([40] * 4, old=4, noise=2)
    blocks = np.random.default_rng(5).normal(size=(len(labels), 3, signal.shape[1]))
    blocks[:, telling] = signal
    chosen = best_middle_blocks(sample_of(blocks, labels))
    assert telling in chosen if telling else chosen == ()
