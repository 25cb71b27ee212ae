import csv

import numpy as np
import pytest

from newkind.features.candidates import rank_candidates
from newkind.runs import candidates
from newkind.runs.candidates import find_candidates, read_candidates
from newkind.runs.results import Results
from tests.features.samples import bursts, few_labels


def test_each_rare_class_comes_before_any_old_one_and_before_its_own_second():
    features, labels, truth = few_labels([300, 200, 100, 40, 12, 10], old=3)
    found = rank_candidates(features, labels, np.arange(len(labels)))
    assert sorted(tuple(set(truth[rows])) for rows in found[:3]) == [(3,), (4,), (5,)]
    every = np.concatenate(found)
    assert len(set(every)) == len(every) and (labels[every] < 0).all()


@pytest.mark.parametrize(("frames", "rare", "together"), [(10, 1, 1), (3, 4, 2)])
def test_whole_bursts_make_a_candidate_and_a_long_one_may_stand_alone(frames, rare, together):
    pile = few_labels([40, 40, rare], old=2, each=8)
    features, labels, truth, groups = bursts(*pile, frames=frames)
    found = rank_candidates(features, labels, groups)
    assert set(truth[found[0]]) == {2}
    assert {(len(rows), len(set(groups[rows]))) for rows in found} == {
        (frames * together, together)
    }


def test_a_tiny_pile_has_none_and_no_label_is_needed():
    features, labels, _ = few_labels([12, 16], old=2)
    assert rank_candidates(features, labels, np.arange(28)) == []
    assert len(rank_candidates(features, np.full(28, -1), np.arange(28))) >= 2


@pytest.mark.slow
def test_the_file_holds_what_was_found(finished_run):
    results = Results(finished_run)
    with (finished_run / "candidates.csv").open(encoding="utf-8-sig") as file:
        header, first, *_ = csv.reader(file)
    assert header == ["candidate", "path"] and first[0] == "1"
    found, read = find_candidates(results), read_candidates(results)
    assert [sorted(rows) for rows in read] == [sorted(rows) for rows in found] != []


@pytest.mark.slow
def test_a_large_run_is_searched_in_a_sample(finished_run, monkeypatch):
    monkeypatch.setattr(candidates, "SAMPLE_IMAGES", 20)
    assert 0 < sum(map(len, find_candidates(Results(finished_run)))) <= 24
