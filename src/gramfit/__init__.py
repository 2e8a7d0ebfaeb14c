"""Linear regression with the speed of the normal equations and the answers of exact arithmetic."""

import importlib
from typing import TYPE_CHECKING, Any

from gramfit.errors import GramfitError, GramfitWarning

if TYPE_CHECKING:
    from gramfit.fitting import fit, fit_by, fit_rolling, moments
    from gramfit.linalg import lstsq
    from gramfit.results.grouped import GroupedFit
    from gramfit.results.loading import load
    from gramfit.results.model import Model
    from gramfit.results.moments import GroupedMoments, Moments
    from gramfit.results.path import PathFit
    from gramfit.results.rolling import RollingFit
    from gramfit.sources.csv import csv
    from gramfit.tuning import fit_path

__version__ = "0.1.0"

__all__ = [
    "GramfitError",
    "GramfitWarning",
    "GroupedFit",
    "GroupedMoments",
    "Model",
    "Moments",
    "PathFit",
    "RollingFit",
    "csv",
    "fit",
    "fit_by",
    "fit_path",
    "fit_rolling",
    "load",
    "lstsq",
    "moments",
]

# Each name is imported from its module on first use, which keeps `import gramfit` quick.
_MODULE_OF = {
    **dict.fromkeys(["fit", "fit_by", "fit_rolling", "moments"], "fitting"),
    "GroupedFit": "results.grouped",
    "GroupedMoments": "results.moments",
    "Model": "results.model",
    "Moments": "results.moments",
    "PathFit": "results.path",
    "RollingFit": "results.rolling",
    "csv": "sources.csv",
    "fit_path": "tuning",
    "load": "results.loading",
    "lstsq": "linalg",
}


def __getattr__(name: str) -> Any:
    if name in ("pipeline", "sklearn"):
        return importlib.import_module(f"gramfit.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'gramfit' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"gramfit.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
