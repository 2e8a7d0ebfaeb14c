"""The columns of a SciPy sparse matrix, as a part of a table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.support.sparse import SparseRows

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.support.array_types import Integers


class SparseColumns:
    """Those of a CSR matrix that are `chosen`, or all of them."""

    ndim = 2

    def __init__(self, matrix: Any, chosen: Integers | None = None) -> None:
        self.matrix, self.chosen = matrix, chosen
        self.shape = matrix.shape if chosen is None else (matrix.shape[0], len(chosen))

    def select(self, positions: list[int]) -> SparseColumns:
        """Some of all the matrix's columns, in any order."""
        if positions == list(range(self.shape[1])):
            return self
        return SparseColumns(self.matrix, np.array(positions))

    def sparse_rows(self, rows: slice) -> Any:
        whole = SparseRows.of(self.matrix, rows)
        return whole if self.chosen is None else whole.select(self.chosen)

    def dense_rows(self, rows: slice) -> NDArray[Any]:
        whole = SparseRows.of(self.matrix, rows)
        if self.chosen is None:
            return np.asarray(whole)
        is_distinct = len(np.unique(self.chosen)) == len(self.chosen)
        return whole.expand(self.chosen) if is_distinct else np.asarray(whole.select(self.chosen))
