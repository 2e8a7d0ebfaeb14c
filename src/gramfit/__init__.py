"""Linear regression with the speed of the normal equations and the answers of exact arithmetic."""

import importlib
from typing import TYPE_CHECKING, Any

from gramfit.errors import GramfitError, GramfitWarning

if TYPE_CHECKING:
    from gramfit.fitting import fit, moments
    from gramfit.model import Model
    from gramfit.moment_table import Moments
    from gramfit.saving import load
    from gramfit.sources.csv import csv

__version__ = "0.1.0"

__all__ = [
    "GramfitError",
    "GramfitWarning",
    "Model",
    "Moments",
    "csv",
    "fit",
    "load",
    "moments",
]

# Each name is imported from its module on first use, which keeps `import gramfit` quick.
_MODULE_OF = {
    "Model": "model",
    "Moments": "moment_table",
    "csv": "sources.csv",
    "fit": "fitting",
    "load": "saving",
    "moments": "fitting",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'gramfit' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"gramfit.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
