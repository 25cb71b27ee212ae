import importlib
import sys
from pathlib import Path

import pytest

from tests.tiny import ROOT


@pytest.fixture(scope="session")
def transformers():
    """It needs Hugging Face's `kernels`, which the checkout's folder of that name hides."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [p for p in sys.path if Path(p).resolve() != ROOT.resolve()])
        importlib.import_module("kernels")
    return importlib.import_module("transformers")
