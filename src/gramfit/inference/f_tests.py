"""F tests of hypotheses, terms and nested models, each with the model's kind of standard error."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import fdtrc

from gramfit.design.names import listed
from gramfit.errors import GramfitError
from gramfit.inference.results import Result, errors_of, of_response, shaped
from gramfit.support.tables import Table, abridged, number, p_value

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.models.figures import Figures
    from gramfit.models.model import Model
    from gramfit.support.array_types import Floats


# A direction in which the robust error is below this share of the largest has none: it is rounding.
SINGULAR = 1e-10


@dataclass(frozen=True, eq=False, repr=False)
class FTest(Result):
    """A joint test. `estimate` and `stderr` are those of the left side of each restriction."""

    responses: list[str]
    se: str
    restrictions: list[str]
    values: Floats
    estimate: Floats
    stderr: Floats
    df: int
    df_resid: int
    fvalue: Any
    pvalue: Any

    def _parts(self) -> list[str | Table]:
        parts: list[str | Table] = []
        for at, name in enumerate(self.responses):
            figures = [of_response(f, self.responses, at, 1) for f in (self.estimate, self.stderr)]
            rows = list(zip(self.restrictions, self.values, *figures, strict=True))
            fvalue, p = (of_response(f, self.responses, at) for f in (self.fvalue, self.pvalue))
            parts += [
                f"Test of a linear hypothesis for {name}, with {errors_of(self.se)}",
                Table(
                    ["", "Tested", "Estimate", "Std. error"], abridged(self.df, rows.__getitem__)
                ),
                f"F({self.df:,}, {self.df_resid:,}) = {number(fvalue)}, p: {p_value(p)}",
            ]
        return parts


@dataclass(frozen=True, eq=False, repr=False)
class Anova(Result):
    """What each term explains after those before it. The last entry is "Residuals"."""

    responses: list[str]
    se: str
    terms: list[str]
    df: NDArray[np.int64]
    sum_sq: Floats
    mean_sq: Floats
    fvalue: Floats
    pvalue: Floats

    def _parts(self) -> list[str | Table]:
        parts: list[str | Table] = []
        for at, name in enumerate(self.responses):
            figures = (self.sum_sq, self.mean_sq, self.fvalue, self.pvalue)
            *squares, fvalue, p = (of_response(f, self.responses, at, 1) for f in figures)
            tests = [*fvalue[:-1], ""], [*map(p_value, p[:-1]), ""]
            rows = list(zip(self.terms, self.df, *squares, *tests, strict=True))
            parts += [
                f"Sequential analysis of variance for {name}, with {errors_of(self.se)}",
                Table(["", "Df", "Sum of squares", "Mean square", "F", "p"], rows),
            ]
        return parts


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """A test of what the larger of two models adds. `rank` and `rss` give the smaller first."""

    responses: list[str]
    se: str
    rank: NDArray[np.int64]
    rss: Floats
    sum_sq: Any
    df: int
    df_resid: int
    fvalue: Any
    pvalue: Any

    def _parts(self) -> list[str | Table]:
        parts: list[str | Table] = []
        for at, name in enumerate(self.responses):
            rss = of_response(self.rss, self.responses, at, 1)
            figures = (self.sum_sq, self.fvalue, self.pvalue)
            sum_sq, fvalue, p = (of_response(f, self.responses, at) for f in figures)
            rows = [
                *zip(("Smaller", "Larger"), self.rank, rss, strict=True),
                ("Difference", self.df, sum_sq),
            ]
            parts += [
                f"Comparison of nested models of {name}, with {errors_of(self.se)}",
                Table(["", "Coefficients", "Residual sum of squares"], rows),
                f"F({self.df:,}, {self.df_resid:,}) = {number(fvalue)}, p: {p_value(p)}",
            ]
        return parts


def linear_test(model: Model, hypothesis: Any, values: Any) -> FTest:
    from gramfit.inference.hypotheses import restrictions, spelled

    _refuse_ridge(model)
    matrix, values = restrictions(model._design, hypothesis, values)
    solution, terms = model._solution, model.terms
    if (at_fault := np.flatnonzero(matrix.any(axis=0) & np.isnan(solution.coef[:, 0]))).size:
        names = listed([terms[at] for at in at_fault])
        raise GramfitError(f"aliased terms have no coefficient to test: {names}")
    involved = matrix[:, matrix.any(axis=0)]
    involved = involved / np.abs(involved).max(axis=0)
    if np.linalg.matrix_rank(involved / np.abs(involved).max(axis=1)[:, None]) < len(matrix):
        raise GramfitError("some restrictions repeat or contradict the others; leave them out")

    whitened = solution.whiten_combinations(matrix)
    estimate = solution.estimate_combinations(matrix)
    fvalue = _wald(model, *_orthonormal(model, whitened, estimate - values[:, None]))
    return FTest(
        responses=model.responses,
        se=model.se,
        restrictions=[spelled(terms, row) for row in matrix],
        values=values,
        df=len(matrix),
        df_resid=_df_tests(model),
        **shaped(
            model,
            estimate=estimate,
            stderr=model._errors_of(whitened),
            fvalue=fvalue,
            pvalue=fdtrc(len(matrix), model._df_tests, fvalue),
        ),
    )


def anova(model: Model) -> Anova:
    _refuse_ridge(model)
    design, solution = model._design, model._solution
    effects, kept = solution.effects, solution.kept
    names, counts, squares, fvalues = [], [], [], []
    for term, span in zip(design.terms, design.spans, strict=True):
        if (positions := span.start + np.flatnonzero(kept[span])).size:
            names.append(term.name)
            counts.append(len(positions))
            squares.append(_sum_of_squares(effects[positions]))
            fvalues.append(f_of_effects(model, positions, effects))
    df = np.array([*counts, model.df_resid])
    sum_sq = np.array([*squares, solution.rss])
    fvalue = np.array([*fvalues, np.full_like(solution.rss, np.nan)])
    mean_sq = sum_sq / np.where(df, df, np.nan)[:, None]
    pvalue = fdtrc(df[:, None], model._df_tests, fvalue)
    figures = shaped(model, sum_sq=sum_sq, mean_sq=mean_sq, fvalue=fvalue, pvalue=pvalue)
    return Anova(model.responses, model.se, [*names, "Residuals"], df, **figures)


def compare(first: Model, second: Model) -> Comparison:
    from gramfit.inference.nesting import added_coefficients, ordered

    small, large = ordered(first, second)
    _refuse_ridge(small)
    _refuse_ridge(large)
    added, df = added_coefficients(small, large), large.rank - small.rank
    solution = large._solution
    if added is not None:
        # Unlike a difference of two residual sums, this keeps its digits when it is small.
        gaps, roots = _orthonormal(large, solution.unwhiten[added], solution.coef[added])
        fvalue, sum_sq = _wald(large, gaps, roots), _sum_of_squares(gaps)
    elif large._sandwich is None:
        with np.errstate(all="ignore"):
            gain = np.square(small._solution.sigma / solution.sigma) * small._df - large._df
            sum_sq = np.maximum(small._solution.rss - solution.rss, 0)
        fvalue = np.maximum(gain, 0) / df
    else:
        raise GramfitError(
            f"with {errors_of(large.se)}, the smaller model's columns must be among the larger's; "
            "write the larger as the smaller plus more terms, or use test()"
        )
    rss = np.array([small._solution.rss, solution.rss])
    pvalue = fdtrc(df, large._df_tests, fvalue)
    return Comparison(
        responses=large.responses,
        se=large.se,
        rank=np.array([small.rank, large.rank]),
        df=df,
        df_resid=_df_tests(large),
        **shaped(large, rss=rss, sum_sq=sum_sq, fvalue=fvalue, pvalue=pvalue),
    )


def f_of_effects(model: Figures, regressors: NDArray[np.intp], effects: Floats) -> Floats:
    """F for these kept regressors adding nothing to those before them."""
    directions = model._design.intercept + regressors
    roots = None if model._sandwich is None else model._sandwich.roots[:, directions]
    return _wald(model, effects[regressors], roots)


def _orthonormal(model: Model, whitened: Floats, gaps: Floats) -> tuple[Floats, Floats | None]:
    """Recombine whitened restrictions, which the fit misses by `gaps`, into what `_wald` takes."""
    sizes = np.abs(whitened).max(axis=1)[:, None]
    basis, triangle = np.linalg.qr((whitened / sizes).T)
    roots = None if model._sandwich is None else basis.T @ model._sandwich.roots
    return np.linalg.solve(triangle.T, gaps / sizes), roots


def _wald(model: Figures, gaps: Floats, roots: Floats | None) -> Floats:
    """F for orthonormal restrictions. `roots` are those of their robust covariance."""
    solution, count = model._solution, len(gaps)
    with np.errstate(all="ignore"):
        fvalue = np.square(gaps / solution.sigma).sum(axis=0) / count
    if roots is not None:
        for at in np.flatnonzero(solution.sigma > 0):
            fvalue[at] = np.nan
            if count <= model._df_tests or not model.n_clusters:  # G clusters span G - 1 directions
                fvalue[at] = _robust_wald(gaps[:, at], roots[at], solution.sigma[at]) / count
    return np.where(solution.squares[2] > 0, fvalue, np.nan)


def _robust_wald(gaps: Floats, root: Floats, sigma: float) -> float:
    if np.isnan(root).any():
        return np.nan
    directions, errors, _ = np.linalg.svd(root / sigma, full_matrices=False)
    if errors[-1] <= SINGULAR * max(errors[0], 1):
        return np.nan
    return float(np.square(directions.T @ (gaps / sigma) / errors).sum())


def _sum_of_squares(values: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.square(values).sum(axis=0)


def _df_tests(model: Model) -> int:
    return model.n_clusters - 1 if model.n_clusters else model.df_resid


def _refuse_ridge(model: Model) -> None:
    if model.ridge:
        raise GramfitError("F tests do not hold under a ridge penalty; fit without ridge")
