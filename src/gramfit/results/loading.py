"""`load`: a saved file as the result that was saved."""

from __future__ import annotations

import os
from typing import IO, Any

from gramfit.inference.record import FitRecord
from gramfit.results.grouped import GroupedFit
from gramfit.results.model import Model
from gramfit.results.moments import GroupedMoments, Moments
from gramfit.saving.files import read


def load(path: str | os.PathLike[str] | IO[Any]) -> Any:
    """Restore what a `save` method wrote. Loading runs no code from the file."""
    record = read(path)
    if isinstance(record, FitRecord):
        return GroupedFit(record) if record.design.by else Model(record)
    return GroupedMoments(record) if record.design.by else Moments(record)
