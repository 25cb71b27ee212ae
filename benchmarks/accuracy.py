"""Accuracy on image sets, each a folder with labelled/, unlabelled/ and truth.csv.

    python -m benchmarks.accuracy DATA/eurosat:112 DATA/birds:224 --recipes simgcd full --seeds 3

It trains as `newkind train` does, and scores the last epoch on the cached centre views, which
saves a pass through the backbone. Finished runs are remembered in the work folder.
"""

import argparse
import dataclasses
import hashlib
import itertools
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.machine import describe
from newkind.trainer.config import build_config, parse_overrides
from newkind.trainer.data.packing import pack
from newkind.trainer.engine import join_ranks
from newkind.trainer.evaluate import read_truth
from newkind.trainer.job import Job, Materials
from newkind.trainer.monitor import Metrics
from newkind.trainer.progress import Progress
from newkind.trainer.run_folder import Record, RunFolder
from newkind.trainer.training import learn
from newkind.trainer.watching import AccuracyWatch

PILES = ("whole", "tail10", "tail50", "tenth-new", "no-new", "old-missing")


def chosen_rows(pile: str, classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Thin out a set. `classes` holds every image's true class, with the old ones first."""
    random, old = np.random.default_rng(0), labels.max() + 1
    if pile == "old-missing":  # two old classes in five have labelled images only
        return np.flatnonzero((labels >= 0) | (classes >= 0.4 * old))
    sizes = np.bincount(classes).astype(float)
    if pile.startswith("tail"):  # old and new classes are both spread along the tail
        sizes *= float(pile.removeprefix("tail")) ** -random.permutation(
            np.linspace(0, 1, len(sizes))
        )
    elif pile == "tenth-new":  # half of the old classes' images are in the pile
        sizes[old:] *= sizes[:old].sum() / 2 / 9 / sizes[old:].sum()
    elif pile == "no-new":
        sizes[old:] = 0
    members = (random.permutation(np.flatnonzero(classes == c)) for c in range(len(sizes)))
    return np.sort(
        np.concatenate([m[: int(np.ceil(n))] for m, n in zip(members, sizes, strict=True)])
    )


def measure(folder: Path, pile: str, values: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as run:
        config = build_config({}, values | {"output": run})
        materials = Materials.open(config, ranks=1)
        dataset, truth = materials.dataset, read_truth(folder / "truth.csv")
        names = [*dataset.classes, *sorted(set(truth.values()) - set(dataset.classes))]
        classes = np.array(
            [
                c if c >= 0 else names.index(truth[dataset.path(r)])
                for r, c in enumerate(dataset.labels)
            ]
        )
        rows = chosen_rows(pile, classes, dataset.labels)
        if "model.classes" not in values:
            count = int(classes[rows].max()) + 1
            config = build_config({}, values | {"output": run, "model.classes": count})
        materials = dataclasses.replace(
            materials, roster=dataclasses.replace(materials.roster, rows=rows)
        )

        ranks = join_ranks(timeout_seconds=60)
        job = Job(config, materials, ranks, Progress(quiet=True))
        job.open_feed()  # builds the cache, which is not timed
        began = time.process_time()
        learner, _ = learn(job, RunFolder(job.run), Record(inputs=materials.inputs()), Metrics())
        seconds = time.process_time() - began

        last = json.loads((job.run / "metrics.jsonl").read_text().splitlines()[-1])
        job.config = job.config.updated({"evaluation.truth": str(folder / "truth.csv")})
        found = {
            "classes": job.config.model.classes,
            "new_share": last["new_share"],
            "seconds": seconds,
        }
        return AccuracyWatch(job)(learner.student) | found


def remembered(work: Path, folder: Path, pile: str, values: dict[str, Any]) -> dict[str, Any]:
    key = json.dumps(
        [pile, values, build_config({}, values | {"output": "-"}).flat()], sort_keys=True
    )
    file = work / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
    if not file.exists():
        file.write_text(
            json.dumps({"pile": pile, "values": values} | measure(folder, pile, values))
        )
    return json.loads(file.read_text())


def cell(results: list[dict[str, Any]], key: str) -> str:
    """The mean, and half of the range over the seeds."""
    values = [100 * result[key] for result in results if result[key] is not None]
    spread = f" ± {(max(values) - min(values)) / 2:.1f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{spread}" if values else "-"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sets", nargs="+", metavar="FOLDER:PIXELS")
    parser.add_argument("--recipes", nargs="+", default=["full"])
    parser.add_argument("--piles", nargs="+", default=["whole"], choices=PILES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--work", type=Path, default=Path("runs/accuracy"))
    arguments = parser.parse_args()

    print(describe(), *arguments.set, sep="\n", end="\n\n")
    print("| Set | Pile | Recipe | Classes | All | Old | New | Called new | CPU seconds |")
    print("|---|---|---|---|---|---|---|---|---|")
    for entry in arguments.sets:
        name, _, pixels = entry.rpartition(":")
        folder, shards = Path(name), arguments.work / "shards" / Path(name).name
        pack(folder / "labelled", folder / "unlabelled", shards)
        for pile, recipe in itertools.product(arguments.piles, arguments.recipes):
            values = {
                "data.shards": str(shards),
                "model.image_size": int(pixels),
                "objective.recipe": recipe,
            }
            values |= parse_overrides(arguments.set)
            results = [
                remembered(arguments.work, folder, pile, values | {"train.seed": seed})
                for seed in range(arguments.seeds)
            ]
            keys = ("accuracy_all", "accuracy_old", "accuracy_new", "new_share")
            counts = ", ".join(sorted({str(result["classes"]) for result in results}))
            seconds = f"{statistics.mean(result['seconds'] for result in results):.0f}"
            row = [
                folder.name,
                pile,
                recipe,
                counts,
                *(cell(results, key) for key in keys),
                seconds,
            ]
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
