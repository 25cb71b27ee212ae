import os
import shutil

import pytest

from newkind.core.errors import UserError
from newkind.runs.results import Results


def read_everything(run):
    results = Results(run)
    return results.prototypes, results.readout, list(results.blocks())


@pytest.mark.parametrize("share", [0, 0.5, None])
@pytest.mark.slow
def test_any_cut_off_or_missing_file_is_named(share, finished_run, tmp_path):
    files = sorted(f for f in (finished_run / "results").iterdir() if f.suffix in (".npy", ".json"))
    assert len(files) >= 5
    for index, whole in enumerate(files):
        file = shutil.copytree(whole.parent, tmp_path / f"{index}/results") / whole.name
        file.unlink() if share is None else os.truncate(file, int(share * file.stat().st_size))
        with pytest.raises(UserError, match=file.name):
            read_everything(tmp_path / str(index))
