"""Commands with which a person reads a finished run and puts it right. None of them needs torch."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a finished run.")]
Shards = Annotated[
    str | None, typer.Option(metavar="PATH", help="Where the shards are, if they have moved.")
]


@app.command()
def review(
    run: RunArgument,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 3100,
    token: Annotated[
        str | None, typer.Option(envvar="NEWKIND_REVIEW_TOKEN", help="Require this token.")
    ] = None,
    shards: Shards = None,
    corrections: Annotated[
        Path | None,
        typer.Option("--import", metavar="CSV", help="Take decisions from a file, and stop."),
    ] = None,
    publish: Annotated[
        bool, typer.Option("--publish", help="Publish the decisions so far, and stop.")
    ] = False,
) -> None:
    """Look through a run in the browser, put it right, and publish it to the model."""
    from newkind.core.progress import log_to_stdout
    from newkind.core.tables import read_table
    from newkind.review.app.server import serve
    from newkind.review.corrections import COLUMNS, OPTIONAL, import_rows
    from newkind.runs.run import Run

    log_to_stdout()
    session = Run(run, shards)
    dataset = session.dataset
    if corrections is not None:
        print(import_rows(session, read_table(corrections, COLUMNS, OPTIONAL), str(corrections)))
    if publish:
        print(f"Published. The model is now {session.publish().id}.")
    if corrections is None and not publish:
        serve(session, dataset, host, port, token)


@app.command()
def report(run: RunArgument, shards: Shards = None) -> None:
    """Write a run's report.html again."""
    from newkind.runs.files import REPORT
    from newkind.runs.run import Run

    Run(run, shards).write_report()
    print(f"Wrote {run / REPORT}")


@app.command()
def name(
    run: RunArgument,
    names: Annotated[
        Path | None, typer.Argument(metavar="[NAMES.csv]", help="Columns: run,cluster,name.")
    ] = None,
    reset: Annotated[
        bool, typer.Option("--reset", help="First take away every name given to this run.")
    ] = False,
) -> None:
    """Name and merge new classes, with no retraining."""
    from newkind.core.errors import UserError
    from newkind.core.progress import log_to_stdout
    from newkind.review.naming import name_clusters
    from newkind.runs.names import describe
    from newkind.runs.run import Run

    if names is None and not reset:
        raise UserError("Give a names.csv, or --reset. `newkind review RUN` names with pictures.")
    log_to_stdout()
    print(describe(*name_clusters(Run(run), names, reset=reset)))
