"""Each term against a slow loop over its equation, in value and in gradient."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from newkind.trainer.config.objective import RECIPES, Objective, with_recipe
from newkind.trainer.model.network import Outputs
from newkind.trainer.objective import amend, degcd, simgcd, terms
from newkind.trainer.objective.lookup import Lookup, QueueNeighbours

B, K, D, N = 7, 5, 6, 2
VIEWS = list(itertools.product(range(2), range(B)))
LABELS = {"mixed": [0, 1, 0, -1, -1, 2, -1], "none": [-1] * B, "all": [0, 0, 1, 1, 2, 2, 3]}


def make_step(labels, progress=0.05, recipe="degcd-amend"):
    torch.manual_seed(0)

    def leaf(*shape):
        return F.normalize(torch.randn(*shape, dtype=torch.float64), dim=-1).requires_grad_()

    outputs = Outputs(leaf(2, B, D), leaf(2, B, K), leaf(2, B, D), leaf(2, B, D), leaf(2, B, K))
    batch_mean = simgcd.mean_prediction(outputs.cosines, torch.ones(B).double(), temp=0.1)
    lookup = Lookup(
        batch_mean,
        batch_mean.detach(),
        torch.full((K,), 1 / K, dtype=torch.float64),
        QueueNeighbours(leaf(2, B, N, D).detach(), leaf(2, B, 5 * N, D).detach()),
        torch.randn(2, B, K, dtype=torch.float64).softmax(dim=-1),
        torch.tensor([4, 4, 9, 0, 9, 4, 1]),
    )
    settings = Objective(**with_recipe({"recipe": recipe, "neighbour_temperature": 0.2}))
    schedule = terms.schedule(settings, seed=0, step=5, progress=progress)
    return terms.LossInputs(outputs, torch.tensor(labels), leaf(K, D), lookup, settings, schedule)


def softmax(scores, temp):
    return (scores / temp).exp() / (scores / temp).exp().sum()


def mean(values):
    return sum(values) / len(values) if values else torch.zeros((), dtype=torch.float64)


def info_nce(vectors, temp):
    def loss(v, i):
        scores = {o: (vectors[v, i] @ vectors[o] / temp).exp() for o in vectors if o != (v, i)}
        return -(scores[1 - v, i] / sum(scores.values())).log()

    return mean([loss(v, i) for v, i in vectors])


def distillation(step):
    teacher_temp = 0.04 + 0.03 * (1 + math.cos(math.pi * step.schedule.ramp / 0.15)) / 2
    c = step.outputs.cosines
    return mean(
        [
            -softmax(c[1 - v, i].detach(), teacher_temp) @ softmax(c[v, i], 0.1).log()
            for v, i in VIEWS
        ]
    )


def entropy(step):
    average = mean([softmax(step.outputs.cosines[view], 0.1) for view in VIEWS])
    return sum(p * p.log() for p in average)


def cross_entropy(step):
    c, y = step.outputs.cosines, step.labels
    return mean([-softmax(c[v, i], 0.1)[y[i]].log() for v, i in VIEWS if y[i] >= 0])


def contrastive(step):
    return info_nce({view: step.outputs.projections[view] for view in VIEWS}, 1.0)


def supervised_contrastive(step):
    return sup_con(step.outputs.projections, step.labels, 0.07)


def cluster_contrastive(step):
    return sup_con(step.outputs.projections, step.lookup.clusters, 0.12)


def sup_con(z, y, temp):
    known, losses = [view for view in VIEWS if y[view[1]] >= 0], []
    for anchor in known:
        scores = {other: (z[anchor] @ z[other] / temp).exp() for other in known if other != anchor}
        same = [other for other in scores if y[other[1]] == y[anchor[1]]]
        losses.append(mean([-(scores[other] / sum(scores.values())).log() for other in same]))
    return mean(losses)


def neighbour(step):
    z, (near, expanded), losses = step.outputs.projections, step.lookup.queue_neighbours, []
    for v, i in VIEWS:
        mates = sorted((z[v, i] @ z[other] for other in VIEWS if other[1] != i), reverse=True)
        negatives = sum((similarity / 0.2).exp() for similarity in mates[N:])
        for weight, rows in ((1, [z[1 - v, i], *near[v, i]]), (0.1, expanded[v, i])):
            scores = [(z[v, i] @ row / 0.2).exp() for row in rows]
            losses.append(weight * mean([-(s / (s + negatives)).log() for s in scores]))
    return sum(losses) / len(VIEWS)


def margin(step):
    pairs = list(itertools.combinations(step.prototypes, 2))
    d_mean = mean([(a - b).square().sum() for a, b in pairs])
    return sum(-(a - b).square().sum() + d_mean + a @ b for a, b in pairs) / K


def semantic_calibration(step):
    p = {view: softmax(step.outputs.cosines[view], 0.1) for view in VIEWS}
    q = step.lookup.neighbourhood
    a, b = (q, p) if step.objective.forward_calibration else (p, q)
    return mean([a[view] @ (a[view] / b[view]).log() for view in VIEWS])


def debiased_contrastive(step):
    alpha = degcd.mixing_factor(beta=0.5, seed=0, step=5)
    assert 0 < alpha < 1
    ours, debiased = step.outputs.cosines, step.outputs.debiased_cosines
    logits = {v: alpha * ours[v] + (1 - alpha) * debiased[v] for v in VIEWS}
    if step.objective.contrast_on_logits:
        return info_nce(logits, 0.1)
    p = {v: softmax(logits[v], 0.1) for v in VIEWS}
    columns = {
        (v, k): torch.stack([p[v, i][k] for i in range(B)]) for v in (0, 1) for k in range(K)
    }
    return info_nce({key: column / column.norm() for key, column in columns.items()}, 0.1)


def alignment(step):
    d, y, losses = step.outputs.debiased_cosines, step.labels, []
    if not step.objective.align_to_labels:
        y = torch.full_like(y, -1)
    for v, i in VIEWS:
        other = softmax(d[1 - v, i], 0.1)
        if y[i] >= 0 or other.max() >= 0.95:
            losses.append(-softmax(d[v, i], 0.1)[y[i] if y[i] >= 0 else other.argmax()].log())
    assert (y >= 0).all() or 2 * (y >= 0).sum() < len(losses) < len(VIEWS)  # both cases occur
    return sum(losses) / len(VIEWS)


def gradients(value, step):
    leaves = [*step.outputs, step.prototypes]
    value = value + sum(0 * leaf.sum() for leaf in leaves)
    return torch.autograd.grad(value, leaves)


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("name", terms.TERMS)
def test_term_equals_its_slow_loop(name, labels):
    step = make_step(LABELS[labels])
    actual, expected = terms.TERMS[name].loss(step), globals()[name](step)
    torch.testing.assert_close(actual, expected, atol=1e-9, rtol=1e-9)
    torch.testing.assert_close(
        gradients(actual, step), gradients(expected, step), atol=1e-8, rtol=1e-8
    )


@pytest.mark.parametrize(
    ("name", "switch"),
    [
        ("semantic_calibration", {"forward_calibration": False}),
        ("debiased_contrastive", {"contrast_on_logits": True}),
        ("alignment", {"align_to_labels": False}),
    ],
)
def test_a_switch_gives_the_equation_as_printed(name, switch):
    ours = make_step(LABELS["mixed"])
    printed = dataclasses.replace(ours, objective=ours.objective.model_copy(update=switch))
    loss = terms.TERMS[name].loss
    actual, expected = loss(printed), globals()[name](printed)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(gradients(actual, printed), gradients(expected, printed))
    assert not torch.isclose(loss(printed), loss(ours))


def test_without_the_ramp_the_first_step_has_full_weight():
    assert terms.schedule(Objective(ramp=False), seed=0, step=0, progress=0).ramp == 1
    assert terms.schedule(Objective(), seed=0, step=0, progress=0).ramp == 0


def test_the_margin_as_printed_has_five_times_the_gradient():
    weights = torch.randn(K, D, dtype=torch.float64, requires_grad=True)
    prototypes = F.normalize(weights, dim=-1)
    pairs = list(itertools.combinations(prototypes, 2))
    d_mean = mean([-(a - b).square().sum() for a, b in pairs])
    printed = sum(-(a - b).square().sum() + d_mean + a @ b for a, b in pairs) / K
    [expected] = torch.autograd.grad(printed, weights, retain_graph=True)
    [actual] = torch.autograd.grad(5 * amend.adaptive_margin(prototypes), weights)
    torch.testing.assert_close(actual, expected)


def test_full_entropy_term_weighs_images_and_uses_the_running_mean():
    step = make_step(LABELS["mixed"])
    weights, running, prior = torch.rand(B).double(), *torch.rand(2, K).double().softmax(dim=-1)
    batch_mean = simgcd.mean_prediction(step.outputs.cosines, weights, temp=0.1)
    actual = simgcd.negative_entropy(batch_mean, running, prior)
    slow = sum(weights[i] * softmax(step.outputs.cosines[v, i], 0.1) for v, i in VIEWS)
    expected = slow / (2 * weights.sum()) @ (running / (K * prior)).log()
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(gradients(actual, step), gradients(expected, step))


def test_total_is_the_papers_sum_with_degcd_ramped():
    step = make_step(LABELS["mixed"], progress=0.1)
    expected = (
        0.65 * (distillation(step) + 2 * entropy(step) + neighbour(step))
        + 0.35 * (cross_entropy(step) + supervised_contrastive(step))
        + margin(step)
        + 0.1 * (0.2 * semantic_calibration(step) + 0.35 * debiased_contrastive(step))
        + 0.1 * 0.2 * alignment(step)
    )
    torch.testing.assert_close(terms.evaluate(step)["loss"], expected)


def test_neighbour_term_is_info_nce_while_the_queue_fills():
    step = make_step(LABELS["mixed"])
    step = dataclasses.replace(step, lookup=dataclasses.replace(step.lookup, queue_neighbours=None))
    torch.testing.assert_close(terms.TERMS["neighbour"].loss(step), contrastive(step))


def test_the_mixing_factor_is_gamma_and_clamped_a_third_of_the_time():
    def draws(objective):
        schedules = [terms.schedule(objective, seed=0, step=s, progress=0) for s in range(2000)]
        return np.array([schedule.mixing for schedule in schedules])

    printed = draws(Objective(clamp_mixing=False))
    assert printed.mean() == pytest.approx(1, abs=0.1)
    assert (printed > 1).mean() == pytest.approx(0.317, abs=0.03)
    assert np.array_equal(draws(Objective()), printed.clip(0, 1))


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipes_weigh_known_terms_only(recipe):
    assert set(RECIPES[recipe]["weights"]) <= set(terms.TERMS)
