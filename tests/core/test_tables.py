import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from newkind.core import tables
from newkind.core.errors import UserError
from newkind.core.text import decode, is_garbled

COLUMNS = ["path", "label"]
CLEAN = [("a b.jpg", "café"), ("c;d.jpg", 'x, "y"')]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
cells = st.text(st.sampled_from("ab é猫=+-@'\",;|\t\r\n\\"), max_size=8)


def parse(data: bytes | str) -> list[tuple[str, str]]:
    data = data.encode() if isinstance(data, str) else data
    return [(row["path"], row["label"]) for row in tables.parse_table(data, "t.csv", COLUMNS)]


@seeded
@given(st.lists(st.tuples(cells, cells).filter(lambda row: "".join(row).strip())))
def test_what_is_written_is_read_back_and_is_never_a_formula(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    tables.write_table(path, COLUMNS, rows)
    read = tables.read_table(path, COLUMNS)
    assert [(row.verbatim("path"), row.verbatim("label")) for row in read] == rows
    assert [tuple(row.values()) for row in tables.own_rows(path.read_bytes())] == rows
    with path.open(encoding="utf-8", newline="") as file:
        header, *written = csv.reader(file)
    assert header == COLUMNS
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for row in written for cell in row)


@seeded
@given(
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    above=st.sampled_from([[], [["My labels, by path"], []], [["sep=;"]], [["", ""]]]),
    spell=st.sampled_from([str, str.upper, " {} ".format]),
    order=st.permutations(range(3)),
    gap=st.sampled_from([[], [[]], [["", "", ""]]]),
)
def test_any_way_of_saving_reads_the_same(
    delimiter, encoding, newline, quoting, above, spell, order, gap
):
    table = [[*map(spell, COLUMNS), "remark"], *([*row, "?"] for row in CLEAN)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=newline, quoting=quoting)
    writer.writerows(above)
    for row in table:
        writer.writerows([[row[at] for at in order], *gap])
    assert parse(text.getvalue().encode(encoding)) == CLEAN


@seeded
@given(st.binary(max_size=40), st.sampled_from([b"", b"path,label\n", b"\xff\xfe"]))
def test_junk_is_read_or_refused_with_a_message(junk, start):
    try:
        parse(start + junk)
    except UserError as error:
        assert "t.csv" in str(error)


@pytest.mark.parametrize(
    "text",
    [
        'path, label\na b.jpg , café\n "c;d.jpg" , "x, ""y""" \n',
        'path,label\na b.jpg,café\u00a0\n\ufeffpath,label\nc;d.jpg,"x, ""y""",,\n\x1a',
        '```\npath,label\n# checked twice\na b.jpg,café\nc;d.jpg,"x, ""y"""\n```',
        '"path,label"\n"a b.jpg,café"\n"c;d.jpg,""x, """"y"""""""\n',
    ],
)
def test_typed_and_joined_files(text):
    assert parse(text) == CLEAN


def test_rows_know_their_line_and_optional_columns_default_to_empty():
    data = b'title\npath,label\n\n"a\nb",x\nc\n'
    rows = tables.parse_table(data, "t.csv", COLUMNS, ["run"])
    assert [(row.line, dict(row)) for row in rows] == [
        (4, {"path": "a\nb", "label": "x", "run": ""}),
        (6, {"path": "c", "label": "", "run": ""}),
    ]


def test_numbers_are_not_guarded(tmp_path):
    tables.write_table(tmp_path / "t.csv", ["a", "b"], [[-1, "-1"]])
    assert (tmp_path / "t.csv").read_text().split() == ["a,b", "-1,'-1"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "It is empty"),
        (b"file,class\na,b\n", "starts with 'file,class'"),
        (b"path,label,Label\n", "two columns named 'label'"),
        (b"path,label\na,b\nc,cat, black\n", "line 3: 3 cells"),
        (b"path,label\na.jpg,c\0at\n", "line 2: a NUL"),
        (b'path,label\na,"cat\nb,dog\n', "line 2"),
        (b"PK\x03\x04", "workbook"),
    ],
)
def test_ambiguous_files_are_refused(data, message):
    with pytest.raises(UserError, match=message):
        parse(data)


def test_missing_and_oversized_files(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="Cannot read"):
        tables.read_table(tmp_path / "t.csv", COLUMNS)
    (tmp_path / "t.csv").write_text("path,label\n")
    monkeypatch.setattr(tables, "MAX_BYTES", 5)
    with pytest.raises(UserError, match="limit"):
        tables.read_table(tmp_path / "t.csv", COLUMNS)


@pytest.mark.parametrize(
    "label", ["tucán", "µm", "€5", "œuf", "Åland", "cat\u2019s", "ação", "m³", "jää"]
)
def test_short_western_labels_are_never_taken_for_another_script(label, caplog):
    text = f"path,label\na,{label}\nb,dog\n"
    assert parse(text) == [("a", label), ("b", "dog")] and not caplog.text
    assert parse(text.encode("cp1252")) == parse(text) and "read as Windows-1252" in caplog.text


def test_another_code_page_can_be_named():
    assert decode("кошка".encode("cp1251"), "t.csv", "cp1251") == "кошка"
    with pytest.raises(UserError, match="unknown encoding"):
        decode(b"a", "t.csv", "cyrilic")


@pytest.mark.parametrize(
    ("label", "codec"),
    [
        ("кошка", "cp1251"),
        ("ёж", "koi8-r"),
        ("γάτα", "cp1253"),
        ("żółw", "cp1250"),
        ("חתול", "cp1255"),
        ("ネコ", "cp932"),
        ("猫", "cp932"),
        ("狐狸", "gbk"),
        ("고양이", "cp949"),
    ],
)
def test_another_code_page_is_refused_and_never_garbled(label, codec):
    with pytest.raises(UserError, match="CSV UTF-8"):
        parse(f"path,label\na.jpg,dog\nb.jpg,{label}\n".encode(codec))
    assert not is_garbled(label)


def test_names_that_were_garbled_before_they_reached_us():
    assert all(map(is_garbled, ["cafÃ©", "êîøêà", "caf\ufffd", "caf\\xe9", "¬«Φ¬á╩"]))
    assert not any(map(is_garbled, ["Þórður", "São João", "Größe", "à pois", "10 °C", "L·L"]))


@seeded
@given(st.floats(-1e9, 1e9), st.sampled_from(".,"))
def test_a_number_is_read_with_either_decimal_mark(number, mark):
    assert tables.parse_number(f" {number:.4f}".replace(".", mark)) == round(number, 4)


@pytest.mark.parametrize(
    "text", ["1,234", "-12,345", "1,2.5", "1 2", "1_0", "nan", "inf", "1e999", ""]
)
def test_a_number_with_two_readings_or_none_is_refused(text):
    with pytest.raises(ValueError, match="write"):
        tables.parse_number(text)


def test_thousands_may_be_marked_where_that_is_plain():
    assert {tables.parse_number(t) for t in ("1,234.5", "1.234,5", "1\xa0234,5")} == {1234.5}


def test_spellings():
    assert tables.path_key(".\\cafe\u0301\\a.jpg") == "caf\u00e9/a.jpg"
    assert tables.lookalikes(["Cat", "dog", "cat ", "Cat"]) == [["Cat", "cat "]]
