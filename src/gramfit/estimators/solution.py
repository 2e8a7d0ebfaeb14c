"""A least-squares solution without names: its figures, and how it maps rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit._core import solver
from gramfit._core.rows import AffineMap
from gramfit.errors import GramfitError
from gramfit.estimators.dependence import combinations, least_norm, truncated_svd
from gramfit.sums.dense import WIDE, BadValue, Sums, times_power_of_two
from gramfit.support.parallel import count_tasks, even_slices, spread

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.support.array_types import Floats

    # The stored type of each regressor; None if all are float64.
    Dtypes = Sequence[np.dtype[Any]] | None


# The relative rounding of a stored value, by the size of its float type. Others count as float64.
FLOAT64_ROUNDING = 1e-15
ROUNDINGS = {2: 5e-4, 4: 6e-8}
# As in the solver's rules, _core/common/rules.pxi.
SUMS_ROUNDING, NEGLIGIBLE_ROUNDINGS, MAX_NEGLIGIBLE_SHARE = 1e-13, 3e5, 2e-6
# Rows are mapped in float64 while cancellation costs no more than this factor.
MAX_PLAIN_CANCELLATION = 1e4
# A new row follows a dependence if it is within this many times the fit's own tolerance for it.
DEPENDENCE_MARGIN = 2
# Past this condition number, aliased columns may between them hide a real direction.
MAX_TRUSTED_CONDITION = 1e3
# The least norm may cost this much of the fit.
MAX_LOST_R2 = 1e-5


def roundings_of(dtypes: Sequence[np.dtype[Any]]) -> Floats:
    """How closely each column's values can be trusted, for the rule on dependent columns."""
    sizes = [dtype.itemsize if dtype.kind == "f" else 8 for dtype in dtypes]
    return np.array([ROUNDINGS.get(size, FLOAT64_ROUNDING) for size in sizes])


def solve(
    sums: Sums,
    n_responses: int = 1,
    intercept: bool = True,
    ridge: float = 0.0,
    dtypes: Dtypes = None,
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


class Dependence(NamedTuple):
    """The k aliased regressors as combinations of the kept ones, all centred."""

    # (rank, p): X = X[:, kept] @ combined.
    combined: Floats
    # (p, k): x @ null_space is each one's departure from its combination.
    null_space: Floats
    # (k,): the root mean square that rounding may give those departures, in the rows fitted.
    noise: Floats
    # (p,): the relative rounding of each regressor.
    roundings: Floats
    departures: AffineMap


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

    def predict_array(self, x: NDArray[Any]) -> Floats:
        """`predict` for one array, on threads if it is large."""
        if (count := count_tasks(x.size)) == 1:
            return self.predict([x])
        out = np.empty((len(x), self.coef.shape[1]), order="F")
        spread(lambda at: self.predict([x[at]], out[at]), even_slices(0, len(x), count), None)
        return out

    def determines(
        self, regressors: list[NDArray[Any]], dtypes: Dtypes = None
    ) -> NDArray[np.bool_]:
        """Which rows the data can predict: added to them, each would leave every column aliased.

        `dtypes` are those of the fit. A row with a NaN counts as determined.
        """
        _, null_space, noise, roundings, to_departures = self._dependence(dtypes)
        departures = np.abs(_applied(to_departures, regressors, len(noise)))
        allowed = DEPENDENCE_MARGIN * np.sqrt(self.n) * noise
        determined: NDArray[np.bool_] = ~(departures > allowed).any(axis=1)
        if len(rows := np.flatnonzero(~determined)):
            # A distant row magnifies the error of the combination, and has more rounding itself.
            x = np.column_stack([piece[rows] for piece in regressors]).astype(np.float64)
            leverage_roots = lengths(self.whiten([x])) * self._root_weight / np.sqrt(self.n)
            own = np.maximum(roundings, _roundings_of_pieces(regressors)) * np.abs(x)
            own += SUMS_ROUNDING * np.abs(x - self._centres[0, : self.n_regressors])
            allowed = np.outer(1 + leverage_roots, allowed)
            allowed += DEPENDENCE_MARGIN * own @ np.abs(null_space)
            determined[rows] = ~(departures[rows] > allowed).any(axis=1)
        return determined

    def dependence(self, dtypes: Dtypes = None) -> Floats:
        """Each aliased regressor (a column) as a combination of the terms (rows, as in `coef`).

        A multiple that rounding alone could explain is 0, so the others name the terms involved.
        """
        _, null_space, noise, *_ = self._dependence(dtypes)
        multiples = -null_space * self.kept[:, None]
        if self.intercept:
            multiples = np.vstack([self._centres[0, : self.n_regressors] @ null_space, multiples])
        errors = np.outer(lengths(self.unwhiten) * self._root_weight, noise)
        return np.where(np.abs(multiples) > errors, multiples, 0.0)

    def least_norm(self, sums: Sums, dtypes: Dtypes = None) -> Solution:
        """The same fit with the shortest slopes, none NaN. Use only its `coef` and `predict`.

        `sums`, those that were solved, must hold every cross-product.
        """
        p, kept = self.n_regressors, self.kept
        if kept.all():
            return self
        (high, low), found = self._data_slopes, self._dependence(dtypes)
        moved = least_norm(found.combined[None], high[None], kept[None])[0, ~kept]
        # Taken as a step along the null space, it leaves the other slopes all their digits.
        step = found.null_space @ moved
        slopes = np.stack([high + step, low + (high - (high + step) + step)])
        error = found.noise @ np.abs(moved) * self._root_weight
        allowed = times_power_of_two(np.sqrt(MAX_LOST_R2 * self.scaled_tss), self.response_units)
        if self.condition > MAX_TRUSTED_CONDITION or (error > allowed).any():
            self._repair(slopes, sums, found.roundings)
        centres, coef = self._centres, slopes[0]
        if self.intercept:
            exact = _affine(slopes, centres[:, :p], centres[:, p:], exact=True)
            coef = np.vstack([_applied(exact, [np.zeros((1, p))], coef.shape[1]), coef])
        slopes = times_power_of_two(slopes, -self._slope_units)
        parts = coef, slopes, self.squares, self.factor, self.means, self.condition
        return Solution(self.n, self.intercept, self.exponents, *parts)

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
        return np.sqrt(self.scaled_rss / (self.df_resid or np.nan))

    @property
    def _root_weight(self) -> float:
        return float(np.ldexp(np.sqrt(self.means[0, 0]), self.exponents[0]))

    @property
    def _slope_units(self) -> NDArray[np.int64]:
        units = self.exponents[1:]
        return units[self.n_regressors :] - units[: self.n_regressors, None]

    def _repair(self, slopes: Floats, sums: Sums, roundings: Floats) -> None:
        """Replace least-norm slopes that fit badly by a truncated SVD's, or else by the plain ones.

        Where each column is nearly a combination of its neighbours, as in a spectrum, the first few
        seem to explain all the rest, and moving weight to the rest magnifies what they do not.
        """
        p, plain = self.n_regressors, self._data_slopes
        with np.errstate(all="ignore"):
            centred = sums.cov * (1 - 1 / self.n)
            uncentred = centred + np.outer(sums.mean, sums.mean)
        other = plain
        if np.isfinite(uncentred).all():
            products = centred if self.intercept else uncentred
            noise = 2 * float(np.sqrt(roundings**2 @ uncentred.diagonal()[:p]))
            zeros = np.flatnonzero(~self.factor[0, :, :p].any(axis=0))  # or only rounding
            products[zeros] = products[:, zeros] = 0
            other = _planes(truncated_svd(products, p, noise))
        rss, slack = self.scaled_rss, MAX_LOST_R2 * self.scaled_tss
        own_loss, other_loss = (self._rss_of(part[0], sums) - rss for part in (slopes, other))
        # The SVD may leave out directions with a small F statistic, but not a real effect.
        is_sound = (other_loss - slack) * self.df_resid <= 4 * self.rank * rss
        is_bad = ~(own_loss <= np.minimum(other_loss, 0) + slack)
        slopes[..., is_bad] = np.where(is_sound, other, plain)[..., is_bad]

    def _rss_of(self, slopes: Floats, sums: Sums) -> Floats:
        """The residual sums of squares that other slopes leave, in the units of `squares`."""
        rows = np.vstack([times_power_of_two(-slopes, -self._slope_units), np.eye(slopes.shape[1])])
        matrix = np.triu(sums.table) + np.triu(sums.table, 1).swapaxes(1, 2)
        zeros = np.zeros_like(matrix[:, 0])
        exact = _affine(matrix[:, 1:], zeros[:, 1:], zeros, exact=True)
        mean, *products = _applied(exact, [rows.T], len(rows) + 1).T
        rss: Floats = (rows * products).sum(axis=0)
        return rss if self.intercept else rss + sums.table[0, 0, 0] * mean**2

    @cached_property
    def _dependences(self) -> dict[tuple[np.dtype[Any], ...], Dependence]:
        return {}

    def _dependence(self, dtypes: Dtypes) -> Dependence:
        if (key := tuple(dtypes or ())) in self._dependences:
            return self._dependences[key]
        p, kept = self.n_regressors, self.kept
        roundings = roundings_of(dtypes[:p]) if dtypes else np.full(p, FLOAT64_ROUNDING)
        triangle = self.factor[0, :, :p] / np.sqrt(self.means[0, 0])
        triangle = times_power_of_two(triangle, self.exponents[1 : 1 + p])
        spreads = lengths(triangle.T)
        sizes = np.hypot(spreads, self._centres[0, :p])
        tolerances = roundings * sizes + SUMS_ROUNDING * spreads
        combined = combinations(triangle[None], spreads[None], tolerances[None])[0]
        null_space = np.eye(p)[:, ~kept]
        null_space[kept] = -combined[:, ~kept]
        noise = tolerances @ np.abs(null_space)
        # A column that is only rounding may have other rounding in new rows.
        shares = np.minimum(NEGLIGIBLE_ROUNDINGS * roundings, MAX_NEGLIGIBLE_SHARE)
        limits = shares * min(sizes.max(), 1)
        is_tiny = sizes <= limits
        is_rounding = is_tiny[~kept] & ~null_space[is_tiny & kept].any(axis=0)
        noise[is_rounding] += limits[~kept][is_rounding]
        zeros = np.zeros((2, len(noise)))
        departures = _affine(_planes(null_space), self._centres[:, :p], zeros, exact=False)
        self._dependences[key] = Dependence(combined, null_space, noise, roundings, departures)
        return self._dependences[key]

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
        units = self._slope_units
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
        cancels = self.condition**2 * self.scaled_tss > MAX_PLAIN_CANCELLATION**2 * self.scaled_rss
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
        with np.errstate(all="ignore"):
            norms = lengths(self.triangle.T) + self._root_weight * np.abs(self._centres[0, :p])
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


def _roundings_of_pieces(pieces: list[NDArray[Any]]) -> Floats:
    widths = [piece[0].size for piece in pieces]
    return np.repeat(roundings_of([piece.dtype for piece in pieces]), widths)


def _planes(values: Floats) -> Floats:
    return np.stack([values, np.zeros_like(values)])


def _affine(
    matrix: Floats, centre: Floats, level: Floats, exact: bool, band: int | None = None
) -> AffineMap:
    """level + (x - centre) @ matrix, each given as high and low parts."""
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
