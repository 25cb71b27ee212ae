import numpy as np
import pytest

from newkind.core.answers import decide
from newkind.core.card import Cluster, ModelCard
from newkind.core.familiarity import Novelty
from newkind.features.unknown import fit_novelty_detector
from newkind.features.vectors import group_means, unit
from tests.core.test_answers import card_of

CENTRES = np.eye(4, 32)
SPREADS = np.array([0.03, 0.06, 0.12, 0.06])


def draw(classes, seed, frames=1):
    random = np.random.default_rng(seed)
    objects = CENTRES[classes] + random.normal(size=(len(classes), 32)) * SPREADS[classes, None]
    points = objects.repeat(frames, axis=0) + random.normal(0, 0.002, (len(classes) * frames, 32))
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("frames", [1, 6])
def test_the_bar_holds_for_fresh_images_and_catches_another_class(frames, tmp_path):
    groups = np.arange(900).repeat(frames)
    clusters = groups % 3
    labels = np.where((groups < 90) & (clusters < 2), clusters, -1)  # the third is a new cluster
    points = draw(np.arange(900) % 3, 0, frames)
    detector = fit_novelty_detector(points, labels, clusters, groups)
    card_of("a", novelty=Novelty.of(detector, {})).save(tmp_path)
    card = ModelCard.load(tmp_path)
    assert card.model_dump()["format_version"] == 3

    fresh, strange = (
        decide(card, embeddings, np.zeros((len(embeddings), 1)))
        for embeddings in (draw(np.arange(3000) % 3, 1), draw(np.full(100, 3), 2))
    )
    assert 0.03 < np.mean([answer.unfamiliar for answer in fresh]) < 0.08
    assert np.mean([answer.unfamiliar for answer in strange]) > 0.95
    assert np.median([answer.confidence for answer in fresh]) > 0.9
    assert np.median([answer.confidence for answer in strange]) < 0.5


def test_a_clean_pile_is_trusted_although_whitening_has_drawn_its_labelled_images_together():
    clusters = np.arange(900) % 3
    labels = np.where(np.arange(900) < 60, clusters, -1)
    points = draw(clusters, 0)
    points[:60] = unit(points[:60] + group_means(points[:60], clusters[:60]))
    detector = fit_novelty_detector(points, labels, clusters, np.arange(900))
    assert np.quantile(detector.chance_known(detector.familiarity(points[60:])), 0.1) > 0.85


def test_a_doubtful_cluster_lowers_confidence_until_a_person_names_it():
    clusters = np.arange(300) % 3
    points = draw(clusters, 0)
    novelty = Novelty.of(
        fit_novelty_detector(points, np.full(300, -1), clusters, np.arange(300)), {10: 0.7}
    )
    unnamed = card_of("new-010", novelty=novelty)
    named = unnamed.model_copy(update={"clusters": (Cluster(id=10, label="owl", status="new"),)})
    [[doubted], [trusted]] = (
        decide(card, points[:1], np.zeros((1, 1))) for card in (unnamed, named)
    )
    assert doubted.confidence == pytest.approx(0.7 * trusted.confidence)


def test_unnamed_clusters_that_were_merged_are_doubted_as_one():
    detector = fit_novelty_detector(
        draw(np.arange(300) % 3, 0), np.full(300, -1), np.arange(300) % 3, np.arange(300)
    )
    card = card_of("new-010", "new-010", novelty=Novelty.of(detector, {10: 0.7, 11: 0.9}))
    assert card.chance_real(card.clusters).tolist() == [0.7, 0.7]
