"""Accuracy on image sets, each a folder with labelled/, unlabelled/ and truth.csv.

    python -m benchmarks.accuracy DATA/eurosat:112 DATA/cifar100:112 DATA/birds:224:2

prints every study's table. With --methods it prints one of your own instead.
Finished runs are remembered in the work folder, until the code changes.
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path

from benchmarks.machine import describe
from benchmarks.studies import STUDIES, Bench, Row
from benchmarks.trial import BASELINES, ImageSet, Measurement
from newkind.trainer.config.loading import parse_overrides
from newkind.trainer.config.objective import RECIPES


def chosen(bench: Bench, methods: list[str]) -> Iterator[Row]:
    yield ["Method", *bench.names]
    for method in methods:
        yield [f"`{method}`", *(bench.cell(Measurement(images, method)) for images in bench.sets)]


def show(title: str | None, rows: Iterator[Row]) -> None:
    header = next(rows)
    print(f"\n{title}\n")
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(row)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("sets", nargs="+", type=ImageSet.parse, metavar="FOLDER:PIXELS[:VIEWS]")
    add("--studies", nargs="+", default=list(STUDIES), choices=STUDIES)
    add("--methods", nargs="+", choices=[*BASELINES, *RECIPES])
    add("--seeds", type=int, default=3)
    add("--set", action="append", default=[], metavar="KEY=VALUE")
    add("--work", type=Path, default=Path("runs/accuracy"))
    add("--remembered", action="store_true", help="train nothing, and print what is finished")
    given = parser.parse_args()

    values = parse_overrides(given.set)
    bench = Bench(given.sets, given.work, given.seeds, values, measures=not given.remembered)
    print(describe(), *given.set, "All ± half its range / Old / New (seeds, if fewer)", sep="\n")
    if given.methods:
        show("The chosen methods.", chosen(bench, given.methods))
    else:
        for name in given.studies:
            show(STUDIES[name].__doc__, STUDIES[name](bench))


if __name__ == "__main__":
    main()
