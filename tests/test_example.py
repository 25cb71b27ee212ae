import re
import runpy

import pytest

from tests.tiny import ROOT


@pytest.mark.slow
def test_the_example_goes_from_images_in_memory_to_a_data_set(backbone, tmp_path, capsys):
    runpy.run_path(str(ROOT / "examples/digits.py"))["main"](tmp_path, str(backbone))
    [right] = re.findall(r"fresh images: (\d+)%", capsys.readouterr().out)
    assert int(right) > 30  # chance is 10, and the backbone's weights are random
    assert sorted(split.name for split in (tmp_path / "dataset").iterdir()) == ["test", "train"]
