import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from newkind.runs.training_set import hold_out
from newkind.trainer.data.sampler import SHUFFLE_IMAGES, WINDOW_SHARDS, Sampler, owned_rows


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 60), st.integers(12, 60), st.integers(1, 5), st.integers(1, 40), st.data())
def test_every_rank_always_has_a_full_batch_of_its_own(labelled, unlabelled, ranks, shard, data):
    rows = np.arange(labelled + unlabelled)
    share = data.draw(st.integers(2, len(rows) // ranks))
    owned = [owned_rows(rows, rows < labelled, rank, ranks) for rank in range(ranks)]
    assert sorted(np.concatenate(owned)) == list(rows)
    for rank, own in enumerate(owned):
        sampler = Sampler(
            own, np.where(own < labelled, 0, -1), rows[::shard], batch_size=share, seed=(0, rank)
        )
        for each, step in itertools.product([sampler, sampler.in_sequence()], range(12)):
            draw = each.draw(step)
            assert len(set(draw.rows)) == len(draw.weights) == share and set(draw.rows) <= set(own)


def make(seed=0):
    rows = np.arange(1000)
    return Sampler(rows, np.where(rows < 100, 3, -1), rows[::10], batch_size=20, seed=(seed,))


def test_half_is_labelled_and_the_weights_undo_that():
    draw = make().draw(0)
    assert (draw.rows < 100).sum() == 10
    assert draw.labels.tolist() == [3 if row < 100 else -1 for row in draw.rows]
    assert draw.weights[draw.rows < 100].sum() == 100 and draw.weights.sum() == 1000


def test_a_pass_sees_each_image_once_and_few_shards_at_a_time():
    sampler = make()
    piles = [sampler.draw(step).rows[10:] for step in range(90)]
    assert sorted(np.concatenate(piles)) == list(range(100, 1000))
    assert len(set(np.concatenate(piles[:WINDOW_SHARDS]) // 10)) == WINDOW_SHARDS


def test_a_streamed_pass_is_mixed_and_holds_back_a_bounded_number_of_images():
    rows = np.arange(20_000)
    sampler = Sampler(rows, np.full(len(rows), -1), rows[::1000], batch_size=100, seed=(0,))
    [pool] = sampler.in_sequence().pools
    order, read = pool.order(0), np.zeros(20, int)
    assert sorted(order) == list(rows) and len(set(order[1000:1100] // 1000)) == WINDOW_SHARDS
    assert len(set(order[1000:1100]) & set(pool.order(1)[1000:1100])) < 20
    for drawn, row in enumerate(order):
        read[row // 1000] = max(read[row // 1000], row % 1000 + 1)
        assert read.sum() - drawn <= SHUFFLE_IMAGES + WINDOW_SHARDS


def test_order_depends_on_seed_and_step_alone():
    used = make()
    for step in range(200):
        used.draw(step)
    assert np.array_equal(used.draw(95).rows, make().draw(95).rows)
    assert not np.array_equal(used.draw(95).rows, make(seed=1).draw(95).rows)
    assert not np.array_equal(used.draw(5).rows, used.draw(95).rows)


def test_holding_out_spares_small_classes():
    given_labels = np.repeat([0, 1, 2, -1], [2, 25, 100, 30])
    labels = hold_out(given_labels, 0.1, seed=0)
    assert np.bincount(labels[labels >= 0]).tolist() == [2, 23, 90]
    assert ((labels == given_labels) | (labels == -1)).all()
