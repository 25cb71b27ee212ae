"""Commands that use a trained model. None of them needs the `train` extra."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from newkind.core.errors import UserError

if TYPE_CHECKING:
    from newkind.serving.loop.history import Swap

app = typer.Typer()
T = TypeVar("T")

MAX_CHANGED = 0.05
PREDICTED = ("path", "cluster", "label", "status", "confidence", "unfamiliar")
SKIPPED = ("path", "reason")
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
    host: Annotated[
        str, typer.Option(help="0.0.0.0 lets other machines in, with a token.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 3000,
    device: Annotated[str | None, typer.Option(help=DEVICE_HELP)] = None,
    precision: Annotated[str | None, typer.Option(help=PRECISION_HELP)] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Processes. By default one a GPU, or one for the CPU.")
    ] = None,
    token: Annotated[
        str | None, typer.Option(help="Require this bearer token. NEWKIND_TOKEN hides it from ps.")
    ] = None,
    no_token: Annotated[
        bool, typer.Option("--no-token", help="Answer anyone who can reach the port.")
    ] = False,
    capture: Annotated[
        str | None,
        typer.Option(help="Keep the unfamiliar images and a sample of the rest: a folder or URL."),
    ] = None,
    shadow: Annotated[
        Path | None, typer.Option(help="A second model to try on a share of the traffic.")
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
        no_token=no_token or None,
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
    """Assign images to a model's clusters, and write them as a CSV file.

    Fails if most of the images cannot be read.
    """
    from newkind.core.boxes import Box, split_name
    from newkind.core.overwrite import require_replaceable, table_with
    from newkind.core.tables import write_table
    from newkind.serving.items import gather
    from newkind.serving.model import load_model
    from newkind.serving.predict import predict_sources

    if out.is_dir():
        raise UserError(f"--out {out} is a folder. Give the path of a CSV file.")
    listing = out.with_name(f"{out.stem}.skipped.csv")
    require_replaceable(out, table_with(PREDICTED, (*PREDICTED, *Box._fields)), inputs=paths)
    require_replaceable(listing, table_with(SKIPPED), inputs=paths)

    items = gather(paths)
    loaded = load_model(model, device=device, precision=precision)
    skipped = _Skipped()
    has_boxes = any(split_name(item.path)[1] for item in items)
    box_columns = Box._fields if has_boxes else ()

    def rows() -> Iterator[tuple[object, ...]]:
        for p in _with_progress(predict_sources(loaded, items, skipped.add), len(items)):
            path, box = split_name(p.path)
            answer = p.cluster, p.label, p.status, f"{p.confidence:.4f}", str(p.unfamiliar).lower()
            box_cells = box or ["" for _ in box_columns]
            yield path, *answer, *box_cells
        skipped.require_some_read(len(items))  # here, so that an earlier file stays

    write_table(out, (*PREDICTED, *box_columns), rows())
    print(f"Wrote {len(items) - len(skipped):,} predictions to {out}")
    if skipped:
        write_table(listing, SKIPPED, skipped)
        print(f"Skipped {len(skipped):,}, listed in {listing}")
    else:
        listing.unlink(missing_ok=True)  # an earlier run's
    skipped.require_most_read(len(items))


@app.command()
def compare(
    old: Annotated[Path, typer.Argument(help="The model in use: a run, or its model folder.")],
    new: Annotated[Path, typer.Argument(help="The model that would replace it.")],
    images: Annotated[
        list[str] | None,
        typer.Argument(help="Images, folders or URLs. By default, a run's set-aside test set."),
    ] = None,
    truth: Annotated[
        Path | None, typer.Option(help="A path,label CSV: judge by accuracy, not by change.")
    ] = None,
    accept_worse: Annotated[
        list[str] | None,
        typer.Option(metavar="CLASS", help="Pass though this class is worse. May be repeated."),
    ] = None,
    max_changed: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            help=f"The share of answers that may change: {MAX_CHANGED}, or any with true labels.",
        ),
    ] = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Exit with status 1 if a new model is worse, overall or on a class, or changes too much."""
    from newkind.runs.truth import truth_by_name
    from newkind.serving.items import gather
    from newkind.serving.loop.compare import AnswerChanges, ModelAnswers, scores_by_class
    from newkind.serving.loop.set_aside import find_test_set
    from newkind.serving.loop.verdict import judge, print_tables
    from newkind.serving.model import load_model
    from newkind.serving.predict import predict_sources

    if images:
        items = gather(images)
        classes = truth_by_name(truth, [item.path for item in items]) if truth else {}
    elif truth:
        raise UserError("--truth needs its images. Give them after the two models.")
    else:
        test_set = find_test_set(new, old)
        print(test_set.describe())
        items = test_set.items
        classes = test_set.truth
    if accept_worse and not classes:
        raise UserError("--accept-worse needs true labels. Give --truth.")
    models = [load_model(path, device=device, precision=precision) for path in (old, new)]

    answers = []
    for model in models:
        skipped = _Skipped()
        predictions = _with_progress(predict_sources(model, items, skipped.add), len(items))
        answers.append(ModelAnswers.of(model.card, predictions))
        skipped.require_most_read(len(items))
        items = [item for item in items if item.path in answers[-1].labels]
    before, after = answers

    changes = AnswerChanges.between(before, after)
    scores = scores_by_class(before, after, classes) if classes else {}
    print_tables(before, after, changes, scores)
    if max_changed is None:
        max_changed = 1 if classes else MAX_CHANGED
    result = judge(changes, scores, max_changed, accept_worse or ())
    print(result)
    if result.failures:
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
    from newkind.serving.loop.history import PromotionLog

    events = PromotionLog.load(live).events
    print("\n".join(map(_described, events)) or f"No model has been promoted to {live}.")


def _described(event: "Swap") -> str:
    replaced = f" replaces {event.replaced}" if event.replaced else ""
    when = f"{event.time:%Y-%m-%d %H:%M:%S} UTC"
    return f"{when}  {event.action:8}  {event.model}{replaced}, from {event.source}"


class _Skipped(list[tuple[str, str]]):
    """Paths and reasons, of which the first few are also printed."""

    PRINTED = 10

    def add(self, path: str, reason: str) -> None:
        self.append((path, reason))
        if len(self) <= self.PRINTED:
            shown = path if path.isprintable() else repr(path)
            print(f"skipped {shown}: {reason}", file=sys.stderr)

    def require_some_read(self, total: int) -> None:
        if len(self) >= total:
            raise UserError("None of the images can be read. The lines above say why.")

    def require_most_read(self, total: int) -> None:
        self.require_some_read(total)
        if len(self) > total / 2:
            raise UserError(
                f"{len(self):,} of the {total:,} images cannot be read. The lines above say why. "
                "Fix or remove those files, and run the command again."
            )


def _with_progress(items: Iterable[T], total: int) -> Iterable[T]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    hidden = not console.is_terminal
    return track(items, "Predicting", total, console=console, transient=True, disable=hidden)
