"""Linear regression with the speed of the normal equations and the answers of exact arithmetic."""

import importlib
from typing import TYPE_CHECKING, Any

from gramfit.errors import GramfitError, GramfitWarning

if TYPE_CHECKING:
    from gramfit.fitting import fit, moments
    from gramfit.linalg import lstsq
    from gramfit.many.grouped import GroupedFit, fit_by
    from gramfit.many.rolling import RollingFit, fit_rolling
    from gramfit.models.model import Model
    from gramfit.models.moments import Moments
    from gramfit.models.saving import load
    from gramfit.sources.csv import csv

__version__ = "0.1.0"

__all__ = [
    "GramfitError",
    "GramfitWarning",
    "GroupedFit",
    "Model",
    "Moments",
    "RollingFit",
    "csv",
    "fit",
    "fit_by",
    "fit_rolling",
    "load",
    "lstsq",
    "moments",
]

# Each name is imported from its module on first use, which keeps `import gramfit` quick.
_MODULE_OF = {
    "GroupedFit": "many.grouped",
    "Model": "models.model",
    "Moments": "models.moments",
    "RollingFit": "many.rolling",
    "csv": "sources.csv",
    "fit": "fitting",
    "fit_by": "many.grouped",
    "fit_rolling": "many.rolling",
    "load": "models.saving",
    "lstsq": "linalg",
    "moments": "fitting",
}


def __getattr__(name: str) -> Any:
    if name == "sklearn":
        return importlib.import_module("gramfit.sklearn")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'gramfit' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"gramfit.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
