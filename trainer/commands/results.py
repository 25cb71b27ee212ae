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
    from .. import evaluate as scoring

    if published is not None:
        scoring.published(published)  # refuse a misspelt name before any work
    evaluation = scoring.evaluate(run, truth, model=model)
    if json:
        print(scoring.to_json(evaluation, published))
    else:
        scoring.show(evaluation, published)
