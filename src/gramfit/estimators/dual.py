"""Ridge and least-norm fits with more columns than rows, by the dual normal equations.

    b = D Zᵀ a,  where  (Z D Zᵀ + ridge W⁻¹) a = y

Z is the data less their heaviest row, and y likewise, which removes the intercept; the a then add
up to zero. D is the inverse of each slope's share of the penalty. The equations are solved in
float64 and refined with residuals from the data. Where that would not converge, `row_space` fits.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core.dual import PlainCholesky
from gramfit.design.terms import suits_dual as suits_dual
from gramfit.errors import GramfitError
from gramfit.estimators.affine import RowMap, as_pair
from gramfit.estimators.dependence import (
    FLOAT64_ROUNDING,
    MAX_ROUNDING_ALONE,
    MIN_ROUNDING_ALONE,
    NEGLIGIBLE_ROUNDINGS,
)
from gramfit.estimators.row_space import (
    WideFit,
    WideProblem,
    combine_rows,
    fit_in_row_space,
    rounding_of,
    rounding_of_rows,
)
from gramfit.estimators.slopes import SlopesOnly
from gramfit.sums.dense import times_power_of_two
from gramfit.sums.wide import RowProducts, deviations_of, near_zero, sum_columns, sum_row_products
from gramfit.support.parallel import (
    checkpoint,
    even_slices,
    ordered_map,
    thread_count,
    together,
)

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from gramfit.support.array_types import Floats

# Limits on μ, the inverse of the least eigenvalue of the equations scaled to a unit diagonal.
# A solve is off by about 10⁻¹⁴ μ, and each step of refinement multiplies the error by as much.
REFINED_FROM = (100, 1e6)
MAX_INVERSE_EIGENVALUE = 1e9
# Past this μ, the sums over rows and over columns cancel enough to need compensating.
MAX_UNCOMPENSATED = 1e4
# Within this range of squares, and its inverse, the float64 solve neither over- nor underflows.
MAX_SQUARE = 1e100
# Up to here the least eigenvalue has 10 digits.
MAX_EIGENVALUE_RATIO = 1e6
COLUMNS_PER_TASK = 2048


def solve_dual(
    x: NDArray[Any],
    y: NDArray[Any],
    weights: NDArray[Any] | None,
    intercept: bool,
    ridge: ArrayLike,
    threads: int | None = None,
    standardize: bool = False,
) -> SlopesOnly:
    """`ridge` is one number, or one for each response. With 0, the slopes are those of least norm.

    Raises `BadValue` for a NaN, an infinity or a negative weight.
    """
    dual = Dual(x, y, weights, intercept, threads, standardize)
    found, sums, p = dual.fit(ridge), dual.sums, x.shape[1]
    units = sums.exponents[1:]
    slopes = times_power_of_two(found.slopes, units[:p, None] - units[p:])
    root_rss = times_power_of_two(found.root_rss, -sums.exponents[0] - units[p:])
    return SlopesOnly(sums, intercept, as_pair(slopes), root_rss**2)


class Dual:
    """One set of data, to be fitted with any penalties. `sums` are the columns' own."""

    def __init__(
        self,
        x: NDArray[Any],
        y: NDArray[Any],
        weights: NDArray[Any] | None,
        intercept: bool,
        threads: int | None,
        standardize: bool = False,
    ) -> None:
        y, threads, p = y.reshape(len(y), -1), thread_count(threads), x.shape[1]
        self.sums = sums = sum_columns(x, y, weights, threads)
        if not sums.n:
            raise GramfitError("no usable rows: their weights are zero")
        weights = np.ones(len(y)) if weights is None else weights.astype(np.float64)
        if sums.n < len(y):
            x, y, weights = (part[weights > 0] for part in (x, y, weights))
        means, deviations = sums.mean[:p], deviations_of(sums)[:p]
        stored, scales = np.hypot(means, deviations), deviations if standardize else None
        # A constant that is standardised has no penalty, so it stands in for the intercept.
        self._constants: list[int] = []
        if standardize:
            deviations[_is_rounding(deviations, stored, rounding_of(x))] = 0
            if not intercept:
                is_constant = (deviations == 0) & (stored > MAX_ROUNDING_ALONE)
                self._constants = np.flatnonzero(is_constant)[:1].tolist()
        sizes, origin = stored * np.sign(deviations) if standardize else stored, None
        if intercept or self._constants:
            x, sizes, origin = near_zero(x, means, deviations), deviations, int(weights.argmax())
        y = np.asarray(y, np.float64)
        self.problem = WideProblem(x, y, weights, origin, means, sizes, scales, threads)
        self._last_factor: dict[float, PlainCholesky | None] = {}

    def fit(self, ridge: ArrayLike) -> WideFit:
        y, p = self.problem.y, len(self.problem.sizes)
        ridges = np.broadcast_to(np.asarray(ridge, np.float64), y.shape[1])
        slopes, root_rss, rank = np.empty((p, len(ridges))), np.empty(len(ridges)), 0
        for penalty in dict.fromkeys(ridges.tolist()):
            at = np.flatnonzero(ridges == penalty) if np.ptp(ridges) else slice(None)
            problem = self.problem._replace(y=y[:, at])
            with np.errstate(all="ignore"):
                found = self._refined(problem, penalty) or fit_in_row_space(problem, penalty)
            slopes[:, at], root_rss[at], rank = found
        for column in self._constants:
            means = self.sums.mean
            slopes[column] = (means[p:] - (means[:p] * slopes.T).sum(axis=1)) / means[column]
        return WideFit(slopes, root_rss, rank)

    def singular_values(self) -> Floats:
        """Those of `x`, without an intercept. The rows' products lose twice the SVD's digits."""
        factor = self._factor(0.0)
        if factor and factor.inverse_eigenvalue < MAX_EIGENVALUE_RATIO / 4:
            squares = np.linalg.eigvalsh(self.products.sums.table[0, 1:, 1:], "U")[::-1]
            if squares[0] < MAX_EIGENVALUE_RATIO * squares[-1]:
                return np.sqrt(squares)
        return np.linalg.svd(np.asarray(self.problem.x.T, np.float64), compute_uv=False)

    @cached_property
    def column_weights(self) -> Floats | None:
        """D, if it is not all ones. A constant column gets 0, so that its mean costs no digits."""
        sizes, scales = self.problem.sizes, self.problem.scales
        if scales is not None:
            return np.where(sizes > 0, scales.clip(1 / MAX_SQUARE, MAX_SQUARE) ** -2, 0.0)
        return np.sign(sizes) if self.problem.means[sizes == 0].any() else None

    @cached_property
    def products(self) -> RowProducts:
        problem = self.problem
        return sum_row_products(
            problem.x, self.column_weights, problem.origin, False, problem.threads
        )

    def _factor(self, ridge: float) -> PlainCholesky | None:
        if ridge not in self._last_factor:
            with np.errstate(all="ignore"):
                self._last_factor = {ridge: self._factorise(ridge)}
        return self._last_factor[ridge]

    def _factorise(self, ridge: float) -> PlainCholesky | None:
        problem, origin = self.problem, self.problem.origin
        if problem.scales is not None and self.sums.exponents.any():
            return None
        matrix, squares = self.products.sums.table[0], self.products.squares
        if ridge:
            matrix, penalties = matrix.copy(), ridge / problem.weights
            matrix.reshape(-1)[len(matrix) + 1 :: len(matrix) + 1] += penalties
            squares = squares + penalties
            if origin is not None:  # its own a is minus the sum of the others
                matrix += penalties[origin]
                matrix[1 + origin] = matrix[:, 1 + origin] = squares[origin] = 0
        n_moderate = np.count_nonzero((squares > 1 / MAX_SQUARE) & (squares < MAX_SQUARE))
        if n_moderate < len(squares) - (origin is not None):
            return None
        factor = PlainCholesky(matrix, squares, checkpoint, together, problem.threads)
        limit = MAX_INVERSE_EIGENVALUE
        if not ridge and factor.inverse_eigenvalue > REFINED_FROM[0]:  # a row may be aliased
            stored = np.hypot(problem.means, problem.sizes) * np.sign(problem.sizes)
            limit = min(limit, rounding_of_rows(problem.x, stored, squares) ** -2 / len(squares))
        return factor if factor.inverse_eigenvalue <= limit else None

    def _refined(self, problem: WideProblem, ridge: float) -> WideFit | None:
        """Iterative refinement, of b and a together. None if float64 is too coarse to start it."""
        if self.sums.exponents[-self.problem.y.shape[1] :].any():
            return None
        if not (factor := self._factor(ridge)):
            return None
        x, y, origin = problem.x, problem.y, problem.origin
        exact = factor.inverse_eigenvalue > MAX_UNCOMPENSATED
        y = y if origin is None else y - y[origin]
        slopes, residuals = np.zeros((x.shape[1], y.shape[1])), np.zeros(y.shape)
        for step in range(1 + sum(factor.inverse_eigenvalue > limit for limit in REFINED_FROM)):
            misfit = y - _fitted(problem, slopes, exact) - residuals if step else y
            sides = np.array((misfit if origin is None else misfit - misfit[origin]).T, order="C")
            factor.solve(sides, checkpoint)
            duals = as_pair(sides.T)
            change = combine_rows(x, duals, origin, exact, problem.threads)
            slopes += change if (d := self.column_weights) is None else change * d[:, None]
            residuals += duals[0] * (ridge / problem.weights)[:, None]
        root_rss = np.hypot.reduce(residuals * np.sqrt(problem.weights)[:, None], initial=0.0)
        return WideFit(slopes, root_rss, len(x))


def _is_rounding(deviations: Floats, sizes: Floats, rounding: float) -> NDArray[np.bool_]:
    """Which columns vary only by rounding, which standardising would blow up to a regressor."""
    negligible = min(MAX_ROUNDING_ALONE, NEGLIGIBLE_ROUNDINGS * FLOAT64_ROUNDING * sizes.max())
    return (deviations <= rounding * sizes) | ((sizes > MIN_ROUNDING_ALONE) & (sizes < negligible))


def _fitted(problem: WideProblem, slopes: Floats, exact: bool) -> Floats:
    """Z b, a run of columns at a time."""
    x, (p, m) = problem.x, slopes.shape
    centre = as_pair(np.zeros(p) if problem.origin is None else x[problem.origin])

    def of_columns(at: slice) -> Floats:
        return RowMap(as_pair(slopes[at]), centre[:, at], np.zeros((2, m)), exact)([x[:, at]])

    runs = even_slices(0, p, 1 + p // COLUMNS_PER_TASK)
    return sum(ordered_map(of_columns, runs, problem.threads), np.zeros((len(x), m)))
