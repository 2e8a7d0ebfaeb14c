"""The summary of a model, and the table of correlations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design.names import Names, counted, listed
from gramfit.errors import GramfitError
from gramfit.support.tables import Report, Table, abridged, number, p_value, percent

if TYPE_CHECKING:
    from gramfit.many.grouped import GroupedFit
    from gramfit.models.model import Model
    from gramfit.models.moments import Moments


def summarise(model: Model, level: float, notes: bool) -> Report:
    limits = model.conf_int(level)
    parts: list[Any] = [_heading(model)]
    for at, response in enumerate(model.responses):
        if len(model.responses) > 1:
            parts.append(f"Response: {response}")
        parts += [_coefficients(model, at, limits, level), _goodness(model, at)]
    if notes:
        # The heading has already counted the rows dropped.
        parts.append([f"Note: {note}" for note in model.notes if not note.startswith("dropped ")])
    return Report(*parts)


def summarise_groups(fits: GroupedFit, max_rows: int) -> Report:
    title = f"Least-squares fits of {_subject(fits)}, by {', '.join(fits.by)}"
    heading = [title, f"Groups: {len(fits):,}", f"Rows: {_rows_used(fits)}"]
    heading.append("Standard errors: classical")
    if references := _references(fits):
        heading.append(f"Reference levels: {references}")
    table = fits.table()
    columns = list(table.values())
    keys, figures = columns[: len(fits.by)], columns[len(fits.by) :]

    def row_at(at: int) -> list[object]:
        return [*(str(key[at]) for key in keys), *(figure[at] for figure in figures)]

    return Report(heading, Table(list(table), abridged(len(fits), row_at, max_rows), len(keys)))


def correlations(moments: Moments) -> Report:
    names = moments.names
    figures = zip(names, moments.mean, moments.std, moments.corr, strict=True)
    rows = [[name, mean, std, *(_fixed(r) for r in corr)] for name, mean, std, corr in figures]
    heading = ["Means, standard deviations and correlations", f"Rows: {_rows_used(moments)}"]
    return Report(heading, Table(["", "Mean", "Std. dev.", *names], rows))


def of_response(model: Model, figure: Any, at: int) -> Any:
    """One response's part of a model's figure."""
    return figure if model._design.flat else figure[..., at][()]


def response_position(model: Model, response: str | None) -> int:
    """Which response is meant. It need not be named if there is only one."""
    if response is not None:
        return Names(model.responses, "response").find(response)
    if len(model.responses) > 1:
        raise GramfitError(f"choose one of {listed(model.responses)} with response=")
    return 0


def _heading(model: Model) -> list[str]:
    method = f"Ridge fit (penalty {number(model.ridge)})" if model.ridge else "Least-squares fit"
    facts = {
        "Rows": _rows_used(model),
        "Standard errors": _errors(model),
        "Reference levels": _references(model),
        "Aliased": listed(model.aliased, str),
    }
    title = f"{method} of {_subject(model)}"
    return [title, *(f"{label}: {fact}" for label, fact in facts.items() if fact)]


def _subject(fit: Model | GroupedFit) -> str:
    weighted = "" if fit.weights is None else f", weighted by {fit.weights}"
    return listed(fit.responses, str) + weighted


def _references(fit: Model | GroupedFit) -> str:
    return ", ".join(f"{name} = {level}" for name, level in fit._design.reference_levels.items())


def _errors(model: Model) -> str:
    if model.ridge:
        return "none, for a ridge fit"
    if model.n_clusters:
        return f"clustered by {model.cluster}, in {counted(model.n_clusters, 'cluster')}"
    if model.lags is not None:
        return f"HAC (Newey-West), with {counted(model.lags, 'lag')}"
    return "classical" if model.se == "classic" else f"{model.se}, robust to unequal variance"


def _rows_used(result: Model | Moments | GroupedFit) -> str:
    used = f"{np.sum(result.n):,} used"
    if not result.n_dropped:
        return used
    columns = ", ".join(f"{count:,} in {name}" for name, count in result.missing.items())
    return f"{used}, {result.n_dropped:,} dropped for missing values ({columns})"


def _coefficients(model: Model, at: int, limits: Any, level: float) -> Table:
    header, columns = ["", "Estimate"], [of_response(model, model.coef, at)]
    if not model.ridge:
        header += ["Std. error", "t", "p", f"Lower {percent(level)}", f"Upper {percent(level)}"]
        columns += [
            of_response(model, model.stderr, at),
            [number(t, 4) for t in of_response(model, model.tvalues, at)],
            [p_value(p) for p in of_response(model, model.pvalues, at)],
            *of_response(model, limits, at).T,
        ]
    blank = ["aliased"] + [""] * (len(columns) - 1)
    rows = [
        [term, *(blank if np.isnan(figures[0]) else figures)]
        for term, *figures in zip(model.terms, *columns, strict=True)
    ]
    return Table(header, rows)


def _goodness(model: Model, at: int) -> list[str]:
    def shown(name: str) -> str:
        return number(of_response(model, getattr(model, name), at))

    r2 = "R-squared" if model._design.intercept else "R-squared (uncentred)"
    if model.ridge:
        return [f"{r2}: {shown('r2')}, mean squared error: {shown('mse')}"]
    lines = [
        f"Residual standard error: {shown('sigma')} on {counted(model.df_resid, 'degree')} "
        f"of freedom, mean squared error: {shown('mse')}",
        f"{r2}: {shown('r2')}, adjusted: {shown('adj_r2')}",
    ]
    if model.df_model and model.df_resid:
        lines.append(
            f"F: {shown('fvalue')} on {model.df_model:,} and {model._df_tests:,.0f} degrees of "
            f"freedom, p: {p_value(of_response(model, model.f_pvalue, at))}"
        )
    return [*lines, f"Log-likelihood: {shown('loglik')}, AIC: {shown('aic')}, BIC: {shown('bic')}"]


def _fixed(correlation: float) -> str:
    return "NaN" if np.isnan(correlation) else f"{correlation:z.4f}"
