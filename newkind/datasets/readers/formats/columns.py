"""Which column of a table is which."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from newkind.core import tables
from newkind.core.errors import UserError
from newkind.core.images import EXTENSIONS
from newkind.core.tables import Sheet
from newkind.datasets import sources
from newkind.datasets.readers.entries import Document
from newkind.datasets.readers.predictions import author_of
from newkind.datasets.readers.regions import BoxFormat

# Titles are compared by their `key`. In each list, the first that the table has wins.
PATHS = (
    *("path", "filepath", "imagepath", "imgpath", "relativepath", "filename", "imgfilename"),
    *("imagefilename", "file", "imagefile", "imagename", "image", "img", "imageurl", "url"),
    *("imageid", "imgid", "objectid", "idcode", "id"),
)
FOLDERS = ("relativepath", "path", "filepath", "folder", "subfolder", "directory", "dir")
LABELS = ("label", "objectannotationcategory", "objects")
# None of these is likelier than another, so only one may be there.
OTHER_LABELS = (
    *("labels", "labelname", "class", "classname", "classid", "category", "categoryname"),
    *("categoryid", "choice", "species", "target"),
)
SCORES = ("confidence", "conf", "probability", "prob")
# Whether a person has checked the row, in AddaxAI's tables and in EcoTaxa's.
CHECKS = ("humanverified", "objectannotationstatus")
ROTATIONS = ("rotation", "angle", "theta")
# Each title may also start with one of `BOX_PREFIXES`.
BOXES: dict[str, BoxFormat | None] = {
    "xmin ymin xmax ymax": "xyxy",
    "minx miny maxx maxy": "xyxy",
    "x1 y1 x2 y2": "xyxy",
    "x0 y0 x1 y1": "xyxy",
    "xtl ytl xbr ybr": "xyxy",
    "left top right bottom": "xyxy",
    "x y w h": "xywh",
    "x y width height": "xywh",
    "xmin ymin w h": "xywh",
    "xmin ymin width height": "xywh",
    "left top w h": "xywh",
    "left top width height": "xywh",
    "xcenter ycenter width height": "cxcywh",
    "centerx centery width height": "cxcywh",
    "cx cy w h": "cxcywh",
}
BOX_PREFIXES = ("bbox", "box", "boundingbox", "bndbox", "")
BOX_LISTS = ("bbox", "box", "boundingbox", "bndbox", "bboxes", "boxes")  # four numbers in a cell

_LIKE_A_BOX = re.compile(
    r".*(box|^roi|^rect).*|.*([xy](min|max|[0-4]|start|end|c|cent(er|re))|left|top|right|bottom)"
    r"|(min|max|start|end|c|cent(er|re))[xy]|[xywh]"
)
_NOT_LABELS = {"group", "split", "set", "fold", "text", "caption", "prompt"}
_SET = {"1", "1.0", "1,0"}
_BINARY = {"", "0", "0.0", "0,0", *_SET}
_PREDICT_OUTPUT = ("cluster", "label", "status", "confidence")


class UnclearBoxes(UserError):
    """A table seems to hold boxes, and does not say how."""


@dataclass
class Columns:
    """The titles of the columns that are used."""

    path: str
    folder: str | None = None  # of the file that `path` names
    labels: Sequence[str] = ()  # one column of names, or a column of 0 and 1 for each class
    group: str | None = None
    box: Sequence[str] = ()
    box_format: BoxFormat = "xywh"
    rotation: str | None = None
    score: str | None = None
    author: str | None = None
    all_predicted: bool = False  # it is what `newkind predict` writes

    def roles(self) -> dict[str, Sequence[str]]:
        single = {
            "path": self.path,
            "folder": self.folder,
            "group": self.group,
            "rotation": self.rotation,
            "score": self.score,
            "labelled by": self.author,
        }
        roles = {role: [title] for role, title in single.items() if title}
        several = {"label": self.labels, "box": self.box}
        return roles | {role: titles for role, titles in several.items() if titles}

    def used(self) -> list[str]:
        return [title for titles in self.roles().values() for title in titles]


def key(title: str) -> str:
    """A title without case, spaces, dots, hyphens and underscores."""
    return re.sub(r"[ ._-]", "", tables.fold(title))


def is_set(cell: str) -> bool:
    return cell in _SET


def choose_columns(sheet: Sheet, document: Document) -> Columns:
    return _Chooser(sheet, document).choose()


class _Chooser:
    def __init__(self, sheet: Sheet, document: Document) -> None:
        self._sheet = sheet
        self._document = document
        self._reading = document.reading
        self._titles = {key(title): title for title in reversed(sheet.titles) if title}

    def choose(self) -> Columns:
        if self._document.name.endswith("_classes.csv") and not self._reading.label_column:
            path, *classes = self._sheet.titles  # Roboflow's: its classes may have any name
            return Columns(path, labels=classes)

        columns = self._paths()
        if self._reading.boxes:
            self._add_box(columns)
        classes = self._other_than(columns.used())
        if not (self._reading.label_column or self._reading.group_column) and self._is_one_hot(
            classes
        ):
            columns.labels = classes
            return columns

        columns.group = self._named("group_column") or self._usual(["group"])
        columns.score = self._usual([*SCORES, "score"] if columns.box else SCORES)
        columns.author = self._usual(CHECKS) or self._source()
        columns.all_predicted = not columns.author and all(map(self._titles.get, _PREDICT_OUTPUT))
        columns.labels = self._labels(columns.used())
        return columns

    def _paths(self) -> Columns:
        named = self._named("path_column")
        usual = [self._titles[title] for title in PATHS if title in self._titles]
        path = named or next(iter(usual), None) or self._refuse("images", "--path-column")
        folder = None
        # Timelapse has the folder in `RelativePath`, and the name in `File`.
        if not named and key(path) in FOLDERS and not self._has_image_names(path):
            name_column = next(filter(self._has_image_names, usual), None)
            if name_column:
                path, folder = name_column, path
        return Columns(path, folder or self._folder_that_tells_names_apart(path))

    def _folder_that_tells_names_apart(self, path: str) -> str | None:
        folder = self._usual([title for title in FOLDERS if title != key(path)])
        if folder is None or self._has_image_names(folder):
            return None
        pairs = set(zip(self._cells(folder), self._cells(path), strict=True))
        return folder if len(pairs) > len(set(self._cells(path))) else None

    def _add_box(self, columns: Columns) -> None:
        named = [self._titles.get(key(title)) for title in self._reading.box_columns]
        titles, form = self._usual_box()
        if named and all(named):
            self._document.usage.flags.add("box_columns")
            titles = list(filter(None, named))
            form = form if titles == self._usual_box()[0] else None
        if not titles:
            self._refuse_box_like()
            return
        form = self._reading.box_format or form
        if form is None:
            raise UnclearBoxes(
                f"{self._sheet.name} does not say what the numbers in {', '.join(titles)} mean. "
                "Give --box-format xywh, xyxy or cxcywh, or --no-boxes."
            )
        self._document.usage.flags.add("box_format")
        columns.box = titles
        columns.box_format = form
        columns.rotation = self._usual([p + title for p in BOX_PREFIXES for title in ROTATIONS])

    def _usual_box(self) -> tuple[list[str], BoxFormat | None]:
        for prefix in BOX_PREFIXES:
            for words, form in BOXES.items():
                keys = [prefix + word for word in words.split()]
                if all(map(self._titles.get, keys)):
                    return [self._titles[title] for title in keys], form
        one_cell = self._usual(BOX_LISTS)
        holds_lists = one_cell and any(re.search(r"\d[\s,;]+\d", c) for c in self._cells(one_cell))
        return [one_cell] if one_cell and holds_lists else [], None

    def _refuse_box_like(self) -> None:
        titles = [title for title in self._sheet.titles if _LIKE_A_BOX.fullmatch(key(title))]
        sizes = [title for title in self._sheet.titles if key(title) in ("width", "height")]
        is_ecotaxa = "objectid" in self._titles  # whose images are cut out already
        if len(titles) < 2 or len(titles + sizes) < 4 or is_ecotaxa or self._is_binary(titles):
            return
        raise UnclearBoxes(
            f"The columns {', '.join(titles)} of {self._sheet.name} look like a box. Name its four "
            "columns with --box-columns and --box-format, or add --no-boxes to use whole images."
        )

    def _source(self) -> str | None:
        title = self._usual(["source", "labelsource"])
        is_about_labels = title and any(author_of(c) != "unknown" for c in set(self._cells(title)))
        return title if is_about_labels else None

    def _labels(self, taken: Sequence[str]) -> list[str]:
        labelled = self._document.labelled
        named = self._reading.label_column
        if named and labelled:
            return [self._named("label_column") or self._refuse(f"column {named!r}", "its title")]
        label = self._usual(LABELS)
        if label:
            return [label]
        if not labelled:
            return []
        usual = [self._titles[title] for title in OTHER_LABELS if title in self._titles]
        rest = [title for title in self._other_than(taken) if key(title) not in _NOT_LABELS]
        if len(usual) == 1:
            return usual
        if rest and not usual and (len(rest) == 1 or self._is_binary(rest)):
            self._document.usage.guessed_label_column = True
            return rest
        return self._refuse("labels", "--label-column")

    def _is_one_hot(self, titles: Sequence[str]) -> bool:
        """Whether each is a class, though it may be called `target` or `text`."""
        if len(titles) < 2 or not self._is_binary(titles):
            return False
        ones = {sum(map(is_set, row.values())) for row in self._sheet.rows(titles)}
        has_label_title = self._usual([*LABELS, *OTHER_LABELS])
        return ones == {1} or (ones == {0, 1} and (len(titles) > 2 or not has_label_title))

    def _is_binary(self, titles: Sequence[str]) -> bool:
        return all(cell in _BINARY for title in titles for cell in self._cells(title))

    def _has_image_names(self, title: str) -> bool:
        return any(sources.extension(cell) in EXTENSIONS for cell in self._cells(title))

    def _cells(self, title: str) -> Iterable[str]:
        at = self._sheet.titles.index(title)
        return (cells[at].strip() if at < len(cells) else "" for _, cells in self._sheet.records)

    def _other_than(self, taken: Sequence[str]) -> list[str]:
        return [
            title for title in dict.fromkeys(self._sheet.titles) if title and title not in taken
        ]

    def _named(self, flag: str) -> str | None:
        """The column that a flag names. The flag may be meant for the other side's table."""
        wanted = getattr(self._reading, flag)
        title = self._titles.get(key(wanted)) if wanted else None
        if title:
            self._document.usage.flags.add(flag)
        return title

    def _usual(self, keys: Iterable[str]) -> str | None:
        return next((self._titles[title] for title in keys if title in self._titles), None)

    def _refuse(self, what: str, flag: str) -> NoReturn:
        raise UserError(
            f"Cannot find the {what} in {self._sheet.name}, whose columns are "
            f"{', '.join(self._sheet.titles[:30]) or 'none'}. Give {flag}."
        )
