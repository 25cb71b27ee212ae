"""Label Studio's tasks (labelstud.io/guide/task_format). Predictions are not labels."""

import itertools
from collections.abc import Iterator, Sequence

from newkind.datasets.readers.entries import SHARES, Document, Entry, Reading, Region, with_labels

_NAMES = ("choices", "rectanglelabels", "polygonlabels", "labels")


def read(tasks: Sequence[dict], document: Document, reading: Reading) -> Iterator[Entry]:
    for number, task in enumerate(tasks, 1):
        data = task["data"]
        keys = [key for key in (reading.path_column, "image") if key in data] or list(data)
        entry = Entry(str(data[keys[0]]), where=f"task {number} of {document.name}")
        done = [a for a in task.get("annotations") or [] if not a.get("was_cancelled")]
        for annotation in [a for a in done if a.get("ground_truth")] or done or [{}]:
            results = annotation.get("result") or []
            if reading.label_column:
                results = [r for r in results if r.get("from_name") == reading.label_column]
            # A shape and the choice made for it are two results with one id.
            values: dict[object, dict] = {}
            for at, result in enumerate(results):
                values.setdefault(result.get("id", at), {}).update(result.get("value", {}))
            yield from read_values(entry, list(values.values()), document)


def read_values(entry: Entry, values: Sequence[dict], document: Document) -> Iterator[Entry]:
    """One annotation's results, as the JSON, JSON-MIN and CSV exports all give them."""
    shapes = [value for value in values if "x" in value or "points" in value]
    if not shapes:
        yield with_labels(entry, [name for value in values for name in _names(value)], document)
    for value in shapes:
        shape = with_labels(entry, _names(value), document)
        if "points" in value:
            outline = [edge / 100 for edge in itertools.chain(*value["points"])]
            yield shape._replace(region=Region.around(outline, SHARES))
        elif value.get("rotation") or "height" not in value:
            yield shape._replace(lost="its shape is not an upright box or a polygon")
        else:
            box = [value[key] / 100 for key in ("x", "y", "width", "height")]
            yield shape._replace(region=Region.of(box, "xywh", SHARES))


def _names(value: dict) -> list[str]:
    leaves = [branch[-1] for branch in value.get("taxonomy", [])]
    return next((value[key] for key in _NAMES if value.get(key)), leaves)
