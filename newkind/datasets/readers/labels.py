"""The one rule for what a label means, whether it came from a folder, a table or a shard."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from newkind.core import tables
from newkind.core.errors import UserError
from newkind.core.text import is_garbled
from newkind.datasets.readers.entries import Reading

SPLIT = re.compile(r"(?i)(train(ing)?|val(id|idation)?|test(ing)?|dev|eval)([ _-]?(set|\d{4}))?")
SPLIT_WORD = re.compile(r"(?i)(?<![a-z])(train|val|test|fold[ _-]?\d+)(ing|id|idation)?(?![a-z])")

# What R, pandas, SQL, spreadsheets and labelling tools write where there is no label. `Na` is
# sodium and `none` a common class, so case counts.
_NO_LABEL = re.compile(
    r"|NA|N/A|n/a|#N/A|<NA>|nan|NaN|NAN|NULL|null|\\N|-1([.,]0+)?"
    r"|(?i:_?unlabell?ed|no[ _-]?labels?)"
)
# What is a class in some data sets, and in others holds all that nobody has sorted yet.
_DOUBTFUL = re.compile(
    r"None|undefined|\?+|-|#(VALUE!|REF!|NAME\?|NULL!)"
    r"|(?i:_*(un(known|sorted|classified|identified|categori[sz]ed|assigned|sure)"
    r"|to[ _-]?(do|sort|label)|not[ _-]?(sorted|labell?ed))_*)"
)
_WHOLE = re.compile(r"([+-]?\d{1,18})([.,]0+)?")
_UNNAMED_CLUSTER = re.compile(r"new-\d{3,}")

CONFLICTS_SHOWN = 20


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
    unsettled = names - set(reading.classes)  # no flag has said what these are
    _refuse_bad_names(unsettled, names)
    _refuse_doubtful(unsettled, names, marks - set(reading.no_label))

    numbers = _numbers_with_two_spellings(unsettled)
    classes = {t: None if name in marks else numbers.get(name, name) for t, name in spelt.items()}
    notes = []
    guessed = sorted(marks - {"", *reading.no_label})
    if guessed:
        notes.append(
            f"{_listed(guessed)} {'was' if len(guessed) == 1 else 'were'} read as no label. "
            f"For a real class, add --class={guessed[0]}."
        )
    for flag, values in (("--class", reading.classes), ("--no-label", reading.no_label)):
        absent = sorted(set(values) - names - marks)
        if absent:
            notes.append(f"{flag} names {_listed(absent)}, which no image has for a label.")
    return classes, notes + _lookalikes(set(filter(None, classes.values())), keep_going)


def conflict_notes(conflicts: Sequence[Sequence[tuple[str, str]]]) -> list[str]:
    """For pictures that have two labels, from the path and the label of each of their copies."""
    notes = []
    for copies in conflicts[:CONFLICTS_SHOWN]:
        one_of_each = {label: path for path, label in copies}
        listed = ", ".join(f"{path!r} (labelled {label!r})" for label, path in one_of_each.items())
        notes.append(f"One image has two labels, so it counts as unlabelled: {listed}.")
    if len(conflicts) > CONFLICTS_SHOWN:
        notes.append(f"The same is true of {len(conflicts) - CONFLICTS_SHOWN:,} more images.")
    return notes


def _numbers_with_two_spellings(names: set[str]) -> dict[str, str]:
    """`1.0` -> `1`, for all numbers, if some number is written both ways. Otherwise nothing."""
    plain = {match[0]: match[1] for match in map(_WHOLE.fullmatch, names) if match}
    return plain if len(set(plain.values())) < len(plain) else {}


def _refuse_bad_names(unsettled: set[str], names: set[str]) -> None:
    reserved = sorted(filter(_UNNAMED_CLUSTER.fullmatch, names))
    if reserved:
        raise UserError(
            f"The class name {reserved[0]!r} has the form kept for classes that nobody has named "
            "yet. Rename that class."
        )
    garbled = sorted(filter(is_garbled, unsettled))
    if garbled:
        raise UserError(
            f"The class name {garbled[0]!r} looks garbled by a wrong code page. Rename it, or give "
            f"a zip file's --encoding. If it is right, add --class={garbled[0]}."
        )
    if unsettled and all(map(SPLIT.fullmatch, names)):
        raise UserError(
            f"The only labels are {_listed(sorted(names))}, which name splits of a data set. Give "
            "the folder or --label-column that holds the classes. If these are real classes, add "
            f"{' '.join(f'--class={name}' for name in sorted(unsettled))}."
        )


def _refuse_doubtful(unsettled: set[str], names: set[str], marks: set[str]) -> None:
    numbers = {int(match[1]) for match in map(_WHOLE.fullmatch, names) if match}
    is_one_and_minus_one = numbers == {1} and all(map(_WHOLE.fullmatch, names))
    doubtful = []
    if is_one_and_minus_one or min(numbers, default=0) < 0:
        doubtful += sorted(mark for mark in marks if mark.startswith("-1"))
    if "+" in names:  # then `-` is its opposite
        unsettled = unsettled - {"-"}
    doubtful += sorted(filter(_DOUBTFUL.fullmatch, unsettled))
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
    for name in sorted(names):
        bare = name.rstrip(".,;:!")
        if bare != name and bare in names:
            notes.append(f"The labels {_listed([name, bare])} differ only in punctuation.")
    for name in sorted(filter(str.isdecimal, names)):
        plain = name.lstrip("0") or "0"
        if plain != name and plain in names:
            notes.append(f"The labels {_listed([name, plain])} differ only in leading zeros.")
    if notes and not keep_going:
        raise UserError(
            f"{' '.join(notes[:5])} If they mean one class, spell them alike. If they are "
            "different classes, add --keep-going."
        )
    return notes


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(map(repr, names[:-1])), repr(names[-1]))))
