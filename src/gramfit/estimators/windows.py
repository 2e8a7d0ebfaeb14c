"""A fit for the window that ends at each row, by the method that _core/windows.pyx describes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core import windows
from gramfit.estimators.stacked import StackedSolution, empty_values
from gramfit.passes.rows import split
from gramfit.sums.dense import BadValue, Sums, accumulate
from gramfit.sums.stacked import MAX_LANE_WIDTH, TABLE, SumsStack, sliced, sum_runs, width_of
from gramfit.support.parallel import even_slices, ordered_map

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.estimators.dependence import Dtypes
    from gramfit.support.array_types import Pieces

# A step keeps a table for each of its rows in cache, but each step costs a few merges.
MAX_STEP = 128
MAX_WIDE_STEP = 64
MAX_WEIGHT_EXPONENT = 95  # lanes take weights within 2 ** ±100
MAX_RESCALED_ROWS = 1 << 15
# Multiply-adds in one task, roughly. Its steps are a multiple of the most lanes that a kernel has.
TASK_WORK = 1 << 24
MOST_LANES = 8
MIN_RESPONSES_TOGETHER = 16


def solve_windows(
    columns: list[NDArray[Any]],
    weights: NDArray[Any] | None,
    n_responses: int,
    intercept: bool,
    ridge: float,
    dtypes: Dtypes,
    *,
    window: int | None,
    first_fitted: int,
    min_rows: int,
    threads: int,
) -> StackedSolution:
    """Fit the `window` rows that end at each row; with None, all the rows up to it.

    Those that end before row `first_fitted`, or use fewer than `min_rows` rows, are only counted.
    """
    values = empty_values(len(columns[0]), width_of(columns), n_responses, intercept)
    solution = StackedSolution(values, n_responses, intercept, ridge, dtypes)
    if len(solution):
        Windows(columns, weights, solution, window, first_fitted, max(min_rows, 1)).fit(threads)
    return solution


class Windows:
    """Rows cut into steps, whose windows are fitted into `solution`."""

    def __init__(
        self,
        columns: list[NDArray[Any]],
        weights: NDArray[Any] | None,
        solution: StackedSolution,
        window: int | None,
        first_fitted: int,
        min_rows: int,
    ) -> None:
        self.columns, self.weights = columns, weights
        self.solution, self.regression = solution, solution.regression
        self.first_fitted, self.min_rows = first_fitted, min_rows
        self.n_rows, self.width = len(columns[0]), width_of(columns)
        self.window = window if window and window < self.n_rows else 0
        self.step = MAX_STEP if self.width < 40 else max(MAX_WIDE_STEP, self.width // 2)
        if self.window:
            self.step = self.window // -(-self.window // self.step)
        self.n_steps = -(-self.n_rows // self.step)
        self.core_steps = self.window // self.step - 1 if self.window else self.n_steps - 1

    def fit(self, threads: int) -> None:
        # A table holds the products of its responses with each other, which no fit needs.
        p = self.solution.n_regressors
        together = min(max(p, MIN_RESPONSES_TOGETHER), MAX_LANE_WIDTH - 1 - p)
        together = together if together > 0 else p
        if self.solution.n_responses <= together:
            self._fit_together(threads)
        else:
            self._fit_in_slices(-(-self.solution.n_responses // together), threads)

    def _fit_in_slices(self, count: int, threads: int) -> None:
        """A slice of the responses at a time, each without the rows that any response lacks."""
        whole, p, m = self.solution, self.solution.n_regressors, self.solution.n_responses
        x, y = split(self.columns, p)
        is_missing = np.logical_or.reduce([np.isnan(c).reshape(len(c), -1).any(axis=1) for c in y])
        weights = self.weights
        if is_missing.any():
            given = np.ones(self.n_rows) if weights is None else weights
            weights = np.where(is_missing & (given > 0) & np.isfinite(given), 0, given)
        by_response = whole.values[1:].reshape(-1, m, self.n_rows)
        across, within = (threads, 1) if count >= threads else (1, threads)

        def fit_slice(task: tuple[slice, Pieces]) -> StackedSolution:
            part, own = task
            part_size = part.stop - part.start
            values = empty_values(self.n_rows, 1 + p + part_size, part_size, whole.intercept)
            found = StackedSolution(values, part_size, whole.intercept, whole.ridge, whole.dtypes)
            limits = self.window, self.first_fitted, self.min_rows
            Windows(x + own, weights, found, *limits).fit(within)
            by_response[:, part] = values[1:].reshape(-1, part_size, self.n_rows)
            return found

        def tasks(rest: Pieces) -> Iterator[tuple[slice, Pieces]]:
            for part in even_slices(0, m, count):
                own, rest = split(rest, part.stop - part.start)
                yield part, own

        whole.may_be_aliased, disputed, first = False, np.zeros(self.n_rows, bool), None
        try:
            for found in ordered_map(fit_slice, tasks(y), across):
                whole.values[0] = found.values[0]
                whole.condition = max(whole.condition, found.condition)
                whole.may_be_aliased |= found.may_be_aliased
                first = found.kept if first is None else first
                disputed |= (found.kept != first).any(axis=1)
        except BadValue:
            raise self._first_bad_value() from None
        # Whether a tiny column is only rounding must be judged on all the responses together.
        for row in np.flatnonzero(disputed).tolist():
            rows = self._rows(row + 1 - self.window if self.window else 0, row + 1)
            whole.fill(row, accumulate(*rows, n_responses=m), self.min_rows)

    def _fit_together(self, threads: int) -> None:
        cores = self._cores(threads)
        left = self._fit_lanes(cores, threads)
        if left and self.weights is not None and self.window and self.regression.fits_lanes:
            left = left if self.solution.ridge else self._fit_rescaled(left, self.weights, threads)

        def fit_one(row: int) -> float:
            min_rows = self.min_rows if row >= self.first_fitted else self.n_rows + 1
            found = self.solution.fill(row, self._sums_of(row, cores), min_rows)
            return found.condition if found else 0.0

        if left:
            self.solution.may_be_aliased = True
            conditions = ordered_map(fit_one, left, threads)
            self.solution.condition = max(self.solution.condition, *conditions)

    def _cores(self, threads: int) -> SumsStack | None:
        return _trailing(self._sum_steps(threads), self.core_steps) if self.core_steps else None

    def _fit_rescaled(self, left: list[int], weights: NDArray[Any], threads: int) -> list[int]:
        """Bring weights that have drifted far from 1 back within the lanes' range, a run at a time.

        Only sigma depends on their scale. Returns the rows of the windows that are still left.
        """
        whole, m, stop = self.solution, self.solution.n_responses, 0
        for row in left:
            if row < stop:
                continue
            first, stop = max(row + 1 - self.window, 0), row + self.window
            run = weights[first : row + MAX_RESCALED_ROWS].astype(np.float64)
            exponents = np.frexp(run)[1]
            half = int(exponents[row - first]) // 2
            is_far = (run > 0) & (np.abs(exponents - 2 * half) > MAX_WEIGHT_EXPONENT)
            length = int(np.append(is_far, True).argmax())
            if first + length <= row or not half:
                continue
            stop, skipped = first + length, row - first
            values = empty_values(length, self.width, m, whole.intercept)
            found = StackedSolution(values, m, whole.intercept, 0.0, whole.dtypes)
            limits = self.window, max(self.first_fitted - first, skipped), self.min_rows
            scaled = np.ldexp(run[:length], -2 * half)
            part = Windows(self._rows(first, stop)[0], scaled, found, *limits)
            part._fit_lanes(part._cores(threads), threads)
            values[1 + m : 1 + 2 * m] *= 2.0**half
            whole.values[:, row:stop] = values[:, skipped:]
            whole.condition = max(whole.condition, found.condition)
            whole.may_be_aliased |= found.may_be_aliased
        return np.flatnonzero(np.isnan(whole.values[0])).tolist()

    def _fit_lanes(self, cores: SumsStack | None, threads: int) -> list[int]:
        """Fit all that lanes can, and return the rows of the other windows."""
        if not self.regression.fits_lanes:
            return list(range(self.n_rows))
        records = None if cores is None else cores.records
        if cores is not None and cores.unpacked:
            for at in list(cores.unpacked):  # beside ordinary rows, tiny ones need no scaling
                cores.put(at, cores[at])
            records = cores.records.copy()
            records[list(cores.unpacked), TABLE] = np.nan

        def roll(steps: range) -> tuple[float, bool, bool]:
            found = windows.roll(self, steps, cores=records, values=self.solution.values)
            if found is None:
                raise self._first_bad_value()
            return found

        tasks = self._tasks(max(self.width, 8) ** 3)
        found = ordered_map(roll, tasks, min(threads, len(tasks)))
        conditions, aliased, extreme = zip(*found, strict=True)
        self.solution.condition, self.solution.may_be_aliased = max(conditions), any(aliased)
        return np.flatnonzero(np.isnan(self.solution.values[0])).tolist() if any(extreme) else []

    def _tasks(self, work_per_row: int) -> list[range]:
        count = MOST_LANES * max(1, TASK_WORK // (work_per_row * self.step * MOST_LANES))
        return [range(self.n_steps)[at : at + count] for at in range(0, self.n_steps, count)]

    def _rows(self, start: int, stop: int) -> tuple[list[NDArray[Any]], NDArray[Any] | None]:
        return sliced(self.columns, self.weights, start, stop)

    def _first_bad_value(self) -> BadValue:
        return BadValue.within(range(self.n_rows), self.columns, self.weights)

    def _sum_steps(self, threads: int) -> SumsStack:
        total = SumsStack.zeros(self.width, self.n_steps)

        def sum_some(steps: range) -> None:
            rows = self._rows(steps.start * self.step, steps.stop * self.step)
            part = SumsStack(self.width, total.records[steps.start : steps.stop], {})
            try:
                sum_runs(*rows, self.step, part)
            except BadValue:
                raise self._first_bad_value() from None
            total.unpacked.update({steps[at]: sums for at, sums in part.unpacked.items()})

        tasks = self._tasks(32 * max(self.width, 8))
        list(ordered_map(sum_some, tasks, min(threads, len(tasks))))
        return total

    def _sums_of(self, row: int, cores: SumsStack | None) -> Sums:
        """The sums of the window that ends at this row."""
        step = row // self.step
        head = row + 1 - self.window if self.window else 0, (step - self.core_steps) * self.step
        try:
            sums = accumulate(*self._rows(step * self.step, row + 1), cross_responses=True)
            sums.merge(accumulate(*self._rows(*head), cross_responses=True))
        except BadValue:
            raise self._first_bad_value() from None
        return sums if cores is None else sums + cores[step]


def _trailing(parts: SumsStack, count: int) -> SumsStack:
    """For each position, the total of the `count` parts before it, or of all if there are fewer.

    Most of each total comes from the same problem on pairs of parts, so the work is linear.
    """
    ends = np.arange(len(parts))
    n_pairs = (count - 1) // 2 if len(parts) > 2 else 0
    if n_pairs:
        pairs = parts.take(ends[::2])
        pairs.merge(ends[: len(ends) // 2], parts, ends[1::2])
        totals = _trailing(pairs, n_pairs).take(ends // 2)
    else:
        totals = SumsStack.zeros(parts.width, len(parts))
    totals.merge(ends[1::2], parts, ends[1::2] - 1)
    for lag in (1, 2):
        sources = ends - ends % 2 - 2 * n_pairs - lag
        within = sources >= np.maximum(ends - count, 0)
        totals.merge(ends[within], parts, sources[within])
    return totals
