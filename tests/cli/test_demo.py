import re
import sys

import pytest

from newkind.cli.demo import NAMES
from newkind.core.tables import read_table
from newkind.runs.truth import read_truth
from tests.tiny import finish, flags, start


@pytest.mark.slow
def test_the_demo_trains_serves_and_points_to_the_review(backbone, tmp_path):
    tiny = {
        "model.backbone": str(backbone),
        "model.image_size": 32,
        "model.hidden_size": 32,
        "data.cached_views": 2,
        "train.epochs": 1,
    }
    command = [sys.executable, "-m", "newkind", "demo", "--out", tmp_path, *flags(tiny)]
    printed = finish(start(command))

    rows = read_table(tmp_path / "assignments.csv", ("path", "label"))
    assigned = {row["path"]: row["label"] for row in rows}
    asked = {name: path for path, name in read_truth(tmp_path / "digits/truth.csv").items()}
    served = dict(re.findall(r"^  (\w+) +-> (\S+)", printed, re.MULTILINE))
    assert served == {name: assigned[asked[name]] for name in NAMES}
    assert f"newkind review {tmp_path}" in printed
