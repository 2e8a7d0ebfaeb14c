"""The summary of a model, and the table of correlations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design.names import Names, counted, listed
from gramfit.errors import GramfitError
from gramfit.inference.statistics import df_of_tests
from gramfit.support.tables import Report, TextTable, abridged, number, p_value, percent

if TYPE_CHECKING:
    from gramfit.inference.statistics import Statistics
    from gramfit.sums.named import NamedSums


def summarise(model: Statistics, level: float, notes: bool) -> Report:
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


def summarise_groups(fits: Statistics, table: dict[str, Any], max_rows: int) -> Report:
    by, n_groups = fits.record.design.by, len(fits.n)
    title, *facts = _heading(fits)
    heading = [f"{title}, by {', '.join(by)}", f"Groups: {n_groups:,}", *facts]
    columns = list(table.values())
    keys, figures = columns[: len(by)], columns[len(by) :]

    def row_at(at: int) -> list[object]:
        return [*(str(key[at]) for key in keys), *(figure[at] for figure in figures)]

    return Report(heading, TextTable(list(table), abridged(n_groups, row_at, max_rows), len(keys)))


def correlations(names: list[str], record: NamedSums) -> Report:
    figures = zip(names, record.sums.mean, record.sums.std, record.sums.corr, strict=True)
    rows = [[name, mean, std, *(_fixed(r) for r in corr)] for name, mean, std, corr in figures]
    heading = [
        "Means, standard deviations and correlations",
        f"Rows: {_rows_used(record, record.sums.n)}",
    ]
    return Report(heading, TextTable(["", "Mean", "Std. dev.", *names], rows))


def of_response(model: Statistics, figure: Any, at: int) -> Any:
    """One response's part of a model's figure."""
    return figure if model.record.design.flat else figure[..., at][()]


def response_position(model: Statistics, response: str | None) -> int:
    """Which response is meant. It need not be named if there is only one."""
    if response is not None:
        return Names(model.responses, "response").find(response)
    if len(model.responses) > 1:
        raise GramfitError(f"choose one of {listed(model.responses)} with response=")
    return 0


def _heading(model: Statistics) -> list[str]:
    fit = "fits" if model.record.design.by else "fit"
    method = (
        f"Ridge {fit} (penalty {number(model.ridge)})" if model.ridge else f"Least-squares {fit}"
    )
    weighted = "" if model.weights is None else f", weighted by {model.weights}"
    facts = {
        "Where": model.where,
        "Rows": _rows_used(model.record, np.sum(model.n)),
        "Standard errors": _errors(model),
        "Reference levels": ", ".join(
            f"{n} = {level}" for n, level in model.reference_levels.items()
        ),
        "Aliased": listed(model.aliased, str),
        "Not identified": listed(model.unidentified, str),
    }
    title = f"{method} of {listed(model.responses, str)}{weighted}"
    return [title, *(f"{label}: {fact}" for label, fact in facts.items() if fact)]


def _errors(model: Statistics) -> str:
    def number_of(counts: Any, noun: str) -> str:
        least, most = np.min(counts), np.max(counts)
        return f"{least:,} to " * int(least < most) + counted(most, noun)

    if not model.record.covariance.exists:
        return "none, for a ridge fit"
    if model.n_clusters is not None:
        return f"clustered by {model.cluster}, in {number_of(model.n_clusters, 'cluster')}"
    if model.lags is not None:
        return f"HAC (Newey-West), with {number_of(model.lags, 'lag')}"
    return "classical" if model.se == "classic" else f"{model.se}, robust to unequal variance"


def _rows_used(record: Any, n: int) -> str:
    counts = record.counts
    if not counts.dropped:
        return f"{n:,} used"
    columns = ", ".join(f"{count:,} in {name}" for name, count in counts.missing.items())
    return f"{n:,} used, {counts.dropped:,} dropped for missing values ({columns})"


def _coefficients(model: Statistics, at: int, limits: Any, level: float) -> TextTable:
    header, columns = ["", "Estimate"], [of_response(model, model.coef, at)]
    if not model.ridge:
        header += ["Std. error", "t", "p", f"Lower {percent(level)}", f"Upper {percent(level)}"]
        columns += [
            of_response(model, model.stderr, at),
            [number(t, 4) for t in of_response(model, model.tvalues, at)],
            [p_value(p) for p in of_response(model, model.pvalues, at)],
            *of_response(model, limits, at).T,
        ]
    void = dict.fromkeys(model.aliased, "aliased") | dict.fromkeys(
        model.unidentified, "not identified"
    )
    rows = [
        [term, *([void[term]] + [""] * len(values[1:]) if term in void else values)]
        for term, *values in zip(model.terms, *columns, strict=True)
    ]
    return TextTable(header, rows)


def _goodness(model: Statistics, at: int) -> list[str]:
    def shown(name: str) -> str:
        return number(of_response(model, getattr(model, name), at))

    r2 = "R-squared" if model.record.design.intercept else "R-squared (uncentred)"
    if model.ridge:
        return [f"{r2}: {shown('r2')}, mean squared error: {shown('mse')}"]
    lines = [
        f"Residual standard error: {shown('sigma')} on {counted(model.df_resid, 'degree')} "
        f"of freedom, mean squared error: {shown('mse')}",
        f"{r2}: {shown('r2')}, adjusted: {shown('adj_r2')}",
    ]
    if model.df_model and model.df_resid:
        df = df_of_tests(model.record).item()
        lines.append(
            f"F: {shown('fvalue')} on {model.df_model:,} and {df:,.0f} degrees of "
            f"freedom, p: {p_value(of_response(model, model.f_pvalue, at))}"
        )
    return [*lines, f"Log-likelihood: {shown('loglik')}, AIC: {shown('aic')}, BIC: {shown('bic')}"]


def _fixed(correlation: float) -> str:
    return "NaN" if np.isnan(correlation) else f"{correlation:z.4f}"
