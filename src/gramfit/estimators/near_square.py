"""Large problems with about as many rows as columns, solved by LAPACK where that is safe.

Their sums are hardly smaller than the data, and their singular values take most of the time, so the
normal equations gain nothing. LAPACK's answer is kept if an error bound meets the promise.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit.estimators.affine import RowMap, as_pair, lengths
from gramfit.estimators.dependence import SUMS_ROUNDING, roundings_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.estimators.dependence import Dtypes
    from gramfit.support.array_types import Floats

MIN_SQUARE_COLUMNS = 128
# With more responses than this, exact residuals cost more than elimination saves.
MAX_REFINED_RESPONSES = 16
# Up to this condition number, one step of refinement leaves only the rounding of the result.
MAX_REFINED_CONDITION = 1e7
# The promise for a slope, and what rounding perturbs the data by in LAPACK's SVD.
MAX_ERROR, BACKWARD_ERROR = 1e-11, 1e-15
# Where the rank is low, as a share of the solution's norm.
MAX_LEAST_NORM_ERROR = 1e-8
# LAPACK's products must not overflow or underflow.
MAX_SIZE = 1e100


class Attempt(NamedTuple):
    # None if the problem must be solved from its sums after all.
    x: Floats | None
    rss: Floats
    rank: int
    # None if they were not found.
    singular_values: Any


def solve_near_square(
    a: NDArray[Any], b: NDArray[Any], rcond: float | None, dtypes: Dtypes
) -> Attempt:
    """The values must be finite. `dtypes` are those of the columns that hold rounded values."""
    with np.errstate(all="ignore"):
        a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
        norms, b_norms = lengths(a.T), lengths(b.T)
        if not all(1 / MAX_SIZE < sizes.max() < MAX_SIZE for sizes in (norms, b_norms)):
            return Attempt(None, np.empty(0), 0, None)
        # Up to this condition number, no rule finds a column dependent.
        rounding = max(rcond or 0, roundings_of(dtypes).max() * len(a) if dtypes else 0)
        limit = 1 / max(rounding, 1 / MAX_REFINED_CONDITION)
        if (x := _by_elimination(a, b, norms.max())) is not None:
            s = np.linalg.svd(a, compute_uv=False)
            return Attempt(x if s[0] < limit * s[-1] else None, np.empty(0), len(s), s)

        x, rss, rank, s = np.linalg.lstsq(a, b, rcond)
        condition = s[0] / s[rank - 1]
        # To first order (Wedin): ‖δx‖ ≤ ε (κ ‖x‖ + κ² ‖b - a x‖ / ‖a‖).
        misfit = np.sqrt(rss) if len(rss) else lengths((b - a @ x).T)
        errors = BACKWARD_ERROR * condition * (lengths(x.T) + condition * misfit / s[0])
        allowed = MAX_ERROR * b_norms / norms.max()
        if rank < len(s):
            allowed = MAX_LEAST_NORM_ERROR * lengths(x.T)
        is_sure = condition < limit and (errors <= allowed).all()
        # What was taken for zero must be rounding even in the shortest column.
        is_sure &= s[rank:].max(initial=0) <= SUMS_ROUNDING * norms[norms > 0].min()
    if is_sure:
        s[rank:] = 0
    return Attempt(x if is_sure else None, rss, rank, s)


def _by_elimination(a: Floats, b: Floats, size: float) -> Floats | None:
    """LU, refined once with exact residuals. None unless `a` is square and far from singular."""
    n, k = a.shape[1], b.shape[1]
    if len(a) != n or k > MAX_REFINED_RESPONSES:
        return None
    probe = np.cos(np.arange(n) ** 2)  # its solution is long if the matrix is nearly singular
    try:
        x, probed = np.hsplit(np.linalg.solve(a, np.column_stack([b, probe])), [k])
    except np.linalg.LinAlgError:
        return None
    if not size * np.abs(probed).max() < MAX_REFINED_CONDITION:
        return None
    residuals = RowMap(as_pair(-x), np.zeros((2, n + k)), np.zeros((2, k)), exact=True)([a, b])
    return x + np.linalg.solve(a, residuals)
