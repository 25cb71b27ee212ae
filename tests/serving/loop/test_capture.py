import json
import os
import threading

import numpy as np
import pytest

from newkind.core import storage
from newkind.datasets.inputs import collect
from newkind.datasets.sources import find_images, scan
from newkind.serving.loop import background
from newkind.serving.predict import predict
from tests.serving.colours import picture
from tests.serving.servers import by_command, eventually, on_thread

RED, WHITE = picture("red"), picture((255, 255, 255), "PNG")
GREYS = [picture((255 - shade,) * 3) for shade in range(48)]  # all unfamiliar


def handled(client, count):
    eventually(lambda: client.metric("captured_total") == count)


def kept(location):
    return {storage.read(source.url) for source in find_images(str(location))}


def test_it_keeps_the_unfamiliar_once_as_they_arrived_with_their_answers(colour_run, tmp_path):
    with on_thread(colour_run, capture=str(tmp_path), capture_share=0) as (client, _):
        reply = client.predict(WHITE, RED, WHITE, b"junk").json()
        handled(client, 2)
        assert client.metric("captured_total", outcome="duplicate") == 1
        size = client.metric("capture_bytes")
    [image], [answers] = tmp_path.glob("*.png"), tmp_path.glob(".answers/*")
    assert kept(tmp_path) == {WHITE} and size == len(WHITE) + answers.stat().st_size
    assert scan(str(tmp_path)).others == []
    record = json.loads(answers.read_text())
    assert (record["image"], record["model"]) == (image.name, reply["model"])
    assert record["predictions"] == reply["predictions"][:1]


def test_it_keeps_a_share_of_the_rest(colour_run, tmp_path):
    with on_thread(colour_run, capture=str(tmp_path), capture_share=1) as (client, _):
        client.predict(RED)
        eventually(lambda: client.metric("captured_total", outcome="sample"))
    assert kept(tmp_path) == {RED}


@pytest.mark.slow
def test_replicas_stay_within_the_limit_by_deleting_only_their_oldest(colour_run, tmp_path):
    (theirs := tmp_path / "notes.txt").write_text("mine")
    os.utime(theirs, (0, 0))
    options = {"capture": str(tmp_path), "capture_bytes": 20_000}
    with on_thread(colour_run, **options) as (one, _), on_thread(colour_run, **options) as (two, _):
        for count, pair in enumerate(np.arange(len(GREYS)).reshape(-1, 2), 1):
            for client, number in zip((one, two), pair, strict=True):
                client.predict(GREYS[number])
            handled(one, count), handled(two, count)
            size = sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())
            assert size <= 20_000
    assert size > 15_000 and theirs.exists()
    assert set(GREYS[-8:]) <= kept(tmp_path) <= set(GREYS[8:])


def test_it_deletes_only_what_its_records_list(colour_run, tmp_path):
    options = {"capture": str(tmp_path), "capture_bytes": 6000}
    with on_thread(colour_run, **options) as (client, _):
        client.predict(WHITE)
        handled(client, 1)
        [first] = tmp_path.glob("*.png")
        theirs = [
            tmp_path / f"{'a' * 32}.jpg",
            tmp_path / f"{'b' * 32}.jpg",
            tmp_path / f".answers/{'b' * 32}.json",
            first.with_suffix(".txt"),
            first.with_suffix(".webp"),
        ]
        for file in theirs:
            file.write_text("{}")
            os.utime(file, (0, 0))
        client.predict(*GREYS[:12])
        handled(client, 13)
    assert not first.exists() and all(file.exists() for file in theirs)


def test_it_is_private_and_knows_its_size_after_a_restart(colour_run, tmp_path):
    folder = tmp_path / "capture"
    with on_thread(colour_run, capture=str(folder)) as (client, _):
        client.predict(WHITE)
        handled(client, 1)
        size = client.metric("capture_bytes")
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.rglob("*"))} == {0}
    with on_thread(colour_run, capture=str(folder)) as (client, _):
        eventually(lambda: client.metric("capture_bytes") == size > 0, seconds=20)


def test_the_boxes_of_several_requests_come_back_as_boxes(colour_run, tmp_path):
    boxes = [[0, 0, 10, 10], [5, 5, 20, 30]]
    with on_thread(colour_run, capture=str(tmp_path), capture_share=1) as (client, _):
        for box in (*boxes, boxes[0]):
            client.predict(RED, boxes=json.dumps([[box]]))
        handled(client, 3)
    with collect(None, str(tmp_path)) as pile:
        assert [(list(item.box), item.label) for item in pile.items] == [(b, None) for b in boxes]
    assert [list(p.box) for p in predict(colour_run, tmp_path)] == boxes


def test_a_stalled_and_then_full_disk_holds_up_no_request(colour_run, tmp_path, monkeypatch):
    writing, released = threading.Event(), threading.Event()

    def write(*_):
        writing.set()
        released.wait()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(background, "MAX_WAITING", 2)
    with on_thread(colour_run, capture=str(tmp_path)) as (client, _):
        with monkeypatch.context() as patch:
            patch.setattr(storage, "replacing", write)
            client.predict(WHITE)
            writing.wait()
            assert client.predict(*GREYS[:5]).status_code == 200
            assert client.metric("captured_total", outcome="dropped") == 3
            released.set()
            eventually(lambda: client.metric("captured_total", outcome="failed") == 3)
        client.predict(WHITE)
        eventually(lambda: client.metric("captured_total", outcome="unfamiliar"))


@pytest.fixture
def s3(monkeypatch):
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    client = boto3.client("s3", region_name="us-east-1")
    client.create_bucket(Bucket="traffic")
    yield client
    server.stop()


@pytest.mark.slow
def test_it_captures_to_an_object_store(colour_run, s3, tmp_path):
    """In a process of its own, because fsspec keeps its connections."""
    bucket = "s3://traffic/kept"
    limit = {"NEWKIND_CAPTURE_BYTES": "6000"}
    with by_command(colour_run, tmp_path / "log", "--capture", bucket, **limit) as served:
        served.client.predict(*GREYS[:8], GREYS[7])
        handled(served.client, 9)
        assert served.client.metric("captured_total", outcome="unfamiliar") == 8
    objects = s3.list_objects_v2(Bucket="traffic")
    assert 3000 < sum(item["Size"] for item in objects["Contents"]) <= 6000
