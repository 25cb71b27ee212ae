"""Sort unlabelled images into known and newly discovered classes.

The names in `__all__` are the Python API; the subpackages are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from newkind.api import discover
    from newkind.core.errors import UserError
    from newkind.runs.exports.tables import read_results
    from newkind.serving.predict import Model, Prediction, predict

__all__ = ["Model", "Prediction", "UserError", "discover", "predict", "read_results"]

# Loaded on first use: `discover` needs torch, which a serving install does not have.
_HOMES = {
    "Model": ".serving.predict",
    "Prediction": ".serving.predict",
    "UserError": ".core.errors",
    "discover": ".api",
    "predict": ".serving.predict",
    "read_results": ".runs.exports.tables",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
