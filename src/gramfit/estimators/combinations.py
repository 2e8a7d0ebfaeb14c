"""Linear combinations of a fit's coefficients, without the cancellation of a float64 product.

A combination is a row aligned with `coef`, so unlike a row of data it has its own leading entry.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gramfit.estimators.affine import MAX_PLAIN_CANCELLATION, RowMap, as_pair, lengths

if TYPE_CHECKING:
    from gramfit.estimators.solution import Solution
    from gramfit.support.array_types import Floats


class CombinationMaps:
    def __init__(self, solution: Solution) -> None:
        self._solution = solution
        centres, p = solution.centres, solution.n_regressors
        self._x_centres, self._y_centres = centres[:, :p], centres[:, p:]

    def estimate(self, rows: Floats) -> Floats:
        """rows @ coef."""
        return self._linear(self._solution.data_slopes, self._y_centres)([rows])

    def whiten(self, rows: Floats, low_parts: Floats | None = None) -> Floats:
        """rows @ T, with T as in `Solution.unwhiten`."""
        plain, exact = self._whitening
        whitened = (exact or plain)([rows])
        if exact and low_parts is not None:
            whitened += plain([low_parts])
        return whitened

    @cached_property
    def _whitening(self) -> tuple[RowMap, RowMap | None]:
        """In float64; and in double-double, if the uncentred columns cancel too much for that."""
        solution, matrix = self._solution, self._solution.unwhiten
        zeros = np.zeros((2, len(matrix)))
        plain = RowMap(as_pair(matrix), zeros, zeros, exact=False, band=0)
        with np.errstate(all="ignore"):
            norms = lengths(solution.triangle.T) + solution.root_weight * np.abs(self._x_centres[0])
            terms = np.einsum("i,ij->j", norms, np.abs(matrix[int(solution.intercept) :]))
        if terms.max(initial=0) <= MAX_PLAIN_CANCELLATION:
            return plain, None
        return plain, self._linear(*solution.whitening_parts(), band=0)

    def _linear(self, matrix: Floats, offset: Floats, band: int | None = None) -> RowMap:
        """offset + (x - centre) @ matrix, as a linear map of [1, x]."""
        zeros = np.zeros_like(offset)
        # The first row is the value at the origin, and what rounding left of it.
        if self._solution.intercept:
            matrix = np.concatenate([offset[:, None], matrix], axis=1)
            centre, first_row = np.hstack([[[-1.0], [0.0]], self._x_centres]), zeros.copy()
            for part in range(2):
                first_row[part] = RowMap(matrix, centre, -first_row, exact=True).at_origin()
            matrix[:, 0] = first_row
        return RowMap(matrix, np.zeros(matrix.shape[:2]), zeros, exact=True, band=band)
