"""One streamed pass over the rows, keeping only what a picture can show."""

from __future__ import annotations

import zlib
from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit.design.choosing import column_names
from gramfit.design.names import counted
from gramfit.errors import GramfitError
from gramfit.inference.residuals import ResidualMap, Residuals, influence_of, leverage_of
from gramfit.passes.reader import Needs, Reader
from gramfit.passes.rows import Rows
from gramfit.passes.run import Reduction, Settings, run
from gramfit.sources.keys import KeyIndex
from gramfit.sources.protocol import columns_in
from gramfit.sums.dense import Sums, accumulate

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.design.terms import Design
    from gramfit.report.plots.subject import Subject
    from gramfit.support.array_types import Floats

    Positions = NDArray[np.intp]
    # Equally long columns, by name: "row", "y", "fitted", "weight", and "x0" and "x1" for the first
    # two variables. With influence also "residual", "leverage", "standardised" and "cook".
    Points = dict[str, NDArray[Any]]

SAMPLE_SIZE = 5000
MIN_SERIES_SAMPLE = 1000
# A random sample would miss the few rows that a diagnostic plot is there to find.
N_INFLUENTIAL = 20
# Means are kept this finely during the pass, so that they can be pooled well after it.
FINE_BINS = 1024


class Drawn(NamedTuple):
    n_read: int
    n_used: int
    # By position in `subject.series`.
    points: dict[int, Points]
    # Of the response and the residual in every row, if they are wanted.
    sums: Sums | None


class _SeriesPass(Reduction[Drawn]):
    """Finds each series' rows in a block, and measures them against its model."""

    def __init__(self, subject: Subject, influence: bool, scores: bool = False) -> None:
        self._influence, self._response, self._scores = influence, subject.response, scores
        self._variables = subject.variables[:2]
        self._records = [model.record for model, _ in subject.series]
        self._maps = list(map(ResidualMap, self._records))

    @abstractmethod
    def _of_series(self, rows: Rows, at: int, positions: Positions) -> Points: ...

    @abstractmethod
    def _joined(self, at: int, earlier: Points, later: Points) -> Points: ...

    def of_rows(self, rows: Rows) -> Drawn:
        series = np.where(rows.used, rows.group_positions if rows.reader.design.by else 0, -1)
        found = [np.flatnonzero(series == at) for at in range(len(self._records))]
        points = {at: self._of_series(rows, at, own) for at, own in enumerate(found) if len(own)}
        sums = None
        if self._scores:
            pair = columns_in(rows.y)[self._response], self._maps[0].raw(rows)[:, self._response]
            sums = accumulate(list(pair), rows.weights, n_responses=2, cross_responses=True)
        return Drawn(len(rows.span), sum(map(len, found)), points, sums)

    def merge(self, earlier: Drawn, later: Drawn) -> Drawn:
        points = earlier.points
        for at, more in later.points.items():
            if "row" in more:
                more["row"] += earlier.n_read
            points[at] = self._joined(at, points[at], more) if at in points else more
        sums = earlier.sums and later.sums and earlier.sums + later.sums
        return Drawn(earlier.n_read + later.n_read, earlier.n_used + later.n_used, points, sums)

    def _run(self, subject: Subject) -> Drawn:
        design = _design_to_read(subject, self._influence)
        drawn, _ = run(subject.source, design, self, Settings(subject.threads))
        if not drawn.n_used:
            raise GramfitError(
                "the data have no usable rows to draw; an iterator is read only once"
            )
        return drawn._replace(points=dict(sorted(drawn.points.items())))

    def _measure(self, rows: Rows, at: int, positions: Positions) -> Points:
        own = rows if len(positions) == rows.n_rows else rows.take(positions).evaluated()
        return own.apply(lambda _: self._measured(own, at)) | {"row": _rows_at(rows, positions)}

    def _measured(self, rows: Rows, at: int) -> Points:
        points = {f"x{i}": rows.columns[name] for i, name in enumerate(self._variables)}
        points["y"] = columns_in(rows.y)[self._response]
        points["weight"] = np.ones(rows.n_rows) if rows.weights is None else rows.weights
        points = {name: values.astype(np.float64) for name, values in points.items()}
        weight = points["weight"]
        if (bad := np.isinf(points["y"]) | np.isinf(weight) | (weight < 0)).any():
            raise rows.fault(int(bad.argmax()))
        points["fitted"] = self._records[at].solution.predict(rows.x)[:, self._response]
        if not self._influence:
            return points
        with np.errstate(all="ignore"):
            residuals = Residuals(self._maps[at], rows)
            points["leverage"] = leverage = leverage_of(residuals.whitened())
            influence = influence_of(self._records[at], residuals.scaled, leverage)
            measures = residuals.scaled * self._maps[at].units, *influence
        named = zip(("residual", "standardised", "cook"), measures, strict=True)
        return points | {name: values[:, self._response] for name, values in named}


class Sample(_SeriesPass):
    """The rows that drew the lowest random numbers, for each series; all of them, if few."""

    def __init__(self, subject: Subject, influence: bool = False) -> None:
        super().__init__(subject, influence, scores=not influence and not subject.key_names)
        self._size = max(SAMPLE_SIZE // len(subject.series), MIN_SERIES_SAMPLE)
        # No row that draws above its series' bar can be kept. The bars only fall, so the result
        # is the same whenever a thread happens to read them.
        self._bars = [1.0] * len(subject.series)
        # In `points`, "random" is False for a row kept only for its influence.
        _, n_rows, self.points, sums = self._run(subject)
        self.r2 = np.nan if sums is None else _r2(sums, subject.design.intercept)
        self.n_shown = sum(len(points["y"]) for points in self.points.values())
        n_random = sum(points["random"].sum() for points in self.points.values())
        self.caption = counted(n_rows, "row")
        if self.n_shown < n_rows:
            each = f", up to {self._size:,} of each colour" * (len(self.points) > 1)
            self.caption = f"a random {n_random:,} of {self.caption}{each}"
            self.caption += ", and the most influential" * influence

    def _of_series(self, rows: Rows, at: int, positions: Positions) -> Points:
        # Seeded by the block's contents, since a thread does not know the block's place.
        seed = zlib.crc32(b"".join(values[:64].tobytes() for values in rows.dense + rows.y))
        draws = np.random.default_rng([seed, at, rows.n_rows]).random(len(positions))
        keep = slice(None) if self._influence else _lowest(draws, self._size, self._bars[at])
        return self._thinned(self._measure(rows, at, positions[keep]) | {"draw": draws[keep]})

    def _joined(self, at: int, earlier: Points, later: Points) -> Points:
        points = self._thinned({name: np.append(earlier[name], later[name]) for name in earlier})
        if len(points["draw"]) >= self._size:
            self._bars[at] = min(self._bars[at], points["draw"][points["random"]].max())
        return points

    def _thinned(self, points: Points) -> Points:
        points["random"] = keep = _lowest(points["draw"], self._size)
        if self._influence:
            # Without a Cook's distance, as in a ridge fit, a row's residual stands in.
            influence = np.where(np.isnan(points["cook"]), abs(points["residual"]), points["cook"])
            keep = keep | _lowest(-influence, N_INFLUENTIAL)
        return {name: values[keep] for name, values in points.items()}


class Means(_SeriesPass):
    """For each series, the mean of y at each x, or in bins where x has too many values.

    A table has four rows: the mean x, the mean y, the total weight and the number of rows.
    """

    def __init__(self, subject: Subject, x: str, max_values: int, n_bins: int) -> None:
        super().__init__(subject, influence=False)
        self._x = x
        _, self.n_rows, found, _ = self._run(subject)
        tables = {at: pooled(points["table"], FINE_BINS) for at, points in found.items()}
        self.binned = any(table.shape[1] > max_values for table in tables.values())
        self.tables = {at: pooled(t, n_bins) if self.binned else t for at, t in tables.items()}

    def _of_series(self, rows: Rows, at: int, positions: Positions) -> Points:
        points = self._measure(rows, at, positions)
        table = np.stack([points[self._x], points["y"], points["weight"], np.ones(len(positions))])
        return {"table": pooled(table, FINE_BINS)}

    def _joined(self, at: int, earlier: Points, later: Points) -> Points:
        table = np.hstack([earlier["table"], later["table"]])
        return {"table": pooled(table, 8 * FINE_BINS) if table.shape[1] > 32 * FINE_BINS else table}


def pooled(table: Floats, n_bins: int) -> Floats:
    """Merge entries of equal x or, if too many would be left, into bins of about equal count."""
    x, y, weight, count = table[:, np.argsort(table[0])]
    starts = np.flatnonzero(np.append(True, x[1:] != x[:-1]))
    if len(starts) > n_bins:
        bins = (np.cumsum(count) - count)[starts] * n_bins // count.sum()
        starts = starts[np.append(True, bins[1:] != bins[:-1])]
    totals = np.add.reduceat(weight, starts)
    # Measured from the first of its bin, the mean of equal values is exact.
    offsets = x - np.repeat(x[starts], np.diff(starts, append=len(x)))
    mean_x = x[starts] + np.add.reduceat(weight * offsets, starts) / totals
    mean_y = np.add.reduceat(weight * y, starts) / totals
    return np.stack([mean_x, mean_y, totals, np.add.reduceat(count, starts)])


def _design_to_read(subject: Subject, needs_weights: bool) -> Design:
    """With a group for each series. Other data than the fit's need not have all of its columns."""
    source, given, names = subject.source, subject.given, subject.key_names
    design = subject.series[0].model.record.design_of_rows
    has_y = all(name in subject.columns for name in design.response_variables)
    if not (has_y or source.named or given["y"] is not None):
        raise GramfitError("the data are an array without the response, so pass it: plot(X, y)")
    by = column_names(source, "by", names if given.get("by") is None else given["by"])
    if len(by) != len(names):
        raise GramfitError(f"by must give {counted(len(names), 'column')}")
    groups = KeyIndex([[key[name] for _, key in subject.series] for name in names]) if by else None
    weights = design.weights
    if given["weights"] is not None:
        weights = column_names(source, "weights", given["weights"])[0]
    elif weights is not None and not needs_weights and weights not in subject.columns:
        weights = None
    design = replace(design, by=by, groups=groups, weights=weights)
    try:
        return Reader(design, source, Needs()).design
    except GramfitError:
        return replace(design, where=None, required=(), cluster=None)


def _r2(sums: Sums, intercept: bool) -> float:
    """From the sums of a response and its residuals, which in other rows need not average 0."""
    spread, mean = np.nan_to_num(sums.std) * np.sqrt(1 - 1 / sums.n), sums.mean * [not intercept, 1]
    total, unexplained = np.hypot(spread, mean)
    return float(1 - (unexplained / total) ** 2) if total else np.nan


def _rows_at(rows: Rows, positions: Positions) -> Positions:
    """Their places among the rows that were read."""
    return (
        positions if isinstance(rows.positions, range) else rows.positions[positions] - rows.span[0]
    )


def _lowest(values: Floats, count: int, bar: float = np.inf) -> NDArray[np.bool_]:
    """Marks the `count` lowest values up to `bar`; of equal values, the first."""
    marks = values <= bar
    if np.count_nonzero(marks) > count:
        last = np.partition(values, count - 1)[count - 1]
        marks = values < last
        marks[np.flatnonzero(values == last)[: count - np.count_nonzero(marks)]] = True
    return marks
