"""A least-squares solution without names: its figures, and how it maps rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core import solver
from gramfit.errors import GramfitError
from gramfit.sums.dense import WIDE, BadValue, Sums, times_power_of_two
from gramfit.support.parallel import spread

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit._core.rows import AffineMap
    from gramfit.support.array_types import Floats


# The relative rounding of a stored value, by the size of its float type. Others count as float64.
FLOAT64_ROUNDING = 1e-15
ROUNDINGS = {2: 5e-4, 4: 6e-8}
# Rows are mapped in float64 while cancellation costs no more than this factor.
MAX_PLAIN_CANCELLATION = 1e4


def roundings_of(dtypes: Sequence[np.dtype[Any]]) -> Floats:
    """How closely each column's values can be trusted, for the rule on dependent columns."""
    sizes = [dtype.itemsize if dtype.kind == "f" else 8 for dtype in dtypes]
    return np.array([ROUNDINGS.get(size, FLOAT64_ROUNDING) for size in sizes])


def solve(
    sums: Sums,
    n_responses: int = 1,
    intercept: bool = True,
    ridge: float = 0.0,
    dtypes: Sequence[np.dtype[Any]] | None = None,
    threads: int | None = 1,
    excluded: NDArray[np.bool_] | None = None,
) -> Solution:
    """Regress the last columns on the others, whose stored types are `dtypes` (default float64).

    `excluded` masks the regressors to alias, where another fit has decided which are only rounding.
    """
    roundings = None if dtypes is None else roundings_of(dtypes)
    shared = partial(spread, threads=threads) if len(sums.exponents) > WIDE else None
    n = sums.n
    parts = solver.solve(
        sums.table, sums.exponents, sums.factor, n, n_responses, intercept, ridge, roundings,
        excluded, shared,
    )  # fmt: skip
    return Solution(n, intercept, sums.exponents, *parts)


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
        return int(self.intercept + np.count_nonzero(self.factor[0].diagonal()))

    @property
    def df_resid(self) -> int:
        return max(self.n - self.rank, 0)  # a ridge fit may keep more columns than it has rows

    @property
    def rss(self) -> Floats:
        return times_power_of_two(self.squares[0], 2 * self.response_units)

    @property
    def tss(self) -> Floats:
        return times_power_of_two(self.squares[2], 2 * self.response_units)

    @property
    def log_rss(self) -> Floats:
        """log(rss), which is finite even where rss overflows."""
        with np.errstate(divide="ignore"):
            return np.log(self.squares[0]) + np.log(4) * self.response_units

    @property
    def r2(self) -> Floats:
        with np.errstate(invalid="ignore"):
            return self.squares[1] / self.squares[2]

    @property
    def sigma(self) -> Floats:
        return times_power_of_two(self._scaled_sigma, self.response_units)

    @property
    def effects(self) -> Floats:
        """(p, m): the square of row i is what regressor i explains after those before it."""
        return times_power_of_two(self.factor[0, :, self.n_regressors :], self.response_units)

    @property
    def triangle(self) -> Floats:
        """R (p, p) in the data's units: RᵀR is the centred XᵀWX."""
        units = self.exponents[0] + self.exponents[1 : 1 + self.n_regressors]
        return times_power_of_two(self.factor[0, :, : self.n_regressors], units)

    @cached_property
    def unwhiten(self) -> Floats:
        """T, square and aligned with `coef`, such that cov = sigma² T Tᵀ; zero where aliased."""
        p, first = self.n_regressors, int(self.intercept)
        matrix = np.zeros((first + p, first + p))
        matrix[first:, first:] = self._inverse[0]
        if self.intercept:  # the intercept is the fit at the origin
            matrix[:1] = _applied(self._whitening_map(exact=True), [np.zeros((1, p))], 1 + p)
        return matrix

    @cached_property
    def stderr(self) -> Floats:
        norms = lengths(self.unwhiten)
        with np.errstate(over="ignore"):
            return np.where(np.isnan(self.coef), np.nan, np.outer(norms, self.sigma))

    def predict(self, regressors: list[NDArray[Any]], out: Floats | None = None) -> Floats:
        """(rows, m). `out`, if given, has contiguous columns. A row with a NaN gives NaN."""
        return _applied(self._prediction, regressors, self.coef.shape[1], out)

    def partial_prediction(self, given: list[int]) -> Callable[[list[NDArray[Any]]], Floats]:
        """`predict` from only the regressors at these positions, with the others at zero."""
        origin = np.zeros(self.n_regressors)
        origin[given] = self._centres[0, given]
        level = _planes(self.predict([origin[None]])[0])
        affine = _affine(self._data_slopes[:, given], _planes(origin[given]), level, exact=False)
        return lambda regressors: _applied(affine, regressors, self.coef.shape[1])

    def residuals(self, regressors_and_responses: list[NDArray[Any]]) -> Floats:
        """(rows, m), unweighted, and accurate however close the fit."""
        return _applied(self._residual, regressors_and_responses, self.coef.shape[1])

    def whiten(self, regressors: list[NDArray[Any]]) -> Floats:
        """z = [1, x] T, (rows, intercept + p): over the rows fitted, Σ w z zᵀ is the identity."""
        return _applied(self._whitening, regressors, len(self.coef))

    def whiten_combinations(self, rows: Floats, low_parts: Floats | None = None) -> Floats:
        """rows @ T, for rows aligned with `coef`, without the cancellation of a float64 product."""
        plain, exact = self._combination_whitening
        whitened = _applied(exact or plain, [rows], len(self.coef))
        if exact and low_parts is not None:
            whitened += _applied(plain, [low_parts], len(self.coef))
        return whitened

    def estimate_combinations(self, rows: Floats) -> Floats:
        """rows @ coef, likewise."""
        linear = self._linear(self._data_slopes, self._centres[:, self.n_regressors :])
        return _applied(linear, [rows], self.coef.shape[1])

    @property
    def response_units(self) -> NDArray[np.int64]:
        """The roots of `squares` are in units of 2 ** these."""
        return self.exponents[0] + self.exponents[1 + self.n_regressors :]

    @property
    def _scaled_sigma(self) -> Floats:
        return np.sqrt(self.squares[0] / (self.df_resid or np.nan))

    @cached_property
    def _inverse(self) -> Floats:
        units = self.exponents[0] + self.exponents[1 : 1 + self.n_regressors]
        inverse = times_power_of_two(solver.invert(self.factor), -units[:, None])
        if units.any() and not inverse[0].diagonal()[self.kept].all():  # errors would come out as 0
            raise GramfitError("weights times x is beyond the range of float64; rescale either")
        return inverse

    @cached_property
    def _centres(self) -> Floats:
        return times_power_of_two(self.means[:, 1:], self.exponents[1:])

    @cached_property
    def _data_slopes(self) -> Floats:
        units = self.exponents[1:]
        units = units[self.n_regressors :] - units[: self.n_regressors, None]
        slopes = times_power_of_two(self.slopes, units)
        if units.any() and (np.isinf(slopes) | ((slopes == 0) & (self.slopes != 0)))[0].any():
            raise GramfitError("a slope is beyond the range of float64; rescale x or y")
        return slopes

    @cached_property
    def _prediction(self) -> AffineMap:
        p = self.n_regressors
        centres = self._centres
        exact = _affine(self._data_slopes, centres[:, :p], centres[:, p:], exact=True)
        if self.condition > MAX_PLAIN_CANCELLATION:
            return exact
        # Centring only the columns that need it keeps round numbers round: 3 + 2 × 4 is 11.
        spreads = np.linalg.norm(self.factor[0, :, :p], axis=0) / np.sqrt(self.means[0, 0])
        centre = np.where(np.abs(self.means[0, 1 : 1 + p]) > 16 * spreads, centres[0, :p], 0.0)
        level = _applied(exact, [centre[None]], self.coef.shape[1])[0]
        if self.intercept and not centre.any():
            level = self.coef[0]
        return _affine(self._data_slopes, _planes(centre), _planes(level), exact=False)

    @cached_property
    def _residual(self) -> AffineMap:
        m = self.coef.shape[1]
        matrix = np.concatenate([-self._data_slopes, _planes(np.eye(m))], axis=1)
        cancels = self.condition**2 * self.squares[2] > MAX_PLAIN_CANCELLATION**2 * self.squares[0]
        return _affine(matrix, self._centres, np.zeros((2, m)), exact=bool(cancels.any()))

    @cached_property
    def _whitening(self) -> AffineMap:
        return self._whitening_map(exact=self.condition > MAX_PLAIN_CANCELLATION)

    @cached_property
    def _combination_whitening(self) -> tuple[AffineMap, AffineMap | None]:
        """In float64; and in double-double, if the uncentred columns cancel too much for that."""
        matrix, p = self.unwhiten, self.n_regressors
        zeros = np.zeros((2, len(matrix)))
        plain = _affine(_planes(matrix), zeros, zeros, exact=False, band=0)
        root_weight = np.ldexp(np.sqrt(self.means[0, 0]), self.exponents[0])
        with np.errstate(all="ignore"):
            norms = lengths(self.triangle.T) + root_weight * np.abs(self._centres[0, :p])
            terms = np.einsum("i,ij->j", norms, np.abs(matrix[int(self.intercept) :]))
        if terms.max(initial=0) <= MAX_PLAIN_CANCELLATION:
            return plain, None
        return plain, self._linear(*self._whitening_parts(), band=0)

    def _whitening_map(self, exact: bool) -> AffineMap:
        matrix, level = self._whitening_parts()
        return _affine(matrix, self._centres[:, : self.n_regressors], level, exact, band=0)

    def _whitening_parts(self) -> tuple[Floats, Floats]:
        p, first = self.n_regressors, int(self.intercept)
        matrix, level = np.zeros((2, p, first + p)), np.zeros((2, first + p))
        matrix[:, :, first:] = self._inverse
        level[0, :first] = np.ldexp(self.means[0, 0] ** -0.5, -self.exponents[0])
        return matrix, level

    def _linear(self, matrix: Floats, level: Floats, band: int | None = None) -> AffineMap:
        """level + (x - centre) @ matrix, as a linear map of [1, x]."""
        zeros = np.zeros_like(level)
        if self.intercept:  # the first row is the value at the origin, and what rounding left of it
            matrix = np.concatenate([level[:, None], matrix], axis=1)
            centre = np.hstack([[[-1.0], [0.0]], self._centres[:, : self.n_regressors]])
            origin, first_row = [np.zeros((1, centre.shape[1]))], zeros.copy()
            for plane in range(2):
                rest = _affine(matrix, centre, -first_row, exact=True)
                first_row[plane] = _applied(rest, origin, level.shape[1])[0]
            matrix[:, 0] = first_row
        return _affine(matrix, np.zeros(matrix.shape[:2]), zeros, exact=True, band=band)


def lengths(rows: Floats) -> Floats:
    """The norm of each row, even where its square is beyond float64."""
    with np.errstate(over="ignore", under="ignore"):
        norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        if (extreme := (norms < 1e-140) | np.isinf(norms)).any():
            norms[extreme] = np.hypot.reduce(rows[extreme], axis=1, initial=0.0)
    return norms


def _planes(values: Floats) -> Floats:
    return np.stack([values, np.zeros_like(values)])


def _affine(
    matrix: Floats, centre: Floats, level: Floats, exact: bool, band: int | None = None
) -> AffineMap:
    """level + (x - centre) @ matrix, each given as high and low parts."""
    from gramfit._core.rows import AffineMap

    level = np.array([level[0], level[1] - np.einsum("i,ij->j", centre[1], matrix[0])])
    if not exact:
        level[0] += level[1]
    band = matrix.shape[1] if band is None else band
    return AffineMap(np.ascontiguousarray(matrix), centre[0].copy(), level, exact, band)


def _applied(
    affine: AffineMap, columns: list[NDArray[Any]], n_outputs: int, out: Floats | None = None
) -> Floats:
    if out is None:
        out = np.empty((len(columns[0]), n_outputs), order="F")
    if (rows := affine.apply(columns, out)) is not None:
        raise BadValue.within(rows, columns)
    return out
