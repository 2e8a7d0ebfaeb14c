"""Rows of a SciPy sparse matrix, in the one form that the core reads."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core import sparse_rows
from gramfit.errors import GramfitError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.support.array_types import Floats, Integers, Pieces


def is_sparse(data: Any) -> bool:
    scipy_sparse = sys.modules.get("scipy.sparse")  # without it, there can be no such data
    return scipy_sparse is not None and scipy_sparse.issparse(data)


def row_reader(matrix: Any) -> Callable[[slice], SparseRows]:
    """Reads runs of a matrix's rows, on any thread. Formats but CSR and CSC are copied whole."""
    if matrix.format == "csc" and matrix.shape[0] < 2**31:
        return SparseRows.of(matrix.T).transposed
    return partial(SparseRows.of, matrix.tocsr())


class SparseRows:
    """Compressed rows (CSR) whose columns ascend strictly. It may stand for a 2-D array in a block.

    `values` are float64, and `dtype` is the type that they had. `np.asarray` makes the rows dense.
    """

    ndim = 2

    def __init__(
        self,
        starts: Integers,
        columns: NDArray[np.int32],
        values: Floats,
        n_columns: int,
        dtype: np.dtype[Any],
    ) -> None:
        self.starts, self.columns, self.values = starts, columns, values
        self.shape = len(starts) - 1, n_columns
        self.dtype, self.itemsize = dtype, dtype.itemsize

    @classmethod
    def of(cls, matrix: Any, rows: slice = slice(None)) -> SparseRows:
        """A run of the rows of a CSR matrix. What is in the right form already is not copied."""
        starts, entries = _run_of(matrix.indptr, rows)
        columns = np.require(matrix.indices[entries], np.int32, ["C", "A"])
        values, n_columns = matrix.data[entries], matrix.shape[1]
        try:
            is_canonical = sparse_rows.is_canonical(starts, columns, n_columns)
            if len(values) != len(columns):
                raise IndexError
        except IndexError:
            raise GramfitError("the sparse matrix is damaged: an index is out of range") from None
        if not is_canonical:
            shape = len(starts) - 1, n_columns
            tidied = type(matrix)((values, columns, starts), shape, copy=True)
            tidied.sum_duplicates()
            return cls.of(tidied)
        with np.errstate(over="ignore"):
            return cls(
                starts, columns, np.require(values, float, ["C", "A"]), n_columns, values.dtype
            )

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        """Rows by a slice or by positions; `[:, j]`, which is dense; or `[:, a:b]`."""
        if isinstance(index, tuple):
            chosen = np.arange(self.shape[1])[index[1]]
            return self.select(chosen) if chosen.ndim else self.expand(chosen[None])[:, 0]
        if isinstance(index, slice):
            starts, entries = _run_of(self.starts, index)
            arrays = starts, self.columns[entries], self.values[entries]
        else:
            arrays = sparse_rows.take(self, np.ascontiguousarray(index, np.intp))
        return SparseRows(*arrays, self.shape[1], self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self.expand(np.arange(self.shape[1]))

    def expand(self, chosen: Integers) -> NDArray[Any]:
        """These distinct columns, dense. A narrow float stays narrow, which shows its precision."""
        dense = sparse_rows.expand(self, self._new_places(chosen), len(chosen))
        return dense.astype(self.dtype) if self.dtype.kind == "f" and self.itemsize < 8 else dense

    def select(self, chosen: Integers) -> SparseRows:
        """These distinct columns, still sparse."""
        return SparseRows(
            *sparse_rows.select(self, self._new_places(chosen)), len(chosen), self.dtype
        )

    def _new_places(self, chosen: Integers) -> Integers:
        places = np.full(self.shape[1], -1)
        places[chosen] = np.arange(len(chosen))
        return places

    def transposed(self, columns: slice) -> SparseRows:
        """A run of the columns, as rows."""
        first, stop, _ = columns.indices(self.shape[1])
        return SparseRows(*sparse_rows.transpose(self, first, stop), len(self), self.dtype)

    def places_of(self, is_wanted: NDArray[np.bool_]) -> tuple[Integers, NDArray[np.int32]]:
        """The row and the column of each entry that a mask of `values` picks."""
        entries = np.flatnonzero(is_wanted)
        return np.searchsorted(self.starts, entries, "right") - 1, self.columns[entries]


def side_by_side(pieces: Pieces) -> Floats:
    """The dense columns beside sparse rows, as the core reads them: float64, row by row."""
    joined = pieces[0] if len(pieces) == 1 else np.column_stack(pieces)
    with np.errstate(over="ignore"):
        return np.require(joined if joined.ndim == 2 else joined[:, None], float, ["C", "A"])


def _run_of(starts: NDArray[Any], rows: slice) -> tuple[Integers, slice]:
    """Where these rows start, counted from the first of their entries; and those entries."""
    first, stop, _ = rows.indices(len(starts) - 1)
    own = np.subtract(starts[first : stop + 1], starts[first], dtype=np.int64)
    return own, slice(starts[first], starts[stop])
