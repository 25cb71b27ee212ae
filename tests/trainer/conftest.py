import pytest

from newkind.core.progress import log_to_stdout
from newkind.trainer.config.loading import build_config
from newkind.trainer.finish import outputs
from newkind.trainer.pipeline import train


@pytest.fixture
def quickly(monkeypatch):
    """Train in this process and leave out the export, which is most of a tiny run's time."""
    log_to_stdout()
    monkeypatch.setattr(outputs, "publish", lambda *_: None)
    return lambda values: train(build_config({}, values))
