import os

import pytest

from newkind.core import atomic, cache_folder, overwrite
from newkind.core.errors import UserError

IS_TABLE = overwrite.table_with(["path", "label"])


@pytest.mark.parametrize("content", [None, b"", b"path,label\r\na,b\r\n", b"path,label\n"])
def test_a_free_place_and_our_own_output_may_be_replaced(tmp_path, content):
    if content is not None:
        (tmp_path / "out").write_bytes(content)
    overwrite.require_replaceable(tmp_path / "out", IS_TABLE, inputs=[None, "s3://b/out", tmp_path])


@pytest.mark.parametrize(
    "is_ours",
    [
        IS_TABLE,
        overwrite.json_with("format_version"),
        overwrite.marked_with(b"newkind"),
        overwrite.folder_with("run.json", overwrite.json_with("format_version")),
        overwrite.nothing,
    ],
)
def test_anything_else_is_refused(tmp_path, is_ours):
    (tmp_path / "more columns").write_text("path,label,notes\n")
    (tmp_path / "other json").write_text('{"lr": 1}')
    (tmp_path / "binary").write_bytes(b"{\xff\x00")
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/run.json").write_text("[1]")
    (tmp_path / "broken link").symlink_to("gone")
    os.mkfifo(tmp_path / "pipe")
    for path in tmp_path.iterdir():
        with pytest.raises(UserError, match="is in the way"):
            overwrite.require_replaceable(path, is_ours)


def test_an_input_is_refused_under_any_name_though_we_wrote_it(tmp_path):
    (tmp_path / "out").mkdir()
    table = tmp_path / "out/table.csv"
    table.write_text("path,label\n")
    (tmp_path / "link").symlink_to(table)
    for out, source in [(table, table), (table, tmp_path / "link"), (table.parent, table)]:
        with pytest.raises(UserError, match="which this command reads"):
            overwrite.require_replaceable(out, lambda _: True, inputs=[str(source)])


def test_in_a_shared_folder_only_the_names_that_we_write_count(tmp_path):
    outputs = {"table.csv": IS_TABLE, "part-*.tar": overwrite.nothing}
    (tmp_path / "notes.txt").write_text("mine")
    overwrite.require_all_replaceable(tmp_path, outputs)
    (tmp_path / "part-1.tar").write_text("mine")
    with pytest.raises(UserError, match=r"part-1\.tar is in the way"):
        overwrite.require_all_replaceable(tmp_path, outputs)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_a_replaced_file_keeps_its_permissions(tmp_path, mode):
    file = tmp_path / "file"
    file.touch()
    file.chmod(mode)
    with atomic.replacing(file) as aside:
        aside.write_text("second")
        assert aside.stat().st_mode & 0o077 == 0
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("second", mode)

    (tmp_path / "staged").write_text("third")
    atomic.move_over(tmp_path / "staged", file)
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("third", mode)


def test_the_cache_holds_only_folders_that_we_described(tmp_path):
    ours = '{"backbone": "b", "preprocessing": {"size": 8}}'
    for folder, text in {"views/a": ours, "views/b": "{}", "views/c": "{x", "spool": ours}.items():
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "views.json").write_text(text)
    assert [entry.folder.name for entry in cache_folder.entries(tmp_path)] == ["a"]
