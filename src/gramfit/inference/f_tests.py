"""F tests of hypotheses, terms and nested models, each with the model's kind of standard error."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from gramfit.design.names import listed
from gramfit.errors import GramfitError
from gramfit.inference.hypotheses import restrictions, spelled
from gramfit.inference.nesting import added_coefficients
from gramfit.inference.statistics import Statistics, df_of_tests
from gramfit.inference.tables import ResultByResponse
from gramfit.support.array_types import Floats
from gramfit.support.tables import Part, TextTable, abridged, number, p_value


class FTest(ResultByResponse):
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

    def _parts_of(self, response: str) -> list[Part]:
        rows = list(zip(self.restrictions, self.values, self.estimate, self.stderr, strict=True))
        header = ["", "Tested", "Estimate", "Std. error"]
        return [
            f"Test of a linear hypothesis for {response}, with {_errors_of(self.se)}",
            TextTable(header, abridged(self.df, rows.__getitem__)),
            _verdict(self),
        ]


class Anova(ResultByResponse):
    """What each term explains after those before it. The last entry is "Residuals"."""

    responses: list[str]
    se: str
    terms: list[str]
    df: NDArray[np.int64]
    sum_sq: Floats
    mean_sq: Floats
    fvalue: Floats
    pvalue: Floats

    def _parts_of(self, response: str) -> list[Part]:
        tests = [*self.fvalue[:-1], ""], [*map(p_value, self.pvalue[:-1]), ""]
        rows = list(zip(self.terms, self.df, self.sum_sq, self.mean_sq, *tests, strict=True))
        return [
            f"Sequential analysis of variance for {response}, with {_errors_of(self.se)}",
            TextTable(["", "Df", "Sum of squares", "Mean square", "F", "p"], rows),
        ]


class Comparison(ResultByResponse):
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

    def _parts_of(self, response: str) -> list[Part]:
        rows = [
            *zip(("Smaller", "Larger"), self.rank, self.rss, strict=True),
            ("Difference", self.df, self.sum_sq),
        ]
        return [
            f"Comparison of nested models of {response}, with {_errors_of(self.se)}",
            TextTable(["", "Coefficients", "Residual sum of squares"], rows),
            _verdict(self),
        ]


def linear_test(model: Statistics, hypothesis: Any, values: Any) -> FTest:
    _refuse_penalty(model)
    record, solution = model.record, model.record.solution
    matrix, values = restrictions(record.design, hypothesis, values)
    is_tested = np.count_nonzero(matrix, axis=0) > 0
    if aliased := record.design.names_of(is_tested & np.isnan(solution.coef[:, 0])):
        raise GramfitError(f"aliased terms have no coefficient to test: {listed(aliased)}")
    tested = set(record.design.names_of(is_tested))
    if void := [term for term in model.unidentified if term in tested]:
        raise GramfitError(f"these terms are not identified, so cannot be tested: {listed(void)}")
    # Columns and rows are scaled first, so that the rank does not depend on their units.
    scaled = matrix[:, is_tested] / np.abs(matrix[:, is_tested]).max(axis=0)
    if np.linalg.matrix_rank(scaled / np.abs(scaled).max(axis=1)[:, None]) < len(matrix):
        raise GramfitError("some restrictions repeat or contradict the others; leave them out")

    whitened = solution.combinations.whiten(matrix)
    estimate = solution.combinations.estimate(matrix)
    stderr = record.covariance.errors(solution, whitened)
    fvalue = _wald(model, *_orthonormal(whitened, estimate - values[:, None]))
    pvalue = fdtrc(len(matrix), df_of_tests(record), fvalue)
    return FTest(
        record,
        {"estimate": estimate, "stderr": stderr, "fvalue": fvalue, "pvalue": pvalue},
        se=model.se,
        restrictions=[spelled(record.design.names, row) for row in matrix],
        values=values,
        df=len(matrix),
        df_resid=record.covariance.df(solution),
    )


def anova(model: Statistics) -> Anova:
    _refuse_instruments(model)
    _refuse_penalty(model)
    design, solution = model.record.design, model.record.solution
    effects, kept = solution.effects, solution.kept
    names, counts, squares, fvalues = [], [], [], []
    for term, span in zip(design.terms, design.spans, strict=True):
        if (positions := span.start + np.flatnonzero(kept[span])).size:
            names.append(term.name)
            counts.append(len(positions))
            squares.append(_sum_of_squares(effects[positions]))
            fvalues.append(_wald(model, effects[positions], solution.directions(positions)))
    df = np.array([*counts, model.df_resid])
    sum_sq = np.array([*squares, solution.rss])
    fvalue = np.array([*fvalues, np.full_like(solution.rss, np.nan)])
    mean_sq = sum_sq / np.where(df, df, np.nan)[:, None]
    pvalue = fdtrc(df[:, None], df_of_tests(model.record), fvalue)
    by_response = {"sum_sq": sum_sq, "mean_sq": mean_sq, "fvalue": fvalue, "pvalue": pvalue}
    return Anova(model.record, by_response, se=model.se, terms=[*names, "Residuals"], df=df)


def compare(first: Statistics, second: Statistics) -> Comparison:
    if not isinstance(second, Statistics) or second.record.design.by:
        raise GramfitError(f"compare needs another Model, not this {type(second).__name__}")
    small, large = (first, second) if first.rank <= second.rank else (second, first)
    _refuse_penalty(small)
    _refuse_penalty(large)
    _refuse_instruments(small)
    _refuse_instruments(large)
    if set(small.absorbed.items()) != set(large.absorbed.items()):
        raise GramfitError("the models must absorb the same factors, with the same levels")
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
            f"with {_errors_of(large.se)}, the smaller model's columns must be among the larger's; "
            "write the larger as the smaller plus more terms, or use test()"
        )
    rss = np.array([small.record.solution.rss, solution.rss])
    pvalue = fdtrc(df, df_of_tests(large.record), fvalue)
    return Comparison(
        large.record,
        {"rss": rss, "sum_sq": sum_sq, "fvalue": fvalue, "pvalue": pvalue},
        se=large.se,
        rank=np.array([small.rank, large.rank]),
        df=df,
        df_resid=large.record.covariance.df(solution),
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


def _refuse_penalty(model: Statistics) -> None:
    if not model.record.covariance.exists:
        raise GramfitError(
            "F tests do not hold under a penalty; fit without ridge, lasso or positive"
        )


def _refuse_instruments(model: Statistics) -> None:
    if model.record.instrumented:
        raise GramfitError("with instruments, sums of squares do not add up; use test()")


def _errors_of(se: str) -> str:
    return {"classic": "classical", "cluster": "clustered"}.get(se, se) + " errors"


def _verdict(test: FTest | Comparison) -> str:
    return f"F({test.df:,}, {test.df_resid:,}) = {number(test.fvalue)}, p: {p_value(test.pvalue)}"
