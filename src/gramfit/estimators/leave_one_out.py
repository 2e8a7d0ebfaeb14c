"""Leave-one-out errors of ridge fits, for many penalties from one decomposition and one pass.

Let RᵀR = XᵀWX + a₀I for the least penalty a₀, and R⁻¹ = V S Uᵀ. With z = x R⁻¹ U for a centred row
and d = 1 / (1 + (a - a₀) S²), penalty a fits the row by z · (d Uᵀ effects), and the row's leverage
is w (z² · d + 1 / Σ w). Left out, the row has its residual divided by 1 - leverage.

The eigenvalues of XᵀWX itself would lose the columns with small units. Here rounding is magnified
only by √(a / a₀), whatever the units.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core.leave_one_out import sum_squared_residuals
from gramfit.estimators.affine import RowMap, as_pair
from gramfit.estimators.solution import Solution, solve
from gramfit.support.parallel import count_tasks, even_slices, ordered_map, thread_count

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.sums.dense import Sums
    from gramfit.support.array_types import Floats

# Penalties further apart than this take another decomposition.
MAX_PENALTY_RATIO = 1e16
# One pass takes this many pairs of penalty and response, or four for each regressor.
FITS_IN_A_PASS = 512
# Sparse rows are rotated in blocks of this many values.
ROTATED_VALUES = 2**18


def leave_one_out(
    x: Any,
    y: NDArray[Any],
    weights: NDArray[Any] | None,
    sums: Sums,
    intercept: bool,
    penalties: Floats,
    residuals: Floats | None = None,
) -> Floats:
    """(penalties, m): the weighted sums of squared residuals, each from a fit without its row.

    `x` is an array or a CSR matrix, `y` is (rows, m), and `sums` are theirs. `residuals`, if given,
    is (rows, m, penalties) and is filled.
    """
    (n, m), p = y.shape, x.shape[1]
    squares, waiting = np.empty((len(penalties), m)), np.argsort(penalties)
    while len(waiting):
        least = penalties[waiting[0]]
        solution = solve(sums, m, intercept, least, threads=None)
        # A penalty too small to tell dependent columns apart says nothing of the larger ones.
        ratio = MAX_PENALTY_RATIO if solution.kept.all() else 1
        taken, waiting = np.split(waiting, [np.sum(penalties[waiting] <= ratio * least)])
        family = _RidgeFamily(solution, penalties[taken] - least)
        step = max(1, max(FITS_IN_A_PASS, 4 * p) // len(taken))
        for some in (slice(first, first + step) for first in range(0, m, step)):
            shape = n, y[:, some].shape[1], len(taken)
            out = None if residuals is None else np.empty(shape, order="F")
            squares[taken, some] = family.squared_residuals(x, y, weights, some, out)
            if residuals is not None:
                residuals[:, some, taken] = out
    return squares


class _RidgeFamily:
    """The fits whose penalties exceed that of `solution` by `increments`."""

    def __init__(self, solution: Solution, increments: Floats) -> None:
        p, first = solution.n_regressors, int(solution.intercept)
        inverse = solution.unwhiten[first:, first:]
        _, singular_values, directions = np.linalg.svd(inverse)
        self.rotation = inverse @ directions.T  # V S would lose the small rows
        self.effects = directions @ solution.effects
        self.shrinkage = 1 / (1 + np.outer(singular_values**2, increments))
        self.x_centres, self.y_centres = solution.centres[:, :p], solution.centres[:, p:]
        self.least_leverage = first / solution.root_weight**2

    def squared_residuals(
        self,
        x: Any,
        y: NDArray[Any],
        weights: NDArray[Any] | None,
        responses: slice,
        out: Floats | None,
    ) -> Floats:
        """`leave_one_out` for some of the responses. `out` is in Fortran's order."""
        (n, p), n_penalties = x.shape, self.shrinkage.shape[1]
        origin, (y_high, y_low) = np.zeros((2, p)), self.y_centres[:, responses]
        slopes = (self.shrinkage[:, :, None] * self.effects[:, None, responses]).reshape(p, -1)
        fits = RowMap(as_pair(slopes), origin, as_pair(np.tile(y_low, n_penalties)), exact=False)
        least = as_pair(np.full(n_penalties, self.least_leverage))
        leverages = RowMap(as_pair(self.shrinkage), origin, least, exact=False)
        rotation = RowMap(as_pair(self.rotation), self.x_centres, origin, exact=False)
        is_dense, rotated_origin = isinstance(x, np.ndarray), rotation.at_origin()
        columns = [y[:, responses]] if weights is None else [y[:, responses], weights]
        table = None if out is None else out.reshape(n, -1, order="F")

        def of_rows(rows: slice) -> Floats:
            return sum_squared_residuals(
                x[rows] if is_dense else x[rows] @ self.rotation + rotated_origin,
                [column[rows] for column in columns],
                np.append(y_high, 0.0),
                rotation=rotation.compiled if is_dense else None,
                fits=fits.compiled,
                leverages=leverages.compiled,
                out=None if table is None else table[rows],
            )

        count = count_tasks(n * (p + slopes.shape[1])) if is_dense else 1 + n * p // ROTATED_VALUES
        parts = ordered_map(of_rows, even_slices(0, n, min(count, n)), thread_count())
        return np.reshape(sum(parts), (n_penalties, -1))
