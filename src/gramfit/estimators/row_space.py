"""Wide fits that float64 cannot resolve: dependent rows, a tiny ridge, or very mixed units.

If L Lᵀ = Z Zᵀ, then Z = L Qᵀ with orthonormal Q, and no penalty on ‖b‖ can tell Z from L. So the
ordinary solver fits y on the few columns of L, in double-double, and b = Q c = Zᵀ L⁻ᵀ c. Large
columns would drown small ones in Z Zᵀ, so each tier of sizes has an L of its own.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit._core import solver
from gramfit._core.dual import pivoted_root
from gramfit._core.precision import rounded_columns
from gramfit.estimators.affine import RowMap, as_pair
from gramfit.estimators.dependence import SUMS_ROUNDING, roundings_of
from gramfit.estimators.least_norm import least_norm
from gramfit.estimators.solution import solve
from gramfit.sums.dense import Sums, accumulate, times_power_of_two
from gramfit.sums.wide import sum_row_products
from gramfit.support.dtypes import FLOAT64
from gramfit.support.parallel import checkpoint, count_tasks, even_slices, spread

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.support.array_types import Floats

# The sizes of a tier's columns are within 2 ** this of each other.
TIER_BITS = 16
# Below this share of the rows' squares a ridge cannot tame rounding, so rows may be aliased.
LEAST_RESOLVED_RIDGE = 1e-17
# Otherwise the diagonal is lifted, which keeps every pivot far above this.
LEAST_PIVOT = 1e-30


class WideProblem(NamedTuple):
    x: NDArray[Any]
    y: Floats
    # All positive.
    weights: Floats
    # The heaviest row, or None without an intercept.
    origin: int | None
    # Each column's mean as it was given, and its root mean square: centred, with an intercept.
    # A column of size 0 gets no slope.
    means: Floats
    sizes: Floats
    # If the penalty is on standardised slopes, the columns' standard deviations.
    scales: Floats | None
    threads: int


class WideFit(NamedTuple):
    slopes: Floats
    root_rss: Floats
    # Without a ridge, how many rows are independent.
    rank: int


def combine_rows(
    z: NDArray[Any], duals: Floats, origin: int | None, exact: bool, threads: int
) -> Floats:
    """Zᵀa, for a in double-double. The origin's own a is first set so that all add up to zero."""
    (n, p), m = z.shape, duals.shape[2]
    if origin is not None:
        for part in range(2):
            duals[part, origin] = [-math.fsum(a) for a in duals.reshape(-1, m).T.tolist()]
    apply = RowMap(duals, np.zeros((2, n)), np.zeros((2, m)), exact)
    out, count = np.empty((p, m), order="F"), min(count_tasks(z.size * m), p)
    spread(lambda at: apply([z.T[at]], out[at]), even_slices(0, p, count), threads)
    return out


class Tier:
    """Columns of like size, and the few that stand for them in the fit: `columns`, high and low."""

    def __init__(self, problem: WideProblem, at: NDArray[np.intp], unit: int, ridge: float) -> None:
        """The largest of the columns `at`, once standardised, has a size of about 2 ** `unit`."""
        self.problem, self.at = problem, at
        x = problem.x if len(at) == len(problem.sizes) else problem.x[:, at]
        self.is_rotated = len(at) >= len(x) or problem.scales is not None
        if not self.is_rotated:
            self.columns = as_pair(x)
            return
        # Powers of two bring the columns near 1 without rounding them, and weights do the rest.
        self.column_weights, self.units = None, np.zeros(1, np.intc)
        if problem.scales is not None:
            mantissas, self.units = np.frexp(problem.scales[at])
            self.column_weights = mantissas**-2
        self.z = np.ldexp(x, -self.units - unit, dtype=np.float64)
        sums, squares = sum_row_products(
            self.z, self.column_weights, problem.origin, True, problem.threads
        )
        weighted = (squares * problem.weights).max()
        if np.ldexp(ridge, -2 * unit) > LEAST_RESOLVED_RIDGE * weighted:
            tolerance, diagonal = LEAST_PIVOT, 1 + np.arange(len(x))
            sums.table[1, diagonal, diagonal] += solver.LIFT * squares
        else:
            stored = np.ldexp(np.hypot(problem.means[at], problem.sizes[at]), -self.units - unit)
            tolerance = rounding_of_rows(x, stored, squares)
        self.root, order = pivoted_root(sums.table, sums.exponents, squares, tolerance, checkpoint)
        self.kept = order[: self.root.shape[1]]
        self.columns = np.ldexp(self.root[..., order.argsort()].swapaxes(1, 2), unit)

    def slopes(self, own: Floats) -> Floats:
        """Those of the data's columns, from those of `columns` in double-double."""
        if not self.is_rotated:
            return own[0]
        duals = np.zeros((2, len(self.z), own.shape[2]))
        solver.divide(self.root, own := own.copy())
        duals[:, self.kept] = own
        slopes = combine_rows(self.z, duals, self.problem.origin, True, self.problem.threads)
        if self.column_weights is None:
            return slopes
        return np.ldexp(slopes * self.column_weights[:, None], -self.units[:, None])


def rounding_of(x: NDArray[Any]) -> float:
    """Relative to each value. A narrow type counts as float64 if all its values are exact."""
    is_rounded = x.dtype.kind == "f" and x.itemsize < 8 and rounded_columns(x).any()
    return roundings_of([x.dtype if is_rounded else FLOAT64]).item()


def rounding_of_rows(x: NDArray[Any], sizes: Floats, squares: Floats) -> float:
    """By what share of its norm rounding may have moved a row out of the others' span.

    `sizes` are the columns' as they were stored, and `squares` the rows'. The median column speaks
    for all, as that span holds the directions of a few large ones.
    """
    rounding = rounding_of(x)
    return float(SUMS_ROUNDING + rounding * np.median(sizes) * np.sqrt(len(sizes) / squares.mean()))


def fit_in_row_space(problem: WideProblem, ridge: float) -> WideFit:
    sizes, (n, m) = problem.sizes, problem.y.shape
    varying = np.flatnonzero(sizes)
    units = np.frexp(sizes[varying] / (1 if problem.scales is None else problem.scales[varying]))[1]
    tiers = []
    while len(varying):
        is_large = units > units.max() - TIER_BITS
        tiers.append(Tier(problem, varying[is_large], int(units.max()), ridge))
        varying, units = varying[~is_large], units[~is_large]
    columns = np.concatenate([np.empty((2, n, 0)), *(tier.columns for tier in tiers)], axis=2)
    sums, intercept = _sum_pairs(columns, problem, m == 1), problem.origin is not None
    # The size of a rotated column says nothing of whether it is only rounding.
    excluded = np.zeros(columns.shape[2], bool) if len(tiers) == 1 else None
    solution = solve(sums, m, intercept, ridge, None, problem.threads, excluded)
    if m > 1 and solution.rank < len(solution.coef):
        sums = _sum_pairs(columns, problem, cross_responses=True)
    own, slopes, start = least_norm(solution, sums).data_slopes, np.zeros((len(sizes), m)), 0
    for tier in tiers:
        stop = start + tier.columns.shape[2]
        slopes[tier.at], start = tier.slopes(own[:, start:stop]), stop
    root_rss = times_power_of_two(np.sqrt(solution.scaled_rss), solution.response_units)
    return WideFit(slopes, root_rss, solution.rank)


def _sum_pairs(columns: Floats, problem: WideProblem, cross_responses: bool) -> Sums:
    """The sums of [high + low | y]. Products with a low part need only float64."""
    (high, low), y, weights = columns, problem.y, problem.weights
    q, m = high.shape[1], y.shape[1]
    sums = accumulate(
        [high, y], weights, m, exact=True, cross_responses=cross_responses, threads=problem.threads
    )
    table, units = sums.table, sums.exponents
    low = np.ldexp(low, -units[1 : 1 + q]) * np.ldexp(weights, -2 * units[0])[:, None]
    centred = np.ldexp(np.hstack([high, y]), -units[1:]) - table[0, 0, 1:]
    products = (
        combine_rows(low, as_pair(centred), None, False, problem.threads) if q else low.T[:, :1]
    )
    products[:, :q] += products[:, :q].T
    table[1, 1 : 1 + q, 1:] += np.triu(products)
    table[1, 0, 1 : 1 + q] += low.sum(axis=0) / table[0, 0, 0]
    return sums
