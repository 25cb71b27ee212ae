"""`newkind demo`: scikit-learn's digits, of which 0-4 are half labelled and 5-9 never are."""

import json
import os
import re
import shlex
import subprocess
import sys
import urllib.request
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from newkind.api import discover
from newkind.cli.review import review
from newkind.cli.scores import show_accuracy
from newkind.core.atomic import write_text
from newkind.core.errors import UserError
from newkind.core.overwrite import folder_with, marked_with, require_replaceable
from newkind.core.tables import write_table
from newkind.runs.evaluate import evaluate
from newkind.runs.folder import RunFolder
from newkind.runs.truth import read_truth

NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
OLD_CLASSES = 5
IMAGES = 900  # half of the set, which keeps the demo under three minutes on one core
SETTINGS = {
    "model.backbone": "facebook/dinov2-small",
    "model.image_size": 98,
    "data.framing": "centre",
    "data.flip": False,  # a mirrored digit is no digit
    "data.cached_views": 2,
    "train.batch_size": 64,
    "train.epochs": 30,
    "export.precisions": [],
}
CREDIT_FILE = "README.txt"  # it also marks the folder as ours
CREDIT = "Written by `newkind demo`. The handwritten digits are Alpaydin and Kaynak's (UCI).\n"


def run_demo(out: Path, settings: Mapping[str, Any]) -> None:
    digits = out / "digits"
    require_replaceable(digits, folder_with(CREDIT_FILE, marked_with(CREDIT.encode())))
    with RunFolder(out).claimed():
        write_digits(digits)
    discover(
        digits / "labelled",
        digits / "unlabelled",
        out,
        classes=len(NAMES),
        settings=SETTINGS | dict(settings),
    )
    print()
    show_accuracy(evaluate(out, digits / "truth.csv"))

    examples = {name: path for path, name in read_truth(digits / "truth.csv").items()}
    with _service(out) as url:
        print(f"\nAsking the service at {url} about one image of each digit:\n")
        for name in NAMES:
            answer = _ask(url, digits / "unlabelled" / examples[name])
            print(f"  {name:<5} ->", "{label:<8} {status}  {confidence:.0%}".format(**answer))
    print(f"\nThe service is stopped. {out / 'report.html'} shows what was found.")
    print(f"Name the new digits and correct the rest: newkind review {shlex.quote(str(out))}\n")
    if sys.stdin.isatty() and sys.stdout.isatty():  # a script must not be left waiting
        review(out, port=0)


def write_digits(folder: Path) -> None:
    """Write labelled/ and unlabelled/, and last of all truth.csv."""
    if (folder / "truth.csv").exists():
        return
    write_text(folder / CREDIT_FILE, CREDIT)
    digits = load_digits()
    truth = []
    seen = np.zeros(len(NAMES), int)
    for index, digit in enumerate(digits.target[:IMAGES]):
        name = f"{index:04d}.png"
        seen[digit] += 1
        if digit < OLD_CLASSES and seen[digit] % 2:
            file = folder / "labelled" / NAMES[digit] / name
        else:
            file = folder / "unlabelled" / name
            truth.append((name, NAMES[digit]))
        file.parent.mkdir(parents=True, exist_ok=True)
        ink = np.pad(digits.images[index] / 16, 1)  # a margin, so that crops do not cut the strokes
        Image.fromarray((255 * (1 - ink)).astype(np.uint8)).save(file)
    write_table(folder / "truth.csv", ("path", "label"), truth)


@contextmanager
def _service(run: Path) -> Iterator[str]:
    """Run `newkind serve` on a free port, and yield its address once it is ready."""
    command = [sys.executable, "-m", "newkind", "serve", str(run), "--port", "0", "--workers", "1"]
    environment = {name: value for name, value in os.environ.items() if name != "NEWKIND_TOKEN"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            assert server.stderr is not None
            yield _address(server.stderr)
        finally:
            server.terminate()
            server.communicate()


def _address(log: Iterable[str]) -> str:
    """Read the service's log until it says where it listens."""
    lines = []
    for line in log:
        if ready := re.search(r"Serving on (\S+)", line):
            return ready[1]
        lines.append(line)
    raise UserError(f"The service did not start:\n{''.join(lines)}")


def _ask(url: str, image: Path) -> Any:
    request = urllib.request.Request(
        f"{url}/predict", image.read_bytes(), {"Content-Type": "image/png"}
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # it is on this machine
    with direct.open(request, timeout=60) as reply:
        return json.load(reply)["predictions"][0]
