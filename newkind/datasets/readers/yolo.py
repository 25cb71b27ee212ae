"""YOLO: a text file for each image, with `class cx cy w h` on each line, in shares of its sides."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import yaml

from newkind.core.errors import UserError
from newkind.datasets import sources
from newkind.datasets.readers.entries import NO_BOX, SHARES, Document, Entry, Reading, Region

CLASS_LISTS = re.compile(r".*\.(ya?ml|names|labels)|(.*/)?(classes|labels)\.txt", re.IGNORECASE)
LINE = re.compile(rb"\W*\d+(\.0*)?([ \t]+[-\d.e]+){4,}\s*(\n|$)")


@dataclass
class Yolo:
    names: dict[int, str] = field(default_factory=dict)  # none: the numbers are the classes
    keypoints: bool = False

    @classmethod
    def described_by(cls, lists: Sequence[Document], reading: Reading) -> "Yolo":
        """From Ultralytics' data.yaml, Darknet's obj.names or LabelImg's classes.txt."""
        found: dict[str, Yolo] = {}
        for document in lists:
            text, content = document.text(reading), {}
            if sources.extension(document.name) in (".yaml", ".yml"):
                try:  # All as text, or a class called `no` would be False.
                    content = yaml.load(text, yaml.BaseLoader)
                except (yaml.YAMLError, RecursionError) as error:
                    raise UserError(f"{document.name} is not YAML: {error}") from error
                names = content.get("names") if isinstance(content, dict) else None
            else:
                names = [line.strip() for line in text.rstrip().splitlines()]
            if isinstance(names, list | dict) and names:
                pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
                if not all(str(n).isdecimal() and isinstance(name, str) for n, name in pairs):
                    raise UserError(f"The names in {document.name} are not a name for each number.")
                found[document.name] = cls({int(n): v for n, v in pairs}, "kpt_shape" in content)
        first = next(iter(found.values()), cls())
        if (
            lists
            and lists[0].labelled
            and any(other.names != first.names for other in found.values())
        ):
            raise UserError(
                f"{' and '.join(found)} list different classes. Remove the one that is wrong, or "
                "give the right data.yaml in place of the folder."
            )
        return first

    def read(self, document: Document, reading: Reading) -> Iterator[Entry]:
        text = document.text(reading)
        if not text.strip():
            yield Entry("", skipped=NO_BOX)
        for number, line in enumerate(text.splitlines(), 1):
            if line.strip():
                entry = Entry("", where=f"line {number} of {document.name}")
                try:
                    yield self._box(entry, list(map(float, line.split())), document, reading)
                except (ValueError, OverflowError):
                    yield entry._replace(lost=f"{entry.where} is not `class cx cy w h`")

    def _box(self, entry: Entry, line: list[float], document: Document, reading: Reading) -> Entry:
        number, values = int(line[0]), line[1:5] if self.keypoints else line[1:]
        if len(values) % 2 and values.pop() < (reading.min_confidence or 0):
            return entry._replace(skipped=f"{entry.where} has a score under --min-confidence")
        if len(values) < 4 or max(values) > 1.5:
            raise ValueError
        if document.labelled and self.names and number not in self.names:
            return entry._replace(lost=f"{entry.where} has the class {number}, which has no name")
        box = Region.of(values, "cxcywh", SHARES) if len(values) == 4 else None
        return entry._replace(
            label=self.names.get(number, str(number)), region=box or Region.around(values, SHARES)
        )
