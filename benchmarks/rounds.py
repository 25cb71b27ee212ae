"""Two rounds of discovery, with some classes kept out of the first.

    python -m benchmarks.rounds DATA/eurosat --later River Residential --set model.image_size=112

The folder has labelled/, unlabelled/ and test/, with truth.csv and test-truth.csv. The truth
stands in for the person between the rounds: each new cluster is named after most of its images.
Both models are scored on test/, which neither has seen.
"""

import argparse
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import newkind
from benchmarks.machine import describe
from newkind.core.card import ModelCard
from newkind.core.tables import read_table, write_table
from newkind.runs.accuracy import matched
from newkind.runs.evaluate import read_truth
from newkind.trainer.config.loading import parse_overrides


def name_by_majority(run: Path, truth: dict[str, str]) -> None:
    members: dict[str, Counter[str]] = defaultdict(Counter)
    for row in read_table(run / "assignments.csv", ("path", "cluster", "status")):
        if row["status"] == "new":
            members[row["cluster"]][truth[row["path"]]] += 1
    if not members:
        return
    run_id = f"run-{ModelCard.load(run).run_id}"
    names = [(run_id, cluster, votes.most_common(1)[0][0]) for cluster, votes in members.items()]
    write_table(run / "names.csv", ("run", "cluster", "name"), names)
    command = [Path(sys.executable).with_name("newkind"), "name", run, run / "names.csv"]
    subprocess.run(command, check=True)


def score(run: Path, folder: Path, later: list[str]) -> str:
    """The first round's classes must get their names; later ones, one new cluster each."""
    truth = read_truth(folder / "test-truth.csv")
    answers = list(newkind.predict(run, folder / "test"))
    true, found = np.array([truth[a.path] for a in answers]), np.array([a.label for a in answers])
    is_later = np.isin(true, later)
    free = is_later & np.char.startswith(found, "new-")
    hits = (
        matched(*(np.unique(of[free], return_inverse=True)[1] for of in (true, found))).sum()
        if free.any()
        else 0
    )
    return f"{100 * (true == found)[~is_later].mean():.1f} | {100 * hits / is_later.sum():.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--later", nargs="+", required=True, metavar="CLASS")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--work", type=Path, default=Path("runs/rounds"))
    arguments = parser.parse_args()
    folder, work, later = arguments.folder, arguments.work, arguments.later
    settings = {"export.precisions": []} | parse_overrides(arguments.set)

    truth = read_truth(folder / "truth.csv")
    (work / "pile").mkdir(parents=True, exist_ok=True)
    for path in (path for path, label in truth.items() if label not in later):
        shutil.copy2(folder / "unlabelled" / path, work / "pile" / path)
    labelled = folder / "labelled"
    first = newkind.discover(labelled, work / "pile", work / "first", settings=settings)
    name_by_majority(first, truth)
    second = newkind.discover(
        labelled, folder / "unlabelled", work / "second", previous=first, settings=settings
    )

    print(f"\n{describe()}\n")
    print("| Round | Clusters | First round's classes | Later classes |\n|---|---|---|---|")
    for run in (first, second):
        print(f"| {run.name} | {len(ModelCard.load(run).clusters)} | {score(run, folder, later)} |")


if __name__ == "__main__":
    main()
