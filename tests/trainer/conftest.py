import pytest

from newkind.trainer import finish
from newkind.trainer.config import build_config
from newkind.trainer.training import train


@pytest.fixture
def quickly(monkeypatch):
    """Train in this process and leave out the export, which is most of a tiny run's time."""
    monkeypatch.setattr(finish, "publish", lambda *_: None)
    return lambda values: train(build_config({}, values))
