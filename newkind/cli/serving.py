"""Commands that use a trained model. None of them needs the `train` extra."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from newkind.core.errors import UserError

app = typer.Typer()
T = TypeVar("T")

DEVICE_HELP = "auto, cuda or cpu. auto takes a GPU if there is one."
PRECISION_HELP = "auto, fp32, fp16 (GPU) or int8 (CPU). auto is fp16 on a GPU and fp32 on a CPU."

Model = Annotated[Path, typer.Argument(help="A finished run, or its model folder.")]
Images = Annotated[list[str], typer.Argument(help="Image files, folders, or URLs of either.")]
Device = Annotated[str, typer.Option(help=DEVICE_HELP)]
Precision = Annotated[str, typer.Option(help=PRECISION_HELP)]


@app.command()
def serve(
    model: Model,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 3000,
    device: Annotated[str | None, typer.Option(help=DEVICE_HELP)] = None,
    precision: Annotated[str | None, typer.Option(help=PRECISION_HELP)] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Processes. By default one a GPU, or one for the CPU.")
    ] = None,
    token: Annotated[
        str | None, typer.Option(help="Require this bearer token. NEWKIND_TOKEN hides it from ps.")
    ] = None,
) -> None:
    """Serve a model over HTTP, and follow its folder for new versions.

    Limits are set by NEWKIND_MAX_BYTES, _MAX_PIXELS, _MAX_IMAGES, _MAX_QUEUE and _TIMEOUT.
    """
    from newkind.serving import server
    from newkind.serving.settings import Settings

    settings = Settings.read(
        model=model, device=device, precision=precision, workers=workers, token=token
    )
    server.serve(settings, host, port)


@app.command()
def predict(
    model: Model,
    paths: Images,
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Assign images to a model's clusters, in the columns of assignments.csv."""
    from newkind.core.tables import write_table
    from newkind.runs.assignments import COLUMNS
    from newkind.serving.model import load_model
    from newkind.serving.predict import gather, predict_sources

    if out.is_dir():
        raise UserError(f"--out {out} is a folder. Give the path of a CSV file.")
    sources = gather(paths)
    loaded = load_model(model, device=device, precision=precision)
    skipped = _Skipped()

    def rows() -> Iterator[tuple[object, ...]]:
        for p in _with_progress(predict_sources(loaded, sources, skipped.add), len(sources)):
            yield p.path, p.cluster, p.label, p.status, f"{p.confidence:.4f}"
        if len(skipped) == len(sources):
            raise UserError("None of the images can be read. The lines above say why.")

    write_table(out, COLUMNS, rows())
    print(f"Wrote {len(sources) - len(skipped):,} predictions to {out}")
    listing = out.with_name(f"{out.stem}.skipped.csv")
    if skipped:
        write_table(listing, ("path", "reason"), skipped)
        print(f"Skipped {len(skipped):,}, listed in {listing}")
    else:
        listing.unlink(missing_ok=True)  # an earlier run's


@app.command()
def compare(
    old: Annotated[Path, typer.Argument(help="The model in use: a run, or its model folder.")],
    new: Annotated[Path, typer.Argument(help="The model that would replace it.")],
    images: Images,
    max_changed: Annotated[
        float, typer.Option(min=0, max=1, help="Exit with status 1 above this share of answers.")
    ] = 0.05,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Before a swap: how many answers a new model would change."""
    from newkind.serving import compare as comparing
    from newkind.serving.model import load_model
    from newkind.serving.predict import gather

    sources = gather(images)
    before, after = (load_model(path, device=device, precision=precision) for path in (old, new))
    comparison = comparing.compare(before, after, sources, _Skipped().add)
    comparing.show(comparison)
    if not comparison.changed_share <= max_changed:
        print(f"That is over --max-changed {max_changed:g}.", file=sys.stderr)
        raise typer.Exit(1)


class _Skipped(list[tuple[str, str]]):
    """Paths and reasons, of which the first few are also printed."""

    PRINTED = 10

    def add(self, path: str, reason: str) -> None:
        self.append((path, reason))
        if len(self) <= self.PRINTED:
            print(
                f"skipped {path if path.isprintable() else repr(path)}: {reason}", file=sys.stderr
            )


def _with_progress(items: Iterable[T], total: int) -> Iterable[T]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    hidden = not console.is_terminal
    return track(items, "Predicting", total, console=console, transient=True, disable=hidden)
