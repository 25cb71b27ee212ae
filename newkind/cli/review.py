"""The `review` command. It needs no torch."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from newkind.core.errors import UserError

if TYPE_CHECKING:
    from newkind.runs.run import Run

Unclear = Literal["take", "skip"]

app = typer.Typer()


@app.command()
def review(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a finished run.")],
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 3100,
    token: Annotated[
        str | None,
        typer.Option(envvar="NEWKIND_REVIEW_TOKEN", help="Use this token, not a random one."),
    ] = None,
    shards: Annotated[
        str | None, typer.Option(metavar="PATH", help="Where the shards are, if they have moved.")
    ] = None,
    corrections: Annotated[
        Path | None,
        typer.Option("--import", metavar="CSV", help="Take decisions from a file, and stop."),
    ] = None,
    unclear: Annotated[
        Unclear | None,
        typer.Option(help="For imported rows that may be either edits or old predictions."),
    ] = None,
    publish: Annotated[
        bool, typer.Option("--publish", help="Publish the decisions so far, and stop.")
    ] = False,
    accept_worse: Annotated[
        bool, typer.Option("--accept-worse", help="Publish even a clearly worse model.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what --import or --publish would do.")
    ] = False,
) -> None:
    """Look through a run in the browser, put it right, and publish it to the model."""
    from newkind.core.progress import log_to_stdout
    from newkind.runs.run import Run

    if unclear and corrections is None:
        raise UserError("--unclear only works with --import.")
    if accept_worse and not publish:
        raise UserError("--accept-worse only works with --publish.")
    if dry_run and (corrections is not None) == publish:
        raise UserError("Give --dry-run with either --import or --publish.")

    log_to_stdout()
    opened = Run(run, shards)
    if corrections is not None:
        _import(opened, corrections, unclear, dry_run=dry_run)
    if publish:
        _publish(opened, accept_worse=accept_worse, dry_run=dry_run)
    if corrections is None and not publish:
        from newkind.review.app.server import serve

        serve(opened, host, port, token)


def _import(run: "Run", file: Path, unclear: Unclear | None, *, dry_run: bool) -> None:
    from newkind.review.corrections import apply_import, plan_import

    try:
        data = file.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from error
    plan = plan_import(run, data, str(file), unclear)
    print(plan.describe())
    if dry_run:
        return
    if _can_ask() and plan.new + plan.overwritten:
        typer.confirm("Import these decisions?", default=True, abort=True)
    change = apply_import(run, plan)
    if change is not None:
        print(f"Done: {change.summary}.")


def _publish(run: "Run", *, accept_worse: bool, dry_run: bool) -> None:
    from newkind.review.preview import preview

    draft = run.draft()
    found = preview(run, draft)
    for change in found.classes:
        if change.before != change.after:
            print(f"{change.label}: {change.before:,} -> {change.after:,} images")
    print(found.message)
    if dry_run:
        return
    if found.verdict == "worse" and not accept_worse:
        if not _can_ask():
            raise UserError(
                "Nothing was published, because the new model is worse. Check the latest "
                "decisions in `newkind review`, or add --accept-worse."
            )
        typer.confirm("Publish the worse model?", abort=True)
    print(f"Published. The model is now {run.publish(draft).id}.")


def _can_ask() -> bool:
    """A script must not be left waiting for an answer."""
    return sys.stdin.isatty() and sys.stdout.isatty()
