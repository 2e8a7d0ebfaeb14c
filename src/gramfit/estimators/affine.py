"""Affine maps of rows, offset + (x - centre) @ matrix, whose parts are given in double-double."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gramfit._core.rows import AffineMap
from gramfit._core.sparse_rows import apply_map
from gramfit.sums.dense import BadValue
from gramfit.support.sparse import SparseRows, side_by_side

if TYPE_CHECKING:
    from gramfit.support.array_types import Floats, Pieces

# Rows are mapped in float64 while cancellation costs no more than this factor.
MAX_PLAIN_CANCELLATION = 1e4


class RowMap:
    """`matrix`, `centre` and `offset` each have a first axis for their high and low parts.

    `exact` asks for double-double arithmetic. Output j takes only the inputs up to j + `band`.
    There may be one more input for each output than `matrix` has rows, which is added to it.
    """

    def __init__(
        self, matrix: Floats, centre: Floats, offset: Floats, exact: bool, band: int | None = None
    ) -> None:
        self._n_inputs, self._n_outputs = centre.shape[1], matrix.shape[2]
        n_rows = matrix.shape[1]
        offset = np.array(
            [offset[0], offset[1] - np.einsum("i,ij->j", centre[1, :n_rows], matrix[0])]
        )
        if n_rows < self._n_inputs:
            offset[1] -= centre[1, n_rows:]
        if not exact:
            offset[0], offset[1] = offset[0] + offset[1], 0
        band = n_rows if band is None else band
        self._parts = np.ascontiguousarray(matrix), centre[0].copy(), offset, exact
        self._map = AffineMap(*self._parts, band)

    def __call__(self, columns: Pieces, out: Floats | None = None) -> Floats:
        """(rows, outputs). `out`, if given, has contiguous columns. A row with a NaN gives NaN."""
        if out is None:
            out = np.empty((len(columns[0]), self._n_outputs), order="F")
        if columns and isinstance(columns[0], SparseRows):
            addends = side_by_side(columns[1:]) if columns[1:] else None
            rows = apply_map(columns[0], addends, *self._parts, out)
        else:
            rows = self._map.apply(columns, out)
        if rows is not None:
            raise BadValue.within(rows, columns)
        return out

    @property
    def compiled(self) -> AffineMap:
        """For a kernel that applies the map itself."""
        return self._map

    def at_origin(self) -> Floats:
        return self([np.zeros((1, self._n_inputs))])[0]


def as_pair(values: Floats) -> Floats:
    """With low parts of zero."""
    pair = np.zeros((2, *values.shape))
    pair[0] = values
    return pair


def lengths(rows: Floats) -> Floats:
    """The norm of each row, even where its square is beyond float64."""
    with np.errstate(over="ignore", under="ignore"):
        norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        if np.count_nonzero(extreme := (norms < 1e-140) | np.isinf(norms)):
            norms[extreme] = np.hypot.reduce(rows[extreme], axis=1, initial=0.0)
    return norms
