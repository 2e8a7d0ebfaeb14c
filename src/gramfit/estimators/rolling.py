"""The pass of a fit for each window: the rows are brought together, then their windows solved."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gramfit.estimators.identification import unidentified_in_stack
from gramfit.estimators.windows import solve_windows
from gramfit.passes.counts import RowCounts
from gramfit.passes.reader import Needs, Reader
from gramfit.passes.run import BlockPlan, Reduction, Settings, run
from gramfit.sources.protocol import PartitionedSource, Source, columns_in

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.design.terms import Design
    from gramfit.estimators.identification import Marks
    from gramfit.estimators.stacked import StackedSolution
    from gramfit.passes.rows import Rows
    from gramfit.support.array_types import Floats, Pieces


class Window(NamedTuple):
    # None if every window starts at the first row.
    length: int | None
    # Those that end before this row, or use fewer than `min_rows` rows, are only counted.
    first_fitted: int
    min_rows: int


class WindowFits(NamedTuple):
    solution: StackedSolution
    unidentified: Marks


class Collected(NamedTuple):
    # (columns, rows) for each block, with any weights last; or the fits, if one block was all.
    copies: list[Floats]
    solved: list[WindowFits]
    # Which of each block's rows passed the filter, if there is one.
    passed: list[NDArray[np.bool_]]


def fit_windows(
    source: Source, design: Design, window: Window, ridge: float, settings: Settings
) -> tuple[WindowFits, NDArray[np.intp] | None, RowCounts]:
    """Also gives the source's row at which each window ends, if some rows were filtered out."""
    is_local = not isinstance(source, PartitionedSource)
    collect = CollectRows(
        window,
        ridge,
        settings.threads_for(source, len(design.names) * len(design.responses)),
        is_local,
    )
    (copies, solved, passed), counts = run(source, design, collect, settings)
    if copies:
        values = np.concatenate(copies, axis=1).T
        copies.clear()
        columns, weights = (values[:, :-1], values[:, -1]) if design.weights else (values, None)
        solved = [collect.solve(design.rounded_to(counts.rounded), [columns], weights)]
    return solved[0], np.flatnonzero(np.concatenate(passed)) if passed else None, counts


class CollectRows(Reduction[Collected]):
    needs = Needs(counts=True)

    def __init__(self, window: Window, ridge: float, threads: int, in_place: bool) -> None:
        self.window, self.ridge, self.threads, self.in_place = window, ridge, threads, in_place

    def plan(self, reader: Reader) -> BlockPlan:
        n_rows = reader.source.n_rows if self.in_place and reader.is_view else None
        return BlockPlan(n_rows or reader.request.min_rows)

    def of_rows(self, rows: Rows) -> Collected:
        columns, weights, reader = rows.x + rows.y, rows.weights, rows.reader
        passed = [rows.aligned(np.ones(rows.n_rows, bool), False)] if reader.filter else []
        if self.in_place and 0 < rows.n_rows == reader.source.n_rows:
            fits = self.solve(reader.design.rounded_to(rows.rounded), columns, weights)
            # Windows that lie end to end count each row once.
            n_used = fits.solution.values[0, :: -(self.window.length or rows.n_rows)].sum()
            rows.counted = RowCounts() if n_used == rows.n_rows else None
            return Collected([], [fits], passed)
        with np.errstate(over="ignore"):
            pieces = columns if weights is None else [*columns, weights]
            values = np.vstack([piece.T for piece in pieces], dtype=np.float64)
        if np.isfinite(values).all():
            rows.counted = RowCounts()
        is_bad = np.zeros(rows.n_rows, bool) if rows.counted else np.isinf(values).any(axis=0)
        if (is_bad := is_bad if weights is None else is_bad | (weights < 0)).any():
            raise rows.fault(int(is_bad.argmax()))
        return Collected([values], [], passed)

    def solve(self, design: Design, columns: Pieces, weights: Floats | None) -> WindowFits:
        def solve_in_order(order: Sequence[int] = ()) -> StackedSolution:
            pieces = columns
            if order:
                vectors = columns_in(columns)
                pieces = [*(vectors[at] for at in order), *vectors[len(design.columns) :]]
            return solve_windows(
                pieces,
                weights,
                len(design.responses),
                design.intercept,
                self.ridge,
                design.dtypes_in(order),
                window=self.window.length,
                first_fitted=self.window.first_fitted,
                min_rows=self.window.min_rows,
                threads=self.threads,
            )

        solution = solve_in_order()
        return WindowFits(solution, unidentified_in_stack(design, solution, solve_in_order))
