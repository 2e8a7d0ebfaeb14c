"""The records of fits under any penalty: one fit, or one for each group or window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design.names import counted, listed
from gramfit.estimators.identification import unidentified_in_stack
from gramfit.estimators.penalised import PenalisedStack, solve_penalised
from gramfit.estimators.penalty import Penalty
from gramfit.estimators.stacked import StackedSolution, solve_stack
from gramfit.inference.categorical import solved_with_levels
from gramfit.inference.covariance import PENALISED, Sandwich, covariance_for
from gramfit.inference.record import (
    FitRecord,
    Instrumented,
    check_not_empty,
    no_usable_rows,
)
from gramfit.inference.remarks import cautions_of_stack
from gramfit.support.parallel import thread_count

if TYPE_CHECKING:
    from gramfit.design.terms import Design
    from gramfit.estimators.identification import Marks
    from gramfit.estimators.rolling import Window, WindowFits
    from gramfit.passes.counts import RowCounts
    from gramfit.sums.dense import Sums
    from gramfit.sums.groups import GroupedSums
    from gramfit.sums.stacked import SumsStack

KEYS_NAMED = 5


def record_of_one(
    design: Design, sums: Sums, penalty: Penalty, counts: RowCounts, threads: int | None = None
) -> FitRecord:
    """`solved`, under any penalty."""
    if penalty.plain_ridge is not None or not sums.n:
        return solved_with_levels(design, sums, penalty, counts, threads)
    check_not_empty(design)
    m, dtypes = len(design.responses), design.dtypes
    solution = solve_penalised(sums, m, design.intercept, penalty, dtypes, threads)
    return FitRecord(design, sums, solution, PENALISED, penalty, counts)


def record_of_groups(sums: GroupedSums, penalty: Penalty, threads: int | None) -> FitRecord:
    design, ridge = sums.design, penalty.plain_ridge
    solution: StackedSolution
    if ridge is None:
        m = len(design.responses)
        solution = PenalisedStack(sums.stack, m, design.intercept, penalty, design.dtypes)
    else:
        solution = _solved(design, sums.stack, ridge, thread_count(threads))
    if ridge and design.levels and not design.absorbed:  # a penalty alone gives absent levels a 0
        is_level = [len(column.term) == len(column.cell) == 1 for column in design.columns]
        means = sums.stack.means_of(np.arange(len(solution), dtype=np.int32))
        solution.alias((means[:, : len(is_level)] == 0) & is_level)
    record = _record(
        design, sums, solution, penalty, sums.counts, unidentified_in_groups(sums, solution)
    )
    is_aliased = np.isnan(solution.coef[..., 0])
    if not is_aliased.any():
        return record._replace(cautions=tuple(cautions_of_stack(record)))
    groups = np.flatnonzero(is_aliased.any(axis=1))
    keys = [sums.groups.keys[at] for at in groups[:KEYS_NAMED]]
    named = listed(keys) + ", ..." * (len(groups) > KEYS_NAMED)
    which = f"{len(groups):,} of {counted(len(solution), 'group')} ({named})"
    return record._replace(cautions=tuple(cautions_of_stack(record, is_aliased, which)))


def unidentified_in_groups(sums: GroupedSums, solution: StackedSolution) -> Marks:
    design, p = sums.design, len(sums.design.columns)
    if isinstance(solution, PenalisedStack):
        return None

    def solve_in_order(order: list[int]) -> StackedSolution:
        stack = sums.stack.select([*order, *range(p, p + len(design.responses))])
        return _solved(design, stack, solution.ridge, 1, order)

    return unidentified_in_stack(design, solution, solve_in_order)


def record_of_group(record: FitRecord, at: int) -> FitRecord:
    """One group of a stack, as a fit of its own."""
    design = record.design._replace(by=(), groups=None)
    sums, counts = record.sums.stack[at], record.sums.counts_of(at)
    if record.penalty.plain_ridge:
        one = solved_with_levels(
            design, sums, record.penalty, counts, excluded=~record.solution.kept[at]
        )
    else:
        one = record_of_one(design, sums, record.penalty, counts)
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
    design, penalty = design.rounded_to(counts.rounded), Penalty(solution.ridge)
    record = _record(design, None, solution, penalty, counts, marks)
    n, first, cautions = solution.values[0], window.first_fitted, []
    if len(n) <= first:
        cautions.append(
            f"the data have only {counted(len(n), 'row')}, fewer than the window, so nothing was "
            "fitted; min_rows= lets shorter windows be fitted"
        )
    elif n[-1] < window.min_rows and n[first:].max() < window.min_rows:
        cautions.append(f"no window has {window.min_rows:,} usable rows, so nothing was fitted")
    if not solution.may_be_aliased:
        return record._replace(cautions=(*cautions, *cautions_of_stack(record)))
    is_aliased = np.isnan(solution.coef[first:, :, 0]) & (n[first:, None] >= window.min_rows)
    ends = first + np.flatnonzero(is_aliased.any(axis=1))
    which = f"{counted(len(ends), 'window')} (the first ends at row {ends[:1].sum()})"
    return record._replace(cautions=(*cautions, *cautions_of_stack(record, is_aliased, which)))


def _solved(
    design: Design, stack: SumsStack, ridge: float, threads: int, order: Sequence[int] = ()
) -> StackedSolution:
    dtypes = design.dtypes_in(order)
    return solve_stack(stack, len(design.responses), design.intercept, ridge, dtypes, threads)


def _record(
    design: Design,
    sums: Any,
    solution: StackedSolution,
    penalty: Penalty,
    counts: RowCounts,
    marks: Marks,
) -> FitRecord:
    if not np.count_nonzero(solution.values[0, -1:]) and not solution.values[0].any():
        raise no_usable_rows(design, counts)
    return FitRecord(design, sums, solution, covariance_for(penalty), penalty, counts, (), marks)
