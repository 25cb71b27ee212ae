"""The one rule for what a label means, whether it came from a folder, a table or a shard."""

import re
import unicodedata
from collections.abc import Iterable

from newkind.core import tables
from newkind.core.errors import UserError
from newkind.datasets.readers.entries import Reading

SPLIT = re.compile(r"(?i)(train(ing)?|val(id|idation)?|test(ing)?|dev|eval)([ _-]?(set|\d{4}))?")

# What R, pandas, SQL, spreadsheets and labelling tools write where there is no label. `Na` is
# sodium and `none` a common class, so case counts.
_NO_LABEL = re.compile(
    r"|NA|N/A|n/a|#N/A|<NA>|nan|NaN|NAN|NULL|null|\\N|-1([.,]0+)?"
    r"|(?i:_?unlabell?ed|no[ _-]?labels?)"
)
_DOUBTFUL = re.compile(r"None|undefined|[?-]|#(VALUE!|REF!|NAME\?|NULL!)")
_WHOLE = re.compile(r"([+-]?\d{1,18})([.,]0+)?")
_UNNAMED_CLUSTER = re.compile(r"new-\d{3,}")


def is_no_label(text: str, reading: Reading) -> bool:
    return text in reading.no_label or (
        text not in reading.classes and bool(_NO_LABEL.fullmatch(text))
    )


def classes_of(
    texts: Iterable[str], reading: Reading, keep_going: bool
) -> tuple[dict[str, str | None], list[str]]:
    """The class that each text stands for, or None; and notes on what was decided."""
    # macOS spells accents apart from their letters; the class is the same.
    spelt = {text: unicodedata.normalize("NFC", text) for text in texts}
    marks = {text for text in spelt.values() if is_no_label(text, reading)}
    names = set(spelt.values()) - marks
    _refuse_doubtful(names - set(reading.classes), names, marks - set(reading.no_label))
    notes = []
    if guessed := sorted(marks - {"", *reading.no_label}):
        notes.append(
            f"{_listed(guessed)} {'was' if len(guessed) == 1 else 'were'} read as no label. "
            f"For a real class, add --class={guessed[0]}."
        )

    whole = {n: m[1] for n in names - set(reading.classes) if (m := _WHOLE.fullmatch(n))}
    if len(set(whole.values())) == len(whole):
        whole = {}  # Each number has one spelling, so that is its name.
    classes = {t: None if name in marks else whole.get(name, name) for t, name in spelt.items()}
    return classes, notes + _lookalikes(set(filter(None, classes.values())), keep_going)


def _refuse_doubtful(unsettled: set[str], names: set[str], marks: set[str]) -> None:
    if reserved := sorted(filter(_UNNAMED_CLUSTER.fullmatch, names)):
        raise UserError(
            f"The class name {reserved[0]!r} has the form kept for classes that nobody has named "
            "yet. Rename that class."
        )
    if unsettled and all(map(SPLIT.fullmatch, names)):
        raise UserError(
            f"The only labels are {_listed(sorted(names))}, which name splits of a data set. Give "
            "the folder or --label-column that holds the classes. If these are real classes, add "
            f"{' '.join(f'--class={name}' for name in sorted(unsettled))}."
        )
    numbers = {int(match[1]) for match in map(_WHOLE.fullmatch, names) if match}
    signed = (numbers == {1} and all(map(_WHOLE.fullmatch, names))) or min(numbers, default=0) < 0
    doubtful = [m for m in sorted(marks) if m.startswith("-1") and signed]
    doubtful += sorted(filter(_DOUBTFUL.fullmatch, unsettled - ({"-"} if "+" in names else set())))
    if doubtful:
        raise UserError(
            f"The label {doubtful[0]!r} may be a class here, or mean that there is none. Add "
            f"--class={doubtful[0]} or --no-label={doubtful[0]}."
        )


def _lookalikes(names: set[str], keep_going: bool) -> list[str]:
    notes = [
        f"The labels {_listed(group)} differ only in case or spacing."
        for group in tables.lookalikes(names)
    ]
    notes += [
        f"The labels {_listed([name, plain])} differ only in leading zeros."
        for name in sorted(names)
        if name.isdecimal() and (plain := name.lstrip("0") or "0") != name and plain in names
    ]
    if notes and not keep_going:
        raise UserError(
            f"{' '.join(notes[:5])} If they mean one class, spell them alike. If they are "
            "different classes, add --keep-going."
        )
    return notes


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(map(repr, names[:-1])), repr(names[-1]))))
