"""Commands that use a trained model. None of them needs the `train` extra."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from newkind.core.errors import UserError

if TYPE_CHECKING:
    from newkind.serving.loop.promotion import Event

app = typer.Typer()
T = TypeVar("T")

MAX_CHANGED = 0.05
PREDICTED = ("path", "cluster", "label", "status", "confidence", "unfamiliar")
DEVICE_HELP = "auto, cuda or cpu. auto takes a GPU if there is one."
PRECISION_HELP = "auto, fp32, fp16 (GPU) or int8 (CPU). auto is fp16 on a GPU and fp32 on a CPU."

Model = Annotated[Path, typer.Argument(help="A finished run, or its model folder.")]
Live = Annotated[Path, typer.Argument(help="The folder that the service follows.")]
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
    capture: Annotated[
        str | None,
        typer.Option(help="Keep the unfamiliar images and a sample of the rest: a folder or URL."),
    ] = None,
    shadow: Annotated[
        Path | None, typer.Option(help="A model that answers a share of the traffic, unheard.")
    ] = None,
) -> None:
    """Serve a model over HTTP, and follow its folder for new versions.

    Limits are set by NEWKIND_MAX_BYTES, _MAX_PIXELS, _MAX_IMAGES, _MAX_QUEUE and _TIMEOUT.
    """
    from newkind.serving import server
    from newkind.serving.settings import Settings

    settings = Settings.read(
        model=model,
        device=device,
        precision=precision,
        workers=workers,
        token=token,
        capture=capture,
        shadow=shadow,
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
    """Assign images to a model's clusters, and write them as a CSV file."""
    from newkind.core.boxes import Box, split_name
    from newkind.core.tables import write_table
    from newkind.serving.model import load_model
    from newkind.serving.predict import gather, predict_sources

    if out.is_dir():
        raise UserError(f"--out {out} is a folder. Give the path of a CSV file.")
    sources = gather(paths)
    loaded = load_model(model, device=device, precision=precision)
    skipped = _Skipped()
    box_columns = Box._fields if any(split_name(s.path)[1] for s in sources) else ()

    def rows() -> Iterator[tuple[object, ...]]:
        for p in _with_progress(predict_sources(loaded, sources, skipped.add), len(sources)):
            path, box = split_name(p.path)
            answer = p.cluster, p.label, p.status, f"{p.confidence:.4f}", str(p.unfamiliar).lower()
            yield path, *answer, *(box or [""] * len(box_columns))
        if len(skipped) == len(sources):
            raise UserError("None of the images can be read. The lines above say why.")

    write_table(out, (*PREDICTED, *box_columns), rows())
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
    truth: Annotated[
        Path | None, typer.Option(help="A path,label CSV: judge by accuracy, not by change.")
    ] = None,
    max_changed: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            help=f"The share of answers that may change: {MAX_CHANGED}, or any with --truth.",
        ),
    ] = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Before a swap: exit with status 1 if a new model is worse, or changes too many answers."""
    from newkind.runs.truth import truth_by_name
    from newkind.serving.loop import compare as comparing
    from newkind.serving.model import load_model
    from newkind.serving.predict import gather, predict_sources

    sources = gather(images)
    classes = truth_by_name(truth, [s.path for s in sources]) if truth else {}
    sides = []
    for model in [load_model(path, device=device, precision=precision) for path in (old, new)]:
        predictions = predict_sources(model, sources, _Skipped().add)
        sides.append(comparing.Side.of(model.card, _with_progress(predictions, len(sources))))
        sources = [source for source in sources if source.path in sides[-1].labels]
    before, after = sides
    changes = comparing.Changes.between(before, after)
    scores = comparing.scores(before, after, classes) if truth else []
    comparing.show(before, after, changes, scores)

    if max_changed is None:
        max_changed = 1 if truth else MAX_CHANGED
    if worse := [score.name for score in scores if score.worse]:
        print(f"The new model is worse beyond chance on: {', '.join(worse)}.", file=sys.stderr)
        raise typer.Exit(1)
    if not changes.share <= max_changed:
        print(f"The changed answers are over --max-changed {max_changed:g}.", file=sys.stderr)
        raise typer.Exit(1)


@app.command()
def promote(model: Model, live: Live) -> None:
    """Put a model into service, keeping the one that it replaces."""
    from newkind.serving.loop import promotion

    event = promotion.promote(model, live)
    print(_described(event) if event else f"{live} already holds that model.")


@app.command()
def rollback(live: Live) -> None:
    """Put back the model that the last promotion replaced."""
    from newkind.serving.loop import promotion

    print(_described(promotion.roll_back(live)))


@app.command()
def history(live: Live) -> None:
    """List a folder's promotions and rollbacks."""
    from newkind.serving.loop.promotion import History

    events = History.load(live).events
    print("\n".join(map(_described, events)) or f"No model has been promoted to {live}.")


def _described(event: "Event") -> str:
    replaced = f" replaces {event.replaced}" if event.replaced else ""
    when = f"{event.time:%Y-%m-%d %H:%M:%S} UTC"
    return f"{when}  {event.action:8}  {event.model}{replaced}, from {event.source}"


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
