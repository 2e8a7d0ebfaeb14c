"""Residuals, leverage and influence of each row, and tests of the residuals as a whole."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramfit.errors import GramfitError
from gramfit.estimators.solution import solve
from gramfit.inference.covariance import per_fit
from gramfit.inference.residuals import OtherRows, Residuals, SecondPass, influence_of, leverage_of
from gramfit.inference.statistics import Statistics
from gramfit.inference.tables import ResultByResponse
from gramfit.passes.reader import Reader
from gramfit.passes.run import BlockPlan, Settings
from gramfit.sources.arguments import open_with
from gramfit.sources.protocol import Source
from gramfit.sums.dense import Sums, accumulate
from gramfit.support.array_types import Floats
from gramfit.support.tables import Part, TextTable, number, p_value

ROWS_SHOWN = 10
PER_RESPONSE = ("fitted", "residuals", "standardized", "studentized", "cooks_distance")


class Diagnosis(ResultByResponse):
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

    def _parts_of(self, response: str) -> list[Part]:
        # A row with a leverage of 1 has no distance, yet alone decides part of the fit.
        distances = np.where(self.leverage == 1, np.inf, np.nan_to_num(self.cooks_distance))
        used = np.flatnonzero(self.used)
        shown = used[np.argpartition(-distances[used], min(ROWS_SHOWN, len(used)) - 1)[:ROWS_SHOWN]]
        shown = shown[np.lexsort([shown, -distances[shown]])]
        header = ["Row", "Fitted", "Residual", "Leverage", "Studentized", "Cook's distance"]
        columns = self.fitted, self.residuals, self.leverage, self.studentized, self.cooks_distance
        rows = [[row, *(column[row] for column in columns)] for row in shown]
        heading = [
            f"Diagnostics for {response}, from {len(used):,} of {len(self.used):,} rows",
            f"Durbin-Watson: {number(self.durbin_watson)}",
            f"Breusch-Pagan: {number(self.breusch_pagan)} on {self.breusch_pagan_df:,} df, "
            f"p: {p_value(self.breusch_pagan_pvalue)}",
        ]
        table = TextTable(header, rows, n_labels=0)
        return [heading, "The most influential rows, counted from 0:", table]


def diagnose(model: Statistics, data: Any, y: Any, weights: Any, cluster: Any) -> Diagnosis:
    from scipy.special import chdtrc

    model.record.require_factor("diagnose")
    design, solution = model.record.design, model.record.solution
    second = MeasureRows(model.record._replace(design=model.record.design_of_rows))
    source = _source(model, data, {"y": y, "weights": weights, "cluster": cluster})
    try:
        total = second.total(source, Settings())
    except OtherRows as difference:
        raise GramfitError(
            f"diagnose needs the rows that the model was fitted to, and these are others: "
            f"{difference}; for new rows, use predict"
        ) from None
    by_row = {name: np.concatenate([part[name] for part in total.parts]) for name in total.parts[0]}
    used, leverage = by_row.pop("used"), by_row.pop("leverage")

    # The residuals of a perfect fit are only rounding, so neither test applies.
    rss = np.where(solution.scaled_rss > 0, solution.scaled_rss, np.nan)
    excluded = None if model.ridge else ~solution.kept
    auxiliary = solve(total.squares, len(design.responses), dtypes=design.dtypes, excluded=excluded)
    df = auxiliary.rank - 1
    pagan = np.where((rss > 0) & (df > 0 and not model.ridge), model.n * auxiliary.r2, np.nan)
    tests = {
        "durbin_watson": total.steps / rss,
        "breusch_pagan": pagan,
        "breusch_pagan_pvalue": chdtrc(df, pagan),
    }
    return Diagnosis(
        model.record, by_row | tests, used=used, leverage=leverage, breusch_pagan_df=df
    )


def _source(model: Statistics, data: Any, given: dict[str, Any]) -> Source:
    design = model.record.design_of_rows
    if given["weights"] is not None and design.weights is None:
        raise GramfitError("the model was fitted without weights")
    source = open_with(data, given)
    own = {
        "y": model.responses,
        "weights": [design.weights],
        "cluster": list(model.record.design.clusters),
    }
    for role, value in given.items():
        is_name = value is not None and role not in source.extra_fields
        if is_name and np.ravel(value).tolist() != own[role]:
            raise GramfitError(f"{role} must be an array here; the model knows its columns' names")
    try:
        return Reader(design, source, MeasureRows.needs).source
    except GramfitError as error:
        raise GramfitError(
            f"{error}; arrays that were passed to fit are needed again, as in diagnose(X, y), "
            "with any weights= and cluster="
        ) from None


class Measures(NamedTuple):
    """Those of consecutive rows, and their sums for the two tests."""

    parts: list[dict[str, NDArray[Any]]]
    # Breusch-Pagan regresses the squared residuals on the regressors.
    squares: Sums
    # Durbin-Watson sums the squared steps from one residual to the next.
    steps: Floats
    # The first and the last residual, for the steps to neighbouring rows; empty without rows.
    first: Floats
    last: Floats


class MeasureRows(SecondPass):
    def plan(self, reader: Reader) -> BlockPlan:
        return BlockPlan(reader.request.min_rows // 2)

    def of_residuals(self, residuals: Residuals) -> Measures:
        rows, scaled, used = residuals.rows, residuals.scaled, residuals.used
        solution = self.record.solution
        leverage = leverage_of(residuals.whitened())
        fitted, raw = solution.predict(rows.x), residuals.raw
        sequence, squares = scaled, np.square(scaled)
        if used is not None:
            sequence = scaled[used]
            for values in (leverage, fitted, raw, squares):
                values[~used] = np.nan

        standardized, cooks_distance = influence_of(self.record, scaled, leverage)
        # Without a row, sigma² changes by the factor (df − standardized²) / (df − 1).
        df = solution.df_resid
        factor = np.maximum(df - np.square(standardized), 0) / per_fit(df - 1)
        measures = fitted, raw, standardized, standardized / np.sqrt(factor), cooks_distance
        part = dict(zip(PER_RESPONSE, map(rows.aligned, measures), strict=True))
        part["leverage"] = rows.aligned(leverage)
        part["used"] = rows.aligned(np.ones(len(raw), bool) if used is None else used, False)
        sums = accumulate([*rows.x, squares], n_responses=squares.shape[1])
        steps = np.diff(sequence, axis=0)
        ends = sequence[:1].copy(), sequence[-1:].copy()
        return Measures([part], sums, np.einsum("ij,ij->j", steps, steps), *ends)

    def merge_states(self, earlier: Measures, later: Measures) -> Measures:
        earlier.parts.extend(later.parts)
        earlier.squares.merge(later.squares)
        return earlier._replace(
            steps=earlier.steps + later.steps + np.square(later.first - earlier.last).sum(axis=0),
            first=earlier.first if len(earlier.first) else later.first,
            last=later.last if len(later.last) else earlier.last,
        )
