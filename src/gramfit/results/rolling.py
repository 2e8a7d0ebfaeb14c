"""The fits of moving windows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.results.stacked import StackedFit

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.inference.record import FitRecord


class RollingFit(StackedFit):
    """Entry i of each statistic is for the window that ends at row i, of those that met `where`."""

    window: int | None
    _rows: NDArray[np.intp] | None

    def __init__(self, record: FitRecord, window: int | None, rows: Any) -> None:
        self.__dict__.update(record=record, window=window, _rows=rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return RollingFit, (self.record, self.window, self._rows)

    def to_dict(self) -> dict[str, Any]:
        return {"window": self.window, **super().to_dict()}

    def _labels(self) -> dict[str, Any]:
        return {"row": np.arange(len(self)) if self._rows is None else self._rows.copy()}
