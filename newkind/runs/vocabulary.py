"""The user's own list of names: a text file with a name on each line."""

import re
from pathlib import Path

from newkind.core.errors import UserError
from newkind.core.tables import table_text
from newkind.runs.names import class_name, tidy
from newkind.words.text_encoder import plain_words

MAX_NAMES = 20_000
_EMPTY_CELLS = re.compile(r"[,;\s]+$")  # that a spreadsheet saves after the first column


def read_vocabulary(file: Path) -> list[str]:
    """In the file's order. Of two spellings of one name, the first is kept."""
    try:
        text = table_text(file.read_bytes(), str(file))
    except OSError as error:
        raise UserError(
            f"Cannot read the vocabulary {file}: {error.strerror}. "
            "Give a text file with a name on each line."
        ) from error

    names: dict[str, str] = {}
    for number, line in enumerate(text.splitlines(), 1):
        typed = _unquoted(_EMPTY_CELLS.sub("", tidy(line)))
        if not plain_words(typed):
            continue
        try:
            names.setdefault(plain_words(typed), class_name(typed, known=()))
        except UserError as error:
            raise UserError(f"{file}, line {number}: {error}") from error
        if len(names) > MAX_NAMES:
            raise UserError(f"{file} has over {MAX_NAMES:,} names. Keep the likely ones.")
    if not names:
        raise UserError(f"{file} has no names. Write one on each line.")
    return list(names.values())


def _unquoted(line: str) -> str:
    is_quoted = re.fullmatch(r'"([^"]|"")*"', line)
    return line[1:-1].replace('""', '"') if is_quoted else line
