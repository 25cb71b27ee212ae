"""The commands `report` and `name`. Neither needs torch."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a finished run.")]
Shards = Annotated[
    str | None, typer.Option(metavar="PATH", help="Where the shards are, if they have moved.")
]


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
