"""The `newkind` command."""

import typer

from newkind.cli import exports, packing, results, review, serving, training, words
from newkind.core.failure import explained

app = typer.Typer(
    help="Sort unlabelled images into known and newly discovered classes, and serve the model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for group in (training, packing, review, words, results, exports, serving):
    app.add_typer(group.app)


def main() -> None:
    with explained():
        app(prog_name="newkind")
