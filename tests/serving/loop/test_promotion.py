import errno
import os
import resource
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from newkind.core.card import Calibration, ModelCard
from newkind.core.errors import UserError
from newkind.serving.loop import promotion
from newkind.serving.loop.history import PromotionLog
from newkind.serving.model import load_model
from tests.serving.colours import picture
from tests.serving.servers import command, eventually, on_thread, rename


def id_of(folder):
    return ModelCard.load(folder).id


@pytest.mark.slow
def test_promotions_and_rollbacks_fail_no_request(colour_run, other_colour_run, model, tmp_path):
    card = ModelCard.load(model)
    card.with_head(np.zeros((2, 32)), np.arange(2), card.clusters[:2], Calibration()).save(model)
    command("promote", colour_run, live := tmp_path / "live")
    replies, done = [], threading.Event()
    with on_thread(live) as (client, _), ThreadPoolExecutor() as pool:

        def load():
            while not done.wait(0.02):
                replies.append(client.predict(picture("red")))

        loading = pool.submit(load)
        try:
            for arguments, expected, label in (
                (("promote", model), model, "green"),
                (("promote", other_colour_run), other_colour_run, "red"),
                (("promote", other_colour_run), other_colour_run, "red"),
                (("rollback",), model, "green"),
                (("rollback",), colour_run, "red"),
            ):
                command(*arguments, live)
                id = id_of(expected)
                eventually(lambda id=id: replies and replies[-1].json()["model"] == id)
                assert replies[-1].json()["predictions"][0]["label"] == label
        finally:
            done.set()
        loading.result()
    assert {reply.status_code for reply in replies} == {200}
    lines = command("history", live).output.splitlines()
    assert [line.split()[3] for line in lines] == ["promote"] * 3 + ["rollback"] * 2
    with pytest.raises(UserError, match="No earlier model"):
        command("rollback", live)


def test_a_bad_model_and_a_runs_own_folder_are_refused(colour_run, model, tmp_path):
    promotion.promote(colour_run, live := tmp_path / "live")
    with pytest.raises(UserError, match="belongs to a run"):
        promotion.promote(model, colour_run)
    rename(model, {0: "crimson"})
    for file, problem in (("model.int8.onnx", "missing"), ("model.onnx", "missing")):
        (model / file).unlink()
        with pytest.raises(UserError, match=problem):
            promotion.promote(model, live)
    assert len(PromotionLog.load(live).events) == 1


def test_a_damaged_model_can_be_rolled_back(colour_run, other_colour_run, tmp_path):
    for run in (colour_run, other_colour_run):
        promotion.promote(run, live := tmp_path / "live")
    (live / "model.json").write_text("{")
    assert promotion.roll_back(live).model == id_of(live) == id_of(colour_run)
    [kept] = live.glob("history/damaged-*/model.json")
    assert kept.read_text() == "{"


@pytest.mark.parametrize("name", ["model.json", "model.onnx", "history/history.json"])
def test_a_folder_with_other_peoples_files_is_left_alone(colour_run, tmp_path, name):
    (theirs := tmp_path / name).parent.mkdir(exist_ok=True)
    theirs.write_text('{"loss": []}')
    before = set(tmp_path.rglob("*"))
    with pytest.raises(UserError, match="in the way"):
        promotion.promote(colour_run, tmp_path)
    assert set(tmp_path.rglob("*")) == before and theirs.read_text() == '{"loss": []}'


@pytest.fixture
def three_models(colour_run, other_colour_run, model):
    """In fp32 alone, for speed. The first and the last share their graph."""
    rename(model, {0: "crimson"})
    folders = []
    for number, source in enumerate((colour_run / "model", other_colour_run / "model", model)):
        folders.append(shutil.copytree(source, model.with_name(f"model-{number}")))
        card = ModelCard.load(source)
        card.model_copy(update={"graphs": {"fp32": card.graphs["fp32"]}}).save(folders[-1])
    return folders


def logged(live):
    return [(event.action, event.model) for event in PromotionLog.load(live).events]


@contextmanager
def before_each_file_operation(callback):
    busy = False

    def watched(operation):
        def call(*arguments, **options):
            nonlocal busy
            if not busy:
                busy = True
                try:
                    callback()
                finally:
                    busy = False
            return operation(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)  # a killed process loses no written data
        for name in ("replace", "link", "unlink", "mkdir", "fsync"):
            patch.setattr(os, name, watched(getattr(os, name)))
        patch.setattr(Path, "open", watched(Path.open))
        yield


def kills(live, action):
    """Each different state in which a kill during `action` could leave a copy of `live`."""
    working = shutil.copytree(live, live.with_name(f"{live.name}-done"))
    states = {}

    def look():
        files = [f for f in working.rglob("*") if f.is_file() and f.suffix != ".partial"]
        state = frozenset((file, file.stat().st_size, file.stat().st_ino) for file in files)
        if state not in states:
            states[state] = shutil.copytree(working, live.with_name(f"{live.name}-{len(states)}"))

    with before_each_file_operation(look):
        action(working)
    return [*states.values(), working]


def rolled_back_to_the_start(live):
    """The model in service now, and after each rollback. The log must agree at every step."""
    served = []
    with before_each_file_operation(lambda: None):
        while True:
            served.append(load_model(live, device="cpu").id)
            assert logged(live)[-1][1] == served[-1]
            try:
                promotion.roll_back(live)
            except UserError as error:
                assert "No earlier model" in str(error)
                return served


@pytest.mark.slow
def test_kills_at_every_file_operation_leave_a_true_log_and_the_right_way_back(
    three_models, tmp_path
):
    a, b, c = map(id_of, three_models)
    for source in three_models[:2]:
        promotion.promote(source, live := tmp_path / "live")

    outcomes = set()
    for killed in kills(live, lambda folder: promotion.promote(three_models[2], folder)):
        promoted = [a, b, c] if id_of(killed) == c else [a, b]
        assert logged(killed) == [("promote", id) for id in promoted]
        for killed_again in kills(killed, promotion.roll_back):
            left = promoted if id_of(killed_again) == promoted[-1] else promoted[:-1]
            assert len(logged(killed_again)) == len(promoted) + (left != promoted)
            assert rolled_back_to_the_start(killed_again) == left[::-1]
            outcomes.add((len(promoted), len(left)))
            shutil.rmtree(killed_again)
    assert outcomes == {(2, 2), (2, 1), (3, 3), (3, 2)}


@contextmanager
def full_disk():
    """No byte can be written to any file."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("by_an_earlier_release", [False, True])
def test_on_a_full_disk_rollbacks_work_and_a_promotion_changes_nothing(
    three_models, colour_run, tmp_path, by_an_earlier_release
):
    a, b, c = map(id_of, three_models)
    for source in three_models:
        promotion.promote(source, live := tmp_path / "live")
    if by_an_earlier_release:  # which kept no copy of the model in service
        shutil.rmtree(live / "history" / c)

    with full_disk():
        with pytest.raises(OSError) as failure:
            promotion.promote(colour_run, live)
        restored = [promotion.roll_back(live).model for _ in range(2)]
    assert failure.value.errno == errno.EFBIG
    assert restored == [b, a] and load_model(live, device="cpu").id == a

    promotion.promote(live / "history" / c, live)
    assert [model for _, model in logged(live)] == [a, b, c, b, a, c]
    assert not list(live.glob("history/.*.event"))
