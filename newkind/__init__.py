"""Sort unlabelled images into known and newly discovered classes.

The names in `__all__` are the Python API; the subpackages are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .serving.errors import UserError
    from .trainer.discovery import discover
    from .trainer.predict import Prediction, predict

__all__ = ["Prediction", "UserError", "discover", "predict"]

# Loaded on first use: `discover` needs torch, which a serving install does not have.
_HOMES = {
    "Prediction": ".trainer.predict",
    "UserError": ".serving.errors",
    "discover": ".trainer.discovery",
    "predict": ".trainer.predict",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
