"""Commands that train."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from newkind.cli.reading import UNLABELLED, Labelled, with_reading
from newkind.cli.words import Vocabulary
from newkind.core.progress import log_to_stdout

app = typer.Typer()

Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Set a config key, such as train.epochs=10."),
]


@app.command()
def demo(
    out: Annotated[Path, Option(metavar="RUN", help="The run folder.")] = Path("runs/demo"),
    overrides: Overrides = None,
) -> None:
    """Find the digits 5 to 9 from labels for 0 to 4 alone, then serve the model."""
    from newkind.cli.demo import run_demo
    from newkind.trainer.config.loading import parse_overrides

    run_demo(out, parse_overrides(overrides or ()))


@app.command()
@with_reading()
def discover(
    *,
    labelled: Labelled = None,
    unlabelled: Annotated[str, Option(metavar="PATH", help=UNLABELLED)],
    out: Annotated[Path, Option(metavar="RUN", help="The run folder.")],
    classes: Annotated[
        int | None, Option(metavar="K", help="Old and new together. Estimated if left out.")
    ] = None,
    previous: Annotated[
        Path | None, Option("--from", metavar="RUN", help="Build on this earlier round.")
    ] = None,
    quick: Annotated[
        bool, Option("--quick", help="A first look: embed each image once, and do no training.")
    ] = False,
    vocabulary: Vocabulary = None,
    keep_going: Annotated[
        bool, Option("--keep-going", help="Go on though many images, or a class, are unreadable.")
    ] = False,
    overrides: Overrides = None,
    reading: dict[str, Any],
) -> None:
    """Sort a folder of images into old and new classes: pack, train, export and report."""
    from newkind import api
    from newkind.trainer.config.loading import parse_overrides

    api.discover(
        labelled,
        unlabelled,
        out,
        classes=classes,
        previous=previous,
        quick=quick,
        vocabulary=vocabulary,
        keep_going=keep_going,
        reading=reading,
        settings=parse_overrides(overrides or ()),
    )


@app.command()
def train(
    config: Annotated[Path, Option(metavar="FILE", help="The JSON config.")],
    overrides: Overrides = None,
) -> None:
    """Train from packed shards on all of this machine's GPUs. Run it again to resume."""
    from newkind.trainer.config.loading import load_config

    loaded = load_config(config, overrides or ())  # before torch, so that a slip shows at once
    from newkind.trainer.launch import launch

    log_to_stdout()
    launch(loaded)


@app.command()
def export(
    run: Annotated[Path, Argument(metavar="RUN", help="A finished run.")],
    overrides: Overrides = None,
) -> None:
    """Write a run's model folder again. Names are kept."""
    from newkind.trainer import pipeline
    from newkind.trainer.config.loading import parse_overrides

    log_to_stdout()
    pipeline.export(run, parse_overrides(overrides or ()))


@app.command()
def cache(
    folder: Annotated[
        Path | None, Argument(metavar="[FOLDER]", help="Where data.cache points, if it is set.")
    ] = None,
    clear: Annotated[bool, Option("--clear", help="Delete it. Runs build what they need.")] = False,
) -> None:
    """Show the size of the view cache, or clear it."""
    from rich.filesize import decimal

    from newkind.core.cache_folder import cache_root, entries

    root = cache_root(folder)
    total = 0
    for entry in entries(root):
        size = entry.bytes
        line = f"{decimal(size):>10}  {entry.title}"
        if clear and not entry.clear():
            print(f"{line} (kept: a running job uses it)")
        else:
            print(line)
            total += size
    print(f"{decimal(total):>10}  {'cleared from' if clear else 'in'} {root}")
