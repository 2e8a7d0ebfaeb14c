"""One streamed pass over the rows, keeping only what a picture can show."""

import zlib
from abc import abstractmethod
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramfit.design.choosing import column_names
from gramfit.design.names import counted
from gramfit.design.terms import Design
from gramfit.errors import GramfitError
from gramfit.inference.residuals import ResidualMap, Residuals, influence_of, leverage_of
from gramfit.passes.reader import Needs, Reader
from gramfit.passes.rows import Rows
from gramfit.passes.run import Reduction, Settings, run
from gramfit.report.plots.subject import Subject
from gramfit.sources.keys import KeyIndex
from gramfit.sources.protocol import columns_in
from gramfit.sums.dense import Sums, accumulate
from gramfit.support.array_types import Floats

Positions = NDArray[np.intp]
# Equally long columns, by name. Of rows: "row", "y", "fitted", "weight", and "x0" and "x1" for the
# first two variables; with influence also "residual", "leverage", "standardised" and "cook".
# Of bins: the means "x" and "y", the total "weight", and the "count" of rows.
Points = dict[str, NDArray[Any]]

SAMPLE_SIZE = 5000
MIN_SERIES_SAMPLE = 1000
# A random sample would miss the few rows that a diagnostic plot is there to find.
N_INFLUENTIAL = 20
# The means are taken at each value of x if it has no more than this many, and otherwise in bins.
MAX_VALUES, N_BINS = 60, 25
# Means are kept this finely during the pass, so that they can be pooled well after it.
FINE_BINS = 1024


class Drawn(NamedTuple):
    n_read: int
    n_used: int
    # By position in `subject.series`.
    points: dict[int, Points]
    # Of the response and the residual in every row, for R².
    sums: Sums | None


class _SeriesPass(Reduction[Drawn]):
    """Finds each series' rows in a block, and measures them against its model."""

    def __init__(self, subject: Subject, influence: bool, wants_r2: bool = False) -> None:
        self._influence, self._response, self._wants_r2 = influence, subject.response, wants_r2
        self._variables = subject.variables[:2]
        self._records = [model.record for model, _ in subject.series]
        self._maps = list(map(ResidualMap, self._records))

    @abstractmethod
    def _of_series(self, rows: Rows, at: int, positions: Positions) -> Points: ...

    @abstractmethod
    def _condensed(self, at: int, points: Points) -> Points:
        """What to keep, once a series' points have been joined with those of later rows."""

    def of_rows(self, rows: Rows) -> Drawn:
        used, positions = rows.used, range(len(self._records))
        members = (used & (rows.group_positions == at) for at in positions)
        found = list(map(np.flatnonzero, members if rows.reader.design.by else [used]))
        if rows.design.absorbed:  # singletons and new levels have no fitted value
            found = [
                own[each.demeaned(rows).used[own]]
                for own, each in zip(found, self._maps, strict=True)
            ]
        points = {at: self._of_series(rows, at, own) for at, own in enumerate(found) if len(own)}
        sums = None
        if self._wants_r2:
            residuals = self._maps[0].raw(self._maps[0].demeaned(rows))[:, self._response]
            pair = columns_in(rows.y)[self._response], residuals
            sums = accumulate(list(pair), rows.weights, n_responses=2, cross_responses=True)
        return Drawn(len(rows.span), sum(map(len, found)), points, sums)

    def merge(self, earlier: Drawn, later: Drawn) -> Drawn:
        points = earlier.points
        for at, more in later.points.items():
            if "row" in more:
                more["row"] += earlier.n_read
            if at in points:
                more = self._condensed(at, {n: np.append(points[at][n], more[n]) for n in more})
            points[at] = more
        sums = earlier.sums and later.sums and earlier.sums + later.sums
        return Drawn(earlier.n_read + later.n_read, earlier.n_used + later.n_used, points, sums)

    def _run(self, subject: Subject) -> Drawn:
        design = _design_to_read(subject, self._influence)
        drawn, _ = run(subject.source, design, self, Settings(subject.threads))
        if not drawn.n_used:
            cause = "an iterator is read only once"
            if design.where is not None:
                cause = f"they must meet the fit's condition {design.where!r}, and {cause}"
            raise GramfitError(f"the data have no usable rows to draw; {cause}")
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
        demeaned = self._maps[at].demeaned(rows)
        points["fitted"] = self._records[at].solution.predict(demeaned.x)[:, self._response]
        if rows.design.absorbed:
            points["fitted"] += points["y"] - columns_in(demeaned.y)[self._response]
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
        super().__init__(subject, influence, wants_r2=not influence and not subject.key_names)
        self._size = max(SAMPLE_SIZE // len(subject.series), MIN_SERIES_SAMPLE)
        # Once a series' sample is full, its highest draw: a row that draws more need not be
        # measured. Cutoffs only fall, so the result is the same whenever a thread reads them.
        self._cutoffs = [1.0] * len(subject.series)
        # In `points`, "random" is False for a row kept only for its influence.
        _, n_rows, self.points, sums = self._run(subject)
        self.r2 = np.nan if sums is None else _r2(sums, subject.design.has_constant)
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
        keep = slice(None) if self._influence else _lowest(draws, self._size, self._cutoffs[at])
        return self._thinned(self._measure(rows, at, positions[keep]) | {"draw": draws[keep]})

    def _condensed(self, at: int, points: Points) -> Points:
        points = self._thinned(points)
        if len(points["draw"]) >= self._size:
            self._cutoffs[at] = min(self._cutoffs[at], points["draw"][points["random"]].max())
        return points

    def _thinned(self, points: Points) -> Points:
        points["random"] = keep = _lowest(points["draw"], self._size)
        if self._influence:
            # Without a Cook's distance, as in a penalised fit, a row's residual stands in.
            influence = np.where(np.isnan(points["cook"]), abs(points["residual"]), points["cook"])
            keep = keep | _lowest(-influence, N_INFLUENTIAL)
        return {name: values[keep] for name, values in points.items()}


class Means(_SeriesPass):
    """For each series, the mean of y at each x, or in bins where x has too many values."""

    def __init__(self, subject: Subject, x: str) -> None:
        super().__init__(subject, influence=False)
        self._x = x
        drawn = self._run(subject)
        fine = {at: pooled(FINE_BINS, **bins) for at, bins in drawn.points.items()}
        self.n_rows = drawn.n_used
        self.binned = any(len(bins["x"]) > MAX_VALUES for bins in fine.values())
        self.points = {at: pooled(N_BINS, **b) for at, b in fine.items()} if self.binned else fine

    def _of_series(self, rows: Rows, at: int, positions: Positions) -> Points:
        points, count = self._measure(rows, at, positions), np.ones(len(positions))
        return pooled(FINE_BINS, points[self._x], points["y"], points["weight"], count)

    def _condensed(self, at: int, points: Points) -> Points:
        return pooled(8 * FINE_BINS, **points) if len(points["x"]) > 32 * FINE_BINS else points


def pooled(n_bins: int, x: Floats, y: Floats, weight: Floats, count: Floats) -> Points:
    """Merge entries of equal x or, if too many would be left, into bins of about equal count."""
    order = np.argsort(x)
    x, y, weight, count = x[order], y[order], weight[order], count[order]
    starts = np.flatnonzero(np.append(True, x[1:] != x[:-1]))
    if len(starts) > n_bins:
        bins = (np.cumsum(count) - count)[starts] * n_bins // count.sum()
        starts = starts[np.append(True, bins[1:] != bins[:-1])]
    totals = np.add.reduceat(weight, starts)
    # Measured from the first of its bin, the mean of equal values is exact.
    offsets = x - np.repeat(x[starts], np.diff(starts, append=len(x)))
    mean_x = x[starts] + np.add.reduceat(weight * offsets, starts) / totals
    mean_y = np.add.reduceat(weight * y, starts) / totals
    return {"x": mean_x, "y": mean_y, "weight": totals, "count": np.add.reduceat(count, starts)}


def _design_to_read(subject: Subject, needs_weights: bool) -> Design:
    """With a group for each series. Other data than the fit's need not have all of its columns."""
    source, given, names = subject.source, subject.given, subject.key_names
    design = subject.fit.record.design_of_rows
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
    design = design._replace(by=by, groups=groups, weights=weights)
    # Rows are left out as in the fit, as far as these data have the columns that decided it.
    filtered = design._replace(required=(), clusters=())
    for choice in (design, design._replace(where=None), filtered):
        with suppress(GramfitError):
            return Reader(choice, source, Needs()).design
    return filtered._replace(where=None)


def _r2(sums: Sums, intercept: bool) -> float:
    """From the sums of a response and its residuals, which in other rows need not average 0."""
    deviations = np.nan_to_num(sums.std) * np.sqrt(1 - 1 / sums.n)  # with the divisor n
    total, unexplained = np.hypot(deviations, sums.mean * [not intercept, 1])
    return float(1 - (unexplained / total) ** 2) if total else np.nan


def _rows_at(rows: Rows, positions: Positions) -> Positions:
    """Their places among the rows that were read."""
    if isinstance(rows.positions, range):
        return positions
    return rows.positions[positions] - rows.span[0]


def _lowest(values: Floats, count: int, cutoff: float = np.inf) -> NDArray[np.bool_]:
    """Marks the `count` lowest values up to `cutoff`; of equal values, the first."""
    marks = values <= cutoff
    if np.count_nonzero(marks) > count:
        last = np.partition(values, count - 1)[count - 1]
        marks = values < last
        marks[np.flatnonzero(values == last)[: count - np.count_nonzero(marks)]] = True
    return marks
