"""Commands that make shards."""

from pathlib import Path
from typing import Annotated, Any

import typer

from newkind.cli.reading import FOR_SHARDS, UNLABELLED, Labelled, with_reading
from newkind.core.errors import UserError

app = typer.Typer()

KeepGoing = Annotated[
    bool,
    typer.Option(
        "--keep-going",
        help="Go on though over 5% of the images or a whole class cannot be used, or labels "
        "differ only in case.",
    ),
]
Unlabelled = Annotated[str | None, typer.Option(metavar="PATH", help=UNLABELLED)]
MaxSide = Annotated[
    int | None,
    typer.Option(metavar="PIXELS", help="Store images with a longer side as smaller copies."),
]


@app.command()
@with_reading()
def inspect(
    labelled: Labelled = None,
    unlabelled: Unlabelled = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="For the contact sheets. Temporary if left out."),
    ] = None,
    max_side: MaxSide = None,
    keep_going: KeepGoing = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Show how the inputs are read, with a contact sheet of each class. Writes no shards."""
    from newkind.core.progress import log_to_stdout, progress
    from newkind.datasets.inspection import inspect_inputs
    from newkind.datasets.readers.entries import Reading

    log_to_stdout()
    with progress("Reading") as task:
        inspection = inspect_inputs(
            labelled,
            unlabelled,
            out,
            reading=Reading.of(reading),
            max_side=max_side,
            keep_going=keep_going,
            progress=task.update,
        )
    print(inspection.summary)
    print(f"A contact sheet of each class is in {inspection.folder}")
    if inspection.refusal:
        raise inspection.refusal


@app.command()
@with_reading()
def pack(
    out: Annotated[str, typer.Option(metavar="SHARDS", help="Folder or s3://... for the shards.")],
    root: Annotated[
        str | None,
        typer.Argument(metavar="[ROOT]", help="With --benchmark: its unpacked download."),
    ] = None,
    labelled: Labelled = None,
    unlabelled: Unlabelled = None,
    benchmark: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="cifar10, cifar100, imagenet100, cub, scars, aircraft or herbarium19.",
        ),
    ] = None,
    max_side: MaxSide = None,
    keep_going: KeepGoing = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Pack images into WebDataset shards. Run it again to resume, or after the folders change."""
    from newkind.core import storage
    from newkind.core.progress import log_to_stdout, progress
    from newkind.datasets import benchmark_sets, packing
    from newkind.datasets.readers.entries import Reading
    from newkind.datasets.summary import summary

    log_to_stdout()
    with progress("Packing") as task:
        if benchmark and root and not (labelled or unlabelled or reading):
            manifest = benchmark_sets.pack_benchmark(
                benchmark, root, out, max_side=max_side, keep_going=keep_going, progress=task.update
            )
        elif unlabelled and not (benchmark or root):
            manifest = packing.pack(
                labelled,
                unlabelled,
                out,
                reading=Reading.of(reading),
                max_side=max_side,
                keep_going=keep_going,
                progress=task.update,
            )
        else:
            raise UserError(
                "Give either [--labelled PATH] --unlabelled PATH, or --benchmark NAME ROOT. A "
                "benchmark takes none of the flags for reading the inputs."
            )
    print(summary(manifest, out))
    if benchmark:
        print(f"For `newkind evaluate`: --truth {storage.join(out, benchmark_sets.TRUTH)}")


@app.command()
@with_reading(*FOR_SHARDS)
def index(
    out: Annotated[
        str, typer.Option(metavar="SHARDS", help="Folder for the manifest; use it as data.shards.")
    ],
    shards: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="TAR...",
            help="Tar files, folders of them, or patterns such as 's3://b/{000..127}.tar'.",
        ),
    ] = None,
    unlabelled: Annotated[
        list[str] | None,
        typer.Option(metavar="TAR", help="Shards whose labels are ignored. May be repeated."),
    ] = None,
    label_key: Annotated[
        str, typer.Option(metavar="FIELD", help="The label's field in a sample's .json.")
    ] = "label",
    keep_going: KeepGoing = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Make another tool's WebDataset shards usable for training, without repacking them."""
    from newkind.core.progress import log_to_stdout, progress
    from newkind.datasets.indexing import index_shards
    from newkind.datasets.readers.entries import Reading
    from newkind.datasets.summary import summary

    log_to_stdout()
    with progress("Indexing") as task:
        manifest = index_shards(
            shards or (),
            out,
            unlabelled=unlabelled or (),
            label_key=label_key,
            reading=Reading.of(reading),
            keep_going=keep_going,
            progress=task.update,
        )
    print(summary(manifest, out))
