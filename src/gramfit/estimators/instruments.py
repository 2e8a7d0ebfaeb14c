"""Two-stage least squares, from the moments of [exogenous | instruments | endogenous | responses].

With R the Cholesky factor of those moments, the first rows of R are the columns' projections on the
exogenous columns and instruments, and the other rows are what those leave. So each regression here
is one on a few rows of R.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gramfit.estimators.solution import Solution, solve
from gramfit.sums.dense import Sums, accumulate, times_power_of_two

if TYPE_CHECKING:
    from gramfit.design.terms import Design
    from gramfit.support.array_types import Floats


class SecondStage(NamedTuple):
    """The statistics have an axis for the responses."""

    # Of the projected regressors and the responses. Solving them gives the estimates, and the
    # residual sum of squares of the structural equation.
    sums: Sums
    root_tss: Floats
    # The F statistic of the first stages' residuals, added to the least-squares fit.
    wu_hausman: Floats
    # The share of the residuals' squares that the instruments explain.
    explained: Floats


def second_stage(sums: Sums, design: Design) -> SecondStage:
    """`sums` hold every cross-product of the columns and responses of `design`."""
    p, m, d = len(design.columns), len(design.responses), design.n_endogenous
    q, n_exogenous = p - d, design.instrument_columns.start
    kept = [*range(n_exogenous), *range(q, p + m)]
    result = sums.select(kept)
    if not sums.n:
        return SecondStage(result, *np.full((3, m), np.nan))
    dtypes = design.dtypes and [*design.dtypes, *[np.dtype(float)] * m]
    first = solve(sums.select(range(p)), d, design.intercept, dtypes=dtypes and dtypes[:q])
    excluded = np.append(~first.kept, [False] * (d + m))
    rows = solve(sums, 0, design.intercept, dtypes=dtypes, excluded=excluded).factor[0][:, kept]
    x, y = rows[:, :-m], rows[:, -m:]
    residuals = y - x @ np.nan_to_num(_regress(x[:q], y[:q]).coef)
    # What the projections leave out of the structural residuals goes in a row for each response.
    rest = np.diag(np.linalg.norm(residuals[q:], axis=0))
    projected = _products(np.vstack([rows[:q], np.hstack([np.zeros((m, x.shape[1])), rest])]))
    result.table[:, 1:, 1:] = np.ldexp(projected.table[:, 1:, 1:], _units(projected))
    result.table[:, 0, 1:] *= design.intercept

    first_residuals = np.vstack([np.zeros((q, d)), x[q:, -d:]])
    augmented = _regress(np.hstack([x, first_residuals]), y)
    df = sums.n - design.intercept - augmented.rank
    with np.errstate(all="ignore"):
        gain = np.square(augmented.effects[-d:]).sum(axis=0) / augmented.kept[-d:].sum()
        wu_hausman = gain / (augmented.rss / (df if df > 0 else np.nan))
        explained = np.square(residuals[:q]).sum(axis=0) / np.square(residuals).sum(axis=0)
    units = sums.exponents[0] + sums.exponents[-m:]
    return SecondStage(
        result, times_power_of_two(np.linalg.norm(y, axis=0), units), wu_hausman, explained
    )


def _products(rows: Floats) -> Sums:
    """Each row goes in with both signs and half its weight, so that centring takes nothing."""
    weights = np.full(2 * len(rows), 0.5)
    return accumulate([np.vstack([rows, -rows])], weights, 0, exact=True, cross_responses=True)


def _regress(x: Floats, y: Floats) -> Solution:
    return solve(_products(np.hstack([x, y])), y.shape[1], intercept=False)


def _units(sums: Sums) -> Floats:
    return 2 * sums.exponents[0] + sums.exponents[1:, None] + sums.exponents[1:]
