"""Tests of instruments: their strength, whether they were needed, and whether they agree."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design.names import listed
from gramfit.inference.covariance import per_fit
from gramfit.inference.statistics import df_of_tests
from gramfit.inference.tables import Result
from gramfit.support.tables import Part, TextTable, p_value

if TYPE_CHECKING:
    from gramfit.inference.record import FitRecord, Instrumented
    from gramfit.support.array_types import Floats

# Staiger and Stock's rule of thumb.
MIN_STRONG_WALD = 10


class InstrumentTests(Result):
    """The Wald tests have an entry for each endogenous regressor, and use the model's errors.

    The other two assume classical errors. Sargan's is NaN without a spare instrument.
    """

    endogenous: list[str]
    responses: list[str]
    first_stage_wald: Floats
    first_stage_pvalue: Floats
    wu_hausman: Any
    wu_hausman_pvalue: Any
    sargan: Any
    sargan_df: Any
    sargan_pvalue: Any

    def parts(self) -> list[Part]:
        if np.ndim(self.sargan_df):
            return ["Tests of instruments for each group; a group's model prints its own"]
        names = [f"First stage of {name}, Wald F" for name in self.endogenous]
        statistics, pvalues = [*self.first_stage_wald], [*self.first_stage_pvalue]
        tests = {"Wu-Hausman F": (self.wu_hausman, self.wu_hausman_pvalue)}
        if self.sargan_df:
            tests[f"Sargan on {self.sargan_df} df"] = self.sargan, self.sargan_pvalue
        for test, (statistic, pvalue) in tests.items():
            names += [test + f", {name}" * (len(self.responses) > 1) for name in self.responses]
            statistics += [*np.ravel(statistic)]
            pvalues += [*np.ravel(pvalue)]
        rows = list(zip(names, statistics, map(p_value, pvalues), strict=True))
        return [TextTable(["", "Statistic", "p"], rows)]


def instrument_tests(record: FitRecord) -> InstrumentTests | None:
    if (found := record.instrumented) is None:
        return None
    from scipy.special import chdtrc, fdtrc

    d, (wald, count) = len(found.first_stages), _first_stage_wald(found)
    df_of_wald = np.concatenate(list(map(df_of_tests, found.first_stages)), axis=-1)
    spare = np.maximum(count - d, 0)
    sargan = np.where(np.isnan(per_fit(spare)), np.nan, per_fit(record.n) * found.explained)
    df_of_hausman = per_fit(record.solution.df_resid - d)
    return InstrumentTests(
        endogenous=list(record.design.names[-d:]),
        responses=[factor.name for factor in record.design.responses],
        first_stage_wald=wald,
        first_stage_pvalue=fdtrc(per_fit(count), df_of_wald, wald),
        wu_hausman=record.shaped(found.wu_hausman),
        wu_hausman_pvalue=record.shaped(fdtrc(d, df_of_hausman, found.wu_hausman)),
        sargan=record.shaped(sargan),
        sargan_df=spare if record.design.by else int(spare),
        sargan_pvalue=record.shaped(chdtrc(per_fit(spare), sargan)),
    )


def cautions_of_instruments(record: FitRecord) -> tuple[str, ...]:
    assert record.instrumented is not None
    wald = np.atleast_2d(_first_stage_wald(record.instrumented)[0])
    is_weak = wald < MIN_STRONG_WALD
    if not is_weak.any():
        return ()
    names = record.design.names[-wald.shape[1] :]
    weak = [name for name, marks in zip(names, is_weak.T, strict=True) if marks.any()]
    where = f" in {is_weak.any(axis=1).sum():,} of the groups" * bool(record.design.by)
    return (
        f"the instruments of {listed(weak)} are weak{where} (first-stage F of "
        f"{np.nanmin(wald):.3g}, below {MIN_STRONG_WALD}), so the estimates may be biased and "
        "their intervals too narrow",
    )


def _first_stage_wald(found: Instrumented) -> tuple[Floats, Any]:
    """F for each first stage's instruments, which are its last columns, and their count."""
    span = found.design.instrument_columns
    positions = found.design.intercept + np.arange(span.start, span.stop)
    count = found.first_stages[0].solution.kept[..., span].sum(axis=-1)
    fvalues = [
        stage.covariance.wald(
            stage.solution, stage.solution.effects[..., span, :], positions, count
        )
        for stage in found.first_stages
    ]
    return np.concatenate(fvalues, axis=-1), count
