"""Kill -9 at random moments, resume, and compare every byte with an unbroken run.

    python -m benchmarks.soak --kills 24

It uses the tests' tiny model, with a checkpoint at every step. Each kill first draws a stage, or
most would land in the export. Runs are streamed or cached, on one process or two ranks.
"""

import argparse
import itertools
import os
import random
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from newkind.datasets.packing import pack
from tests import processes
from tests.tiny import settings, write_backbone, write_pictures

STAGES = ("Caching views", "Training", "Embedding the labelled", "Exporting")
KILLS_A_RUN = 3


def follow(
    values: dict[str, Any], ranks: int, log: Path, kill: tuple[str, float] | None
) -> dict[str, float]:
    """Run, noting when each stage begins. `kill` is a stage, and seconds into it."""
    log.write_text("")
    running, began = processes.spawn(processes.train, values, ranks=ranks, log=log), {}
    while any(process.is_alive() for process in running):
        text, now = log.read_text(), time.monotonic()
        began |= {stage: now for stage in STAGES if stage in text and stage not in began}
        alive = [process for process in running if process.is_alive()]
        if kill and alive and now >= began.get(kill[0], float("inf")) + kill[1]:
            random.choice(alive).kill()  # any other rank must notice by itself
            break
        time.sleep(0.002)
    statuses = processes.statuses(running)
    if -9 in statuses:
        return {}
    assert statuses == [0] * ranks, log.read_text()
    return began | {"end": time.monotonic()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--kills", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    random.seed(arguments.seed)
    os.environ["OMP_NUM_THREADS"] = "1"

    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        write_pictures(work)
        pack(work / "labelled", work / "unlabelled", work / "shards", shard_images=19)
        run, cache, log = work / "run", work / "cache", work / "log"
        base = settings(work / "shards", write_backbone(work / "vit"), run, data__cache=str(cache))
        setups = [(ranks, views) for ranks in (1, 2) for views in (3, 0)]
        for ranks, views in setups:
            values = base | {"data.cached_views": views, "train.checkpoint_seconds": 0}
            began = follow(values, ranks, log, None)
            expected, landed = processes.outcome(run), 0
            lengths = {a: began[b] - began[a] for a, b in itertools.pairwise(began)}
            while landed < arguments.kills / len(setups):
                for old in (run, cache):
                    shutil.rmtree(old, ignore_errors=True)
                # Resumed runs are killed again, in the order in which the stages come.
                for stage in sorted(random.choices(list(lengths), k=KILLS_A_RUN), key=STAGES.index):
                    delay = random.uniform(0, lengths[stage])
                    if follow(values, ranks, log, (stage, delay)):
                        break  # it finished first
                    landed += 1
                    print(f"{ranks} rank(s), {views} views: killed {delay:.3f} s into {stage!r}")
                follow(values, ranks, log, None)
                assert processes.outcome(run) == expected, "the resumed run differs"
                print("  resumed to the same bytes", flush=True)
            shutil.rmtree(run)
            shutil.rmtree(cache, ignore_errors=True)


if __name__ == "__main__":
    main()
