import pandas as pd
import pytest

import newkind
from newkind.runs.run import Run
from tests.runs.synthetic import read_csv

BLUE = "blue/0/0 é.png"


def labels(run):
    table = newkind.read_results(run)
    return dict(zip(table["path"], table["label"], strict=True))


def test_a_script_names_merges_undoes_and_publishes(run):
    review = newkind.Review(run)
    review.rename("new-002", "sky")
    review.rename("new-005", "sky")
    assert labels(run)["yellow/0/0 é.png"] == "sky"
    review.undo()
    review.dissolve("new-009")
    assert {"sky", "new-005"} <= set(review.classes) and "new-009" not in labels(run).values()
    assert review.publish() == Run(run).card.id
    assert {row["path"]: row["label"] for row in read_csv(run / "assignments.csv")} == labels(run)


def test_what_is_answered_is_not_asked_again_and_a_rejection_moves_the_item(run):
    review = newkind.Review(run)
    review.reject({BLUE: "new-002"})
    assert labels(run)[BLUE] != "new-002"
    questions = review.next(10)
    assert len(questions) == 10
    assert [question.label for question in questions] == [labels(run)[q.path] for q in questions]
    review.decide(pd.Series({question.path: question.label for question in questions}))
    assert not {q.path for q in questions} & {q.path for q in review.next(10)}


@pytest.mark.parametrize(
    ("decisions", "message"),
    [
        ({"gone.png": "cat"}, "no image 'gone.png'"),
        ({BLUE: float("nan")}, "Give a text"),
        ([BLUE], "Give a dict"),
        ({BLUE: "cat", f"./{BLUE}": "sky"}, "Keep one"),
    ],
)
def test_a_mistake_is_named_and_saves_nothing(run, decisions, message):
    with pytest.raises(newkind.UserError, match=message):
        newkind.Review(run).decide(decisions)
    assert not Run(run).history()
