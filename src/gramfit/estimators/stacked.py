"""Many least-squares solutions over the same columns: their statistics, and how they map rows."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit._core import groups as lanes
from gramfit._core.group_dependence import GroupDependence
from gramfit._core.group_rows import GroupMaps
from gramfit.estimators.affine import MAX_PLAIN_CANCELLATION
from gramfit.estimators.dependence import (
    DEPENDENCE_MARGIN,
    FLOAT64_ROUNDING,
    roundings_of,
    roundings_of_pieces,
)
from gramfit.estimators.solution import Solution, solve
from gramfit.sums.dense import BadValue, Sums, times_power_of_two
from gramfit.sums.stacked import MAX_LANE_WIDTH, SumsStack
from gramfit.support.parallel import ordered_map

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.estimators.dependence import Dtypes
    from gramfit.support.array_types import Codes, Floats, Integers

# Multiply-adds in one task of solving.
TASK_WORK = 1 << 20
# Lanes do not scale their columns, so they take no penalty above this or below its reciprocal.
MAX_LANE_RIDGE = 1e100


class Regression(NamedTuple):
    """What the lanes' solver is told. `roundings` has an entry for each regressor."""

    roundings: Floats
    n_responses: int
    intercept: bool
    ridge: float

    @property
    def fits_lanes(self) -> bool:
        is_narrow = 1 + len(self.roundings) + self.n_responses <= MAX_LANE_WIDTH
        return is_narrow and 1 / MAX_LANE_RIDGE < (self.ridge or 1) < MAX_LANE_RIDGE


class ScoreSums(NamedTuple):
    """What some rows add to the sandwich of each of the distinct `groups` that they are in."""

    groups: Codes
    counts: Integers  # the rows used
    squares: Floats  # (groups, m): Σ w e²
    products: Floats  # for each response, `products_by_cell` of z, times w e / (1 - h)**power
    max_leverage: float  # 0 unless there is a power


def solve_stack(
    stack: SumsStack,
    n_responses: int,
    intercept: bool,
    ridge: float = 0.0,
    dtypes: Dtypes = None,
    threads: int = 1,
    *,
    factors: Floats | None = None,
) -> StackedSolution:
    """`solve` each of the sums. `factors` (p, p + m, fits) receives each [R | effects]."""
    values = empty_values(len(stack), stack.width, n_responses, intercept)
    solution = StackedSolution(values, n_responses, intercept, ridge, dtypes, stack)
    regression, every = solution.regression, range(len(stack))
    step = max(8, TASK_WORK // stack.width**3)
    starts, others = (every[::step], stack.unpacked) if regression.fits_lanes else ((), every)

    def solve_lanes(start: int) -> float:
        fits = every[start : start + step]
        return lanes.solve(stack.records, regression, fits, values=values, factors=factors)

    def solve_other(at: int) -> float:
        found = solution.fill(at, stack[at])
        if found and factors is not None:
            factors[..., at] = np.hstack([found.triangle, found.effects])
        return found.condition if found else 0.0

    conditions = [*ordered_map(solve_lanes, starts, threads if len(starts) > 1 else 1)]
    if others:
        conditions += ordered_map(solve_other, others, threads if len(others) > 1 else 1)
    solution.condition = max(conditions, default=0.0)
    return solution


def empty_values(n_fits: int, width: int, n_responses: int, intercept: bool) -> Floats:
    """Room for `StackedSolution.values`. `width` is 1 + the number of columns."""
    return np.empty((1 + 2 * (intercept + width - n_responses) * n_responses, n_fits))


class StackedSolution:
    """The attributes of `Solution`, with a first axis for the fits; NaN for a fit without rows.

    `values` has a column for each fit: its count of rows, then r2, sigma, coef and stderr, each
    flattened. All else is worked out from `stack` on first use. `condition` is the worst of all.
    """

    # False only where it is known, without a search, that no fit has an aliased term.
    may_be_aliased = True

    def __init__(
        self,
        values: Floats,
        n_responses: int,
        intercept: bool,
        ridge: float,
        dtypes: Dtypes,
        stack: SumsStack | None = None,
        condition: float = 0.0,
    ) -> None:
        self.values, self.n_responses, self.intercept = values, n_responses, intercept
        self.ridge, self.dtypes, self.stack, self.condition = ridge, dtypes, stack, condition
        k = (len(values) - 1) // (2 * n_responses) - 1
        self.n_regressors = p = k - intercept
        by_fit = values[1:].reshape(2 + 2 * k, n_responses, -1).transpose(2, 0, 1)
        self.r2, self.sigma = by_fit[:, 0], by_fit[:, 1]
        self.coef, self.stderr = by_fit[:, 2 : 2 + k], by_fit[:, 2 + k :]
        roundings = np.full(p, FLOAT64_ROUNDING) if dtypes is None else roundings_of(dtypes[:p])
        self.regression = Regression(roundings, n_responses, intercept, ridge)
        self._maps: dict[str, GroupMaps] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type[StackedSolution], tuple[Any, ...]]:
        problem = self.n_responses, self.intercept, self.ridge, self.dtypes
        return StackedSolution, (self.values, *problem, self.stack, self.condition)

    def __len__(self) -> int:
        return self.values.shape[1]

    def fill(self, at: int, sums: Sums, min_rows: int = 1) -> Solution | None:
        """Write the values of a fit that lanes cannot take: NaN, if it has too few rows."""
        self.values[1:, at], self.values[0, at] = np.nan, sums.n
        if sums.n < min_rows:
            return None
        found = self.solve_one(sums)
        self.values[1:, at] = np.vstack([found.r2, found.sigma, found.coef, found.stderr]).ravel()
        return found

    def alias(self, regressors: NDArray[np.bool_]) -> None:
        """Leave out (fits, p) regressors whose slopes are 0 anyway."""
        rss = self.rss
        self.coef[:, self.intercept :][regressors] = np.nan
        vars(self).pop("rank", None)
        fits = regressors.any(axis=1) & (self.df_resid > 0)
        self.sigma[fits] = np.sqrt(rss[fits] / self.df_resid[fits, None])

    @cached_property
    def n(self) -> Integers:
        return self.values[0].astype(np.int64)

    @property
    def kept(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.coef[:, self.intercept :, 0])

    @cached_property
    def rank(self) -> Integers:
        rank: Integers = np.count_nonzero(~np.isnan(self.coef[..., 0]), axis=1)
        return rank

    @property
    def df_resid(self) -> Integers:
        return np.maximum(self.n - self.rank, 0)

    @property
    def rss(self) -> Floats:
        if self.ridge and self.stack is not None:  # without degrees of freedom, sigma cannot tell
            return times_power_of_two(self.scaled_rss, 2 * self.response_units)
        df = self.df_resid[:, None]
        is_saturated = (df == 0) & (self.n > 0)[:, None] & (self.rank > 0)[:, None]
        with np.errstate(over="ignore"):
            return np.where(is_saturated & (not self.ridge), 0.0, self.sigma**2 * df)

    @cached_property
    def squares(self) -> Floats:
        return self._solved_for("squares", (3, self.n_responses), lambda one: one.squares)

    @cached_property
    def response_units(self) -> Integers:
        units = np.zeros((len(self), self.n_responses), np.int64)
        for at, one in self._singles.items():
            units[at] = one.response_units
        return units

    @property
    def scaled_rss(self) -> Floats:
        return self.squares[:, 0]

    @property
    def scaled_ess(self) -> Floats:
        return self.squares[:, 1]

    @property
    def scaled_tss(self) -> Floats:
        return self.squares[:, 2]

    @property
    def log_rss(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.scaled_rss) + np.log(4) * self.response_units

    @property
    def log_weights(self) -> Floats:
        return self._stack.log_weights

    @cached_property
    def effects(self) -> Floats:
        p = self.n_regressors
        shape = p, p + self.n_responses
        factors = self._solved_for("factors", shape, lambda s: np.hstack([s.triangle, s.effects]))
        return factors[..., p:].copy()

    @cached_property
    def unwhiten(self) -> Floats:
        return self._solved_for("unwhiten", self.coef.shape[1:2] * 2, lambda one: one.unwhiten)

    def predict(self, regressors: list[NDArray[Any]], groups: Codes) -> Floats:
        """(rows, m), each by the fit that `groups` names. A NaN or a group of -1 gives NaN."""
        return self._mapped("prediction", Solution.predict, regressors, groups)

    def residuals(self, regressors_and_responses: list[NDArray[Any]], groups: Codes) -> Floats:
        """(rows, m), likewise."""
        return self._mapped("residuals", Solution.residuals, regressors_and_responses, groups)

    def whiten(self, regressors: list[NDArray[Any]], groups: Codes) -> Floats:
        """(rows, intercept + p), likewise."""
        return self._mapped("whitening", Solution.whiten, regressors, groups)

    def determines(self, regressors: list[NDArray[Any]], groups: Codes) -> NDArray[np.bool_]:
        """Which rows their groups' data can predict. True where `predict` gives NaN anyway."""
        determined: NDArray[np.bool_] | None = np.ones(len(groups), bool)
        if self.regression.fits_lanes and self.n_regressors:
            roundings = np.maximum(self.regression.roundings, roundings_of_pieces(regressors))
            groups = np.ascontiguousarray(groups)
            determined = self._dependence.determines(
                regressors, groups, roundings, DEPENDENCE_MARGIN
            )
        if determined is None or (self._singles and _has_infinity(regressors)):
            raise BadValue.within(range(len(groups)), regressors)
        for one, rows in self._rows_of_singles(groups):
            own = [piece[rows] for piece in regressors]
            determined[rows] = one.kept.all() or one.determines(own, self.dtypes)
        return determined

    def sum_scores(
        self,
        columns: list[NDArray[Any]],
        weights: NDArray[Any] | None,
        groups: Codes,
        space: list[Floats],
        leverage_power: float = 0.0,
    ) -> ScoreSums | None:
        """The quick way to HC errors, given what `sum_by_code` was; None unless lanes take all."""
        if self._singles or not self.regression.fits_lanes:
            return None
        maps, groups = self._maps_for("scores"), np.ascontiguousarray(groups)
        if found := maps.sum_scores(columns, weights, groups, space, leverage_power):
            return ScoreSums(*found)
        raise BadValue.within(range(len(groups)), columns, weights)

    @property
    def _stack(self) -> SumsStack:
        assert self.stack is not None, "windows keep no sums"
        return self.stack

    def solve_one(self, sums: Sums) -> Solution:
        return solve(sums, self.n_responses, self.intercept, self.ridge, self.dtypes)

    @cached_property
    def _singles(self) -> dict[int, Solution]:
        """The fits with rows that lanes cannot take."""
        fits = self._stack.unpacked if self.regression.fits_lanes else range(len(self))
        return {at: self.solve_one(self._stack[at]) for at in fits if self.n[at]}

    def _solved_for(
        self, name: str, shape: tuple[int, ...], of_single: Callable[[Solution], Floats]
    ) -> Floats:
        """Solve again for one more output of the lanes' solver."""
        out = np.empty((*shape, len(self)))
        if self.regression.fits_lanes:
            lanes.solve(self._stack.records, self.regression, range(len(self)), **{name: out})
        for at, one in self._singles.items():
            out[..., at] = of_single(one)
        out[..., self.n == 0] = np.nan
        return np.moveaxis(out, -1, 0)

    @cached_property
    def _dependence(self) -> GroupDependence:
        return GroupDependence(self._stack.records, self.regression)

    def _maps_for(self, kind: str) -> GroupMaps:
        with self._lock:
            if kind not in self._maps:
                records = self._stack.records
                self._maps[kind] = GroupMaps(records, self.regression, kind, MAX_PLAIN_CANCELLATION)
            return self._maps[kind]

    def _rows_of_singles(self, groups: Codes) -> Iterator[tuple[Solution, NDArray[np.intp]]]:
        if self._singles:
            rows = np.flatnonzero(np.isin(groups, list(self._singles)))
            rows = rows[np.argsort(groups[rows], kind="stable")]
            fits, starts = np.unique(groups[rows], return_index=True)
            yield from zip(
                map(self._singles.__getitem__, fits), np.split(rows, starts)[1:], strict=True
            )

    def _mapped(
        self,
        kind: str,
        of_single: Callable[..., Floats],
        columns: list[NDArray[Any]],
        groups: Codes,
    ) -> Floats:
        columns, out = columns or [np.empty((len(groups), 0))], None
        if self.regression.fits_lanes:
            out = self._maps_for(kind).apply(columns, np.ascontiguousarray(groups))
        elif not _has_infinity(columns):
            n_outputs = self.coef.shape[1 if kind == "whitening" else 2]
            out = np.full((len(groups), n_outputs), np.nan, order="F")
        if out is None:
            raise BadValue.within(range(len(groups)), columns)
        for one, rows in self._rows_of_singles(groups):
            own = np.column_stack([piece[rows] for piece in columns]).astype(np.float64)
            try:
                out[rows] = of_single(one, [own])
            except BadValue as bad:
                raise BadValue(rows.item(bad.row), bad.column, bad.value) from None
            out[rows[np.isnan(own).any(axis=1)]] = np.nan
        return out


def _has_infinity(columns: list[NDArray[Any]]) -> bool:
    return any(np.isinf(piece).any() for piece in columns)
