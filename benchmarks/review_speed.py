"""How long `newkind review` takes to open, to answer and to publish, on generated embeddings.

    python -m benchmarks.review_speed --images 5000 100000

Times are the server's CPU seconds, and then the wall clock's.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.machine import describe
from benchmarks.person import PAGE, Person
from tests.review.apps import launched
from tests.runs.synthetic import blobs, means, old_and_new, write_run


def measure(run: Path, images: int, classes: int, width: int) -> dict[str, str]:
    features, labels, truth = blobs(
        [images // classes] * classes, old=classes // 2, width=width, noise=1.5
    )
    labels[np.arange(len(labels)) % 5 > 0] = -1
    clusters = old_and_new(
        [f"class {n}" for n in range(classes // 2)], range(classes // 2, classes)
    )
    write_run(run, features, labels, means(features, truth), clusters)
    names = {f"{row:05d}.png": f"class {label}" for row, label in enumerate(truth)}

    began = time.perf_counter()
    with launched(run) as (process, _, app):
        app.client.timeout = None
        person = Person(app, names, error_rate=0, seed=0)
        pid = process.pid
        server = psutil.Process(pid)
        figures = {
            "open": f"{sum(server.cpu_times()[:2]):.1f} / {time.perf_counter() - began:.1f} s"
        }

        def timed(act: Callable[[], object], repeats: int = 1) -> str:
            cpu_before = sum(server.cpu_times()[:2])
            wall_before = time.perf_counter()
            for _ in range(repeats):
                act()
            cpu = sum(server.cpu_times()[:2]) - cpu_before
            wall = time.perf_counter() - wall_before
            return f"{cpu / repeats:.2f} / {wall / repeats:.2f} s"

        def turn() -> None:
            person.answer_queue(PAGE)
            app.get("state")

        turn()
        figures["a page: queue, decision, refit and overview"] = timed(turn, 5)
        figures["list all images"] = timed(partial(app.get, "list"))
        figures["lay out the map"] = timed(partial(app.get, "map"))
        figures["a page of Grow"] = timed(partial(app.get, "grow", label="class 0"))
        half = [{"path": path, "label": names[path]} for path in list(names)[::2]]
        app.post("decisions", decisions=half)
        figures["a page, with half the pile decided"] = timed(turn, 2)
        figures["preview and publish"] = timed(partial(app.post, "publish"))
        status = Path(f"/proc/{pid}/status").read_text()
        figures["peak memory"] = f"{int(status.partition('VmHWM:')[2].split()[0]) / 1e6:.2f} GB"
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--images", type=int, nargs="+", default=[5000, 100_000])
    parser.add_argument("--classes", type=int, default=100)
    parser.add_argument("--width", type=int, default=256, help="of an embedding")
    arguments = parser.parse_args()
    columns = []
    for images in arguments.images:
        with tempfile.TemporaryDirectory() as work:
            columns.append(measure(Path(work), images, arguments.classes, arguments.width))
    print(f"{describe()}\n\n| Images | {' | '.join(f'{n:,}' for n in arguments.images)} |")
    print("|---|" + "--:|" * len(columns))
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |")


if __name__ == "__main__":
    main()
