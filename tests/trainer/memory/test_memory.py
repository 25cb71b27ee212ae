import pytest
import torch

from newkind.trainer.config.objective import Objective
from newkind.trainer.memory.banks import Banks
from newkind.trainer.memory.memory import Memory
from newkind.trainer.memory.queue import FeatureQueue
from newkind.trainer.model.network import Outputs, unit
from newkind.trainer.runtime.distributed import World

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("most_paired", [0, 4096])
@pytest.mark.parametrize("resumed", [False, True])
def test_queue_keeps_the_latest_rows_and_never_returns_the_own_image(
    most_paired, resumed, monkeypatch
):
    monkeypatch.setattr("newkind.trainer.memory.queue.MOST_PAIRED_ROWS", most_paired)
    queue, written = FeatureQueue(20, 4, CPU), []
    for _ in range(5):
        ids, vectors = torch.randperm(9)[:6], unit(torch.randn(6, 4))
        queue.write(ids, vectors)
        written += zip(ids.tolist(), vectors, strict=True)
    if resumed:
        before, queue = queue, FeatureQueue(20, 4, CPU)
        queue.load(before.ids, before.vectors, before.written)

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


def test_plain_momentum_keeps_most_of_the_fill():
    ids, first, second = torch.tensor([7]), torch.tensor([[1.0, 0]]), torch.tensor([[0, 1.0]])
    banks = Banks(ids, 2, 2, momentum=0.99, world=World(), plain_momentum=True)
    banks.fill(ids, first, first)
    banks.write(ids, second, second)
    assert banks.predictions[0].tolist() == pytest.approx([0.99, 0.01])
    assert (banks.directions * banks.lengths)[0].tolist() == pytest.approx([0.99, 0.01])


def test_banks_hold_the_bias_corrected_average_and_none_of_the_fill():
    banks = Banks(torch.tensor([3, 7]), 4, 5, momentum=0.9, world=World())
    banks.fill(banks.ids, unit(torch.randn(2, 4)), torch.rand(2, 5))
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


def test_the_prior_is_even_until_it_is_set_and_then_survives_a_resume():
    memory, restored = (Memory(Objective(), 3, CPU, queue=None, banks=None) for _ in range(2))
    assert memory.prior.tolist() == pytest.approx([1 / 3] * 3)
    memory.set_prior(torch.tensor([900.0, 100.0, 0.0]))
    restored.load_shared_state(memory.shared_state())
    assert restored.prior.tolist() == pytest.approx([0.9, 0.1, 0], abs=1e-3)
    assert restored.prior.log().isfinite().all()


def test_no_search_returns_a_frame_of_the_same_burst():
    groups = torch.arange(24) // 4 * 4
    vectors = torch.nn.functional.normalize(torch.eye(24)[groups] + 0.1, dim=-1)
    ids, both = torch.arange(24), vectors.expand(2, -1, -1)
    objective = Objective(queue_rows=24, queue_warmup_rows=24, neighbours=2, expanded_neighbours=2)
    banks = Banks(ids, 24, 24, momentum=0.9, world=World(), groups=groups)
    memory = Memory(objective, 24, CPU, queue=FeatureQueue(24, 24, CPU), banks=banks, groups=groups)
    outputs = Outputs(both, 10 * both, both, both, both)
    memory.update(memory.lookup(outputs, ids, torch.ones(24)), outputs, ids, slice(None))

    found = memory.lookup(outputs, ids, torch.ones(24))
    assert (found.queue_neighbours[0].argmax(dim=-1) != groups[:, None]).all()
    assert found.neighbourhood[0, ids, groups].max() < 1e-3
