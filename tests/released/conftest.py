import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def release(tmp_path, monkeypatch):
    """What 6e70b04 wrote (see write.py), as the working folder: its configs hold relative paths."""
    with tarfile.open(Path(__file__).with_name("6e70b04.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path
