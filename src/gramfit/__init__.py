"""Linear regression with the speed of the normal equations and the answers of exact arithmetic."""

from gramfit.errors import GramfitError, GramfitWarning

__version__ = "0.1.0"

__all__ = ["GramfitError", "GramfitWarning"]
