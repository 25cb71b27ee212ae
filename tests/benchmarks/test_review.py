import pytest

from benchmarks import review
from newkind.core.answers import rank
from newkind.runs.run import Run
from tests.runs.synthetic import blobs, means, old_and_new, write_run


@pytest.mark.slow
def test_the_simulated_person_finds_what_training_missed(tmp_path):
    """Classes a and b are old, c and d share a cluster, and e has none."""
    features, labels, classes = blobs([160, 160, 40, 30, 20], old=2)
    prototypes = means(features, classes - (classes > 2))[:3]
    write_run(tmp_path, features, labels, prototypes, old_and_new("ab", [2]))
    truth = {f"{row:05d}.png": "abcde"[c] for row, c in enumerate(classes)}
    pile = {
        path: name for (path, name), label in zip(truth.items(), labels, strict=True) if label < 0
    }

    def predict_test(folder):
        run = Run(folder)
        best, _ = rank(run.card, features, run.results.scores(features), 1)
        return {
            path: run.card.clusters[at].label for path, at in zip(truth, best[:, 0], strict=True)
        }

    case = review.Case(tmp_path, pile, truth, predict_test, error_rate=0, seed=0)
    tools = review.class_tools(case)
    assert tools["split: mean change"] > 0
    assert tools["class tools, right answers: total change"] == pytest.approx(20)
    assert review.searched_labels(case)["20 labels a new class: test/ after, right"] == 100
    assert list(review.mistakes(case).values()) == [0, 10, 0, 10]
