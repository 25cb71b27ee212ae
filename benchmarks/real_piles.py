"""`discover` with its defaults and no class count, through to the served model.

    python -m benchmarks.real_piles DATA/plankton DATA/signs DATA/blood DATA/fish DATA/grocery

Each folder holds labelled/, unlabelled/, test/ and truth.csv. The truth only scores the run.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import newkind
from benchmarks.machine import describe
from benchmarks.pile_scores import score_pile
from newkind.core.tables import read_table
from newkind.runs.accuracy import matched
from newkind.runs.truth import read_truth
from newkind.trainer.config.loading import parse_overrides

SETTINGS = {"model.image_size": 112, "data.cached_views": 2, "export.precisions": []}
HEADER = ["Set", "Backbone", "All", "New", "Found", "Shown", "False", "Sure", "Right", "Flagged"]


def score(folder: Path, run: Path) -> list[object]:
    """*Sure* is the share with a confidence of 0.9, and *right* the share of those that is right.
    *Flagged* is the share of the test images that the served model calls unfamiliar."""
    names = read_truth(folder / "truth.csv")
    old = sorted(entry.name for entry in (folder / "labelled").iterdir())
    classes = old + sorted(set(names.values()) - set(old))
    rows = read_table(run / "assignments.csv", ("path", "cluster", "confidence"))
    truth = np.array([classes.index(names[row["path"]]) for row in rows])
    clusters = np.array([int(row["cluster"]) for row in rows])
    sure = np.array([float(row["confidence"]) >= 0.9 for row in rows])

    place = {row["path"]: at for at, row in enumerate(rows)}
    candidates: dict[str, list[int]] = {}
    for row in read_table(run / "candidates.csv", ("candidate", "path")):
        candidates.setdefault(row["candidate"], []).append(place[row["path"]])
    scores = score_pile(truth, clusters, len(old), list(map(np.array, candidates.values())))

    answers = list(newkind.predict(run, [folder / "test"]))
    return [
        folder.name,
        json.loads((run / "config.json").read_text())["model"]["backbone"],
        f"{scores['all']:.1f}",
        *(scores[key] for key in ("new", "found", "shown", "false")),
        f"{sure.mean():.0%}",
        f"{matched(truth, clusters)[sure].mean():.1%}",
        f"{np.mean([answer.unfamiliar for answer in answers]):.1%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--work", type=Path, default=Path("runs/piles"), help="empty it to rerun")
    given = parser.parse_args()

    print(describe(), f"| {' | '.join(HEADER)} |", sep="\n")
    for folder in given.folders:
        run = given.work / folder.name
        settings = SETTINGS | parse_overrides(given.set)
        newkind.discover(folder / "labelled", folder / "unlabelled", run, settings=settings)
        print(f"| {' | '.join(map(str, score(folder, run)))} |", flush=True)


if __name__ == "__main__":
    main()
