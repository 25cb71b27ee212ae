"""From a decision to a running service's answer, on a run that the first release wrote."""

from pathlib import Path

import pytest

from tests.released.conftest import release  # noqa: F401
from tests.review.apps import Script
from tests.runs.synthetic import read_csv
from tests.serving.servers import eventually, on_thread


@pytest.mark.slow
def test_a_running_service_answers_with_a_class_made_in_review(release):  # noqa: F811
    run = release / "named"
    before = {row["path"]: row["label"] for row in read_csv(run / "assignments.csv")}
    app = Script.in_process(run)
    assert {path: row["label"] for path, row in app.rows().items()} == before
    assert not app.get("state")["edited"]
    *decided, undecided = (path for path, label in before.items() if label.startswith("new-"))
    named = next(path for path, label in before.items() if label == "first")

    with on_thread(run) as (client, _):

        def answer(path):
            reply = client.predict(Path("pictures/unlabelled", path).read_bytes())
            return reply.json()["predictions"][0]["label"]

        assert answer(undecided) == before[undecided]
        app.decide(decided[:3], "owl")
        app.post("publish")
        eventually(lambda: answer(undecided) == "owl")
        assert answer(named) == "first"
