"""How fast a simulated person puts a pile right through `newkind review`.

    python -m benchmarks.review RUN DATA/plankton

The folder has the truth.csv of the run's pile, and test/ with test-truth.csv. The simulated person
asks /api/next for 10 images at a time, and gives each its true label. An image is right when it has
exactly that label. A new class is found when its F1 is 0.5 or more. The run is copied first.
"""

import argparse
import csv
import io
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np

import newkind
from benchmarks.machine import describe
from newkind.runs.accuracy import matched
from newkind.runs.evaluate import read_truth

PAGE = 10
SEEN = 0.05
GOAL = 0.95


@contextmanager
def reviewing(run: Path) -> Iterator[tuple[httpx.Client, int]]:
    """A client of the real command, and the command's process id."""
    command = [sys.executable, "-m", "newkind", "review", str(run), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            lines = (re.search(r"Reviewing on (\S+)", line) for line in server.stdout or ())
            with httpx.Client(
                base_url=f"{next(filter(None, lines))[1]}/api/",
                timeout=600,
                trust_env=False,
                event_hooks={"response": [httpx.Response.raise_for_status]},
            ) as client:
                yield client, server.pid
        finally:
            server.terminate()


def answer_a_page(client: httpx.Client, truth: dict[str, str], count: int = PAGE) -> None:
    images = client.get("next", params={"count": count}).json()["images"]
    decisions = [{"path": image["path"], "label": truth[image["path"]]} for image in images]
    client.post("decisions", json={"decisions": decisions})


def labels(client: httpx.Client, truth: dict[str, str]) -> tuple[np.ndarray, np.ndarray]:
    """The pile's true labels, and those that it has now."""
    rows = list(csv.DictReader(io.StringIO(client.get("assignments.csv").text)))
    return np.array([truth[row["path"]] for row in rows]), np.array([row["label"] for row in rows])


def on_test(run: Path, folder: Path) -> str:
    """Exactly right, and right under one Hungarian match, which forgives an unnamed cluster."""
    truth, answers = (
        read_truth(folder / "test-truth.csv"),
        list(newkind.predict(run, folder / "test")),
    )
    true, found = np.array([truth[a.path] for a in answers]), np.array([a.label for a in answers])
    return f"{100 * (true == found).mean():.1f} ({100 * matched(true, found).mean():.1f} matched)"


def measure(run: Path, folder: Path, *, test: bool) -> dict[str, str]:
    truth, figures = read_truth(folder / "truth.csv"), {}
    if test:
        figures["the model on test/, before"] = on_test(run, folder)
    with reviewing(run) as (client, _):
        old = {c["label"] for c in client.get("state").json()["classes"] if c["status"] == "old"}
        true, now = labels(client, truth)
        new, early = sorted(set(true) - old), int(SEEN * len(true))
        figures["right at the start"] = f"{100 * (true == now).mean():.1f}"
        seen, enough = 0, None
        while seen < early or enough is None:
            count = min(PAGE, early - seen) if seen < early else PAGE
            answer_a_page(client, truth, count)
            seen, (_, now) = seen + count, labels(client, truth)
            if enough is None and (true == now).mean() >= GOAL:
                enough = seen
            if seen == early:
                hits = [
                    4 * ((true == c) & (now == c)).sum() >= (true == c).sum() + (now == c).sum()
                    for c in new
                ]
                figures["right, with 5% of the pile seen"] = f"{100 * (true == now).mean():.1f}"
                figures["new classes found by then"] = f"{sum(hits)} of {len(new)}"
                client.post("publish")
    figures["share seen until 95% is right"] = f"{enough / len(true):.1%}"
    if test:
        figures["the model on test/, published at 5%"] = on_test(run, folder)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("run", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--no-test", action="store_true", help="leave out the models on test/")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        unneeded = shutil.ignore_patterns("checkpoints")
        run = shutil.copytree(arguments.run, Path(work, "run"), ignore=unneeded)
        figures = measure(run, arguments.folder, test=not arguments.no_test)
    print(f"{describe()}\n\n| | {arguments.folder.name} |\n|---|--:|")
    for name, figure in figures.items():
        print(f"| {name} | {figure} |")


if __name__ == "__main__":
    main()
