"""Commands that take a finished run's results elsewhere. None of them needs torch."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from newkind.core.progress import log_to_stdout

if TYPE_CHECKING:
    from newkind.runs.exports.calls import Exported

app = typer.Typer()

RunArgument = Annotated[Path, Argument(metavar="RUN", help="The folder of a finished run.")]
ThisRound = Annotated[bool, Option("--this-round", help="Leave out the earlier rounds' images.")]
WithLabelled = Annotated[bool, Option("--with-labelled", help="Include the labelled images too.")]
Checked = Annotated[bool, Option("--checked", help="Keep only what a person labelled or checked.")]
MinConfidence = Annotated[
    float, Option(metavar="0..1", help="Leave out predictions with a lower confidence.")
]
Validation = Annotated[
    float, Option(metavar="SHARE", help="Put this share of each class into a validation split.")
]
Test = Annotated[
    float,
    Option(metavar="SHARE", help="Set this share of each class aside: no later round learns it."),
]
Unlabelled = Annotated[
    str | None, Option(metavar="PATH", help="Where the pile is, if it has moved.")
]
Labelled = Annotated[
    str | None,
    Option(metavar="PATH", help="Include the labelled images, which have moved to here."),
]
FromShards = Annotated[
    bool, Option("--from-shards", help="Use the packed copy of a missing or changed image.")
]


class Format(StrEnum):
    imagefolder = "imagefolder"
    coco = "coco"
    label_studio = "label-studio"
    parquet = "parquet"


@app.command()
def evaluate(
    run: Annotated[
        Path, Argument(metavar="RUN", help="A finished run, or a CSV that predict wrote.")
    ],
    truth: Annotated[
        Path, Option(metavar="CSV", help="The true classes: path,label; class folders; or COCO.")
    ],
    model: Annotated[
        Path | None, Option(help="With a CSV: the model, which says what classes are old.")
    ] = None,
    published: Annotated[
        str | None,
        Option(metavar="NAME", help="Add the papers' figures for a benchmark, such as cub."),
    ] = None,
    json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Measure accuracy, each class's precision and recall, and confusions against a truth file."""
    from newkind.cli import scores
    from newkind.runs import evaluate as scoring
    from newkind.runs.published import published as figures_of

    if published is not None:
        figures_of(published)  # refuse a misspelt name before any work
    evaluation = scoring.evaluate(run, truth, model=model)
    if json:
        print(scores.to_json(evaluation, published))
    else:
        scores.show_accuracy(evaluation, published)
        scores.show_classes(evaluation)


@app.command()
def sort(
    run: RunArgument,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    copy: Annotated[bool, Option("--copy", help="Make copies instead of links.")] = False,
    this_round: ThisRound = False,
    with_labelled: WithLabelled = False,
    checked: Checked = False,
    min_confidence: MinConfidence = 0,
    validation: Validation = 0,
    test: Test = 0,
    unlabelled: Unlabelled = None,
    labelled: Labelled = None,
    from_shards: FromShards = False,
) -> None:
    """Sort the unlabelled images into a folder for each class. The originals stay as they are."""
    from newkind.runs.exports.calls import sort_images

    with _exporting():
        exported = sort_images(
            run,
            out,
            copy=copy,
            this_round=this_round,
            with_labelled=with_labelled,
            checked=checked,
            min_confidence=min_confidence,
            validation=validation,
            test=test,
            unlabelled=unlabelled,
            labelled=labelled,
            from_shards=from_shards,
        )
    _show(exported, out)


@app.command()
def dataset(
    run: RunArgument,
    format: Annotated[Format, Option(help="imagefolder is Hugging Face's.")],
    out: Annotated[Path, Option(help="A new or empty folder; for parquet, a file.")],
    this_round: ThisRound = False,
    with_labelled: WithLabelled = False,
    checked: Checked = False,
    min_confidence: MinConfidence = 0,
    validation: Validation = 0,
    test: Test = 0,
    keep_metadata: Annotated[
        bool, Option("--keep-metadata", help="Leave GPS, owner and other metadata in the images.")
    ] = False,
    unlabelled: Unlabelled = None,
    labelled: Labelled = None,
    from_shards: FromShards = False,
    url: Annotated[
        str | None, Option(help="For label-studio: the address at which --out is served.")
    ] = None,
) -> None:
    """Write the results as a data set that another tool reads."""
    from newkind.runs.exports.calls import write_dataset

    with _exporting():
        exported = write_dataset(
            run,
            out,
            format.value,
            keep_metadata=keep_metadata,
            url=url,
            this_round=this_round,
            with_labelled=with_labelled,
            checked=checked,
            min_confidence=min_confidence,
            validation=validation,
            test=test,
            unlabelled=unlabelled,
            labelled=labelled,
            from_shards=from_shards,
        )
    _show(exported, out)


@app.command()
def embeddings(
    run: RunArgument,
    out: Annotated[Path, Option(metavar="FILE.npz", help="The file to write.")],
    this_round: ThisRound = False,
) -> None:
    """Save every image's embedding, path and label as a NumPy archive."""
    from newkind.runs.exports.calls import write_embeddings

    with _exporting():
        exported = write_embeddings(run, out, this_round=this_round)
    _show(exported, out)


def _show(exported: "Exported", out: Path) -> None:
    rounds = f" from {exported.rounds} rounds" if exported.rounds > 1 else ""
    print(f"Wrote {exported.items:,} items of {exported.classes:,} classes{rounds} to {out}")
    if exported.junk:
        print(f"Left out {exported.junk:,} marked as junk.")
    if exported.unsure:
        print(f"Left out {exported.unsure:,} that were not checked or not confident enough.")
    if exported.from_shards:
        print(
            f"The originals of {exported.from_shards:,} images are gone or have changed. Their "
            "packed copies were used, which may be smaller."
        )
    if exported.splits:
        print("Splits:", ", ".join(f"{name} {size:,}" for name, size in exported.splits.items()))
    if "test" in exported.splits:
        print(
            "The test items are set aside: no publishing or later round learns from them. "
            f"{exported.checked_test_items:,} of them have a person's label. Only those count "
            "when the report and `compare` score a model."
        )


@contextmanager
def _exporting() -> Iterator[None]:
    """Show progress, and clean up after SIGTERM, which by default ends Python on the spot."""
    log_to_stdout()
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
