import pytest

from newkind.core.errors import UserError
from newkind.runs.folder import RunFolder


@pytest.mark.parametrize(
    "name", ["run.json", "tensorboard/events", "checkpoints/step-1/a", "report.html", ".lock"]
)
def test_a_folder_is_refused_if_a_run_would_replace_a_file_in_it(tmp_path, name):
    file = tmp_path / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text('{"mine": 1}')
    with pytest.raises(UserError, match="in the way"):
        RunFolder(tmp_path).lock()
    assert [found for found in tmp_path.rglob("*") if found.is_file()] == [file]
    assert file.read_text() == '{"mine": 1}'


def test_a_job_that_stopped_before_it_began_can_start_again(tmp_path):
    (tmp_path / ".download.partial").write_text("not ours")
    for _ in range(2):
        folder = RunFolder(tmp_path)
        with folder.claimed():
            folder.leave_token()
    assert (tmp_path / ".download.partial").exists()
