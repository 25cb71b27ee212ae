"""The review app, as a script uses it."""

import csv
import io
import re
import subprocess
import sys
from contextlib import contextmanager

import httpx
from starlette.testclient import TestClient

from newkind.review.app.api import Api
from newkind.review.app.guard import Guard
from newkind.review.app.routes import application
from newkind.runs.run import Run

BLUE, YELLOW, WHITE, GREEN = (
    [f"{colour}/{n // 6}/{n % 6} é.png" for n in range(4 * (colour == "green"), 12)]
    for colour in ("blue", "yellow", "white", "green")
)


class Script:
    def __init__(self, client):
        self.client = client

    @classmethod
    def in_process(cls, run, token=None):
        review = Run(run)
        app = Guard(application(Api(review, review.dataset)), token)
        return cls(TestClient(app, base_url="http://127.0.0.1:3100"))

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


@contextmanager
def launched(run, *options):
    """The real command on a free port. Yields its process, its address and a script."""
    command = [sys.executable, "-m", "newkind", "review", str(run), "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            lines = (re.search(r"Reviewing on (\S+)", line) for line in process.stdout)
            address = next(filter(None, lines))[1]
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                yield process, address, Script(client)
        finally:
            process.kill()
