"""`newkind demo`: scikit-learn's digits, of which 0-4 are half labelled and 5-9 never are."""

import json
import os
import re
import shlex
import subprocess
import sys
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from newkind.api import discover
from newkind.core.errors import UserError
from newkind.core.tables import write_table
from newkind.review.app.server import serve
from newkind.runs.evaluate import evaluate, read_truth, show
from newkind.runs.run import Run

NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
OLD_CLASSES = 5
SETTINGS = {
    "model.backbone": "facebook/dinov2-small",
    "model.image_size": 98,
    "data.flip": False,  # a mirrored digit is no digit
    "data.cached_views": 4,
    "train.epochs": 40,
    "export.precisions": [],
}


def run_demo(out: Path, settings: Mapping[str, Any]) -> None:
    digits = out / "digits"
    write_digits(digits)
    discover(
        digits / "labelled",
        digits / "unlabelled",
        out,
        classes=len(NAMES),
        settings=SETTINGS | dict(settings),
    )
    print()
    show(evaluate(out, digits / "truth.csv"))

    examples = {name: path for path, name in read_truth(digits / "truth.csv").items()}
    with _service(out) as url:
        print(f"\nAsking the service at {url} about one image of each digit:\n")
        for name in NAMES:
            answer = _ask(url, digits / "unlabelled" / examples[name])
            print(f"  {name:<5} ->", "{label:<8} {status}  {confidence:.0%}".format(**answer))
    print(f"\nThe service is stopped. {out / 'report.html'} shows what was found.")
    print(f"Name the new digits and put the rest right: newkind review {shlex.quote(str(out))}\n")
    if sys.stdin.isatty() and sys.stdout.isatty():  # a script must not be left waiting
        review = Run(out)
        serve(review, review.dataset, "127.0.0.1", port=0, token=None)


def write_digits(folder: Path) -> None:
    """Write labelled/, unlabelled/ and truth.csv. The images are Alpaydin and Kaynak's (UCI)."""
    if (folder / "truth.csv").exists():
        return
    digits, truth = load_digits(), []
    seen = np.zeros(len(NAMES), int)
    for index, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        name = f"{index:04d}.png"
        seen[digit] += 1
        if digit < OLD_CLASSES and seen[digit] % 2:
            file = folder / "labelled" / NAMES[digit] / name
        else:
            file = folder / "unlabelled" / name
            truth.append((name, NAMES[digit]))
        file.parent.mkdir(parents=True, exist_ok=True)
        ink = np.pad(pixels / 16, 1)  # a margin, so that crops do not cut the strokes
        Image.fromarray((255 * (1 - ink)).astype(np.uint8)).save(file)
    write_table(folder / "truth.csv", ("path", "label"), truth)


@contextmanager
def _service(run: Path) -> Iterator[str]:
    """Run `newkind serve` on a free port, and yield its address once it is ready."""
    command = [sys.executable, "-m", "newkind", "serve", str(run), "--port", "0", "--workers", "1"]
    environment = {name: value for name, value in os.environ.items() if name != "NEWKIND_TOKEN"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            log = ""
            while not (ready := re.search(r"Serving on (\S+)", log)):
                if not (server.stderr and (line := server.stderr.readline())):
                    raise UserError(f"The service did not start:\n{log}")
                log += line
            yield ready[1]
        finally:
            server.terminate()
            server.communicate()


def _ask(url: str, image: Path) -> Any:
    request = urllib.request.Request(
        f"{url}/predict", image.read_bytes(), {"Content-Type": "image/png"}
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # it is on this machine
    with direct.open(request, timeout=60) as reply:
        return json.load(reply)["predictions"][0]
