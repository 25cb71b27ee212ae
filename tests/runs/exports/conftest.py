import pytest

from tests.runs.exports.scenes import write_scenes


@pytest.fixture
def scenes(tmp_path):
    """It has no shards: its images are in `pile`, beside it."""
    return write_scenes(tmp_path)
