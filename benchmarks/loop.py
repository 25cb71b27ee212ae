"""From ordinary traffic to a new class in service, against a real server and a real Prometheus.

    python -m benchmarks.loop DATA/eurosat --arriving River Residential --set model.image_size=112

The folder has labelled/, unlabelled/ and test/, with truth.csv and test-truth.csv. The first round
sees neither the arriving classes nor a third of the rest of the pile: those are the traffic. The
second learns from a capture in which the first arriving class is still rare, and the third from
one after the alert. The truth stands in for the person who names new clusters.

Stages whose results are in --work are not run again.
"""

import argparse
import random
import re
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import httpx

import newkind
from benchmarks import machine
from benchmarks.serving_load import newkind_command, started
from newkind.core.card import ModelCard
from newkind.core.tables import read_table, write_table
from newkind.runs.folder import RunFolder
from newkind.runs.names import is_unnamed
from newkind.runs.truth import read_truth
from newkind.serving.loop.capture import key_of
from newkind.trainer.config.loading import parse_overrides

ALERTS = Path(__file__).parents[1] / "deploy/prometheus/alerts.yml"
WATCHED = "NewkindUnfamiliar.*|NewkindDrift"
RARE, COMMON = 0.05, 0.1  # shares of the traffic
CANDIDATES = 5
SHOWN_IMAGES, SHOWN_SHARE = 5, 0.7  # of one class, for a cluster or a candidate to show it


def command(*arguments: object) -> int:
    print("\n$ newkind", *arguments, flush=True)
    return subprocess.run([sys.executable, "-m", "newkind", *map(str, arguments)]).returncode


@contextmanager
def prometheus(target: str, folder: Path, hour: int) -> Iterator[httpx.Client]:
    """The shipped alerts, on a clock on which an hour takes `hour` seconds."""

    def faster(duration: re.Match[str]) -> str:
        return f"{max(2, int(duration[1]) * hour // {'h': 1, 'm': 60}[duration[2]])}s"

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "alerts.yml").write_text(re.sub(r"\b(\d+)([hm])\b", faster, ALERTS.read_text()))
    (folder / "prometheus.yml").write_text(
        "global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [alerts.yml]\n"
        "scrape_configs: [{job_name: newkind-serve, "
        f"static_configs: [{{targets: ['{target}']}}]}}]"
    )
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        address = f"127.0.0.1:{placeholder.getsockname()[1]}"
    flags = [f"--web.listen-address={address}", "--log.level=error"]
    flags += ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]  # not Debian's own
    with subprocess.Popen(["prometheus", *flags], cwd=folder) as process:
        try:
            time.sleep(10)  # it finds its targets after five
            client = httpx.Client(base_url=f"http://{address}", trust_env=False)
            if not series(client, "newkind_unfamiliar_total"):
                raise SystemExit("Prometheus does not scrape the service, so no alert could fire.")
            yield client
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


@contextmanager
def serving(live: Path, *flags: str) -> Iterator[httpx.Client]:
    with (
        started([*newkind_command(live, "cpu", "fp32"), *flags]) as server,
        httpx.Client(base_url=server.url, timeout=60, trust_env=False) as service,
    ):
        yield service


def play_traffic(
    work: Path, ordinary: list[Path], new: list[Path], rare: list[Path], hour: int
) -> str:
    """Four ordinary hours, one with a rare class, and two in which a tenth of the images are new.

    Each hour draws its ordinary images with replacement, so that they vary as fresh ones would.
    Leaves two copies of the capture, `pile-2` and `pile-3`, and returns a table.
    """
    for stale in ("capture", "pile-2", "pile-3"):
        shutil.rmtree(work / stale, ignore_errors=True)
    few, many = (round(len(ordinary) * share / (1 - share)) for share in (RARE, COMMON))
    later = (path for path in new if path not in rare[:few])
    hours = [*[[]] * 4, rare[:few], list(islice(later, many)), list(islice(later, many))]
    lines = ["| Hour | Images | New | Unfamiliar | Seconds | Alerts |", "|---" * 6 + "|"]
    with serving(work / "live", "--capture", str(work / "capture")) as service:
        with prometheus(service.base_url.netloc.decode(), work / "prometheus", hour) as alerts:
            for number, arrivals in enumerate(hours, 1):
                chance, start = random.Random(number), time.monotonic()
                files = [*chance.choices(ordinary, k=len(ordinary)), *arrivals]
                answers = send(service, chance.sample(files, len(files)), hour)
                share = sum(answer["unfamiliar"] for answer in answers) / len(answers)
                seconds = round(time.monotonic() - start)  # over `hour` if the service lags
                cells = number, len(files), len(arrivals), f"{share:.1%}", seconds
                lines.append(f"| {' | '.join(map(str, cells))} | {fired(alerts, seconds)} |")
                print(lines[-1], flush=True)
                if arrivals == rare[:few]:
                    time.sleep(1)  # for the capture's thread
                    shutil.copytree(work / "capture", work / "pile-2")
        send(service, list(later))  # further hours, whose ordinary images would be duplicates
    shutil.copytree(work / "capture", work / "pile-3")
    return "\n".join(lines)


def fired(alerts: httpx.Client, seconds: int) -> str:
    query = f'max_over_time(ALERTS{{alertstate="firing", alertname=~"{WATCHED}"}}[{seconds}s])'
    return ", ".join(one["metric"]["alertname"] for one in series(alerts, query)) or "none"


def series(prometheus: httpx.Client, query: str) -> list[dict]:
    return prometheus.get("/api/v1/query", params={"query": query}).json()["data"]["result"]


def showing(file: Path, column: str, truth: dict[str, str], label: str) -> list[int]:
    """The clusters or candidates in a run's table that show the class."""
    members: dict[int, Counter[str]] = {}
    for row in read_table(file, ("path", column)):
        members.setdefault(int(row[column]), Counter())[truth[row["path"]]] += 1
    return sorted(
        number
        for number, votes in members.items()
        if votes.total() >= SHOWN_IMAGES and votes[label] >= SHOWN_SHARE * votes.total()
    )


def name_by_majority(run: Path, truth: dict[str, str]) -> None:
    """The simulated person: names each new cluster after most of its images."""
    members: dict[str, Counter[str]] = {}
    for row in read_table(run / "assignments.csv", ("path", "cluster", "status")):
        if row["status"] == "new":
            members.setdefault(row["cluster"], Counter())[truth[row["path"]]] += 1
    if not members:
        return
    run_id = f"run-{ModelCard.load(run).run_id}"
    names = [(run_id, cluster, votes.most_common(1)[0][0]) for cluster, votes in members.items()]
    write_table(run / "names.csv", ("run", "cluster", "name"), names)
    if command("name", run, run / "names.csv"):
        raise SystemExit("Naming the clusters failed.")


def report_round(run: Path, previous: Path, truth: dict[str, str], arriving: list[str]) -> None:
    before, after = (ModelCard.load(each).clusters for each in (previous, run))
    named = {(c.id, c.label) for c in before if not is_unnamed(c)}
    kept = named & {(c.id, c.label) for c in after}
    print(f"\n{run.name}: {len(after)} clusters; {len(kept)} of {len(named)} ids and names kept.")
    counts = Counter(truth.values())
    for label in arriving:
        clusters = showing(run / "assignments.csv", "cluster", truth, label)
        candidates = showing(run / "candidates.csv", "candidate", truth, label)
        print(
            f"{label}: {counts[label]} of the {len(truth)} captured images; clusters {clusters}; "
            f"among the first {CANDIDATES} candidates {[n for n in candidates if n <= CANDIDATES]}"
        )


def switch(work: Path, folder: Path, arriving: list[str]) -> None:
    """Score what the service answers on test/, before and after the gate and the swap."""
    tests, live, third = read_truth(folder / "test-truth.csv"), work / "live", work / "third"
    files = [folder / "test" / path for path in tests]
    with serving(live) as service:
        before = send(service, files)
        if command("compare", live, third, folder / "test", "--truth", folder / "test-truth.csv"):
            raise SystemExit("The gate refused the last round.")
        command("promote", third, live)
        while service.get("/model").json()["model"] != ModelCard.load(third).id:
            send(service, files[:1])
        after = send(service, files)

    print("\n| Test images | Count | Right before | After | Unfamiliar before | After |")
    print("|---" * 6 + "|")
    parts = {"earlier classes": set(tests.values()) - set(arriving)}
    truth = list(tests.values())
    for name, labels in (parts | {label: {label} for label in arriving}).items():
        rows = [row for row, true in enumerate(truth) if true in labels]
        right = [sum(of[row]["label"] == truth[row] for row in rows) for of in (before, after)]
        flagged = [sum(of[row]["unfamiliar"] for row in rows) for of in (before, after)]
        shares = " | ".join(f"{count / len(rows):.1%}" for count in (*right, *flagged))
        print(f"| {name} | {len(rows)} | {shares} |")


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

    truth, images = read_truth(folder / "truth.csv"), folder / "unlabelled"
    if unknown := set(arriving) - set(truth.values()):
        parser.error(f"the truth file has no class {min(unknown)!r}")
    seen = sorted(path for path, label in truth.items() if label not in arriving)
    new = sorted(truth.keys() - seen)
    for paths in (seen, new):
        random.Random(0).shuffle(paths)
    ordinary, pile = seen[: len(seen) // 3], seen[len(seen) // 3 :]
    rare = [path for path in new if truth[path] == arriving[0]]

    def learn(run: Path, unlabelled: Path, previous: Path | None) -> None:
        if not RunFolder(run).is_finished:
            labelled = folder / "labelled"
            newkind.discover(labelled, unlabelled, run, previous=previous, settings=settings)

    for path in pile:
        (work / "pile" / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(images / path, work / "pile" / path)
    previous = work / "first"
    learn(previous, work / "pile", None)
    name_by_majority(previous, truth)
    command("promote", previous, work / "live")

    table = work / "traffic.md"
    if not table.exists():
        traffic = ([images / path for path in paths] for paths in (ordinary, new, rare))
        table.write_text(play_traffic(work, *traffic, arguments.hour))
    print(f"\n{table.read_text()}", flush=True)

    by_key = {key_of((images / path).read_bytes()): truth[path] for path in (*ordinary, *new)}
    for run, capture in ((work / "second", work / "pile-2"), (work / "third", work / "pile-3")):
        learn(run, capture, previous)
        captured = {file.name: by_key[file.stem] for file in capture.glob("[!.]*")}
        report_round(run, previous, captured, arriving)
        name_by_majority(run, captured)
        previous = run
    switch(work, folder, arriving)
    print(f"\n{machine.describe()}")


if __name__ == "__main__":
    main()
