"""The command `words`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from newkind.cli.results import RunArgument, Shards

app = typer.Typer()

Vocabulary = Annotated[
    Path | None,
    Option(metavar="FILE", help="Names to suggest and to look for, one on each line."),
]


@app.command()
def words(
    run: RunArgument,
    vocabulary: Vocabulary = None,
    general: Annotated[
        bool, Option("--general", help="Drop the run's vocabulary, and suggest general nouns.")
    ] = False,
    model: Annotated[
        str | None, Option(metavar="NAME", help="Another SigLIP 2, or a folder with its files.")
    ] = None,
    shards: Shards = None,
) -> None:
    """Add search by words, and suggested names, to a run. Run it again to resume."""
    from newkind.core.errors import UserError
    from newkind.core.progress import log_to_stdout
    from newkind.runs.run import Run
    from newkind.runs.vocabulary import read_vocabulary

    if general and vocabulary is not None:
        raise UserError("Give --vocabulary or --general, not both.")
    log_to_stdout()
    names: list[str] | None = [] if general else None
    if vocabulary is not None:
        names = read_vocabulary(vocabulary)
    opened = Run(run, shards)
    from newkind.trainer.words import add_words  # imports torch, so a slip is shown first

    add_words(opened, names, model)
    print(f"Added words to {run}. Search it with `newkind review`.")
