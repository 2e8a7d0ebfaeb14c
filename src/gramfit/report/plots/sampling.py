"""One streamed pass over the rows, keeping only what a picture can show."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design import Reader, Rows, label_positions
from gramfit.design.names import counted
from gramfit.design.rows import columns_in
from gramfit.design.terms import variables_of
from gramfit.errors import GramfitError, RowError
from gramfit.inference.residuals import Residuals, SecondPass, influence_of, leverage_of
from gramfit.inference.screening import lost_columns, screened_by
from gramfit.sources.levels import Levels
from gramfit.sources.protocol import Block
from gramfit.sums.dense import BadValue
from gramfit.support.parallel import thread_count

if TYPE_CHECKING:
    from numpy.typing import NDArray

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


class Sample:
    """The rows that drew the lowest random numbers, for each series; all of them, if few."""

    def __init__(self, subject: Subject, influence: bool = False) -> None:
        self._size = max(SAMPLE_SIZE // len(subject.series), MIN_SERIES_SAMPLE)
        self._scan, self._influence = _Scan(subject, influence), influence
        # No row that draws above its series' bar can be kept. The bars only fall, so the result
        # is the same whenever a thread happens to read them.
        self._bars = [1.0] * len(subject.series)
        found: dict[int, Points] = {}
        for at, points in self._scan.results(self._candidates):
            found[at] = self._thinned(_joined([found[at], points]) if at in found else points)
            if len(found[at]["draw"]) >= self._size:
                self._bars[at] = found[at]["draw"][found[at]["random"]].max()
        # By position in `subject.series`. "random" is False for a row kept only for its influence.
        self.points = dict(sorted(found.items()))
        self.n_shown = sum(len(points["y"]) for points in found.values())
        n_rows, n_random = self._scan.n_used, sum(p["random"].sum() for p in found.values())
        self.caption = counted(n_rows, "row")
        if self.n_shown < n_rows:
            each = f", up to {self._size:,} of each colour" * (len(found) > 1)
            self.caption = f"a random {n_random:,} of {self.caption}{each}"
            self.caption += ", and the most influential" * influence

    def _candidates(self, block: Block, at: int, positions: Positions) -> Points:
        # Seeded by the block's contents, since a thread does not know the block's place.
        seed = zlib.crc32(b"".join(values[:64].tobytes() for values in block.numbers))
        draws = np.random.default_rng([seed, at, block.n_rows]).random(len(positions))
        keep = slice(None) if self._influence else _lowest(draws, self._size, self._bars[at])
        return self._thinned(self._scan.measure(block, at, positions[keep]) | {"draw": draws[keep]})

    def _thinned(self, points: Points) -> Points:
        points["random"] = keep = _lowest(points["draw"], self._size)
        if self._influence:
            # Without a Cook's distance, as in a ridge fit, a row's residual stands in.
            influence = np.where(np.isnan(points["cook"]), abs(points["residual"]), points["cook"])
            keep = keep | _lowest(-influence, N_INFLUENTIAL)
        return {name: values[keep] for name, values in points.items()}


class Means:
    """For each series, the mean of y at each x, or in bins where x has too many values.

    A table has four rows: the mean x, the mean y, the total weight and the number of rows.
    """

    def __init__(self, subject: Subject, x: str, max_values: int, n_bins: int) -> None:
        scan = _Scan(subject, influence=False)

        def means(block: Block, at: int, positions: Positions) -> Points:
            points = scan.measure(block, at, positions)
            table = np.stack([points[x], points["y"], points["weight"], np.ones(len(positions))])
            return {"table": pooled(table, FINE_BINS)}

        found: dict[int, list[Floats]] = {}
        for at, part in scan.results(means):
            found.setdefault(at, []).append(part["table"])
            if len(found[at]) > 64:
                found[at] = [pooled(np.hstack(found[at]), 8 * FINE_BINS)]
        tables = {at: pooled(np.hstack(found[at]), FINE_BINS) for at in sorted(found)}
        self.n_rows = scan.n_used
        self.binned = any(table.shape[1] > max_values for table in tables.values())
        self.tables = {at: pooled(t, n_bins) if self.binned else t for at, t in tables.items()}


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


class _Scan:
    """Finds each series' rows in a block, and measures them against its model."""

    def __init__(self, subject: Subject, influence: bool) -> None:
        self._subject, self._influence, self.n_used = subject, influence, 0
        source = subject.source
        design = replace(subject.design, weights=_weights(subject, influence))
        has_y = all(name in subject.columns for name in variables_of(design.responses))
        if not (has_y or source.named or subject.given["y"] is not None):
            raise GramfitError("the data are an array without the response, so pass it: plot(X, y)")
        names, by = subject.key_names, subject.given.get("by")
        levels = [Levels(series.key[name] for series in subject.series) for name in names]
        fields = label_positions(source, "by", names if by is None else by)
        if len(fields) != len(names):
            raise GramfitError(f"by must give {counted(len(names), 'column')}")
        self._reader = Reader(design, source, labels=list(zip(fields, levels, strict=True)))
        for name, role in lost_columns(subject.series[0].model, self._reader).items():
            # Other data than the fit's need not have the column.
            if role in source.extra_fields or name in subject.columns:
                self._reader.source = screened_by(self._reader.source, role, name)
        self._second_passes = [SecondPass(model, self._reader) for model, _ in subject.series]
        self._codes = [
            [
                known.of_values([series.key[name]])[0]
                for name, known in zip(names, levels, strict=True)
            ]
            for series in subject.series
        ]

    def results(
        self, work: Callable[[Block, int, Positions], Points]
    ) -> Iterator[tuple[int, Points]]:
        """Apply `work` to the used rows of each series in each block."""

        def each_series(block: Block) -> tuple[int, list[tuple[int, int, Points]]]:
            rows = Rows(self._reader, block)
            used, results = rows.used, []
            for at, codes in enumerate(self._codes):
                belongs = [found == code for found, code in zip(rows.labels, codes, strict=True)]
                positions = np.flatnonzero(np.logical_and.reduce([used, *belongs]))
                if len(positions):
                    results.append((at, len(positions), work(block, at, positions)))
            return block.n_rows, results

        reader, first_row = self._reader, 0
        threads = thread_count(self._subject.threads)
        for n_rows, results in reader.source.scan(reader.request, each_series, threads):
            for at, n_used, points in results:
                self.n_used += n_used
                if "row" in points:
                    points["row"] = points["row"] + first_row
                yield at, points
            first_row += n_rows
        if not self.n_used:
            raise GramfitError(
                "the data have no usable rows to draw; an iterator is read only once"
            )

    def measure(self, block: Block, at: int, positions: Positions) -> Points:
        if len(positions) < block.n_rows:
            numbers, labels = (
                [a[positions] for a in part] for part in (block.numbers, block.labels)
            )
            block = Block(len(positions), numbers, labels)
        try:
            parts = self._reader.apply(lambda rows: self._measured(rows, at), block)
        except RowError as error:
            raise RowError(int(positions[error.row]), error.problem) from None
        return _joined(parts or [self._measured(Rows(self._reader, block), at)]) | {
            "row": positions
        }

    def _measured(self, rows: Rows, at: int) -> Points:
        subject, model = self._subject, self._subject.series[at].model
        solution, response = model._solution, subject.response
        x = rows.x or [np.empty((rows.n_rows, 0))]
        points = {f"x{i}": rows.column(name) for i, name in enumerate(subject.variables[:2])}
        points["y"] = columns_in(rows.y)[response]
        points["weight"] = np.ones(rows.n_rows) if rows.weights is None else rows.weights
        points = {name: values.astype(np.float64) for name, values in points.items()}
        weight = points["weight"]
        if (bad := np.isinf(points["y"]) | np.isinf(weight) | (weight < 0)).any():
            raise rows.fault(int(bad.argmax()))
        try:
            points["fitted"] = solution.predict(x)[:, response]
            return points | self._influence_of(rows, at) if self._influence else points
        except BadValue as bad_value:
            raise rows.fault(bad_value.row) from None

    def _influence_of(self, rows: Rows, at: int) -> Points:
        model, second_pass = self._subject.series[at].model, self._second_passes[at]
        with np.errstate(all="ignore"):
            residuals = Residuals(second_pass, rows)
            leverage = leverage_of(residuals.whitened())
            figures = (
                residuals.scaled * second_pass.units,
                *influence_of(model, residuals.scaled, leverage),
            )
        named = zip(("residual", "standardised", "cook"), figures, strict=True)
        return {name: values[:, self._subject.response] for name, values in named} | {
            "leverage": leverage
        }


def _weights(subject: Subject, needed: bool) -> str | None:
    """The column of weights. Points can be drawn without it, so the data need not have it."""
    source, name = subject.source, subject.design.weights
    if "weights" in source.extra_fields:
        return name or "(weights)"
    if (given := subject.given["weights"]) is not None:
        return source.fields[label_positions(source, "weights", given)[0]].name
    present = name is not None and name in subject.columns
    return name if present or needed else None


def _lowest(values: Floats, count: int, bar: float = np.inf) -> NDArray[np.bool_]:
    """Marks the `count` lowest values up to `bar`; of equal values, the first."""
    marks = values <= bar
    if np.count_nonzero(marks) > count:
        last = np.partition(values, count - 1)[count - 1]
        marks = values < last
        marks[np.flatnonzero(values == last)[: count - np.count_nonzero(marks)]] = True
    return marks


def _joined(parts: list[Points]) -> Points:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
