"""Commands that take a finished run's results elsewhere. None of them needs torch."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from newkind.core.errors import UserError
from newkind.core.progress import log_to_stdout

app = typer.Typer()

Run = Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a finished run.")]
WithLabelled = Annotated[
    bool, typer.Option("--with-labelled", help="Include the labelled images too.")
]
Unlabelled = Annotated[
    str | None, typer.Option(metavar="PATH", help="Where the pile is, if it has moved.")
]
Labelled = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="Include the labelled images, which have moved to here."),
]


class Format(StrEnum):
    imagefolder = "imagefolder"
    coco = "coco"
    label_studio = "label-studio"
    parquet = "parquet"


@app.command()
def evaluate(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="A finished run, or a CSV that predict wrote.")
    ],
    truth: Annotated[
        Path,
        typer.Option(metavar="CSV", help="The true classes: path,label; class folders; or COCO."),
    ],
    model: Annotated[
        Path | None, typer.Option(help="With a CSV: the model, which says what classes are old.")
    ] = None,
    published: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Add the papers' figures for a benchmark, such as cub."),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Measure accuracy, each class's precision and recall, and confusions against a truth file."""
    from newkind.runs import evaluate as scoring

    if published is not None:
        scoring.published(published)  # refuse a misspelt name before any work
    evaluation = scoring.evaluate(run, truth, model=model)
    if json:
        print(scoring.to_json(evaluation, published))
    else:
        scoring.show(evaluation, published)
        scoring.show_classes(evaluation)


@app.command()
def sort(
    run: Run,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    copy: Annotated[bool, typer.Option("--copy", help="Make copies instead of links.")] = False,
    unlabelled: Unlabelled = None,
    with_labelled: WithLabelled = False,
    labelled: Labelled = None,
) -> None:
    """Sort the unlabelled images into a folder for each class. The originals stay as they are."""
    from newkind.runs.exports.items import Selection
    from newkind.runs.exports.sorting import sort_images

    log_to_stdout()
    with _cleaning_up_when_stopped():
        items = sort_images(run, out, Selection(with_labelled, labelled, unlabelled), copy=copy)
    verb = "Copied" if copy else "Linked"
    print(f"{verb} {items.count:,} images into {len(items.labels):,} folders in {out}")


@app.command()
def dataset(
    run: Run,
    format: Annotated[Format, typer.Option(help="imagefolder is Hugging Face's.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder; for parquet, a file.")],
    unlabelled: Unlabelled = None,
    with_labelled: WithLabelled = False,
    labelled: Labelled = None,
    url: Annotated[
        str | None, typer.Option(help="For label-studio: the address at which --out is served.")
    ] = None,
) -> None:
    """Write the results as a data set that another tool reads."""
    from newkind.runs.exports import datasets, tables
    from newkind.runs.exports.items import Selection

    if url is not None and format != Format.label_studio:
        raise UserError(f"--url is for --format label-studio, not {format}. Leave it out.")
    log_to_stdout()
    url = url or datasets.LOCAL_FILES_URL + quote(out.resolve().name)
    writers: dict[Format, datasets.Writer] = {
        Format.imagefolder: datasets.image_folder,
        Format.coco: datasets.coco,
        Format.label_studio: partial(datasets.label_studio, url=url.rstrip("/") + "/"),
    }
    with _cleaning_up_when_stopped():
        if format == Format.parquet:
            count = tables.write_parquet(run, out, with_labelled=with_labelled or bool(labelled))
            print(f"Wrote {count:,} rows to {out}")
            return
        selection = Selection(with_labelled, labelled, unlabelled, with_junk=False)
        items = datasets.write_dataset(run, out, selection, writers[format])
    junk = f", and left out {items.junk:,} marked as junk" if items.junk else ""
    print(f"Wrote {items.count:,} items of {len(items.labels):,} classes to {out}{junk}")


@app.command()
def embeddings(
    run: Run, out: Annotated[Path, typer.Option(metavar="FILE.npz", help="The file to write.")]
) -> None:
    """Save every image's embedding, path and label as a NumPy archive."""
    from newkind.runs.exports.tables import write_embeddings

    with _cleaning_up_when_stopped():
        pile, labelled = write_embeddings(run, out)
    print(f"Wrote the embeddings of {pile:,} unlabelled and {labelled:,} labelled images to {out}")


@contextmanager
def _cleaning_up_when_stopped() -> Iterator[None]:
    """By default SIGTERM ends Python on the spot, and what is half written stays."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
