import numpy as np

from newkind.features.vectors import unit
from newkind.words.naming import Namer, Verdict, judge, with_old_classes
from newkind.words.ranking import Ranker, best_first

NAMES = ["owl", "hawk", "kite", "crow", "car", "bus", "van", "tram", "cart", "deer"]
WORKS = Verdict(classes=10, right=8, typical_score=0.11)


def suggested(verdict=WORKS, **scores):
    """Each name is an axis, so a centre is its scores. Deer is an old class that is not listed."""
    centre = np.array([scores.get(name, 0.03) for name in NAMES])
    return Namer(NAMES, np.eye(len(NAMES)), len(NAMES) - 1, verdict).suggest(centre)


def test_up_to_three_names_near_the_best_are_suggested():
    assert suggested(hawk=0.14, owl=0.10) == ["hawk"]
    assert suggested(owl=0.121, hawk=0.124, kite=0.122, crow=0.12) == ["hawk", "kite", "owl"]


def test_nothing_is_suggested_for_a_poor_fit_a_tie_or_an_old_class():
    assert suggested(owl=0.07) == []
    assert suggested(**dict.fromkeys(NAMES, 0.13) | {"owl": 0.135}) == []
    assert suggested(owl=0.11, deer=0.15) == []
    assert suggested(Verdict(classes=10, right=2, typical_score=0.11), owl=0.14) == []


def test_words_work_only_if_the_old_classes_choose_their_names_clearly():
    names, own = np.eye(5), np.arange(5)
    assert judge(0.05 + 0.06 * names, names, own).works
    assert not judge(0.135 + 0.004 * names, names, own).works  # as with blood cells
    assert not judge(0.05 + 0.06 * names[[0] * 5], names, own).works
    assert judge(np.zeros(0), names, own[:0]).works


def test_an_old_class_is_the_listed_name_with_the_same_words():
    added, old = with_old_classes(["owl", "Red deer"], ["fox", "red_deer"])
    assert (added, old.tolist()) == (["fox"], [2, 1])


def test_a_look_alike_from_an_old_class_ranks_below_a_match_and_above_the_unrelated():
    text, rival, _ = np.eye(3)
    images = unit(np.array([[0.11, 0.125, 1], [0.10, 0.08, 1], [0.02, 0.03, 1]]))
    ranker = Ranker(images, rival[None])
    assert best_first(np.arange(3), ranker.scores(text[None])[0]).tolist() == [1, 0, 2]
