import shutil

import pytest

from tests.serving.models import build_run


@pytest.fixture(scope="session")
def other_colour_run(tmp_path_factory):
    """The same classes from other weights."""
    build_run(run := tmp_path_factory.mktemp("other-colours"), seed=1)
    return run


@pytest.fixture
def model(colour_run, tmp_path):
    return shutil.copytree(colour_run / "model", tmp_path / "model")
