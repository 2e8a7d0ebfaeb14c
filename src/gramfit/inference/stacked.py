"""The records of many fits at once: one for each group, or for each window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design.names import counted, listed
from gramfit.estimators.identification import unidentified_in_stack
from gramfit.estimators.stacked import StackedSolution, solve_stack
from gramfit.inference.covariance import Sandwich, covariance_for
from gramfit.inference.record import FitRecord, Instrumented, no_usable_rows, solved
from gramfit.inference.remarks import cautions_of_stack
from gramfit.support.parallel import thread_count

if TYPE_CHECKING:
    from gramfit.design.terms import Design
    from gramfit.estimators.identification import Marks
    from gramfit.estimators.rolling import Window, WindowFits
    from gramfit.passes.counts import RowCounts
    from gramfit.sums.groups import GroupedSums
    from gramfit.sums.stacked import SumsStack

KEYS_NAMED = 5


def record_of_groups(sums: GroupedSums, ridge: float, threads: int | None) -> FitRecord:
    design, solution = sums.design, _solved(sums.design, sums.stack, ridge, thread_count(threads))
    if ridge and design.levels and not design.absorbed:  # a penalty alone gives absent levels a 0
        is_level = [len(column.term) == len(column.cell) == 1 for column in design.columns]
        means = sums.stack.means_of(np.arange(len(solution), dtype=np.int32))
        solution.alias((means[:, : len(is_level)] == 0) & is_level)
    record = _record(design, sums, solution, sums.counts, unidentified_in_groups(sums, solution))
    is_aliased = np.isnan(solution.coef[..., 0])
    groups = np.flatnonzero(is_aliased.any(axis=1))
    keys = [sums.groups.keys[at] for at in groups[:KEYS_NAMED]]
    named = listed(keys) + ", ..." * (len(groups) > KEYS_NAMED)
    which = f"{len(groups):,} of {counted(len(solution), 'group')} ({named})"
    return record._replace(cautions=tuple(cautions_of_stack(record, is_aliased, which)))


def unidentified_in_groups(sums: GroupedSums, solution: StackedSolution) -> Marks:
    design, p = sums.design, len(sums.design.columns)

    def solve_in_order(order: list[int]) -> StackedSolution:
        stack = sums.stack.select([*order, *range(p, p + len(design.responses))])
        return _solved(design, stack, solution.ridge, 1, order)

    return unidentified_in_stack(design, solution, solve_in_order)


def record_of_group(record: FitRecord, at: int) -> FitRecord:
    """One group of a stack, as a fit of its own."""
    design = record.design._replace(by=(), groups=None)
    absent = ~record.solution.kept[at] if record.ridge else None
    one = solved(
        design, record.sums.stack[at], record.ridge, record.sums.counts_of(at), excluded=absent
    )
    if isinstance(record.covariance, Sandwich):
        one = one._replace(covariance=record.covariance.of_fit(at))
    if record.effects:
        one = one._replace(effects=record.effects.of_group(at))
    if found := record.instrumented:
        stages = tuple(record_of_group(stage, at) for stage in found.first_stages)
        design = found.design._replace(by=(), groups=None)
        statistics = found.root_tss[at], found.wu_hausman[at], found.explained[at]
        one = one._replace(instrumented=Instrumented(design, stages, *statistics))
    return one


def record_of_windows(
    design: Design, fits: WindowFits, counts: RowCounts, window: Window
) -> FitRecord:
    solution, marks = fits
    record = _record(design.rounded_to(counts.rounded), None, solution, counts, marks)
    n, first, cautions = solution.values[0], window.first_fitted, []
    if len(n) <= first:
        cautions.append(
            f"the data have only {counted(len(n), 'row')}, fewer than the window, so nothing was "
            "fitted; min_rows= lets shorter windows be fitted"
        )
    elif n[-1] < window.min_rows and n[first:].max() < window.min_rows:
        cautions.append(f"no window has {window.min_rows:,} usable rows, so nothing was fitted")
    fitted = slice(first, None if solution.may_be_aliased else first)
    is_aliased = np.isnan(solution.coef[fitted, :, 0]) & (n[fitted, None] >= window.min_rows)
    ends = first + np.flatnonzero(is_aliased.any(axis=1))
    which = f"{counted(len(ends), 'window')} (the first ends at row {ends[:1].sum()})"
    return record._replace(cautions=(*cautions, *cautions_of_stack(record, is_aliased, which)))


def _solved(
    design: Design, stack: SumsStack, ridge: float, threads: int, order: Sequence[int] = ()
) -> StackedSolution:
    dtypes = design.dtypes_in(order)
    return solve_stack(stack, len(design.responses), design.intercept, ridge, dtypes, threads)


def _record(
    design: Design, sums: Any, solution: StackedSolution, counts: RowCounts, marks: Marks
) -> FitRecord:
    if not solution.values[0, -1:].any() and not solution.values[0].any():
        raise no_usable_rows(design, counts)
    errors = covariance_for(solution.ridge)
    return FitRecord(design, sums, solution, errors, solution.ridge, counts, (), marks)
