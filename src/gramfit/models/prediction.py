"""Fitted values and their intervals, for new rows."""

from __future__ import annotations

from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design import Reader, Rows, label_positions, open_with
from gramfit.design.names import unused_name
from gramfit.errors import GramfitError
from gramfit.sources.arguments import as_rows
from gramfit.sums.dense import BadValue
from gramfit.support.parallel import count_tasks, even_slices, spread, thread_count

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.models.model import Model
    from gramfit.sources.protocol import Block, Source
    from gramfit.support.array_types import Floats


# Looking coefficients up adds them in float64, which loses up to this factor in accuracy.
MAX_LOOKUP_CONDITION = 1e6


def predict(model: Model, data: Any, interval: str | None, level: float, weights: Any) -> Floats:
    design = model._design
    data = as_rows(data, design.variables)
    result = None
    if type(data) is np.ndarray and interval is weights is None:
        result = _predict_array(model, data)
    if result is None:
        source = open_with(data, {} if isinstance(weights, Real) else {"weights": weights})
        result = Predictor(model, source, interval, level, weights).predict_all()
    return result[..., 0] if design.flat else result


class Predictor:
    """A model bound to a source. Called on a block of `request`, it gives the block's predictions.

    They have the shape (rows, responses), or (rows, 3, responses) with an interval.
    """

    def __init__(
        self,
        model: Model,
        source: Source,
        interval: str | None = None,
        level: float = 0.95,
        weights: Any = None,
    ) -> None:
        if interval not in (None, "confidence", "prediction"):
            raise GramfitError(f'interval must be "confidence" or "prediction", not {interval!r}')
        if interval and model.ridge:
            raise GramfitError("a ridge fit has no intervals; fit without ridge to get them")
        if weights is not None and interval != "prediction":
            raise GramfitError('weights apply only to interval="prediction"')
        design, solution = model._design, model._solution
        self._weight, weight_name = 1.0, None
        if isinstance(weights, Real):
            self._weight = float(weights)
            if not 0 < self._weight < np.inf:
                raise GramfitError(f"one weight for all rows must be above zero, not {weights}")
        elif interval == "prediction":
            weight_name = _weight_column(model, source, weights)
        if weight_name != design.weights:
            design = replace(design, weights=weight_name)
        self._model, self._solution, self._interval = model, solution, interval
        self._critical_t = model._critical_t(level) if interval else np.nan
        self._reader = Reader(design, source, responses=False)
        self.request = self._reader.request
        self._shape = (3, len(design.responses)) if interval else (len(design.responses),)
        self._lookup = None
        if design.categories and not interval and solution.condition <= MAX_LOOKUP_CONDITION:
            self._lookup = Lookup(model)

    def __call__(self, block: Block) -> Floats:
        if self._lookup:
            return self._predict(Rows(self._reader, block))
        parts = self._reader.apply(self._predict, block)
        return parts[0] if len(parts) == 1 else self._joined(parts)

    def predict_all(self) -> Floats:
        source = self._reader.source
        parts = source.scan(self.request, self, thread_count())
        if source.n_rows is None:
            return self._joined(list(parts))
        result, start = np.empty((source.n_rows, *self._shape), order="F"), 0
        for part in parts:
            result[start : start + len(part)] = part
            start += len(part)
        return result

    def _joined(self, parts: list[Floats]) -> Floats:
        return np.concatenate([np.empty((0, *self._shape)), *parts])

    def _predict(self, rows: Rows) -> Floats:
        try:
            if self._lookup:
                return self._lookup.predict(rows)
            x = rows.x or [np.empty((rows.n_rows, 0))]
            fit = self._solution.predict(x)
            if not self._interval:
                return fit
            margin = self._critical_t * self._error(x, rows)
        except BadValue as bad:
            raise rows.fault(bad.row) from None
        return np.stack([fit, fit - margin, fit + margin], axis=1)

    def _error(self, x: list[NDArray[Any]], rows: Rows) -> Floats:
        """The standard error of each row's mean response, or of a new observation."""
        sigma = self._solution.sigma
        error = self._model._errors_of(self._solution.whiten(x))
        if self._interval == "confidence":
            return error
        if rows.weights is None:
            return np.hypot(error, sigma / np.sqrt(self._weight))
        weights = rows.weights.astype(np.float64)
        if (bad := (weights < 0) | np.isinf(weights)).any():
            raise rows.fault(int(bad.argmax()))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.hypot(error, sigma / np.sqrt(weights)[:, None])


class Lookup:
    """Predicts with one coefficient for each row and term, however many levels the term has."""

    def __init__(self, model: Model) -> None:
        design, solution = model._design, model._solution
        dense = [at for at, column in enumerate(design.columns) if not column.cell]
        self._dense_part = solution.partial_prediction(dense)
        slopes = np.vstack([solution.coef[design.intercept :], np.zeros(len(design.responses))])
        slopes[np.isnan(slopes)] = 0
        # A last entry of NaN on each axis answers the code of a missing level, -1.
        self._tables = {
            term: np.pad(slopes[cells], [(0, 1)] * cells.ndim + [(0, 0)], constant_values=np.nan)
            for term, cells in design.cell_columns.items()
        }

    def predict(self, rows: Rows) -> Floats:
        fit = self._dense_part(rows.dense or [np.empty((rows.n_rows, 0))])
        for term, table in self._tables.items():
            cells = rows.cells(term)
            part = table.take(cells[0], axis=0) if len(cells) == 1 else table[cells]
            if term.numeric:
                values = rows.product(term)
                if (infinite := np.isinf(values)).any():
                    raise rows.fault(int(infinite.argmax()))
                part *= values[:, None]
            fit += part
        return fit


def _predict_array(model: Model, x: NDArray[Any]) -> Floats | None:
    """Straight into one output. None leaves anything irregular to the general path to explain."""
    design, solution = model._design, model._solution
    if not (design.takes_plain_array and x.dtype.kind in "fiub" and 0 < x.ndim < 3):
        return None
    if not 0 < x.size == len(x) * len(design.terms):
        return None
    try:
        if (count := count_tasks(x.size)) == 1:
            return solution.predict([x])
        result = np.empty((len(x), len(design.responses)), order="F")
        tasks = even_slices(0, len(x), count)
        spread(lambda at: solution.predict([x[at]], result[at]), tasks, None)
    except BadValue:
        return None
    return result


def _weight_column(model: Model, source: Source, weights: Any) -> str | None:
    """The name under which a prediction interval reads its weights."""
    if weights is None and model.weights is None:
        return None
    try:
        positions = label_positions(
            source, "weights", model.weights if weights is None else weights
        )
    except GramfitError as error:
        if weights is not None:
            raise
        raise GramfitError(
            "the model is weighted, so a prediction interval needs the weight of each new row; "
            f"pass weights= ({error})"
        ) from None
    if len(positions) != 1:
        raise GramfitError("weights must be one column")
    if "weights" in source.extra_fields:
        return unused_name("weights", model._design.variables)
    return source.fields[positions[0]].name
