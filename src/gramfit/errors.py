"""What gramfit raises and warns. A message says what is wrong, where, and what to do."""

import importlib
import os
import sys
import warnings
from types import FrameType, ModuleType


class GramfitError(ValueError):
    """A mistake in the data or the arguments."""


class GramfitWarning(UserWarning):
    """Something about the data that changes how the result should be read."""


class RowError(GramfitError):
    """A fault in one row of a block. The block's source adds the row's place in the data."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row = row
        self.problem = problem

    def at(self, place: str) -> GramfitError:
        return GramfitError(f"{place}: {self.problem}")


class BadRow(Exception):
    """An infinity or a negative weight that a kernel met in this row."""

    row: int


def warn(message: str) -> None:
    """Warn at the line of the caller's code that called into gramfit."""
    package = os.path.dirname(__file__) + os.sep
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, GramfitWarning, stacklevel=level)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise GramfitError(
            f"this needs {module.partition('.')[0]}, which could not be imported ({error}); "
            f'install it with: pip install "gramfit[{extra}]"'
        ) from error
