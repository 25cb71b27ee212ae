"""The flags that say how to read inputs, shared by the commands that pack."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from newkind.core.errors import UserError

Labelled = Annotated[
    str | None,
    Option(
        metavar="PATH",
        help="Class folders, an archive, a table, or COCO, YOLO or VOC boxes. May be left out.",
    ),
]
UNLABELLED = "The images to sort: a folder, an archive, or a table or file of boxes."


def _flag(kind: Any, metavar: str | None, help: str, *names: str) -> Any:
    option = Option(*names, metavar=metavar, help=help, rich_help_panel="Reading the inputs")
    return Annotated[kind | None, option]


_FLAGS = {
    "format": _flag(
        list[str],
        "NAME",
        "Where several fit a folder: folders, table, coco, yolo, voc, cvat, label-studio, labelme "
        "or megadetector. May be repeated, for the two sides.",
    ),
    "class_depth": _flag(str, "N|leaf", "Which level of nested folders holds the classes."),
    "classes_named": _flag(
        list[str], "NAME", "A real class, though it is called NA, unknown or train.", "--class"
    ),
    "no_label": _flag(list[str], "TEXT", "A label that means that there is none."),
    "scale": _flag(str, "BLACK,WHITE", "The range of 16-bit and float samples, or auto."),
    "bands": _flag(str, "R,G,B", "The one or three bands or pages to show, counted from 1."),
    "path_column": _flag(str, "TITLE", "The column of paths or ids."),
    "label_column": _flag(
        str, "TITLE", "The column, or the attribute of a box, that holds the labels."
    ),
    "group_column": _flag(str, "TITLE", "The column that ties a burst or a slide together."),
    "box_columns": _flag(str, "A,B,C,D", "The columns of a box."),
    "box_format": _flag(str, "FORMAT", "What a table's box numbers are: xywh, xyxy or cxcywh."),
    "boxes": _flag(bool, None, "With --no-boxes, whole images are packed.", "--boxes/--no-boxes"),
    "min_confidence": _flag(float, "SCORE", "Leave out a detector's boxes under this score."),
    "accept_predictions": _flag(
        float, "SCORE", "Take a model's predictions with at least this score as labels."
    ),
    "annotations": _flag(
        bool,
        None,
        "Whether annotation files in a folder are read.",
        "--annotations/--no-annotations",
    ),
    "images": _flag(str, "FOLDER", "Where the images of an annotation file are."),
    "encoding": _flag(str, "CODEC", "The code page of tables, such as cp1251 or cp932."),
}
FOR_SHARDS = ("classes_named", "no_label", "scale", "bands")


def with_reading(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these flags, or all. It gets those that are set as the dict `reading`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        flags = {name: _FLAGS[name] for name in names or _FLAGS}

        @functools.wraps(command)
        def run(**given: Any) -> None:
            values = {name: given.pop(name) for name in flags}
            values = {name: value for name, value in values.items() if value is not None}
            command(**given, reading=_parsed(values))

        # Typer reads a command's flags from its signature, and has no other way to share some.
        signature = inspect.signature(command)
        parameters = [p for p in signature.parameters.values() if p.name != "reading"] + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=flag)
            for name, flag in flags.items()
        ]
        run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return run

    return decorate


def _parsed(values: dict[str, Any]) -> dict[str, Any]:
    if "classes_named" in values:  # `classes` is the class count of `discover`
        values["classes"] = values.pop("classes_named")
    for name, kind in (("scale", float), ("bands", int), ("box_columns", str)):
        if name in values and (name, values[name]) != ("scale", "auto"):
            try:
                values[name] = tuple(map(kind, values[name].split(",")))
            except ValueError:
                raise UserError(
                    f"--{name} is {values[name]!r}. Give numbers with commas between them."
                ) from None
    return values
