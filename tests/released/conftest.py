import tarfile
from pathlib import Path

import pytest


def unpack(archive, folder, monkeypatch):
    """Unpack into the working folder, since the runs' configs hold relative paths."""
    with tarfile.open(Path(__file__).with_name(archive)) as files:
        files.extractall(folder, filter="data")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def release(tmp_path, monkeypatch):
    """What 0.1.0 wrote: see write_6e70b04.py."""
    return unpack("6e70b04.tar.gz", tmp_path, monkeypatch)


@pytest.fixture
def second_release(tmp_path, monkeypatch):
    """What 0.2.0 wrote: see write_418ae07.py."""
    return unpack("418ae07.tar.xz", tmp_path, monkeypatch)
