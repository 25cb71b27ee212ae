import shutil

import pytest


@pytest.fixture(scope="session")
def other_colour_run(tmp_path_factory):
    """The same classes from other weights."""
    from tests.serving.models import build_run

    run = tmp_path_factory.mktemp("other-colours")
    build_run(run, seed=1)
    return run


@pytest.fixture
def model(colour_run, tmp_path):
    return shutil.copytree(colour_run / "model", tmp_path / "model")
