"""Residuals, leverage and influence of each row, and tests of the residuals as a whole."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import chdtrc

from gramfit.design import Reader, open_with
from gramfit.errors import GramfitError
from gramfit.estimators.solution import solve
from gramfit.inference.residuals import OtherRows, Residuals, SecondPass, influence_of, leverage_of
from gramfit.inference.results import Result, of_response, shaped
from gramfit.inference.screening import lost_columns, screened_by
from gramfit.sums.dense import Sums, accumulate
from gramfit.support.parallel import thread_count
from gramfit.support.tables import Table, number, p_value

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.models.model import Model
    from gramfit.support.array_types import Floats


ROWS_SHOWN = 10
PER_RESPONSE = ("fitted", "residuals", "standardized", "studentized", "cooks_distance")


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Result):
    """Entry i of each array belongs to row i of the data, and is NaN if that row was not used."""

    responses: list[str]
    used: NDArray[np.bool_]
    fitted: Floats
    # Observed minus fitted, without weights.
    residuals: Floats
    leverage: Floats
    # Residuals over their own standard errors, with sigma from all rows and from all the others.
    standardized: Floats
    studentized: Floats
    cooks_distance: Floats
    durbin_watson: Any
    breusch_pagan: Any
    breusch_pagan_df: int
    breusch_pagan_pvalue: Any

    def _parts(self) -> list[str | list[str] | Table]:
        parts: list[str | list[str] | Table] = []
        for at, name in enumerate(self.responses):
            fitted, residuals, _, studentized, cooks = (
                of_response(getattr(self, figure), self.responses, at, 1) for figure in PER_RESPONSE
            )
            tests = (self.durbin_watson, self.breusch_pagan, self.breusch_pagan_pvalue)
            watson, pagan, p = (of_response(figure, self.responses, at) for figure in tests)
            # A row with a leverage of 1 has no distance, yet alone decides part of the fit.
            influence = np.where(self.leverage == 1, np.inf, np.nan_to_num(cooks))[self.used]
            shown = np.argpartition(-influence, min(ROWS_SHOWN, len(influence)) - 1)[:ROWS_SHOWN]
            shown = np.flatnonzero(self.used)[shown[np.lexsort([shown, -influence[shown]])]]
            columns = (fitted, residuals, self.leverage, studentized, cooks)
            parts += [
                [
                    f"Diagnostics for {name}, from {len(influence):,} of {len(self.used):,} rows",
                    f"Durbin-Watson: {number(watson)}",
                    f"Breusch-Pagan: {number(pagan)} on {self.breusch_pagan_df:,} df, "
                    f"p: {p_value(p)}",
                ],
                "The most influential rows, counted from 0:",
                Table(
                    ["Row", "Fitted", "Residual", "Leverage", "Studentized", "Cook's distance"],
                    [[row, *(column[row] for column in columns)] for row in shown],
                    n_labels=0,
                ),
            ]
        return parts


def diagnose(model: Model, data: Any, y: Any, weights: Any, cluster: Any) -> Diagnosis:
    design, solution = model._design, model._solution
    second = SecondPass(model, _reader(model, data, y, weights, cluster))
    try:
        total = second.total(
            lambda residuals: _Rows(model, residuals),
            thread_count(),
            second.reader.request.min_rows // 2,
        )
    except OtherRows as difference:
        raise GramfitError(
            f"diagnose needs the rows that the model was fitted to, and these are others: "
            f"{difference}; for new rows, use predict"
        ) from None
    figures = {
        name: np.concatenate([part[name] for part in total.parts]) for name in total.parts[0]
    }
    used, leverage = figures.pop("used"), figures.pop("leverage")

    # The residuals of a perfect fit are only rounding.
    squares = np.where(solution.squares[0] > 0, solution.squares[0], np.nan)
    spread = solve(total.spread, len(design.responses), True, 0.0, design.dtypes)
    df = spread.rank - 1
    pagan = model.n * spread.r2 * (squares / squares) * (1 if df and not model.ridge else np.nan)
    return Diagnosis(
        responses=model.responses,
        used=used,
        leverage=leverage,
        breusch_pagan_df=df,
        **shaped(
            model,
            **figures,
            durbin_watson=total.steps / squares,
            breusch_pagan=pagan,
            breusch_pagan_pvalue=chdtrc(df, pagan),
        ),
    )


def _reader(model: Model, data: Any, y: Any, weights: Any, cluster: Any) -> Reader:
    design = model._design
    if weights is not None and design.weights is None:
        raise GramfitError("the model was fitted without weights")
    given = {"y": y, "weights": weights, "cluster": cluster}
    source = open_with(data, given)
    own = {"y": model.responses, "weights": [design.weights], "cluster": [model.cluster]}
    for role, value in given.items():
        is_name = value is not None and role not in source.extra_fields
        if is_name and np.ravel(value).tolist() != own[role]:
            raise GramfitError(f"{role} must be an array here; the model knows its columns' names")
    try:
        reader = Reader(design, source)
        for name, role in lost_columns(model, reader).items():
            reader.source = screened_by(reader.source, role, name)
        return reader
    except GramfitError as error:
        raise GramfitError(
            f"{error}; arrays that were passed to fit are needed again, as in diagnose(X, y), "
            "with any weights= and cluster="
        ) from None


class _Rows:
    """The figures of consecutive rows, and their sums for the two tests."""

    def __init__(self, model: Model, residuals: Residuals) -> None:
        solution, scaled, used = model._solution, residuals.scaled, residuals.used
        leverage = leverage_of(residuals.whitened())
        fitted, raw = solution.predict(residuals.x), residuals.raw
        sequence, squares = scaled, np.square(scaled)
        if used is not None:
            sequence = scaled[used]
            for values in (leverage, fitted, raw, squares):
                values[~used] = np.nan

        standardized, cooks_distance = influence_of(model, scaled, leverage)
        df = model._df
        rest = np.maximum(df - np.square(standardized), 0) / (df - 1 if df > 1 else np.nan)
        self.parts = [
            {
                "used": np.ones(len(raw), bool) if used is None else used,
                "leverage": leverage,
                "fitted": fitted,
                "residuals": raw,
                "standardized": standardized,
                "studentized": standardized / np.sqrt(rest),
                "cooks_distance": cooks_distance,
            }
        ]
        # Breusch-Pagan regresses the squares on the regressors.
        self.spread: Sums = accumulate([*residuals.x, squares], n_responses=squares.shape[1])
        # Durbin-Watson sums the squared steps from one residual to the next.
        steps = np.diff(sequence, axis=0)
        self.steps = np.einsum("ij,ij->j", steps, steps)
        self.first, self.last = sequence[:1].copy(), sequence[-1:].copy()

    def merge(self, later: _Rows) -> None:
        self.parts += later.parts
        self.spread.merge(later.spread)
        self.steps += later.steps + np.square(later.first - self.last).sum(axis=0)
        self.first = self.first if len(self.first) else later.first
        self.last = later.last if len(later.last) else self.last
