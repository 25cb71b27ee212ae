import pytest
import torch

from newkind.features.sizes import Sizes
from newkind.trainer.config.objective import Objective
from newkind.trainer.memory.banks import Banks
from newkind.trainer.memory.memory import Memory
from newkind.trainer.memory.queue import Queue
from newkind.trainer.model.network import Outputs, unit
from newkind.trainer.runtime.distributed import World

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_queue_keeps_the_latest_rows_and_never_returns_the_own_image():
    queue, written = Queue(20, 4, CPU), []
    for _ in range(5):
        ids, vectors = torch.randperm(9)[:6], unit(torch.randn(6, 4))
        queue.write(ids, vectors)
        written += zip(ids.tolist(), vectors, strict=True)

    def nearest(image, vector, k):
        others = [row for row in written[-20:] if row[0] != image]
        return sorted(others, key=lambda row: -row[1] @ vector)[:k]

    queries = unit(torch.randn(2, 3, 4))
    near, expanded = queue.neighbours(queries, torch.arange(3), n=2, m=3)
    for view in range(2):
        for image in range(3):
            first = nearest(image, queries[view, image], 2)
            second = [row for start in first for row in nearest(*start, 3)]
            assert torch.equal(near[view, image], torch.stack([row[1] for row in first]))
            assert torch.equal(expanded[view, image], torch.stack([row[1] for row in second]))


def test_banks_hold_the_bias_corrected_average():
    banks = Banks(torch.tensor([3, 7]), 4, 5, momentum=0.9, world=World())
    features, predictions = torch.zeros(4), torch.zeros(5)
    for count in range(1, 6):
        h, p = unit(torch.randn(4)), torch.randn(5).softmax(dim=0)
        banks.write(torch.tensor([7]), h[None], p[None])
        features, predictions = 0.9 * features + 0.1 * h, 0.9 * predictions + 0.1 * p
        torch.testing.assert_close(
            banks.directions[1] * banks.lengths[1], features / (1 - 0.9**count)
        )
        torch.testing.assert_close(banks.predictions[1], predictions / (1 - 0.9**count))


def test_neighbourhood_is_the_mean_of_the_nearest_other_images():
    ids, features, predictions = torch.arange(0, 20, 2), unit(torch.randn(10, 4)), torch.rand(10, 5)
    banks = Banks(ids, 4, 5, momentum=0.99, world=World())
    banks.write(ids, features, predictions)
    order = (features @ features.T).argsort(dim=1, descending=True)[:, 1:]
    for k in (3, 12):  # 12 is more than there are
        actual = banks.mean_prediction(banks.nearest(features, ids, k))
        torch.testing.assert_close(actual, predictions[order[:, :k]].mean(dim=1))


@pytest.mark.parametrize(("per_class", "momentum"), [(0.0, 0), (1.0, 0), (12.8, 1 - 8 / 64)])
def test_running_mean_spans_a_number_of_images_a_class(per_class, momentum):
    memory = Memory(Objective(mean_images_per_class=per_class), 5, CPU, queue=None, banks=None)
    lookup = memory.lookup(Outputs(*torch.randn(5, 2, 8, 5)), torch.arange(8), torch.ones(8))
    torch.testing.assert_close(
        lookup.running_mean, momentum / 5 + (1 - momentum) * lookup.batch_mean
    )


@pytest.mark.parametrize(
    ("images", "unevenness", "chance", "power"),
    [
        ([300, 100], 0.2, 0.2, 0),
        ([300, 100], 0.3, 0.2, 0.45),
        ([300, 100], 2.0, 0.2, 0.9),
        ([300, 100], 0.0, 0.0, 0.9),
        ([9, 3], 2.0, 0.2, 0.5),
    ],
)
def test_the_prior_follows_sizes_as_far_as_they_are_uneven(images, unevenness, chance, power):
    settings = Objective(prior_power=0.9, chance_unevenness=chance)
    memory, restored = (Memory(settings, 2, CPU, queue=None, banks=None) for _ in range(2))
    memory.expect(Sizes(torch.tensor(images, dtype=torch.float32), 1, unevenness))
    odds = ((images[0] + 1) / (images[1] + 1)) ** power
    assert odds_of(memory.prior) == pytest.approx(odds, rel=1e-5)

    restored.load_shared_state(memory.shared_state())
    restored.prior.follow(torch.tensor([7.0, 0.0]))
    assert odds_of(restored.prior) == pytest.approx(8**power, rel=1e-5)


@pytest.mark.parametrize(
    ("sizes", "topped_up"), [([170, 30, 0], [170, 30, 0]), ([190, 10, 0], [190, 15, 5])]
)
def test_new_clusters_keep_a_reserve_between_them(sizes, topped_up):
    settings = Objective(prior_power=0.5, new_reserve=0.4)
    memory, restored = (Memory(settings, 3, CPU, queue=None, banks=None) for _ in range(2))
    memory.expect(Sizes(torch.tensor([150.0, 25, 25]), 1, 1.0))
    restored.load_shared_state(memory.shared_state())
    restored.prior.follow(torch.tensor(sizes, dtype=torch.float32))
    expected = (torch.tensor(topped_up) + 1).sqrt()
    torch.testing.assert_close(restored.prior.shares, expected / expected.sum())


def odds_of(prior):
    return float(prior.shares[0] / prior.shares[1])


def test_an_anchored_prior_does_not_drift_to_even():
    sizes = torch.tensor([900.0, 80.0, 20.0])
    shares = {}
    for anchored in (True, False):
        objective = Objective(anchored_prior=anchored, prior_power=0.9)
        memory = Memory(objective, 3, CPU, queue=None, banks=None)
        memory.anchor(sizes) if anchored else memory.expect(Sizes(sizes, 3, 1.0))
        for _ in range(30):  # epochs, in each of which the clusters do as the prior asks
            memory.prior.follow(1000 * memory.prior.shares)
        shares[anchored] = float(memory.prior.shares[0])
    assert shares[True] == pytest.approx(0.9, abs=1e-3) and shares[False] < 0.4


def test_no_search_returns_a_frame_of_the_same_burst():
    groups = torch.arange(24) // 4 * 4
    vectors = torch.nn.functional.normalize(torch.eye(24)[groups] + 0.1, dim=-1)
    ids, both = torch.arange(24), vectors.expand(2, -1, -1)
    objective = Objective(queue_rows=24, queue_warmup_rows=24, neighbours=2, expanded_neighbours=2)
    banks = Banks(ids, 24, 24, momentum=0.9, world=World(), groups=groups)
    memory = Memory(objective, 24, CPU, queue=Queue(24, 24, CPU), banks=banks, groups=groups)
    outputs = Outputs(both, 10 * both, both, both, both)
    memory.update(memory.lookup(outputs, ids, torch.ones(24)), outputs, ids, slice(None))

    found = memory.lookup(outputs, ids, torch.ones(24))
    assert (found.queue_neighbours[0].argmax(dim=-1) != groups[:, None]).all()
    assert found.neighbourhood[0, ids, groups].max() < 1e-3
