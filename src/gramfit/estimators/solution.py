"""A least-squares solution without names: its statistics, and how it maps rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core import responses, solver
from gramfit._core.dependence import null_space
from gramfit.errors import GramfitError
from gramfit.estimators.affine import MAX_PLAIN_CANCELLATION, RowMap, as_pair, lengths
from gramfit.estimators.combinations import CombinationMaps
from gramfit.estimators.dependence import MAX_NEGLIGIBLE_SHARE, Dependence, roundings_of
from gramfit.sums.dense import WIDE, Sums, times_power_of_two
from gramfit.sums.responses import MANY_RESPONSES, MAX_REGRESSORS, slices_of
from gramfit.support.parallel import (
    checkpoint,
    count_tasks,
    even_slices,
    spread,
    thread_count,
    together,
)
from gramfit.support.sparse import is_sparse, row_reader

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.estimators.dependence import Dtypes
    from gramfit.support.array_types import Floats, Pieces

# A task of prediction has at least this many rows, to fill the kernel's tiles.
MIN_TASK_ROWS = 64


def solve(
    sums: Sums,
    n_responses: int = 1,
    intercept: bool = True,
    ridge: Any = 0.0,
    dtypes: Dtypes = None,
    threads: int | None = 1,
    excluded: NDArray[np.bool_] | None = None,
    tolerances: Floats | None = None,
) -> Solution:
    """Regress the last columns on the others, whose stored types are `dtypes` (default float64).

    `ridge` is a number or, beside `excluded`, what to add to each regressor's scaled square.
    `excluded` masks the regressors to alias, where another fit has decided which are only rounding.
    `tolerances` for aliasing are those of the regressors before others were eliminated from them.
    """
    if n_responses >= MANY_RESPONSES and excluded is None and tolerances is None:
        found = _solve_in_lanes(sums, n_responses, intercept, ridge, dtypes, threads)
        if found:
            return found
    roundings = None if dtypes is None else roundings_of(dtypes)
    parts = solver.solve(
        sums,
        n_responses=n_responses,
        intercept=intercept,
        ridge=ridge,
        roundings=roundings,
        excluded=excluded,
        tolerances=tolerances,
        checkpoint=checkpoint,
        together=together,
        threads=thread_count(threads) if len(sums.exponents) > WIDE else 1,
    )
    return Solution(sums.n, intercept, sums.exponents, *parts)


def root_of(products: Sums, is_whitened: bool = False) -> Floats:
    """The lower Cholesky factor of the uncentred products, which may be singular.

    Errors are lengths of vectors through this factor, so they lose only the square root of what
    they would through the products when some rows vary far more than others.

    Whitened rows are dependent only up to their rounding. A pivot of that size makes later slopes
    huge, and the rule on aliasing would then drop real columns. The diagonal is lifted instead.
    """
    solution = solve(products, n_responses=0, intercept=False)
    if not is_whitened:
        return solution.triangle.T
    means = products.table[0, 0, 1:]
    squares = products.table[0].diagonal()[1:].clip(0) + products.table[0, 0, 0] * means**2
    if squares[~solution.kept].any():
        lifted, at = products.copy(), np.arange(1, 1 + len(squares))
        lifted.table[1, at, at] += solver.LIFT * squares
        solution = solve(lifted, n_responses=0, intercept=False, tolerances=np.zeros_like(squares))
    return solution.triangle.T


def _solve_in_lanes(
    sums: Sums, m: int, intercept: bool, ridge: float, dtypes: Dtypes, threads: int | None
) -> Solution | None:
    """Factorise the regressors alone, then take the responses a vector at a time.

    None if a column is scaled, or so small that the responses must say whether it is only rounding.
    """
    p, table = len(sums.exponents) - 1 - m, sums.table
    if not 0 < p <= MAX_REGRESSORS or table.shape[1] != p + 2 or sums.exponents.any():
        return None
    own = Sums(table[:, : p + 1, : p + 1].copy(), sums.exponents[: p + 1], sums.counts, 0.0)
    sizes = np.hypot(own.norms(np.arange(p)) / np.sqrt(own.weight), own.mean)
    if ((sizes > 0) & (sizes < 2 * MAX_NEGLIGIBLE_SHARE)).any():
        return None
    shared = solve(own, 0, intercept, ridge, dtypes)
    if len(shared.factor) < 2:
        return None
    factor, means = np.empty((2, p, p + m)), np.empty((2, 1 + p + m))
    factor[..., :p], means[:, : 1 + p] = shared.factor, shared.means
    arrays = np.empty((intercept + p, m)), np.empty((2, p, m)), np.empty((3, m)), factor, means
    found = Solution(sums.n, intercept, sums.exponents, *arrays, shared.condition)
    solve_some = partial(responses.solve, table, shared.factor, ridge, found)
    spread(solve_some, slices_of(m, 8 * p), threads)
    return found


class Solution:
    """m responses regressed on p regressors. Results have a last axis of length m.

    `coef` is (intercept + p, m), in the data's units, with NaN for aliased regressors. The other
    arrays are in the scaled units of `Sums`, most with a plane of high and one of low parts:

    - `slopes` (2, p, m), with 0 for aliased regressors;
    - `squares` (3, m): the residual, explained and total sums of squares;
    - `factor` (1 or 2, p, p + m): [R | effects], with a row of zeros for an aliased regressor;
    - `means` (2, 1 + p + m): the total weight, then the centres, which are 0 without an intercept.

    `condition` estimates the condition number of the kept regressors, centred and scaled.
    """

    def __init__(
        self,
        n: int,
        intercept: bool,
        exponents: NDArray[np.int64],
        coef: Floats,
        slopes: Floats,
        squares: Floats,
        factor: Floats,
        means: Floats,
        condition: float,
    ) -> None:
        self.n = n
        self.intercept = intercept
        self.exponents = exponents
        self.coef = coef
        self.slopes = slopes
        self.squares = squares
        self.factor = factor
        self.means = means
        self.condition = condition

    def __reduce__(self) -> tuple[type[Solution], tuple[Any, ...]]:
        arrays = self.exponents, self.coef, self.slopes, self.squares, self.factor, self.means
        return Solution, (self.n, self.intercept, *arrays, self.condition)

    @property
    def n_regressors(self) -> int:
        return self.factor.shape[1]

    @property
    def kept(self) -> NDArray[np.bool_]:
        """Which regressors are not aliased."""
        return self.factor[0].diagonal() != 0

    @property
    def rank(self) -> int:
        return int(self.intercept) + solver.count_kept(self.factor)

    @property
    def df_resid(self) -> int:
        return max(self.n - self.rank, 0)  # a ridge fit may keep more columns than it has rows

    @property
    def scaled_rss(self) -> Floats:
        """The residual sum of squares, in the units of `squares`."""
        return self.squares[0]

    @property
    def scaled_ess(self) -> Floats:
        """The explained sum of squares, likewise."""
        return self.squares[1]

    @property
    def scaled_tss(self) -> Floats:
        """The total sum of squares, likewise."""
        return self.squares[2]

    @property
    def rss(self) -> Floats:
        return times_power_of_two(self.scaled_rss, 2 * self.response_units)

    @property
    def tss(self) -> Floats:
        return times_power_of_two(self.scaled_tss, 2 * self.response_units)

    @property
    def log_rss(self) -> Floats:
        """log(rss), which is finite even where rss overflows."""
        with np.errstate(divide="ignore"):
            return np.log(self.scaled_rss) + np.log(4) * self.response_units

    @property
    def r2(self) -> Floats:
        with np.errstate(invalid="ignore"):
            return self.scaled_ess / self.scaled_tss

    @property
    def sigma(self) -> Floats:
        scaled = np.sqrt(self.scaled_rss / (self.df_resid or np.nan))
        return times_power_of_two(scaled, self.response_units)

    @property
    def effects(self) -> Floats:
        """(p, m): the square of row i is what regressor i explains after those before it."""
        return times_power_of_two(self.factor[0, :, self.n_regressors :], self.response_units)

    @property
    def triangle(self) -> Floats:
        """R (p, p) in the data's units: RᵀR is the centred XᵀWX."""
        units = self.exponents[0] + self.exponents[1 : 1 + self.n_regressors]
        return times_power_of_two(self.factor[0, :, : self.n_regressors], units)

    @property
    def response_units(self) -> NDArray[np.int64]:
        """The roots of `squares` are in units of 2 ** these."""
        return self.exponents[0] + self.exponents[1 + self.n_regressors :]

    @property
    def slope_units(self) -> NDArray[np.int64]:
        """`slopes` are in units of 2 ** these."""
        units = self.exponents[1:]
        return units[self.n_regressors :] - units[: self.n_regressors, None]

    @property
    def root_weight(self) -> float:
        """The square root of the total weight."""
        return float(np.ldexp(np.sqrt(self.means[0, 0]), self.exponents[0]))

    @cached_property
    def centres(self) -> Floats:
        """(2, p + m), in the data's units."""
        return times_power_of_two(self.means[:, 1:], self.exponents[1:])

    @cached_property
    def data_slopes(self) -> Floats:
        """`slopes` in the data's units."""
        units = self.slope_units
        slopes = times_power_of_two(self.slopes, units)
        if (
            np.count_nonzero(units)
            and (np.isinf(slopes) | ((slopes == 0) & (self.slopes != 0)))[0].any()
        ):
            raise GramfitError("a slope is beyond the range of float64; rescale x or y")
        return slopes

    @cached_property
    def unwhiten(self) -> Floats:
        """T, square and aligned with `coef`, such that cov = sigma² T Tᵀ; zero where aliased."""
        p, first = self.n_regressors, int(self.intercept)
        matrix = np.zeros((first + p, first + p))
        matrix[first:, first:] = self._inverse[0]
        if self.intercept:  # the intercept is the fit at the origin
            matrix[:1] = self._whitening_map(exact=True).at_origin()
        return matrix

    @cached_property
    def norms(self) -> Floats:
        """The length of each centred regressor, in scaled units."""
        return np.linalg.norm(self.factor[0, :, : self.n_regressors], axis=0)

    @cached_property
    def unit_errors(self) -> Floats:
        """The classical standard errors if sigma were 1; zero where aliased."""
        return lengths(self.unwhiten)

    @cached_property
    def stderr(self) -> Floats:
        norms = np.where(np.isnan(self.coef[:, 0]), np.nan, self.unit_errors)
        with np.errstate(over="ignore"):
            return np.outer(norms, self.sigma)

    @cached_property
    def combinations(self) -> CombinationMaps:
        return CombinationMaps(self)

    def dependence(self, dtypes: Dtypes = None) -> Dependence:
        """`dtypes` are those of the fit."""
        if (key := tuple(dtypes or ())) not in self._dependences:
            self._dependences[key] = Dependence(self, dtypes)
        return self._dependences[key]

    def directions(self, positions: NDArray[np.intp]) -> NDArray[Any]:
        """Those of these regressors' `effects`, as `Covariance.wald` takes them."""
        return self.intercept + positions

    def null_space(self, deviations: Floats, tolerances: Floats, slopes: Floats | None) -> Floats:
        """As `Dependence` describes it. The arguments are root mean squares in the data's units."""
        p = self.n_regressors
        triangle = self.factor[0, :, :p] / np.sqrt(self.means[0, 0])
        triangle = times_power_of_two(triangle, self.exponents[1 : 1 + p])
        return null_space(triangle, deviations, tolerances, slopes)

    def determines(self, regressors: Pieces, dtypes: Dtypes = None) -> NDArray[np.bool_]:
        """Which rows the data can predict."""
        return self.dependence(dtypes).holds_in(regressors)

    def predict(self, regressors: Pieces) -> Floats:
        """(rows, m). A row with a NaN gives NaN."""
        return self._prediction(regressors)

    def predict_array(self, x: Any) -> Floats:
        """`predict` for one array or sparse matrix, on threads if it is large."""
        n_rows, m, prediction = x.shape[0], self.coef.shape[1], self._prediction
        read: Any = None
        if type(x) is not np.ndarray and is_sparse(x):
            read = row_reader(x)
        if (count := min(count_tasks(x.size + n_rows * m), n_rows // MIN_TASK_ROWS)) <= 1:
            return prediction([read(slice(None)) if read else x])
        out, read = np.empty((n_rows, m), order="F"), read or x.__getitem__
        spread(lambda at: prediction([read(at)], out[at]), even_slices(0, n_rows, count), None)
        return out

    def partial_prediction(self, given: list[int]) -> Callable[[Pieces], Floats]:
        """`predict` from only the regressors at these positions, with the others at zero."""
        origin = np.zeros(self.n_regressors)
        origin[given] = self.centres[0, given]
        offset = as_pair(self.predict([origin[None]])[0])
        return RowMap(self.data_slopes[:, given], as_pair(origin[given]), offset, exact=False)

    def residuals(self, regressors_and_responses: Pieces) -> Floats:
        """(rows, m), unweighted, and accurate however close the fit."""
        return self._residual(regressors_and_responses)

    def whiten(self, regressors: Pieces) -> Floats:
        """z = [1, x] T, (rows, intercept + p): over the rows fitted, Σ w z zᵀ is the identity."""
        return self._whitening(regressors)

    def whitening_parts(self) -> tuple[Floats, Floats]:
        """The matrix and the offset of `whiten`, as a `RowMap` takes them."""
        p, first = self.n_regressors, int(self.intercept)
        matrix, offset = np.zeros((2, p, first + p)), np.zeros((2, first + p))
        matrix[:, :, first:] = self._inverse
        offset[0, :first] = np.ldexp(self.means[0, 0] ** -0.5, -self.exponents[0])
        return matrix, offset

    @cached_property
    def _dependences(self) -> dict[tuple[Any, ...], Dependence]:
        return {}

    @cached_property
    def _inverse(self) -> Floats:
        units = self.exponents[0] + self.exponents[1 : 1 + self.n_regressors]
        inverse = times_power_of_two(solver.invert(self.factor), -units[:, None])
        if (
            np.count_nonzero(units) and not inverse[0].diagonal()[self.kept].all()
        ):  # errors would come out as 0
            raise GramfitError("weights times x is beyond the range of float64; rescale either")
        return inverse

    @cached_property
    def _prediction(self) -> RowMap:
        p, centres = self.n_regressors, self.centres
        exact = RowMap(self.data_slopes, centres[:, :p], centres[:, p:], exact=True)
        if self.condition > MAX_PLAIN_CANCELLATION:
            return exact
        # Centring only the columns that need it keeps round numbers round: 3 + 2 × 4 is 11.
        deviations = self.norms / np.sqrt(self.means[0, 0])
        centre = np.where(np.abs(self.means[0, 1 : 1 + p]) > 16 * deviations, centres[0, :p], 0.0)
        offset = self.coef[0] if self.intercept and not centre.any() else exact([centre[None]])[0]
        return RowMap(self.data_slopes, as_pair(centre), as_pair(offset), exact=False)

    @cached_property
    def _residual(self) -> RowMap:
        cancels = self.condition**2 * self.scaled_tss > MAX_PLAIN_CANCELLATION**2 * self.scaled_rss
        zeros = np.zeros((2, self.coef.shape[1]))
        return RowMap(-self.data_slopes, self.centres, zeros, exact=bool(cancels.any()))

    @cached_property
    def _whitening(self) -> RowMap:
        return self._whitening_map(exact=self.condition > MAX_PLAIN_CANCELLATION)

    def _whitening_map(self, exact: bool) -> RowMap:
        matrix, offset = self.whitening_parts()
        return RowMap(matrix, self.centres[:, : self.n_regressors], offset, exact, band=0)
