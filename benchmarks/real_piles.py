"""`discover` with its defaults and no class count, on piles as users have them.

    python -m benchmarks.real_piles DATA/plankton DATA/signs DATA/blood

Each folder holds labelled/, unlabelled/ and truth.csv. The truth only scores the finished run.
"""

import argparse
from collections import Counter
from pathlib import Path

import newkind
from benchmarks.machine import describe
from newkind.core.tables import read_table
from newkind.runs.accuracy import matched_accuracy
from newkind.runs.truth import read_truth
from newkind.trainer.config.loading import parse_overrides

SETTINGS = {
    "model.backbone": "facebook/dinov2-small",
    "model.image_size": 112,
    "data.cached_views": 2,
    "export.precisions": [],
}
CANDIDATES, LEAST_IMAGES, PURITY = 30, 5, 0.7  # what it takes for a candidate to show a class


def score(folder: Path, run: Path) -> list[object]:
    truth = read_truth(folder / "truth.csv")
    old = {entry.name for entry in (folder / "labelled").iterdir()}
    rows = read_table(run / "assignments.csv", ("path", "cluster"))
    names, clusters = [truth[row["path"]] for row in rows], [row["cluster"] for row in rows]
    accuracy = matched_accuracy(names, clusters, [name in old for name in names])

    candidates: dict[str, Counter[str]] = {}
    for row in read_table(run / "candidates.csv", ("candidate", "path")):
        candidates.setdefault(row["candidate"], Counter())[truth[row["path"]]] += 1
    shown = {
        name
        for counts in list(candidates.values())[:CANDIDATES]
        for name, count in counts.items()
        if counts.total() >= LEAST_IMAGES and count >= PURITY * counts.total()
    }
    new = set(names) - old
    return [
        folder.name,
        " / ".join(f"{100 * share:.1f}" for share in accuracy),
        f"{len(set(clusters))} of {len(old | new)}",
        f"{len(shown & new)} of {len(new)}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--work", type=Path, default=Path("runs/piles"), help="empty it to rerun")
    given = parser.parse_args()

    rows = [["Set", "All / Old / New", "Classes", "New classes shown"], ["---"] * 4]
    for folder in given.folders:
        run, settings = given.work / folder.name, SETTINGS | parse_overrides(given.set)
        newkind.discover(folder / "labelled", folder / "unlabelled", run, settings=settings)
        rows.append(score(folder, run))
    print("", describe(), *(f"| {' | '.join(map(str, row))} |" for row in rows), sep="\n")


if __name__ == "__main__":
    main()
