"""The columns of a SciPy sparse matrix, as a part of a table."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.support.sparse import SparseRows

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.support.array_types import Integers


class SparseColumns:
    """Those that are `chosen`, or else all, of the matrix whose rows `read` gives."""

    ndim = 2

    def __init__(
        self,
        read: Callable[[slice], SparseRows],
        shape: tuple[int, int],
        chosen: Integers | None = None,
    ) -> None:
        self._read, self.shape, self._chosen = read, shape, chosen

    def select(self, positions: list[int]) -> SparseColumns:
        """Some of all the matrix's columns, in any order but each only once."""
        if positions == list(range(self.shape[1])):
            return self
        return SparseColumns(self._read, (self.shape[0], len(positions)), np.array(positions))

    def sparse_rows(self, rows: slice) -> Any:
        return self._read(rows) if self._chosen is None else self._read(rows).select(self._chosen)

    def dense_rows(self, rows: slice) -> NDArray[Any]:
        whole = self._read(rows)
        return np.asarray(whole) if self._chosen is None else whole.expand(self._chosen)
