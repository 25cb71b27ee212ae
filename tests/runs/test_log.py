import sqlite3
import threading

import pytest

from newkind.runs.decisions import Decision, Step
from newkind.runs.folder import CannotWrite
from newkind.runs.log.store import DecisionLog
from newkind.runs.run import Conflict, Run
from tests.runs.projects import decide, reject, rename
from tests.runs.synthetic import small_run

A, B, C = "00001.png", "00002.png", "00003.png"


@pytest.fixture
def run(tmp_path):
    small_run(tmp_path)
    return Run(tmp_path)


def decided(run):
    """As a new process reads it, which must be what this one has in memory."""
    standing = Run(run.folder).state.standing
    assert standing == run.state.standing
    return {decision.path: decision.label for decision in standing.decisions}


def rejected(run):
    return [(rejection.path, rejection.label) for rejection in run.state.standing.rejections]


def test_an_early_merge_is_reverted_and_later_work_stays(run):
    decide(run, [A], "new-002")
    rename(run, "new-009", "owl")
    merge = rename(run, "new-002", "owl")
    assert run.state.classes[run.state.index["owl"]].id == 9
    decide(run, [B], "owl")
    rename(run, "owl", "bird")
    assert decided(run) == {A: "bird", B: "bird"}

    reverting = run.revert(merge.step)
    assert decided(run) == {A: "new-002", B: "bird"}
    assert [entry.id for entry in run.history() if entry.reverted] == [merge.step]
    with pytest.raises(Conflict):
        run.revert(merge.step)
    run.revert(reverting.step)
    assert decided(run) == {A: "bird", B: "bird"}
    run.undo()
    assert decided(run) == {A: "new-002", B: "bird"}


def test_a_class_outlives_the_step_that_made_it_while_it_has_decisions(run):
    made = decide(run, [A], "owl")
    id = made.after.classes[made.after.index["owl"]].id
    decide(run, [B], "owl")
    run.revert(made.step)
    assert decided(run) == {B: "owl"} and run.state.names[id] == "owl"


def test_a_dissolved_class_comes_back_with_its_decisions(run):
    decide(run, [A], "new-005")
    dissolving = rename(run, "new-005", None)
    decide(run, [B], "cat")
    assert decided(run) == {B: "cat"}
    run.revert(dissolving.step)
    assert decided(run) == {A: "new-005", B: "cat"}


def test_rejections_and_different_pairs_follow_a_rename(run):
    reject(run, A, "new-002")
    run.take(lambda _: Step("Apart", different=[("new-002", "new-005")]))
    rename(run, "new-002", "owl")
    assert rejected(run) == [(A, "owl")]
    assert run.state.standing.different == {frozenset(["owl", "new-005"])}


def test_the_later_word_on_an_item_and_a_class_stands(run):
    reject(run, A, "cat")
    reject(run, A, "dog")
    decide(run, [A], "dog")
    assert (decided(run), rejected(run)) == ({A: "dog"}, [(A, "cat")])
    reject(run, A, "dog")
    assert (decided(run), rejected(run)) == ({}, [(A, "cat"), (A, "dog")])
    decide(run, [A], None)
    assert (decided(run), rejected(run)) == ({}, [])


def test_a_rejection_alone_needs_publishing(run):
    decide(run, [A], "cat")
    run.publish()
    reject(run, B, "dog")
    assert not run.is_published
    run.undo()
    assert run.is_published


def test_a_spot_checked_item_counts_once(tmp_path):
    log = DecisionLog(tmp_path, "run")
    for guess in ("dog", "cat"):
        log.add(Step("Check", [Decision(1, 1, A, "cat", guess=guess)]))
    assert log.standing().sample == [False]


def test_setting_a_test_set_aside_leaves_undo_and_redo_alone(run):
    decide(run, [A], "cat")
    decide(run, [B], "cat")
    run.undo()
    run.set_aside([5])
    run.redo()
    run.undo()
    run.undo()
    assert decided(run) == {} and len(run.state.standing.set_aside) == 1


def test_each_client_is_told_its_own_step(run):
    replies = {}

    def client(number):
        own = Run(run.folder)
        for turn in range(4):
            summary = f"{number}.{turn}"
            replies[summary] = own.take(lambda _, summary=summary: Step(summary)).step

    threads = [threading.Thread(target=client, args=[number]) for number in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert replies == {entry.summary: entry.id for entry in run.history()} and len(replies) == 12


def test_a_first_decision_on_a_full_disk_says_so_and_can_be_made_again(run, monkeypatch):
    connect = sqlite3.connect

    def with_no_room(*arguments, **options):
        db = connect(*arguments, **options)
        db.execute("PRAGMA max_page_count = 2")
        return db

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", with_no_room)
        with pytest.raises(CannotWrite, match="disk is full"):
            decide(run, [A], "cat")
    assert decided(run) == {}
    decide(run, [C], "cat")
    assert decided(run) == {C: "cat"}
