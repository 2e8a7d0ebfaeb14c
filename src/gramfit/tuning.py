"""`fit_path`: choosing a penalty by cross-validation."""

from __future__ import annotations

import re
from numbers import Integral, Number
from typing import Any

from gramfit.design.names import counted
from gramfit.errors import GramfitError
from gramfit.estimators.path import PathOptions
from gramfit.estimators.penalty import checked_penalty
from gramfit.inference.covariance import PENALISED
from gramfit.inference.estimation import Problem
from gramfit.inference.record import FitRecord, no_usable_rows
from gramfit.inference.validation import checked_alphas, checked_ratio, validate
from gramfit.pipeline import Options, Task
from gramfit.results.model import Model
from gramfit.results.path import PathFit
from gramfit.sums.dense import Sums
from gramfit.sums.folds import gather_folds


def fit_path(
    data: Any,
    y: Any,
    x: Any = None,
    *,
    l1_ratio: float = 1.0,
    alphas: Any = 100,
    folds: Any = 5,
    standardize: bool = True,
    positive: bool = False,
    weights: Any = None,
    intercept: bool = True,
    where: str | None = None,
    missing: str = "drop",
    threads: int | None = None,
) -> PathFit:
    """Fit a range of penalties and cross-validate each, all in one pass over the data.

    Args:
        l1_ratio: The lasso's share of the penalty, as in scikit-learn's `ElasticNet`; 0 is ridge.
        alphas: The penalties, or how many to choose.
        folds: How many folds to deal the rows into, at random but always alike; or a column's name
            or an array that gives each row's fold.
        standardize: Whether to penalise the slopes of standardised columns. Each fold is scaled by
            its training rows alone.

    The other arguments are those of `fit`.
    """
    l1_ratio, alphas = checked_ratio(l1_ratio), checked_alphas(alphas)
    _, _, positive, standardize = checked_penalty(0.0, 1.0, positive, standardize)
    is_count = folds is None or isinstance(folds, Number)
    if is_count and not (isinstance(folds, Integral) and int(folds) >= 2):
        raise GramfitError(f"folds must be 2 or more, a column or an array, not {folds!r}")
    options = Options(weights, intercept, where, missing, threads)
    try:
        task = Task.to_fit(data, y, x, options, None if is_count else folds)
    except GramfitError as error:  # a column of folds is read as the key of groups is
        raise GramfitError(re.sub(r"^by\b|(?<= in )by(?= but )", "folds", str(error))) from None
    with task:
        problem, parts = _summed(task, int(folds) if is_count else None)
        design = problem.design
        path = PathOptions(l1_ratio, design.intercept, standardize, positive, design.dtypes)
        found = validate(problem.sums, parts, alphas, path, threads)

        def record(at: int) -> FitRecord:
            penalty = path.penalty(found.alphas.item(at), problem.sums.weight)
            if penalty and (solution := found.fits.solution(at)):
                return FitRecord(design, problem.sums, solution, PENALISED, penalty, problem.counts)
            return problem.estimate(penalty, threads)

        return PathFit(
            l1_ratio=l1_ratio,
            alphas=found.alphas,
            coef=found.fits.coef,
            cv_mse=found.mse,
            cv_stderr=found.stderr,
            fold_mse=found.fold_mse,
            alpha=found.alphas.item(found.best),
            alpha_1se=found.alphas.item(found.best_1se),
            best=Model(task.finished(record(found.best))),
            best_1se=Model(record(found.best_1se)),
        )


def _summed(task: Task, n_dealt: int | None) -> tuple[Problem, list[Sums]]:
    """The problem of all the rows, and the sums of each fold."""
    task.require_plain_design("a fold's sums cannot tell its errors under them")
    if len(task.design.responses) > 1 or len(task.design.by) > 1:
        raise GramfitError("a path takes one response, and one column of folds")
    design, total, parts, counts = gather_folds(task.source, task.design, n_dealt, task.settings)
    if not total.n:
        raise no_usable_rows(design, counts)
    if n_dealt and total.n < n_dealt:
        raise GramfitError(f"{counted(total.n, 'row')} cannot fill {n_dealt:,} folds")
    whole = Problem(design._replace(flat=True), total, task.noted(counts))
    problem = whole.with_bases(task.settings.threads)
    if problem is not whole:
        parts = [sums.select(whole.positions_of(problem.design)) for sums in parts]
    return problem, parts
