"""`newkind serve` as an operator runs it: real processes, signals and sockets."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import psutil
import pytest

from newkind.core.card import ModelCard
from newkind.core.errors import UserError
from newkind.core.model_folder import read_graph, write_model
from newkind.serving.model import load_model
from newkind.serving.process import LINES_A_MINUTE
from tests.serving.colours import picture
from tests.serving.servers import (
    BENTOML,
    NEWKIND,
    assert_bentomls_client_works,
    by_command,
    command,
    eventually,
    listening,
    rename,
    status_of,
)
from tests.tiny import free_port

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="these tests send POSIX signals"),
]

RED, BLUE = picture("red"), picture("new-002")
WORKERS = 2


@pytest.fixture(scope="module")
def served(colour_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    model = shutil.copytree(colour_run / "model", folder / "model")
    with by_command(model, folder / "log", "--workers", str(WORKERS)) as served:
        eventually(lambda: served.client.metric("workers") == WORKERS)
        yield served


def all_workers_run(served, model_id: str) -> bool:
    return served.client.metric("model_info", model=model_id) == WORKERS


def test_it_is_ready_says_what_runs_and_listens_on_one_local_port(served):
    assert [served.client.get(path).status_code for path in ("/livez", "/readyz")] == [200, 200]
    info = served.client.get("/model").json()
    assert (info["provider"], info["precision"]) == ("CPUExecutionProvider", "fp32")
    assert listening(served.process.pid) == {("127.0.0.1", served.client.port)}


def test_other_machines_are_let_in_only_with_a_token_or_its_waiver(model, monkeypatch):
    started = []
    monkeypatch.setattr(
        "newkind.serving.bentoml_adapter.serve_http", lambda *_, **o: started.append(o)
    )
    monkeypatch.setattr("newkind.serving.server.tidy_logs", lambda: None)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    serve = ("serve", model, "--host", "0.0.0.0", "--port", 0)
    for flags, message in (
        ((), "needs a token"),
        (("--token", " "), "empty"),
        (("--token", "secret", "--no-token"), "remove one"),
    ):
        with pytest.raises(UserError, match=message):
            command(*serve, *flags)
    assert not started
    command(*serve, "--no-token")
    assert started[0]["host"] == "0.0.0.0" and os.environ["NEWKIND_NO_TOKEN"] == "True"


def test_metrics_add_up_across_workers(served):
    client = served.client
    counts = {
        ("requests_total", "outcome", "ok"): 2,
        ("requests_total", "outcome", "bad_request"): 2,
        ("predictions_total", "status", "old"): 2,
        ("predictions_total", "status", "new"): 4,
        ("cluster_predictions_total", "cluster", "2"): 4,
        ("confidence_ratio_count", "status", "new"): 4,
        ("stage_duration_seconds_count", "stage", "decode"): 10,
        ("stage_duration_seconds_count", "stage", "model"): 6,
    }

    def read() -> np.ndarray:
        return np.array([client.metric(name, **{key: value}) for name, key, value in counts])

    before = read()
    for other in served.workers():  # with one of the two stopped, the rest must answer
        other.suspend()
        try:
            eventually(lambda other=other: other.status() == psutil.STATUS_STOPPED)
            client.predict(RED, BLUE, BLUE, b"junk")
            client.predict(b"junk")
        finally:
            other.resume()
    assert (read() - before).tolist() == list(counts.values())
    assert client.metric("queue_capacity") == 128 * WORKERS
    assert client.get("/made-up").status_code == 404
    assert "made-up" not in client.get("/metrics").text


def test_the_description_is_true(served, tmp_path):
    pytest.importorskip("schemathesis")
    url = f"{served.client.base_url}/openapi.json"
    options = "--max-examples 10 --seed 1 --generation-database none --workers 1"
    # Random bytes fit the schema of a file and are still no image.
    (tmp_path / "schemathesis.toml").write_text(
        "[checks]\npositive_data_acceptance.expected-statuses = [200, 422]\n"
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", url, *options.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "Tested: 8" in result.stdout, result.stdout + result.stderr


def test_bentomls_own_client_gets_answers(served, tmp_path):
    assert_bentomls_client_works(served.client, tmp_path)


def test_a_connection_without_headers_is_closed_and_junk_does_not_flood_the_log(model, tmp_path):
    with by_command(model, tmp_path / "log", NEWKIND_TIMEOUT="0.5") as served:
        for sent in (b"", b"POST /predict HTTP/1.1\r\nHo", *[b"junk\r\n\r\n"] * 30):
            with socket.create_connection(("127.0.0.1", served.client.port), 60) as connection:
                connection.sendall(sent)
                assert connection.recv(12) == (b"HTTP/1.1 400" if b"junk" in sent else b"")
        assert served.log.read_text().count("Invalid HTTP request") == LINES_A_MINUTE


def test_replies_fit_the_description(served):
    schemathesis = pytest.importorskip("schemathesis")
    schema = schemathesis.openapi.from_dict(served.client.get("/openapi.json").json())
    for reply in (served.client.predict(RED, b"junk", embedding=True), served.client.predict(RED)):
        reply.request.read()
        schema["/predict"]["POST"].validate_response(reply)


def test_swaps_under_load_fail_no_request_and_mix_no_models(served, other_colour_run):
    expected, replies, done = {}, [], threading.Event()

    def expect_current_model() -> None:
        model = load_model(served.model, device="cpu")
        embedding = model.session.run(model.card.preprocessing.prepare(RED)[None])[0][0]
        expected[model.id] = (model.card.clusters[0].label, embedding)
        eventually(lambda: all_workers_run(served, model.id))
        eventually(lambda: replies and replies[-1].json().get("model") == model.id)

    def load() -> None:
        while not done.wait(0.01):
            replies.append(served.client.predict(RED, RED, embedding=True))

    with ThreadPoolExecutor(3) as pool:
        loads = [pool.submit(load) for _ in range(3)]
        try:
            expect_current_model()
            rename(served.model, {0: "crimson"})
            expect_current_model()
            card, source = ModelCard.load(other_colour_run), other_colour_run / "model"
            write_model(served.model, card, {p: read_graph(source, card, p) for p in card.graphs})
            expect_current_model()
        finally:
            done.set()

    assert [future.exception() for future in loads] == [None] * 3
    assert {reply.status_code for reply in replies} == {200} and len(expected) == 3
    for reply in map(httpx.Response.json, replies):
        label, embedding = expected[reply["model"]]
        for answer in reply["predictions"]:
            assert answer["label"] == label
            np.testing.assert_allclose(answer["embedding"], embedding, atol=1e-5)


def test_a_killed_worker_is_replaced_even_while_the_folder_is_damaged(served):
    client, card = served.client, ModelCard.load(served.model)
    (served.model / "model.json").write_text("{")
    try:
        eventually(lambda: client.metric("model_swaps_total", outcome="refused") == WORKERS)
        answered = client.metric("predictions_total")
        (killed := served.workers()[0]).kill()
        eventually(lambda: not killed.is_running())
        assert client.predict(RED).json()["model"] == card.id
        eventually(lambda: client.metric("worker_starts_total") == WORKERS + 1)
        eventually(lambda: all_workers_run(served, card.id))
        assert client.metric("predictions_total") == answered + 1
        assert "model.json is damaged" in served.log.read_text()
    finally:
        card.save(served.model)


@pytest.mark.parametrize("stop", ["SIGTERM", "SIGKILL"])
def test_stopping_finishes_the_request_in_progress_and_leaves_no_worker(model, tmp_path, stop):
    with by_command(model, tmp_path / "log", TMPDIR=str(tmp_path)) as served:
        workers = served.workers()
        begun = served.client.begin_upload(len(RED), RED[:100])
        served.client.get("/livez")  # the one worker accepts in order, so it has the upload
        served.process.send_signal(getattr(signal, stop))
        eventually(lambda: refuses(served.client.port))
        begun.sendall(RED[100:])
        assert status_of(begun) == 200
        assert served.process.wait() == (0 if stop == "SIGTERM" else -9)
        eventually(lambda: not any(map(is_working, workers)))
        assert "Traceback" not in served.log.read_text()


def refuses(port: int) -> bool:
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) != 0


def is_working(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_failing_to_start_is_one_message_and_status_2(served, model):
    def failure(port: int) -> str:
        command = [*NEWKIND, "serve", model, "--device", "cpu", "--port", str(port)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert result.returncode == 2 and result.stderr.count("\n") == 1, result.stderr
        return result.stderr

    assert "Give another --host or --port" in failure(served.client.port)
    (model / "model.onnx").write_bytes(b"cut")
    assert "does not match its checksum" in failure(0)


def test_bentoml_serve_ends_on_a_bad_model(model, tmp_path):
    (model / "model.onnx").write_bytes(b"cut")
    command = [*BENTOML, "serve", "newkind.serving.service:Newkind", "--host", "127.0.0.1"]
    environment = os.environ | {"NEWKIND_MODEL": str(model), "BENTOML_HOME": str(tmp_path)}
    result = subprocess.run(
        [*command, "--port", str(free_port())],
        env=environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 2 and "does not match its checksum" in result.stderr
