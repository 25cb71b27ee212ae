"""From a file's bytes to text, and recognising text that was decoded with the wrong code page."""

import logging
import re

import chardet

from newkind.core.errors import UserError

log = logging.getLogger(__name__)

# A few labels are too little text to tell other code pages from Windows-1252.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_RESAVE = "Save it as CSV UTF-8. `pack` and `discover` also take its code page as --encoding."

_WESTERN = "\xa1-\xffŒœŠšŸŽž€ƒˆ˜†‡‰‚„…•™‹›‘’“”"  # noqa: RUF001 (what Windows-1252 adds to ASCII)
_GARBLED = re.compile(
    rf"""
      (?<!\w) (?=[{_WESTERN}]*[À-ÖØ-öø-ÿ]) [{_WESTERN}]{{2,}} (?!\w)  # a word with no plain letter
    | [{_WESTERN}]{{5}}
    | [^\W\d] [¡-¬¯±³¶¸¹¼-¿†‡‰ˆ˜] [a-z]    # a symbol inside a word: Polish
    | ƒ | (?<![^\s,;]) [”’‰ˆ][A-Z](?!\w)   # two-byte characters: Japanese
    | [ÂÃ][\x80-\xbf] | â€                 # UTF-8 that was read as Windows-1252
    | [\x80-\x9f\u2500-\u259f\ufffd]       # controls, DOS line drawing, "not decodable"
    | \\x[89a-f][0-9a-f]                   # how we show a file name's byte that is not UTF-8
    """,  # noqa: RUF001
    re.VERBOSE,
)


def decode(data: bytes, name: str, encoding: str | None = None) -> str:
    """The text of a file that a person may have saved. Messages call the file `name`."""
    codec = encoding or (
        chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"]
        or "utf-8"
    )
    try:
        text = data.decode(codec)
    except (UnicodeError, LookupError) as error:
        raise UserError(f"Cannot read {name} as {codec} ({error}). {_RESAVE}") from error
    if not encoding and "1252" in codec and not text.isascii():
        _require_western(text, name)
    return text


def is_garbled(name: str) -> bool:
    """Whether a name looks like `êîøêà` or `cafÃ©`, which were `кошка` and `café` once."""
    return bool(_GARBLED.search(name))


def _require_western(text: str, name: str) -> None:
    if garbled := _GARBLED.search(text):
        line = text.count("\n", 0, garbled.start()) + 1
        raise UserError(
            f"{name} is not in UTF-8 or Windows-1252: line {line} would read as {garbled[0]!r}. "
            f"{_RESAVE}"
        )
    log.warning("%s was read as Windows-1252. Do its names look wrong? %s", name, _RESAVE)
