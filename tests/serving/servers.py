"""Servers for tests: the real command, or one worker on a thread where a test must reach inside."""

import os
import re
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from newkind.cli.serving import app as commands
from newkind.core.card import ModelCard
from newkind.serving.api import create_app
from newkind.serving.settings import Settings
from newkind.serving.worker import Worker
from tests.serving.colours import picture

NEWKIND = (sys.executable, "-m", "newkind")
BENTOML = (sys.executable, "-m", "bentoml")


def eventually(condition: Callable[[], object], seconds: float = 120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def rename(model: Path, labels: dict[int, str]) -> ModelCard:
    card = ModelCard.load(model)
    clusters = [c.model_copy(update={"label": labels.get(c.id, c.label)}) for c in card.clusters]
    card = card.model_copy(update={"clusters": tuple(clusters)})
    card.save(model)
    return card


class Client(httpx.Client):
    def __init__(self, port: int, **options) -> None:
        super().__init__(
            base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False, **options
        )
        self.port = port

    def predict(self, *images: bytes, **query) -> httpx.Response:
        parts = [("images", (f"{number}.jpg", image)) for number, image in enumerate(images)]
        return self.post("/predict", files=parts, params=query)

    def metric(self, name: str, **labels: str) -> float:
        """The sum over the series that have these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
            if sample.name == f"newkind_{name}" and labels.items() <= sample.labels.items()
        )

    def begin_upload(self, length: int, sent: bytes = b"") -> socket.socket:
        """A connection that has sent its headers and only `sent` of its body."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=120)
        head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
        connection.sendall(head.encode() + sent)
        return connection


def assert_bentomls_client_works(client: Client, folder: Path) -> None:
    import bentoml

    (file := folder / "red.jpg").write_bytes(picture("red"))
    with bentoml.SyncHTTPClient(str(client.base_url), timeout=120) as theirs:
        [answer] = theirs.predict(images=[file])["predictions"]
        assert (answer["name"], answer["label"]) == ("red.jpg", "red")
        answers = theirs.predict(images=[file, file], alternatives=1, embedding=True)["predictions"]
        assert [(len(a["alternatives"]), "embedding" in a) for a in answers] == [(1, True)] * 2
        [answer] = theirs.predict(images=[file], boxes=[[[0, 0, 9, 9]]])["predictions"]
        assert answer["box"] == [0, 0, 9, 9]
        with pytest.raises(bentoml.exceptions.BentoMLException, match="not a JPEG"):
            theirs.predict(images=[f"{client.base_url}/livez"])  # sent as text, and not fetched


def listening(pid: int) -> set[tuple[str, int]]:
    """The addresses on which a process and its children listen."""
    parent = psutil.Process(pid)
    return {
        tuple(connection.laddr)
        for process in (parent, *parent.children(recursive=True))
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }


def status_of(connection: socket.socket) -> int:
    with connection, connection.makefile("rb") as reply:
        return int(reply.readline().split()[1])


@contextmanager
def on_thread(model: Path, port: int = 0, **settings) -> Iterator[tuple[Client, Worker]]:
    worker = Worker(Settings(model=model, device="cpu", **settings))
    app = create_app(worker.settings)
    app.state.worker, app.state.predict = worker, worker.predict
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None, ws="none"))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        eventually(lambda: server.started)
        with Client(server.servers[0].sockets[0].getsockname()[1]) as client:
            yield client, worker
    finally:
        server.should_exit = True
        thread.join()
        worker.close()


@dataclass
class Served:
    client: Client
    process: subprocess.Popen
    model: Path
    log: Path

    def workers(self) -> list[psutil.Process]:
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if "--worker-id" in " ".join(child.cmdline())]


@contextmanager
def by_command(model: Path, log: Path, *flags: str, **environment: str) -> Iterator[Served]:
    command = [*NEWKIND, "serve", str(model), "--port", "0", "--device", "cpu", *flags]
    with log.open("wb") as output:
        process = subprocess.Popen(command, stderr=output, env=os.environ | environment)

    def port() -> re.Match | None:
        assert process.poll() is None, log.read_text()
        return re.search(r"Serving on http://[\d.]+:(\d+)\n", log.read_text())

    try:
        # A connection a request, so that all workers are met.
        with Client(int(eventually(port)[1]), headers={"Connection": "close"}) as client:
            yield Served(client, process, model, log)
    finally:
        process.terminate()
        process.wait()


def command(*arguments):
    return CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
