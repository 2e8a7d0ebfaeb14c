"""A fit applied to each row of some data: fitted values, their intervals, and residuals."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit._core.selection import row_of
from gramfit.design.choosing import column_names
from gramfit.design.names import counted, listed
from gramfit.errors import BadRow, GramfitError, warn
from gramfit.inference.residuals import Lookup, ResidualMap
from gramfit.inference.statistics import critical_t
from gramfit.passes.reader import Needs, Reader
from gramfit.passes.run import Reduction, Settings, run
from gramfit.sources.arguments import as_keys, as_rows, holds_names, open_with
from gramfit.sources.protocol import PartitionedSource, Source
from gramfit.support.dtypes import REAL_KINDS
from gramfit.support.spelling import unused_name

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.inference.record import FitRecord
    from gramfit.passes.rows import Rows
    from gramfit.support.array_types import Floats

# Looking coefficients up adds them in float64, which loses up to this factor in accuracy.
MAX_LOOKUP_CONDITION = 1e6
# A level with less than this share of a fit's weight cannot be told from one with no rows.
MIN_LEVEL_SHARE = 1e-14


class Predicted(NamedTuple):
    # Of consecutive rows: (rows, responses), or (rows, 3, responses) with an interval.
    parts: list[Floats]
    n_undetermined: int

    @property
    def values(self) -> Floats:
        return self.parts[0] if len(self.parts) == 1 else np.concatenate(self.parts)


def short_way(record: FitRecord) -> Callable[[Any], Floats | None]:
    """Predicts from a plain array, or from one row in a dict. None leaves the data to `predict`."""
    design, solution = record.design, record.solution
    names, is_flat, has_dates = design.variables, design.flat, design.dates

    def predict_plainly(data: Any) -> Floats | None:
        rows = row_of(data, names) if type(data) is dict and not has_dates else as_rows(data, names)
        if type(rows) is not np.ndarray or not 0 < rows.ndim < 3:
            return None
        if not 0 < rows.size == len(rows) * len(names) or rows.dtype.kind not in REAL_KINDS:
            return None
        try:
            fit = solution.predict_array(rows)
        except BadRow:
            return None  # `predict` says where it is
        return fit[:, 0] if is_flat else fit

    is_plain = design.reads_columns_in_order and solution.rank == len(solution.coef)
    return predict_plainly if is_plain and not design.absorbed else lambda _: None


def predict(
    record: FitRecord,
    data: Any,
    interval: str | None = None,
    level: float = 0.95,
    weights: Any = None,
    by: Any = None,
    absorb: Any = None,
) -> Any:
    data = as_rows(data, record.design.variables)
    by = as_keys(by, data)
    source = _opened(
        data, {"by": by, "weights": None if isinstance(weights, Real) else weights}, absorb
    )
    return _applied(Predict(routed(record, source, by), source, interval, level, weights), source)


def residuals(record: FitRecord, data: Any, y: Any, by: Any = None, absorb: Any = None) -> Any:
    by = as_keys(by, data)
    source = _opened(data, {"y": y, "by": by}, absorb)
    if y is not None and "y" not in source.extra_fields:
        raise GramfitError("y must be an array here; the model knows its columns' names")
    return _applied(Subtract(routed(record, source, by)), source)


def _opened(data: Any, given: dict[str, Any], absorb: Any) -> Source:
    if absorb is not None and holds_names(absorb, data):
        raise GramfitError("absorb must hold values here; the model knows its columns' names")
    is_list = isinstance(absorb, list | tuple)
    return open_with(data, given | {"absorb": as_keys(absorb, None) if is_list else absorb})


def routed(record: FitRecord, source: Source, by: Any) -> FitRecord:
    """The fits by group, with the names that their keys have in this source."""
    design = record.design
    if not design.by:
        return record
    try:
        names = column_names(source, "by", design.by if by is None else by)
    except GramfitError as error:
        raise GramfitError(f"each row needs its group's key; pass by= ({error})") from None
    if len(names) != len(design.by):
        raise GramfitError(f"by must give {counted(len(design.by), 'column')}")
    return record if names == design.by else record._replace(design=design._replace(by=names))


class EachRow(Reduction[Predicted]):
    """Some values for each row, or NaN where the rows that were fitted do not determine them."""

    record: FitRecord
    # Of one row's values, before the axis for responses.
    labels: tuple[str, ...]

    @abstractmethod
    def values_of(self, rows: Rows) -> Floats: ...

    @property
    def names(self) -> list[str]:
        """Of one row's values, side by side."""
        responses = self.record.design.responses
        prefixes = [f"{factor.name}_" for factor in responses] if len(responses) > 1 else [""]
        return [prefix + label for label in self.labels for prefix in prefixes]

    def of_rows(self, rows: Rows) -> Predicted:
        record, solution, determined = self.record, self.record.solution, None
        if record.effects:
            complete = rows.used & (np.min(rows.keys, axis=0) >= 0)
            x, y, _, determined = record.effects.demean(rows)
            rows = rows.replaced([x], [y])
        values = self.values_of(rows)
        if record.design.by or solution.rank < len(solution.coef):
            by_columns = solution.determines(rows.x, *(rows.routing or [record.design.dtypes]))
            determined = by_columns if determined is None else determined & by_columns
        if record.penalty and record.design.levels and not record.effects:
            is_fitted = _has_fitted_levels(record, rows)
            determined = is_fitted if determined is None else determined & is_fitted
        if determined is None:
            return Predicted([values], 0)
        first = values[:, 0, 0] if values.ndim == 3 else values[:, 0]
        count = np.count_nonzero(~determined & (complete if record.effects else ~np.isnan(first)))
        values[~determined] = np.nan
        return Predicted([values], int(count))

    def warn_of(self, n_undetermined: int | None) -> None:
        """None stands for a count that is not known."""
        if n_undetermined != 0:
            record, rows = self.record, counted(n_undetermined, "row") if n_undetermined else "rows"
            aliased = record.design.names_of(np.isnan(record.solution.coef[..., 0]))
            causes = [
                f"no rows like them were fitted, which left {listed(aliased)} without a coefficient"
            ] * bool(aliased)
            if record.penalty and not (aliased or record.effects):
                causes.append("a level has no rows in the group that was fitted")
            if record.effects:
                causes.append(
                    "an absorbed level is new or was a singleton, or no rows connect their levels"
                )
            warn(
                f"the fit does not determine the value of {rows} here, so NaN is given: "
                + "; or ".join(causes)
            )


def _has_fitted_levels(record: FitRecord, rows: Rows) -> NDArray[np.bool_]:
    """A penalty aliases nothing, so the indicators' means must show the levels that a fit had."""
    design, is_fitted = record.design, np.ones(rows.n_rows, bool)
    fits = rows.routing[0] if design.by else 0
    means = record.sums.stack.means_of(fits) if design.by else record.sums.mean[None]
    for term, columns in design.cell_columns.items():
        if len(term) == 1:
            # The reference, whose column is -1, has what the others leave.
            rest = 1 - means[:, columns[columns >= 0]].sum(axis=1)
            own = columns[rows.codes[term.categories[0]]]
            shares = np.where(own < 0, rest, means[np.arange(len(means)), own])
            is_fitted &= shares > MIN_LEVEL_SHARE
    return is_fitted


def _maps_sparse(record: FitRecord) -> bool:
    """One fit maps sparse rows as they are. Groups and absorbed effects need them expanded."""
    return not (record.design.by or record.design.absorbed)


class Subtract(EachRow):
    labels = ("residual",)

    def __init__(self, record: FitRecord) -> None:
        self.record, self._map = record, ResidualMap(record)
        self.needs = Needs(weights=False, every_row=True, takes_sparse=_maps_sparse(record))

    def values_of(self, rows: Rows) -> Floats:
        return self._map.raw(rows)


class Predict(EachRow):
    def __init__(
        self, record: FitRecord, source: Source, interval: str | None, level: float, weights: Any
    ) -> None:
        if interval not in (None, "confidence", "prediction"):
            raise GramfitError(f'interval must be "confidence" or "prediction", not {interval!r}')
        if interval and not record.covariance.exists:
            raise GramfitError(
                "a penalised fit has no intervals; fit without ridge, lasso or positive"
            )
        if interval and record.effects:
            record.require_least_squares("an interval")
        if weights is not None and interval != "prediction":
            raise GramfitError('weights apply only to interval="prediction"')
        design, solution = record.design, record.solution
        self._weight, name = 1.0, None
        if isinstance(weights, Real):
            self._weight = float(weights)
            if not 0 < self._weight < np.inf:
                raise GramfitError(f"one weight for all rows must be above zero, not {weights}")
        elif interval == "prediction":
            name = _weight_column(record, source, weights)
        if name not in (None, design.weights):
            record = record._replace(design=design._replace(weights=name))
        self.record, self._interval, self._lookup = record, interval, None
        self.labels = ("prediction", "lower", "upper") if interval else ("prediction",)
        self._critical_t = critical_t(record, level) if interval else np.nan
        is_plain = not (interval or design.by or design.absorbed) and solution.rank == len(
            solution.coef
        )
        if design.categories and is_plain and solution.condition <= MAX_LOOKUP_CONDITION:
            self._lookup = Lookup(record)
        self.needs = Needs(False, name is not None, every_row=True, expands=not self._lookup)
        if not interval:
            self.needs = self.needs._replace(takes_sparse=_maps_sparse(record))

    def values_of(self, rows: Rows) -> Floats:
        if self._lookup:
            return self._lookup.predict(rows)
        solution = self.record.solution
        fit = solution.predict(rows.x, *rows.routing)
        if self.record.effects:  # the responses were taken as zeros, less their effects
            return fit - rows.y[0]
        if not self._interval:
            return fit
        error = self.record.covariance.errors(solution, solution.whiten(rows.x))
        if self._interval == "prediction":
            weights = np.atleast_1d(self._weight if rows.weights is None else rows.weights)
            if (bad := (weights < 0) | np.isinf(weights)).any():
                raise rows.fault(int(bad.argmax()))
            with np.errstate(divide="ignore", invalid="ignore"):
                error = np.hypot(error, solution.sigma / np.sqrt(weights, dtype=float)[:, None])
        margin = self._critical_t * error
        return np.stack([fit, fit - margin, fit + margin], axis=1)


def _applied(each_row: EachRow, source: Source) -> Any:
    design = each_row.record.design
    if isinstance(source, PartitionedSource):
        request = Reader(design, source, each_row.needs).request
        shape = [len(each_row.labels)] * (len(each_row.labels) > 1)
        shape += [len(design.responses)] * (not design.flat)
        return source.map_rows(partial(_applied, each_row), request, tuple(shape), each_row.names)
    predicted, _ = run(source, design, each_row, Settings())
    each_row.warn_of(predicted.n_undetermined)
    return predicted.values[..., 0] if design.flat else predicted.values


def _weight_column(record: FitRecord, source: Source, weights: Any) -> str | None:
    """The name under which a prediction interval reads its weights."""
    try:
        names = column_names(
            source, "weights", record.design.weights if weights is None else weights
        )
    except GramfitError as error:
        if weights is not None:
            raise
        raise GramfitError(
            "the model is weighted, so a prediction interval needs the weight of each new row; "
            f"pass weights= ({error})"
        ) from None
    if len(names) > 1:
        raise GramfitError("weights must be one column")
    if "weights" in source.extra_fields:
        return unused_name("weights", record.design.variables)
    return names[0] if names else None
