"""The routes and limits, on one worker whose model a test can hold up."""

import base64
import http.client
import io
import json
import shutil
import threading
from contextlib import contextmanager
from unittest.mock import Mock

import numpy as np
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from newkind.core.card import ModelCard
from newkind.serving.api import create_app
from tests.serving.colours import COLOURS, LABELS, half_missing_jpegs, picture
from tests.serving.servers import eventually, on_thread, rename, status_of

RED, GREEN = picture("red"), picture("green")
PART = b'--b\r\nContent-Disposition: form-data; name="images"'


@pytest.fixture(scope="module")
def client(colour_run):
    with on_thread(colour_run, max_images=8, max_bytes=2_000_000) as (client, _):
        yield client


@contextmanager
def held_up(worker):
    """The model stops at its next batch until the block ends. Yields the batches' sizes."""
    session, released, sizes = worker.model.session, threading.Event(), []
    run = session.run

    def wait_and_run(pixels):
        sizes.append(len(pixels))
        released.wait()
        return run(pixels)

    session.run = wait_and_run
    try:
        yield sizes
    finally:
        released.set()


def in_base64(image: bytes) -> str:
    return base64.b64encode(image).decode()


def post_parts(client, body: bytes, content_type="multipart/form-data; boundary=b"):
    return client.post("/predict", content=body, headers={"Content-Type": content_type})


@pytest.mark.parametrize("content_type", ["image/png", "application/x-www-form-urlencoded", ""])
def test_a_raw_body_is_one_image_whatever_its_type(client, colour_run, content_type):
    reply = client.post("/predict", content=GREEN, headers={"Content-Type": content_type}).json()
    [answer] = reply["predictions"]
    assert reply["model"] == ModelCard.load(colour_run).id
    assert (answer["cluster"], answer["label"], answer["status"]) == (1, "green", "old")
    assert len(answer["alternatives"]) == 3 and "embedding" not in answer
    assert 0.95 < sum(a["confidence"] for a in (answer, *answer["alternatives"])) <= 1


def test_parts_keep_their_order_and_a_bad_one_fails_alone(client):
    good = [picture(label) for label in LABELS]
    answers = client.predict(*good[:2], RED[:-8], *good[2:]).json()["predictions"]
    assert [answer["name"] for answer in answers] == [f"{n}.jpg" for n in range(5)]
    assert answers.pop(2)["error"].startswith("the JPEG is cut off")
    assert tuple(answer["label"] for answer in answers) == LABELS


def test_options(client):
    [answer] = client.predict(RED, embedding="true", alternatives=1).json()["predictions"]
    assert np.linalg.norm(answer["embedding"]) == pytest.approx(1, abs=1e-5)
    assert len(answer["alternatives"]) == 1
    for query in ({"alternatives": -1}, {"embedding": "perhaps"}, {"embeding": "true"}):
        reply = client.predict(RED, **query)
        assert reply.status_code == 400 and next(iter(query)) in reply.json()["error"]


def test_a_colour_never_trained_on_is_unfamiliar(client):
    answers = client.predict(RED, picture((255, 255, 255))).json()["predictions"]
    assert [answer["unfamiliar"] for answer in answers] == [False, True]


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ('; filename="写真 1.jpg"'.encode(), "写真 1.jpg"),
        (b'; filename="caf\xe9.jpg"', "caf\ufffd.jpg"),
        (b"", "image"),
    ],
)
def test_a_part_is_bytes_whatever_its_name(client, header, name):
    reply = post_parts(client, PART + header + b"\r\n\r\n" + RED + b"\r\n--b--\r\n")
    assert [(a["name"], a["label"]) for a in reply.json()["predictions"]] == [(name, "red")]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", "no part named 'images'"),
        (b"--b--\r\n", "no part named 'images'"),
        (PART + b"\r\n\r\n" + RED, "cut off"),
        (PART.replace(b"images", b"file") + b"\r\n\r\nx\r\n--b--\r\n", "a part is named 'file'"),
        (b"--b\r\n\0\0\0", "malformed"),
        (PART + b"x" * 100_000, "malformed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_form_is_explained(client, body, reason):
    reply = post_parts(client, body)
    assert reply.status_code == 400 and reason in reply.json()["error"]
    assert post_parts(client, body, "multipart/form-data").status_code == 400


def test_a_path_or_a_url_is_just_not_an_image(client, tmp_path):
    (file := tmp_path / "red.jpg").write_bytes(RED)
    for text in (str(file), file.as_uri()):
        assert client.post("/predict", content=text).status_code == 422
        assert client.post("/predict", json={"images": [text]}).status_code == 422
        assert client.post("/predict", files={"images": (None, text)}).status_code == 422


def test_json_takes_base64_and_a_bad_image_fails_alone(client):
    wrapped, url = base64.encodebytes(GREEN).decode(), f"data:image/jpeg;base64,{in_base64(RED)}"
    body = {"images": [wrapped, "http://127.0.0.1/a.jpg", url], "alternatives": 0}
    green, address, red = client.post("/predict", json=body).json()["predictions"]
    assert (green["label"], red["label"], red["alternatives"]) == ("green", "red", [])
    assert "not base64" in address["error"]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b'{"images": [', 400),
        (b'{"images": []}', 400),
        (b'{"image": "AAAA"}', 400),
        (b'{"images": ["\\ud800"]}', 400),
        (b'{"images": ["AAAA"], "boxes": [null, null]}', 422),
        (b'{"images": ["AAAA"], "boxes": [[[1, 2, 3]]]}', 400),
        (b'{"images": ["AAAA"], "boxes": [[[1, 2, 3, NaN]]]}', 400),
        (b'{"images": ["AAAA"], "boxes": [[' + b"[1, 2, 3, 4]," * 8 + b"[1, 2, 3, 4]]]}", 413),
        (b'{"images": [' + b'"",' * 200_000 + b'""]}', 413),
        (b'{"images": ["AAAA"], "boxes": [[[1, 2, 3, 4]]]}', 422),
    ],
    ids=lambda value: str(value)[:60],
)
def test_bad_json_is_explained(client, body, status):
    reply = client.post("/predict", content=body)
    assert reply.status_code == status and reply.json()["error"]


@given(st.recursive(st.none() | st.floats() | st.text(max_size=5), st.lists, max_leaves=8))
@settings(max_examples=40, deadline=None, derandomize=True)
def test_no_boxes_fail_the_service(client, boxes):
    for nested in (boxes, [[boxes]]):
        body = json.dumps({"images": [in_base64(RED)], "boxes": nested})
        assert client.post("/predict", content=body).status_code in (200, 400, 422)


def test_each_box_gets_an_answer(client):
    frame = Image.new("RGB", (100, 50), COLOURS["red"])
    frame.paste(COLOURS["green"], (50, 0, 100, 50))
    frame.save(file := io.BytesIO(), "PNG")
    images = [file.getvalue(), RED, GREEN]
    boxes = [[[60, 5, 30, 30], [0, 0, 40.5, 1e300], [200, 0, 5, 5]], [], None]
    for reply in (
        client.post("/predict", json={"images": [*map(in_base64, images)], "boxes": boxes}),
        client.post(
            "/predict", files=[("images", i) for i in images], data={"boxes": json.dumps(boxes)}
        ),
    ):
        answers = reply.json()["predictions"]
        assert [answer.get("box") for answer in answers] == [*boxes[0], None]
        assert [answer.get("label") for answer in answers] == ["green", "red", None, "green"]
        assert "covers no pixel" in answers[2]["error"]
    assert client.predict(RED, boxes="[[]]").json()["predictions"] == []


def test_limits_give_413(client):
    assert status_of(client.begin_upload(2_000_001)) == 413  # before any of the body
    assert client.post("/predict", content=iter([bytes(10**6)] * 3)).status_code == 413
    assert client.predict(*[RED] * 8).status_code == 200
    assert client.predict(*[RED] * 9).status_code == 413
    assert client.predict(b"P6 50000 50000 255\n").status_code == 413
    assert client.predict(b"P6 50000 50000 255\n", RED).status_code == 200


def test_a_50_megapixel_photo_passes(client):
    Image.new("RGB", (8192, 6144), (40, 200, 60)).save(photo := io.BytesIO(), "JPEG")
    assert client.predict(photo.getvalue()).json()["predictions"][0]["label"] == "green"


def test_a_full_queue_refuses_and_what_waited_runs_as_one_batch(colour_run):
    with on_thread(colour_run, max_images=4, max_queue=4, max_batch=4) as (client, worker):
        with held_up(worker) as sizes:
            waiting = [client.begin_upload(len(RED), RED)]
            eventually(lambda: sizes)
            waiting += [client.begin_upload(len(RED), RED) for _ in range(3)]
            eventually(lambda: client.metric("stage_duration_seconds_count", stage="decode") == 4)
            refused = client.predict(RED)
            assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
            assert client.metric("queue_depth") == 4
        assert [status_of(connection) for connection in waiting] == [200] * 4
        assert sizes == [1, 3]
        assert client.metric("queue_depth") == 0
        assert client.metric("requests_total", outcome="overloaded") == 1


def test_with_several_cores_a_second_batch_does_not_wait_for_the_first(colour_run, monkeypatch):
    monkeypatch.setattr("newkind.serving.worker.cpu_count", lambda: 2)
    with on_thread(colour_run) as (client, worker):
        with held_up(worker) as sizes:
            waiting = []
            for under_way in ([1], [1, 1]):
                waiting.append(client.begin_upload(len(RED), RED))
                eventually(lambda expected=under_way: sizes == expected)
        assert [status_of(connection) for connection in waiting] == [200] * 2


def test_a_slow_model_refuses_early_what_it_could_not_answer_in_time(colour_run):
    with on_thread(colour_run) as (client, worker):
        worker._batcher.seconds_an_image = 20
        with held_up(worker) as sizes:
            first = client.begin_upload(len(RED), RED)
            eventually(lambda: sizes)
            assert client.predict(RED).status_code == 429
        assert status_of(first) == client.predict(RED).status_code == 200


def test_stalled_uploads_hold_bounded_memory_and_no_place_in_the_queue(colour_run):
    with on_thread(colour_run, max_images=1, max_queue=1, max_bytes=1000) as (client, worker):
        idle = [client.begin_upload(1000) for _ in range(20)]
        assert client.post("/predict", content=RED).status_code == 200
        nearly_done = [client.begin_upload(1000, bytes(999)) for _ in range(8)]
        eventually(lambda: worker.held_bytes == 8 * 999)
        assert client.post("/predict", content=RED).status_code == 429
        for connection in idle + nearly_done:
            connection.close()
        eventually(lambda: client.post("/predict", content=RED).status_code == 200)


def test_every_request_has_a_deadline(colour_run):
    with on_thread(colour_run, timeout=0.2) as (client, worker), held_up(worker):
        assert status_of(client.begin_upload(100, b"slow")) == 408
        late = client.predict(RED)
        assert (late.status_code, late.headers["Retry-After"]) == (503, "1")
        assert client.metric("requests_total", outcome="timeout") == 2


def test_the_images_of_a_client_that_left_are_not_run(colour_run):
    with on_thread(colour_run) as (client, worker):
        with held_up(worker) as sizes:
            first = client.begin_upload(len(RED), RED)
            eventually(lambda: sizes)
            with client.begin_upload(len(RED), RED):
                eventually(lambda: client.metric("queue_depth") == 2)
            eventually(lambda: client.metric("requests_total", outcome="abandoned") == 1)
            eventually(lambda: client.metric("queue_depth") == 1)
        assert status_of(first) == client.predict(RED).status_code == 200
        assert sizes == [1, 1]


def test_a_failing_device_gives_503_and_retires_the_worker(colour_run, monkeypatch):
    signals = []
    monkeypatch.setattr("signal.raise_signal", signals.append)
    with on_thread(colour_run) as (client, worker):
        worker.model.session.run = lambda pixels: 1 / 0
        assert client.predict(RED).status_code == 503
        assert eventually(lambda: signals)[0].name == "SIGTERM"
        assert client.metric("requests_total", outcome="error") == 1


def test_a_token_guards_answers_and_names_but_not_metrics(colour_run):
    with on_thread(colour_run, token="secret\n") as (client, _):
        for header, status in (("", 401), (b"Bearer \xe9", 401), ("bearer secret", 200)):
            headers = {"Authorization": header}
            assert client.post("/predict", content=RED, headers=headers).status_code == status
            assert client.get("/model", headers=headers).status_code == status
        assert client.metric("requests_total", outcome="unauthorized") == 2


def test_a_token_may_have_any_characters(colour_run):
    with on_thread(colour_run, token=" P@ss wörd!*'() ") as (client, _):
        headers = {"Authorization": "Bearer P@ss wörd!*'()".encode()}
        assert client.get("/model", headers=headers).status_code == 200


def test_on_loopback_other_sites_and_foreign_names_are_refused(colour_run, tmp_path):
    foreign_host = {"Host": "other.example"}
    with on_thread(colour_run, capture=str(tmp_path), capture_share=1) as (client, _):
        for headers in (foreign_host, {"Origin": "http://other.example"}):
            reply = client.post("/predict", content=RED, headers=headers)
            assert reply.status_code == 403 and reply.json()["error"]
            assert client.get("/model", headers=headers).status_code == 403
        assert client.get("/metrics", headers=foreign_host).status_code == 403
        assert client.get("/readyz", headers=foreign_host).status_code == 200
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("protection", "model_status", "metrics_status"),
    [({}, 403, 403), ({"token": "secret"}, 401, 200), ({"no_token": True}, 200, 200)],
)
def test_another_machine_needs_a_token_or_its_waiver(
    colour_run, protection, model_status, metrics_status
):
    """As under `bentoml serve`, which listens everywhere. The client opens no socket."""
    with on_thread(colour_run, **protection) as (_, worker):
        app = create_app(worker.settings)
        app.state.worker = worker
        remote = TestClient(app, "http://192.0.2.1", headers={"Host": "localhost"})
        statuses = [remote.get(path).status_code for path in ("/model", "/metrics", "/readyz")]
    assert statuses == [model_status, metrics_status, 200]


@pytest.mark.parametrize(
    ("backbone", "shown"),
    [("/home/me/vit/", "vit"), (r"C:\Users\me\vit", "vit"), ("facebook/dino", "facebook/dino")],
)
def test_the_model_route_names_no_folder(model, backbone, shown):
    ModelCard.load(model).model_copy(update={"backbone": backbone}).save(model)
    with on_thread(model) as (client, _):
        assert client.get("/model").json()["backbone"] == shown


def test_a_jpeg_without_its_lower_half_gets_an_error(client):
    for damaged in half_missing_jpegs():
        reply = client.post("/predict", content=damaged)
        assert reply.status_code == 422 and "JPEG" in reply.json()["error"]


@pytest.mark.slow
def test_a_request_keeps_the_model_that_it_began_with(model):
    with on_thread(model) as (client, worker):
        with held_up(worker) as sizes:
            begun = client.begin_upload(len(RED), RED)
            eventually(lambda: sizes)
            del worker.model.session.run  # the swap checks the same session
            renamed = rename(model, {0: "crimson"})
            eventually(lambda: client.get("/model").json()["model"] == renamed.id)
        reply = http.client.HTTPResponse(begun)
        reply.begin()
        assert json.load(reply)["predictions"][0]["label"] == "red"
        begun.close()
        assert client.predict(RED).json()["predictions"][0]["label"] == "crimson"


@pytest.mark.slow
def test_a_copy_that_brings_the_card_first_is_taken_up_once_whole(model, other_colour_run):
    new = other_colour_run / "model"
    with on_thread(model, precision="int8") as (client, _):
        old_id = client.get("/model").json()["model"]
        shutil.copy(new / "model.json", model)
        eventually(lambda: client.metric("model_swaps_total", outcome="refused") == 1)
        assert client.predict(RED).json()["model"] == old_id
        shutil.copytree(new, model, dirs_exist_ok=True)
        eventually(lambda: client.predict(RED).json()["model"] == ModelCard.load(new).id)
        assert client.get("/model").json()["precision"] == "int8"


@pytest.mark.slow
def test_a_swap_that_fails_on_a_passing_error_is_tried_again(model, monkeypatch):
    with on_thread(model) as (client, _):
        with monkeypatch.context() as patch:
            patch.setattr("newkind.serving.worker.load_model", Mock(side_effect=OSError("stale")))
            renamed = rename(model, {0: "crimson"})
            eventually(lambda: client.metric("model_swaps_total", outcome="refused") == 1)
        eventually(lambda: client.predict(RED).json()["model"] == renamed.id)


def test_a_lack_of_memory_is_not_blamed_on_the_image(client, monkeypatch):
    monkeypatch.setattr(Image, "open", Mock(side_effect=MemoryError))
    reply = client.predict(RED)
    assert reply.status_code == 503 and "out of memory" in reply.json()["error"]


@pytest.mark.slow
def test_moving_a_link_swaps_the_model(colour_run, other_colour_run, tmp_path):
    (current := tmp_path / "current").symlink_to(colour_run)
    with on_thread(current) as (client, _):
        (tmp_path / "next").symlink_to(other_colour_run)
        (tmp_path / "next").replace(current)
        eventually(lambda: client.predict(RED).json()["model"] == ModelCard.load(current).id)
