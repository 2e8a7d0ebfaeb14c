"""F tests of hypotheses, terms and nested models, each with the model's kind of standard error."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import fdtrc

from gramfit.design.names import listed
from gramfit.errors import GramfitError
from gramfit.inference.hypotheses import restrictions, spelled
from gramfit.inference.nesting import added_coefficients, ordered
from gramfit.inference.statistics import Statistics, df_of_tests
from gramfit.inference.tables import Result, errors_of, of_response, shaped
from gramfit.support.tables import TextTable, abridged, number, p_value

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.support.array_types import Floats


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

    def _parts(self) -> list[str | TextTable]:
        parts: list[str | TextTable] = []
        for at, name in enumerate(self.responses):
            figures = [of_response(f, self.responses, at, 1) for f in (self.estimate, self.stderr)]
            rows = list(zip(self.restrictions, self.values, *figures, strict=True))
            fvalue, p = (of_response(f, self.responses, at) for f in (self.fvalue, self.pvalue))
            parts += [
                f"Test of a linear hypothesis for {name}, with {errors_of(self.se)}",
                TextTable(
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

    def _parts(self) -> list[str | TextTable]:
        parts: list[str | TextTable] = []
        for at, name in enumerate(self.responses):
            figures = (self.sum_sq, self.mean_sq, self.fvalue, self.pvalue)
            *squares, fvalue, p = (of_response(f, self.responses, at, 1) for f in figures)
            tests = [*fvalue[:-1], ""], [*map(p_value, p[:-1]), ""]
            rows = list(zip(self.terms, self.df, *squares, *tests, strict=True))
            parts += [
                f"Sequential analysis of variance for {name}, with {errors_of(self.se)}",
                TextTable(["", "Df", "Sum of squares", "Mean square", "F", "p"], rows),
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

    def _parts(self) -> list[str | TextTable]:
        parts: list[str | TextTable] = []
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
                TextTable(["", "Coefficients", "Residual sum of squares"], rows),
                f"F({self.df:,}, {self.df_resid:,}) = {number(fvalue)}, p: {p_value(p)}",
            ]
        return parts


def linear_test(model: Statistics, hypothesis: Any, values: Any) -> FTest:
    _refuse_ridge(model)
    matrix, values = restrictions(model.record.design, hypothesis, values)
    solution, terms, unidentified = model.record.solution, model.terms, set(model.unidentified)
    if (at_fault := np.flatnonzero(matrix.any(axis=0) & np.isnan(solution.coef[:, 0]))).size:
        names = listed([terms[at] for at in at_fault])
        raise GramfitError(f"aliased terms have no coefficient to test: {names}")
    if void := [
        terms[at] for at in np.flatnonzero(matrix.any(axis=0)) if terms[at] in unidentified
    ]:
        raise GramfitError(f"these terms are not identified, so cannot be tested: {listed(void)}")
    involved = matrix[:, matrix.any(axis=0)]
    involved = involved / np.abs(involved).max(axis=0)
    if np.linalg.matrix_rank(involved / np.abs(involved).max(axis=1)[:, None]) < len(matrix):
        raise GramfitError("some restrictions repeat or contradict the others; leave them out")

    whitened = solution.whiten_combinations(matrix)
    estimate = solution.estimate_combinations(matrix)
    fvalue = _wald(model, *_orthonormal(whitened, estimate - values[:, None]))
    return FTest(
        responses=model.responses,
        se=model.se,
        restrictions=[spelled(terms, row) for row in matrix],
        values=values,
        df=len(matrix),
        df_resid=model.record.covariance.df(solution),
        **shaped(
            model,
            estimate=estimate,
            stderr=model.record.covariance.errors(solution, whitened),
            fvalue=fvalue,
            pvalue=fdtrc(len(matrix), df_of_tests(model.record), fvalue),
        ),
    )


def anova(model: Statistics) -> Anova:
    _refuse_ridge(model)
    design, solution = model.record.design, model.record.solution
    effects, kept = solution.effects, solution.kept
    names, counts, squares, fvalues = [], [], [], []
    for term, span in zip(design.terms, design.spans, strict=True):
        if (positions := span.start + np.flatnonzero(kept[span])).size:
            names.append(term.name)
            counts.append(len(positions))
            squares.append(_sum_of_squares(effects[positions]))
            fvalues.append(_wald(model, effects[positions], design.intercept + positions))
    df = np.array([*counts, model.df_resid])
    sum_sq = np.array([*squares, solution.rss])
    fvalue = np.array([*fvalues, np.full_like(solution.rss, np.nan)])
    mean_sq = sum_sq / np.where(df, df, np.nan)[:, None]
    pvalue = fdtrc(df[:, None], df_of_tests(model.record), fvalue)
    figures = shaped(model, sum_sq=sum_sq, mean_sq=mean_sq, fvalue=fvalue, pvalue=pvalue)
    return Anova(model.responses, model.se, [*names, "Residuals"], df, **figures)


def compare(first: Statistics, second: Statistics) -> Comparison:
    small, large = ordered(first, second)
    _refuse_ridge(small)
    _refuse_ridge(large)
    added, df = added_coefficients(small, large), large.rank - small.rank
    solution = large.record.solution
    if added is not None:
        # Unlike a difference of two residual sums, this keeps its digits when it is small.
        gaps, basis = _orthonormal(solution.unwhiten[added], solution.coef[added])
        fvalue, sum_sq = _wald(large, gaps, basis), _sum_of_squares(gaps)
    elif large.se == "classic":
        with np.errstate(all="ignore"):
            gain = np.square(small.record.solution.sigma / solution.sigma) * small.df_resid
            gain -= large.df_resid
            sum_sq = np.maximum(small.record.solution.rss - solution.rss, 0)
        fvalue = np.maximum(gain, 0) / df
    else:
        raise GramfitError(
            f"with {errors_of(large.se)}, the smaller model's columns must be among the larger's; "
            "write the larger as the smaller plus more terms, or use test()"
        )
    rss = np.array([small.record.solution.rss, solution.rss])
    pvalue = fdtrc(df, df_of_tests(large.record), fvalue)
    return Comparison(
        responses=large.responses,
        se=large.se,
        rank=np.array([small.rank, large.rank]),
        df=df,
        df_resid=large.record.covariance.df(solution),
        **shaped(large, rss=rss, sum_sq=sum_sq, fvalue=fvalue, pvalue=pvalue),
    )


def _orthonormal(whitened: Floats, gaps: Floats) -> tuple[Floats, Floats]:
    """Recombine whitened restrictions, which the fit misses by `gaps`, into what `_wald` takes."""
    sizes = np.abs(whitened).max(axis=1)[:, None]
    basis, triangle = np.linalg.qr((whitened / sizes).T)
    return np.linalg.solve(triangle.T, gaps / sizes), basis.T


def _wald(model: Statistics, gaps: Floats, directions: NDArray[Any]) -> Floats:
    return model.record.covariance.wald(model.record.solution, gaps, directions, len(gaps))


def _sum_of_squares(values: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.square(values).sum(axis=0)


def _refuse_ridge(model: Statistics) -> None:
    if not model.record.covariance.exists:
        raise GramfitError("F tests do not hold under a ridge penalty; fit without ridge")
