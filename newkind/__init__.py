"""Sort unlabelled images into known and newly discovered classes.

The names in `__all__` are the Python API; the subpackages are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from newkind.api import discover
    from newkind.core.errors import UserError
    from newkind.features.estimator import CategoryDiscovery
    from newkind.review.scripting import Review
    from newkind.runs.exports.calls import (
        Exported,
        read_results,
        sort_images,
        write_dataset,
        write_embeddings,
    )
    from newkind.serving.predict import Model, Prediction, predict

__all__ = [
    "CategoryDiscovery",
    "Exported",
    "Model",
    "Prediction",
    "Review",
    "UserError",
    "discover",
    "predict",
    "read_results",
    "sort_images",
    "write_dataset",
    "write_embeddings",
]

# Loaded on first use: `discover` needs torch, which a serving install does not have.
_HOMES = {
    "CategoryDiscovery": ".features.estimator",
    "Exported": ".runs.exports.calls",
    "Model": ".serving.predict",
    "Prediction": ".serving.predict",
    "Review": ".review.scripting",
    "UserError": ".core.errors",
    "discover": ".api",
    "predict": ".serving.predict",
    "read_results": ".runs.exports.calls",
    "sort_images": ".runs.exports.calls",
    "write_dataset": ".runs.exports.calls",
    "write_embeddings": ".runs.exports.calls",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
