import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from newkind.core.card import Calibration, ModelCard
from newkind.core.errors import UserError
from newkind.serving.loop import promotion
from tests.serving.models import picture
from tests.serving.servers import command, eventually, on_thread


def id_of(folder):
    return ModelCard.load(folder).id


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
    (model / "model.onnx").write_bytes(b"cut")
    with pytest.raises(UserError, match="checksum"):
        promotion.promote(model, live)
    assert len(promotion.History.load(live).events) == 1


def test_a_damaged_model_can_be_rolled_back(colour_run, other_colour_run, tmp_path):
    for run in (colour_run, other_colour_run):
        promotion.promote(run, live := tmp_path / "live")
    (live / "model.json").write_text("{")
    assert promotion.roll_back(live).model == id_of(live) == id_of(colour_run)
