"""From ordinary traffic to a new class in service, against a real server and a real Prometheus.

    python -m benchmarks.loop DATA/eurosat --arriving River Residential --set model.image_size=112

The folder has labelled/, unlabelled/ and test/, with truth.csv and test-truth.csv. The first round
sees neither the arriving classes nor a third of the rest of the pile: those are the traffic. The
truth stands in for the person who names new clusters. Rounds already in --work are used again.
"""

import argparse
import itertools
import random
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx

import newkind
from benchmarks import machine
from benchmarks.rounds import name_by_majority
from benchmarks.serving_load import newkind_command, started
from newkind.core.card import ModelCard
from newkind.datasets.sources import find_images
from newkind.runs.truth import read_truth
from newkind.serving.loop.capture import key_of
from newkind.trainer.config.loading import parse_overrides

ALERTS = Path(__file__).parents[1] / "deploy/prometheus/alerts.yml"
WATCHED = "NewkindUnfamiliarImages|NewkindDrift"


def command(*arguments: object) -> int:
    print("\n$ newkind", *arguments, flush=True)
    return subprocess.run([sys.executable, "-m", "newkind", *map(str, arguments)]).returncode


@contextmanager
def prometheus(service: str, folder: Path, hour: int) -> Iterator[httpx.Client]:
    """The shipped alerts, on a clock on which an hour takes `hour` seconds."""

    def faster(duration: re.Match[str]) -> str:
        return f"{max(2, int(duration[1]) * hour // {'h': 1, 'm': 60}[duration[2]])}s"

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "alerts.yml").write_text(re.sub(r"\b(\d+)([hm])\b", faster, ALERTS.read_text()))
    (folder / "prometheus.yml").write_text(
        "global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [alerts.yml]\n"
        "scrape_configs: [{job_name: newkind-serve, "
        f"static_configs: [{{targets: ['{service.removeprefix('http://')}']}}]}}]"
    )
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        address = f"127.0.0.1:{placeholder.getsockname()[1]}"
    flags = [f"--web.listen-address={address}", "--log.level=error"]
    with subprocess.Popen(["prometheus", *flags], cwd=folder) as process:
        try:
            time.sleep(10)  # it finds its targets after five
            yield httpx.Client(base_url=f"http://{address}", trust_env=False)
        finally:
            process.terminate()


def send(service: httpx.Client, files: Sequence[Path], seconds: float = 0) -> list[dict]:
    """Evenly over `seconds`. A request that fails ends the benchmark."""
    start, answers = time.monotonic(), []
    for number, file in enumerate(files):
        time.sleep(max(0, start + seconds * number / len(files) - time.monotonic()))
        reply = service.post("/predict", content=file.read_bytes()).raise_for_status()
        answers += reply.json()["predictions"]
    return answers


def play_traffic(
    service: httpx.Client, alerts: httpx.Client, ordinary: list[Path], new: list[Path], hour: int
) -> None:
    """An ordinary hour, and then two in which a tenth of the images are of the new classes."""
    tenth, arriving = len(ordinary) // 9, iter(new)
    print("\n| Hour | Images | Of new classes | Unfamiliar | Alerts |\n" + "|---" * 5 + "|")
    for number, count in enumerate((0, tenth, tenth), 1):
        files = [*ordinary, *itertools.islice(arriving, count)]
        answers = send(service, random.Random(number).sample(files, len(files)), hour)
        query = f'max_over_time(ALERTS{{alertstate="firing", alertname=~"{WATCHED}"}}[{hour}s])'
        series = alerts.get("/api/v1/query", params={"query": query}).json()["data"]["result"]
        fired = ", ".join(one["metric"]["alertname"] for one in series) or "none"
        share = sum(answer["unfamiliar"] for answer in answers) / len(answers)
        print(f"| {number} | {len(files)} | {count} | {share:.1%} | {fired} |", flush=True)
    send(service, list(arriving))  # later hours: the ordinary images would only be duplicates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--arriving", nargs="+", required=True, metavar="CLASS")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--work", type=Path, default=Path("runs/loop"))
    parser.add_argument("--hour", type=int, default=60, help="in seconds")
    arguments = parser.parse_args()
    folder, work, arriving = arguments.folder, arguments.work, arguments.arriving
    settings = {"export.precisions": []} | parse_overrides(arguments.set)
    first, second, live, capture = (work / name for name in ("first", "second", "live", "capture"))

    truth, images = read_truth(folder / "truth.csv"), folder / "unlabelled"
    seen = sorted(path for path, label in truth.items() if label not in arriving)
    new = sorted(truth.keys() - seen)
    for paths in (seen, new):
        random.Random(0).shuffle(paths)
    ordinary, pile = seen[: len(seen) // 3], seen[len(seen) // 3 :]
    if not (first / "model").exists():
        for path in pile:
            (work / "pile" / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(images / path, work / "pile" / path)
        newkind.discover(folder / "labelled", work / "pile", first, settings=settings)
    name_by_majority(first, truth)
    command("promote", first, live)

    with (
        started([*newkind_command(live, "cpu", "fp32"), "--capture", str(capture)]) as server,
        httpx.Client(base_url=server.url, timeout=60, trust_env=False) as service,
    ):
        with prometheus(server.url, work / "prometheus", arguments.hour) as alerts:
            traffic = ([images / path for path in paths] for paths in (ordinary, new))
            play_traffic(service, alerts, *traffic, arguments.hour)

        if not (second_pile := work / "pile-2").exists():
            time.sleep(2)
            shutil.copytree(capture, second_pile)
        by_key = {key_of((images / path).read_bytes()): truth[path] for path in (*ordinary, *new)}
        kept = {s.path: by_key[Path(s.path).stem] for s in find_images(str(second_pile))}
        caught = sum(label in arriving for label in kept.values())
        print(f"\nCaptured {len(kept)} images, {caught} of the {len(new)} new ones.", flush=True)
        if not (second / "model").exists():
            newkind.discover(
                folder / "labelled", second_pile, second, previous=first, settings=settings
            )
        name_by_majority(second, kept)

        tests = read_truth(folder / "test-truth.csv")
        if command("compare", live, second, folder / "test", "--truth", folder / "test-truth.csv"):
            raise SystemExit("The gate refused the second round.")
        command("promote", second, live)
        while service.get("/model").json()["model"] != ModelCard.load(second).id:
            send(service, [images / new[0]])
        for label in arriving:
            files = [folder / "test" / path for path, true in tests.items() if true == label]
            right = sum(answer["label"] == label for answer in send(service, files))
            print(f"The service answers {label} for {right} of its {len(files)} test images.")
    print(f"\n{machine.describe()}")


if __name__ == "__main__":
    main()
