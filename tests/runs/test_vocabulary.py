import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from newkind.core.errors import UserError
from newkind.runs.vocabulary import read_vocabulary

NAMES = ["barn owl", "crème brûlée", "Smith, Granny"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "barn owl\ncrème brûlée\nSmith, Granny",
        ' barn  owl,,\r\n,,\r\ncrème brûlée;\r\n"Smith, Granny"\r\nBarn_Owl\r\n\r\n',
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "names.txt").write_bytes(text.encode(encoding))
    assert read_vocabulary(tmp_path / "names.txt") == NAMES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read the vocabulary"),
        (b"\n \n", "has no names"),
        (b"owl\nnew-007\n", "line 2: A class cannot be called"),
        (b"owl\n" + b"x" * 5000, "line 2: .* characters long"),
    ],
)
def test_a_bad_list_says_why(tmp_path, content, message):
    if content is not None:
        (tmp_path / "names.txt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_vocabulary(tmp_path / "names.txt")


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.text("abc", min_size=1, max_size=4), min_size=1))
def test_each_name_is_read_once_and_in_order(tmp_path_factory, names):
    file = tmp_path_factory.getbasetemp() / "names.txt"
    file.write_text("\n".join(names))
    assert read_vocabulary(file) == list(dict.fromkeys(names))
