"""The review app, as a script uses it."""

import csv
import io
import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from urllib.parse import quote, unquote

import httpx
import uvicorn
from starlette.testclient import TestClient

from newkind.review.app.application import application
from newkind.review.app.session import ReviewSession
from newkind.runs.run import Run

TOKEN = "secret"
BLUE, YELLOW, WHITE, GREEN = (
    [f"{colour}/{n // 6}/{n % 6} é.png" for n in range(4 * (colour == "green"), 12)]
    for colour in ("blue", "yellow", "white", "green")
)


class Script:
    def __init__(self, client):
        self.client = client

    @classmethod
    def in_process(cls, run, token=TOKEN):
        app = application(ReviewSession(Run(run)), token)
        return cls(TestClient(app, base_url="http://127.0.0.1:3100", headers=_bearer(token)))

    def get(self, route, **query):
        reply = self.client.get(f"/api/{route}", params=query)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def post(self, route, status=200, **body):
        reply = self.client.post(f"/api/{route}", json=body or None)
        assert reply.status_code == status, reply.text
        return reply.json()

    def decide(self, paths, label, status=200):
        decisions = [{"path": path, "label": label} for path in paths]
        return self.post("decisions", status, decisions=decisions)

    def csv(self):
        return self.client.get("/api/assignments.csv").content

    def rows(self):
        return {row["path"]: row for row in csv.DictReader(io.StringIO(self.csv().decode()))}

    def labels(self, paths):
        rows = self.rows()
        return {rows[path]["label"] for path in paths}

    def sizes(self):
        return {c["label"]: c["size"] for c in self.get("state")["classes"]}

    def listed(self, **query):
        ids = self.get("list", **query)["ids"]
        return self.get("items", ids=",".join(map(str, ids)))["images"]

    def decided(self):
        """Path -> label."""
        return {image["path"]: image["label"] for image in self.images(show="decided")}

    def rejected(self):
        """Path -> the classes that it was rejected for."""
        return {image["path"]: image["rejected"] for image in self.images() if image["rejected"]}

    def images(self, **query):
        return self.get("search", count=10_000, **query)["images"]

    def history(self):
        """Oldest first."""
        return [step["summary"] for step in reversed(self.get("history")["steps"])]


@contextmanager
def on_thread(run, token=TOKEN):
    """A real server on a free port, with no process to start. Yields its address and a script."""
    app = application(ReviewSession(Run(run)), token)
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            with _client(address, token) as client:
                yield address, Script(client)
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


@contextmanager
def launched(run, *options):
    """The real command on a free port. Yields its process, the link that it prints and a script."""
    command = [sys.executable, "-m", "newkind", "review", str(run), "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            lines = (re.search(r"Reviewing on ((\S+)/#token=(\S+))", out) for out in process.stdout)
            link, address, token = next(filter(None, lines)).groups()
            with _client(address, unquote(token)) as client:
                yield process, link, Script(client)
        finally:
            process.kill()


def _client(address, token):
    return httpx.Client(base_url=address, headers=_bearer(token), trust_env=False, timeout=60)


def _bearer(token):
    return {"Authorization": f"Bearer {quote(token, safe='')}"}
