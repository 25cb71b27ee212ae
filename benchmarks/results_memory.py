"""CPU time and peak memory of `sort` and `evaluate` on a generated run.

python -m benchmarks.results_memory 20000 200000
"""

import argparse
import os
import subprocess
import sys
import tempfile
from multiprocessing import get_context
from pathlib import Path

CLASSES, WIDTH = 50, 16


def write_pile(root: Path, images: int) -> None:
    """A finished run, its truth, and a tiny file in place of each image."""
    import numpy as np

    from newkind.datasets.shard_index import digest_of
    from tests.runs.synthetic import blobs, means, old_and_new, write_run

    features, _, truth = blobs([images // CLASSES] * CLASSES, old=0, width=WIDTH)
    paths = [f"camera-{row % 100:02d}/IMG_{row:08d}.jpg" for row in range(len(truth))]
    for path in paths:
        file = root / "pile" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(path)
    write_run(
        root / "run",
        features,
        np.full(len(truth), -1),
        means(features, truth),
        old_and_new([], range(CLASSES)),
        paths=paths,
        digests=np.array([digest_of(path.encode(), None) for path in paths], np.uint64),
    )
    lines = (f"{path},class {name}\n" for path, name in zip(paths, truth, strict=True))
    (root / "truth.csv").write_text("path,label\n" + "".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int, nargs="+")
    parser.add_argument("--program", nargs="+", default=[Path(sys.executable).with_name("newkind")])
    arguments = parser.parse_args()

    print("| Images | Command | CPU seconds | Peak memory, MB |\n|--:|---|--:|--:|")
    for images in arguments.images:
        with tempfile.TemporaryDirectory() as root:
            # Apart, because a child's peak memory starts from its parent's.
            writer = get_context("spawn").Process(target=write_pile, args=(Path(root), images))
            writer.start()
            writer.join()
            for at, program in enumerate(arguments.program):
                for command in (
                    ["sort", "run", "--out", f"sorted-{at}", "--unlabelled", "pile"],
                    ["evaluate", "run", "--truth", "truth.csv"],
                ):
                    job = subprocess.Popen([program, *command], cwd=root, stdout=subprocess.DEVNULL)
                    _, status, used = os.wait4(job.pid, 0)
                    assert status == 0
                    seconds = used.ru_utime + used.ru_stime
                    megabytes = used.ru_maxrss / 1024
                    print(f"| {images:,} | {command[0]} | {seconds:.1f} | {megabytes:.0f} |")


if __name__ == "__main__":
    main()
