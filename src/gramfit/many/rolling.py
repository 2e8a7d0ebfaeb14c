"""`fit_rolling`: one fit for the window that ends at each row."""

from __future__ import annotations

from collections import Counter
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design import Design, Reader, Rows
from gramfit.design.names import counted
from gramfit.errors import GramfitError, warn
from gramfit.estimators.windows import solve_windows
from gramfit.many.binding import bind
from gramfit.many.results import Fits, describe_aliased, describe_worst_condition
from gramfit.models.remarks import describe_dropped
from gramfit.sums.dense import BadValue
from gramfit.sums.gathering import refuses_missing
from gramfit.support.parallel import thread_count

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.estimators.stacked import StackedSolution
    from gramfit.support.array_types import Floats


class RollingFit(Fits):
    """The fits of moving windows. Entry i of each figure is for the window that ends at row i."""

    window: int | None

    def __init__(
        self,
        design: Design,
        figures: StackedSolution,
        window: int | None,
        n_dropped: int,
        missing: dict[str, int],
        notes: list[str],
    ) -> None:
        self.__dict__.update(_design=design, _figures=figures, window=window)
        self.__dict__.update(n_dropped=n_dropped, missing=missing, notes=notes)

    def __repr__(self) -> str:
        return self._describe("window")

    def to_dict(self) -> dict[str, Any]:
        return {"window": self.window, **super().to_dict()}

    def _labels(self) -> dict[str, Any]:
        return {"row": np.arange(len(self))}


def fit_rolling(
    data: Any,
    y: Any,
    x: Any = None,
    *,
    window: int | None,
    min_rows: int | None = None,
    weights: Any = None,
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
) -> RollingFit:
    """Fit the window that ends at each row. Each is as accurate as a fresh fit of its rows.

    Args:
        window: The number of rows in a window, counting those that are dropped. None makes every
            window start at the first row.
        min_rows: The fewest usable rows for which a window is fitted; others give NaN. By default
            a window needs its full length, and as many usable rows as there are terms.

    The other arguments are those of `fit`.
    """
    window, min_rows = _count(window, "window"), _count(min_rows, "min_rows")
    if window and min_rows and min_rows > window:
        raise GramfitError(f"min_rows ({min_rows:,}) cannot exceed window ({window:,})")
    refuse, threads = refuses_missing(missing), thread_count(threads)
    source, design, notes = bind(data, y, x, weights, intercept, threads)
    if window and not min_rows and window < len(design.names):
        raise GramfitError(
            f"a window of {counted(window, 'row')} cannot determine {len(design.names):,} terms; "
            "lengthen it"
        )
    job = _Job(Reader(design, source), window, min_rows, refuse, threads)
    job.run()
    figures, dropped = job.figures, job.reader.in_order(job.missing)
    cautions = [describe_dropped(job.n_dropped, dropped)] if job.n_dropped else []
    if not figures.n.any():
        cause = "all weights are zero" if len(figures.n) else "the data have no rows"
        raise GramfitError(f"no usable rows: {cautions[0] if cautions else cause}")
    cautions += _cautions(job)
    for caution in cautions:
        warn(caution)
    notes = [*source.notes, *notes, *cautions]
    return RollingFit(design, figures, window, job.n_dropped, dropped, notes)


class _Job:
    """Brings a source's rows together and fits their windows."""

    def __init__(
        self, reader: Reader, window: int | None, min_rows: int | None, refuse: bool, threads: int
    ) -> None:
        self.reader, self.window, self.refuse, self.threads = reader, window, refuse, threads
        self.first_fitted = window - 1 if window and not min_rows else 0
        self.min_rows = min_rows or len(reader.design.names)
        self._fit([np.empty((0, len(reader.design.columns) + len(reader.design.responses)))], None)
        self.n_dropped = 0
        self.missing: Counter[str] = Counter()

    def run(self) -> None:
        reader, source = self.reader, self.reader.source
        in_place = reader.is_plain and source.is_view(reader.request)
        block_rows, copies = source.n_rows if in_place else None, []
        for copy, gaps in reader.scan(self._take, self.threads, block_rows):
            copies += [] if copy is None else [copy]
            self.n_dropped += int(np.count_nonzero(np.logical_or.reduce(list(gaps.values()))))
            self.missing.update({name: int(np.count_nonzero(mask)) for name, mask in gaps.items()})
        if copies:
            values = np.concatenate(copies, axis=1).T
            copies.clear()
            if reader.design.weights is None:
                self._fit([values], None)
            else:
                self._fit([values[:, :-1]], values[:, -1])

    def _take(self, rows: Rows) -> tuple[Floats | None, dict[str, NDArray[np.bool_]]]:
        """Fit a block that is all of the data, and copy any other. Also gives what is missing."""
        try:
            if rows.n_rows == self.reader.source.n_rows:
                copy, any_missing = None, self._fit(rows.x + rows.y, rows.weights)
            else:
                copy, any_missing = _copied(rows.x + rows.y, rows.weights)
        except BadValue as bad:
            raise rows.fault(bad.row) from None
        if any_missing and self.refuse:
            rows.refuse_missing()
        return copy, rows.missing() if any_missing else {}

    def _fit(self, columns: list[NDArray[Any]], weights: NDArray[Any] | None) -> bool:
        """Fit the windows of all the rows; return whether a value is missing."""
        design = self.reader.design
        self.figures = solve_windows(
            columns, weights, len(design.responses), design.intercept, 0.0, design.dtypes,
            window=self.window, first_fitted=self.first_fitted, min_rows=self.min_rows,
            threads=self.threads,
        )  # fmt: skip
        ends = self.figures.values[0, :: -(self.window or len(columns[0]) or 1)]
        return bool(ends.sum() < len(columns[0]))


def _copied(
    columns: list[NDArray[Any]], weights: NDArray[Any] | None
) -> tuple[NDArray[np.float64], bool]:
    """(columns, rows) with any weights last, and whether a value is missing."""
    pieces = columns if weights is None else [*columns, weights]
    with np.errstate(over="ignore"):
        values = np.vstack([piece.T for piece in pieces], dtype=np.float64)
    is_finite = bool(np.isfinite(values).all())
    if (not is_finite and np.isinf(values).any()) or (weights is not None and (weights < 0).any()):
        raise BadValue.within(range(values.shape[1]), columns, weights)
    return values, not is_finite


def _count(value: Any, name: str) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) < 2**62:
        raise GramfitError(f"{name} must be a whole number of rows, 1 or more, not {value!r}")
    return int(value)


def _cautions(job: _Job) -> list[str]:
    figures, first, n = job.figures, job.first_fitted, job.figures.n
    cautions = []
    if len(n) <= first:
        cautions.append(
            f"the data have only {counted(len(n), 'row')}, fewer than the window, so nothing was "
            "fitted; min_rows= lets shorter windows be fitted"
        )
    elif n[-1] < job.min_rows and n[first:].max() < job.min_rows:
        cautions.append(f"no window has {job.min_rows:,} usable rows, so nothing was fitted")
    if figures.may_be_aliased:
        is_aliased = np.isnan(figures.coef[first:, :, 0]) & (n[first:, None] >= job.min_rows)
        if len(rows := np.flatnonzero(is_aliased.any(axis=1))):
            cautions.append(
                f"in {counted(len(rows), 'window')} (the first ends at row {first + rows[0]}) "
                f"there are {describe_aliased(job.reader.design, is_aliased)}"
            )
    return cautions + describe_worst_condition(figures, "window")
