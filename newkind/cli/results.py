"""Commands that work on a finished run. None of them needs torch."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

Run = Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a finished run.")]


@app.command()
def evaluate(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="A finished run, or a CSV that predict wrote.")
    ],
    truth: Annotated[Path, typer.Option(metavar="CSV", help="The true classes: path,label.")],
    model: Annotated[
        Path | None, typer.Option(help="With a CSV: the model, which says what classes are old.")
    ] = None,
    published: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Add the papers' figures for a benchmark, such as cub."),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Measure All, Old and New accuracy against a truth file."""
    from newkind.runs import evaluate as scoring

    if published is not None:
        scoring.published(published)  # refuse a misspelt name before any work
    evaluation = scoring.evaluate(run, truth, model=model)
    if json:
        print(scoring.to_json(evaluation, published))
    else:
        scoring.show(evaluation, published)


@app.command()
def report(
    run: Run,
    shards: Annotated[
        str | None, typer.Option(metavar="PATH", help="Where the shards are, if they have moved.")
    ] = None,
) -> None:
    """Write a run's report.html again."""
    from newkind.datasets.dataset import Dataset
    from newkind.review.report.page import FILE, shards_if_there, write_report
    from newkind.runs.assignments import open_run

    results, card = open_run(run)
    write_report(results, card, Dataset(shards) if shards else shards_if_there(results))
    print(f"Wrote {run / FILE}")


@app.command()
def name(
    run: Run,
    names: Annotated[
        Path | None, typer.Argument(metavar="[NAMES.csv]", help="As downloaded from the report.")
    ] = None,
    reset: Annotated[
        bool, typer.Option("--reset", help="First take away every name given to this run.")
    ] = False,
) -> None:
    """Name and merge new classes, with no retraining."""
    from newkind.core.errors import UserError
    from newkind.review.report.page import shards_if_there, write_report
    from newkind.runs.assignments import open_run, write_assignments
    from newkind.runs.folder import RunFolder
    from newkind.runs.names import describe, read_names, renamed
    from newkind.runs.results import Results

    if names is None and not reset:
        raise UserError("Give the names.csv that the report downloads, or --reset.")
    Results(run)  # before locking, which would create the folder
    folder = RunFolder(run)
    folder.lock()
    try:
        results, before = open_run(run)
        trained = results.summary.clusters
        given = {cluster.id: "" for cluster in trained} if reset else {}
        card = renamed(before, trained, given | (read_names(names, before.run_id) if names else {}))
        card.save(run)
        write_assignments(results, card)
        write_report(results, card, shards_if_there(results))
    finally:
        folder.unlock()
    print(describe(before, card))


@app.command()
def sort(
    run: Run,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    copy: Annotated[bool, typer.Option("--copy", help="Make copies instead of links.")] = False,
    unlabelled: Annotated[
        str | None, typer.Option(metavar="PATH", help="Where the pile is, if it has moved.")
    ] = None,
) -> None:
    """Sort the unlabelled images into a folder for each class. The originals stay as they are."""
    from newkind.runs.sorting import sort_images

    images, folders = sort_images(run, out, copy=copy, unlabelled=unlabelled)
    print(f"{'Copied' if copy else 'Linked'} {images:,} images into {folders:,} folders in {out}")


@app.command()
def embeddings(
    run: Run, out: Annotated[Path, typer.Option(metavar="FILE.npz", help="The file to write.")]
) -> None:
    """Save every image's embedding, path and label as a NumPy archive."""
    from newkind.runs.embeddings import write_embeddings

    pile, labelled = write_embeddings(run, out)
    print(f"Wrote the embeddings of {pile:,} unlabelled and {labelled:,} labelled images to {out}")
