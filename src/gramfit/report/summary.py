"""The summary of a model, and the table of correlations."""

from typing import Any

import numpy as np

from gramfit.design.names import counted, listed
from gramfit.estimators.penalty import Penalty
from gramfit.inference.instruments import instrument_tests
from gramfit.inference.statistics import Statistics, df_of_tests
from gramfit.passes.counts import RowCounts
from gramfit.sums.named import NamedSums
from gramfit.support.tables import Part, Report, TextTable, abridged, number, p_value, percent


def summarise(model: Statistics, level: float, notes: bool) -> Report:
    parts: list[Part] = [_heading(model)]
    for at, response in enumerate(model.responses):
        if len(model.responses) > 1:
            parts.append(f"Response: {response}")
        parts += [_coefficients(model, at, level), _goodness(model, at)]
    if tests := instrument_tests(model.record):
        parts += tests.parts()
    if notes:
        # The heading has already counted the rows dropped.
        parts.append([f"Note: {note}" for note in model.notes if not note.startswith("dropped ")])
    return Report(*parts)


def summarise_groups(fits: Statistics, table: dict[str, Any], max_rows: int) -> Report:
    by, n_groups = fits.record.design.by, len(fits.n)
    title, *facts = _heading(fits)
    heading = [f"{title}, by {', '.join(by)}", f"Groups: {n_groups:,}", *facts]
    columns = list(table.values())
    keys, statistics = columns[: len(by)], columns[len(by) :]

    def row_at(at: int) -> list[object]:
        return [*(str(key[at]) for key in keys), *(column[at] for column in statistics)]

    return Report(heading, TextTable(list(table), abridged(n_groups, row_at, max_rows), len(keys)))


def correlations(names: list[str], record: NamedSums) -> Report:
    columns = zip(names, record.sums.mean, record.sums.std, record.sums.corr, strict=True)
    rows = [[name, mean, std, *(_fixed(r) for r in corr)] for name, mean, std, corr in columns]
    heading = [
        "Means, standard deviations and correlations",
        f"Rows: {_rows_used(record.counts, record.sums.n)}",
    ]
    return Report(heading, TextTable(["", "Mean", "Std. dev.", *names], rows))


def _heading(model: Statistics) -> list[str]:
    fit = "fits" if model.record.design.by else "fit"
    method = f"Least-squares {fit}"
    if model.endogenous:
        method = f"Two-stage least-squares {fit}"
    if penalty := model.record.penalty:
        method = _method_of(penalty, fit)
    references = [f"{name} = {level}" for name, level in model.reference_levels.items()]
    weighted = "" if model.weights is None else f", weighted by {model.weights}"
    facts = {
        "Where": model.where,
        "Rows": _rows_used(model.record.counts, np.sum(model.n)),
        "Absorbed": ", ".join(f"{n} ({_range_of(c, 'level')})" for n, c in model.absorbed.items()),
        "Endogenous": listed(model.endogenous, str),
        "Instruments": listed(model.instruments, str),
        "Standard errors": _errors(model),
        "Reference levels": ", ".join(references),
        "Aliased": listed(model.aliased, str),
        "Not identified": listed(model.unidentified, str),
    }
    title = f"{method} of {listed(model.responses, str)}{weighted}"
    return [title, *(f"{label}: {fact}" for label, fact in facts.items() if fact)]


def _method_of(penalty: Penalty, fit: str) -> str:
    if not (penalty.ridge or penalty.lasso):
        return f"Non-negative least-squares {fit}"
    name, ridge = (
        "Lasso" if penalty.lasso else "Ridge",
        listed(np.ravel(penalty.ridge).tolist(), number),
    )
    details = [f"penalty {number(penalty.lasso) if penalty.lasso else ridge}"]
    if penalty.ridge and penalty.lasso:
        name, details = "Elastic-net", [f"lasso {number(penalty.lasso)}", f"ridge {ridge}"]
    details += ["standardised"] * penalty.standardize + ["non-negative"] * penalty.positive
    return f"{name} {fit} ({', '.join(details)})"


def _range_of(counts: Any, noun: str) -> str:
    least, most = np.min(counts), np.max(counts)
    return f"{least:,} to " * int(least < most) + counted(most, noun)


def _errors(model: Statistics) -> str:
    if not model.record.covariance.exists:
        return "none, for a penalised fit"
    if clusters := model.record.design.clusters:
        count = "at least " * (len(clusters) > 1) + _range_of(model.n_clusters, "cluster")
        return f"clustered by {' and '.join(clusters)}, in {count}"
    if model.lags is not None:
        return f"HAC (Newey-West), with {_range_of(model.lags, 'lag')}"
    return "classical" if model.se == "classic" else f"{model.se}, robust to unequal variance"


def _rows_used(counts: RowCounts, n: int) -> str:
    if not counts.dropped:
        return f"{n:,} used"
    columns = ", ".join(f"{count:,} in {name}" for name, count in counts.missing.items())
    return f"{n:,} used, {counts.dropped:,} dropped for missing values ({columns})"


def _coefficients(model: Statistics, at: int, level: float) -> TextTable:
    statistics = model.coef, model.stderr, model.tvalues, model.pvalues, model.conf_int(level)
    coef, stderr, tvalues, pvalues, limits = (model.record.of_response(s, at) for s in statistics)
    header, columns = ["", "Estimate"], [coef]
    if model.record.covariance.exists:
        header += ["Std. error", "t", "p", f"Lower {percent(level)}", f"Upper {percent(level)}"]
        columns += [stderr, [number(t, 4) for t in tvalues], map(p_value, pvalues), *limits.T]
    void = dict.fromkeys(model.aliased, "aliased")
    void |= dict.fromkeys(model.unidentified, "not identified")
    rows = [
        [term, *([void[term]] + [""] * len(values[1:]) if term in void else values)]
        for term, *values in zip(model.terms, *columns, strict=True)
    ]
    return TextTable(header, rows)


def _goodness(model: Statistics, at: int) -> list[str]:
    def shown(name: str) -> str:
        return number(model.record.of_response(getattr(model, name), at))

    r2 = "R-squared" if model.record.design.has_constant else "R-squared (uncentred)"
    if not model.record.covariance.exists:
        return [f"{r2}: {shown('r2')}, mean squared error: {shown('mse')}"]
    within = f", within: {shown('r2_within')}" if model.absorbed else ""
    lines = [
        f"Residual standard error: {shown('sigma')} on {counted(model.df_resid, 'degree')} "
        f"of freedom, mean squared error: {shown('mse')}",
        f"{r2}: {shown('r2')}, adjusted: {shown('adj_r2')}" + within,
    ]
    if model.df_model and model.df_resid:
        df = df_of_tests(model.record).item()
        lines.append(
            f"F: {shown('fvalue')} on {model.df_model:,} and {df:,.0f} degrees of "
            f"freedom, p: {p_value(model.record.of_response(model.f_pvalue, at))}"
        )
    if model.endogenous:
        return lines
    return [*lines, f"Log-likelihood: {shown('loglik')}, AIC: {shown('aic')}, BIC: {shown('bic')}"]


def _fixed(correlation: float) -> str:
    return "NaN" if np.isnan(correlation) else f"{correlation:z.4f}"
