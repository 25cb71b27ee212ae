"""Label Studio's tasks (labelstud.io/guide/task_format). Predictions are not labels."""

from collections.abc import Iterator, Sequence
from itertools import chain

from newkind.datasets.problems import Cause
from newkind.datasets.readers.entries import Document, Entry, with_labels
from newkind.datasets.readers.regions import SHARES, Region

# Where a result keeps its classes. A choice comes last: on a shape it is only an attribute.
_CLASS_KEYS = (
    *("rectanglelabels", "polygonlabels", "ellipselabels", "brushlabels", "keypointlabels"),
    *("labels", "choices", "taxonomy"),
)
_SHAPE_KEYS = ("x", "points", "rle")


def recognises(document: Document) -> bool:
    match document.json:
        case [{"data": dict()}, *_]:
            return True
    return False


def read(document: Document) -> Iterator[Entry]:
    for number, task in enumerate(document.json, 1):
        entry = Entry(_image_of(task["data"], document), where=f"task {number} of {document.name}")
        done = [a for a in task.get("annotations") or [] if not a.get("was_cancelled")]
        if task.get("predictions"):
            document.usage.ignored.add("predictions")
        for annotation in [a for a in done if a.get("ground_truth")] or done or [{}]:
            yield from read_values(
                entry, _values(annotation.get("result") or [], document), document
            )


def read_values(entry: Entry, values: Sequence[dict], document: Document) -> Iterator[Entry]:
    """One annotation's results, as the JSON, JSON-MIN and CSV exports all give them."""
    shapes = [value for value in values if any(key in value for key in _SHAPE_KEYS)]
    if not shapes:
        names = [name for value in values for name in _classes(value, document)]
        yield with_labels(entry, names, document)
    elif len(shapes) < len(values):
        document.usage.ignored.add("results for the whole image")
    for value in shapes:
        shape = with_labels(entry, _classes(value, document), document)
        region = _region(value)
        if region:
            yield shape._replace(region=region)
        else:
            kind = "a brush mask" if "rle" in value else "a point"
            yield shape.failing(Cause.OTHER_SHAPE, f"its shape is {kind}; export boxes or polygons")


def _image_of(data: dict, document: Document) -> str:
    named = document.reading.path_column
    if named in data:
        document.usage.flags.add("path_column")
        key = named
    else:
        key = "image" if "image" in data else list(data)[0]  # noqa: RUF015
    document.usage.columns["path"] = str(key)
    return str(data[key])


def _values(results: Sequence[dict], document: Document) -> list[dict]:
    """A value for each region. A shape and the choices made for it are results with one id."""
    control = document.reading.label_column if document.labelled else None
    values: dict[object, dict] = {}
    chosen = set()
    for at, result in enumerate(results):
        region_id = result.get("id", at)
        value = result.get("value", {})
        if control and result.get("from_name") == control:
            document.usage.flags.add("label_column")
            document.usage.columns["label"] = control
            chosen.add(region_id)
        elif control:
            document.usage.ignored.add(str(result.get("from_name")))
            value = {key: part for key, part in value.items() if key not in _CLASS_KEYS}
        values.setdefault(region_id, {}).update(value)
    return [value for key, value in values.items() if not control or key in chosen]


def _classes(value: dict, document: Document) -> list[str]:
    keys = [key for key in _CLASS_KEYS if value.get(key)]
    document.usage.ignored.update(keys[1:])
    if not keys:
        return []
    if keys[0] == "taxonomy":
        return [branch[-1] for branch in value["taxonomy"]]
    return value[keys[0]]


def _region(value: dict) -> Region | None:
    def shares(*keys: str) -> list[float]:
        return [value[key] / 100 for key in keys]

    if "points" in value:
        return Region.around([percent / 100 for percent in chain(*value["points"])], SHARES)
    if "radiusX" in value:
        x, y, x_radius, y_radius = shares("x", "y", "radiusX", "radiusY")
        ellipse = Region.of((x, y, 2 * x_radius, 2 * y_radius), "cxcywh", SHARES)
        return ellipse.turned(value.get("rotation"))
    if "height" in value:
        box = Region.of(shares("x", "y", "width", "height"), "xywh", SHARES)
        return box.turned(value.get("rotation"), about_corner=True)
    return None
