"""Variance inflation: how much of each regressor, and each term, the others explain."""

import numpy as np
from numpy.typing import NDArray

from gramfit._core import solver
from gramfit.estimators.penalty import NO_PENALTY
from gramfit.inference.categorical import solved_with_levels
from gramfit.inference.statistics import Statistics
from gramfit.inference.tables import Result
from gramfit.support.array_types import Floats
from gramfit.support.tables import Part, TextTable


class Inflation(Result):
    """`vif` is aligned with the model's `terms`; it is NaN for the intercept and aliased terms.

    `gvif` (Fox and Monette's) and `df` take each of `groups`, such as a category, as a whole.
    """

    terms: list[str]
    vif: Floats
    groups: list[str]
    gvif: Floats
    df: NDArray[np.int64]

    def parts(self) -> list[Part]:
        if self.df.max(initial=1) == 1:
            table = TextTable(["", "VIF"], list(zip(self.groups, self.gvif, strict=True)))
        else:
            with np.errstate(all="ignore"):
                adjusted = self.gvif ** (0.5 / self.df)
            rows = list(zip(self.groups, self.gvif, self.df, adjusted, strict=True))
            table = TextTable(["", "GVIF", "Df", "GVIF^(1/(2 Df))"], rows)
        return ["Variance inflation factors", table]


def inflation(model: Statistics) -> Inflation:
    design, solution = model.record.design, model.record.solution
    if model.record.penalty:  # the factors describe the regressors, whatever the penalty
        model.record.require_products("vif")
        solution = solved_with_levels(design, model.record.sums, NO_PENALTY).solution
    kept = solution.kept
    # Column j of R has the length of regressor j, and row j of R⁻¹ the reciprocal of what the
    # others leave of it. For several regressors, lengths become volumes.
    columns, rows = solution.factor[0, :, : len(kept)].T, solver.invert(solution.factor)[0]
    lengths = np.linalg.norm(columns, axis=1) * np.linalg.norm(rows, axis=1)
    vif = np.where(kept, lengths**2, np.nan)
    groups = [span.start + np.flatnonzero(kept[span]) for span in design.spans]

    def generalised(at: NDArray[np.intp]) -> float:
        if len(at) < 2:
            return float(vif[at[0]]) if len(at) else np.nan
        with np.errstate(over="ignore"):
            return float(np.exp(2 * (_log_volume(columns[at]) + _log_volume(rows[at]))))

    return Inflation(
        terms=model.terms,
        vif=np.append([np.nan] * design.intercept, vif),
        groups=[term.name for term in design.terms],
        gvif=np.array([generalised(at) for at in groups]),
        df=np.array([len(at) for at in groups], np.int64),
    )


def _log_volume(vectors: Floats) -> float:
    return float(np.log(np.abs(np.diagonal(np.linalg.qr(vectors.T, mode="r")))).sum())
