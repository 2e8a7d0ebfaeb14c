"""From an estimator's samples, or their sums, to a solution in which every feature has a slope."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gramfit.errors import GramfitError, warn
from gramfit.estimators.dual import solve_dual
from gramfit.estimators.least_norm import least_norm
from gramfit.estimators.slopes import SlopesOnly
from gramfit.inference.estimation import Problem
from gramfit.inference.remarks import cautions_of_condition
from gramfit.sums.dense import BadValue

if TYPE_CHECKING:
    from gramfit.estimators.penalty import Penalty
    from gramfit.estimators.solution import Solution
    from gramfit.inference.record import FitRecord
    from gramfit.sklearn.samples import Samples
    from gramfit.sums.named import NamedSums


def solve_samples(
    samples: Samples, intercept: bool, penalty: Penalty, threads: int | None = None
) -> Solution | None:
    """The solution has a few numbers for each slope. None leaves the fit to scikit-learn."""
    if samples.suits_dual(penalty):
        x, y, weights, _ = samples
        try:
            return solve_dual(x, y, weights, bool(intercept), penalty.ridge, threads)
        except BadValue as bad:
            samples.check_finite()
            raise GramfitError(
                f"row {bad.row:,} holds {bad.value}: a negative weight, or a value too large to fit"
            ) from None
    if samples.suits_moments:
        return solve_summed(samples.summed(intercept, threads=threads), penalty, threads)
    return None


def solve_summed(summed: NamedSums, penalty: Penalty, threads: int | None = None) -> Solution:
    return without_factor(*estimate(summed, penalty, threads))


def estimate(
    summed: NamedSums, penalty: Penalty, threads: int | None
) -> tuple[FitRecord, Solution]:
    """The record of a fit, and its solution of least norm. Dependent features need no warning."""
    record = Problem(*summed).estimate(penalty, threads)
    for caution in cautions_of_condition(record.solution.condition):
        warn(caution)
    return record, least_norm(record.solution, record.sums, record.design.dtypes)


def without_factor(record: FitRecord, solution: Solution) -> Solution:
    if isinstance(solution, SlopesOnly):
        return solution
    return SlopesOnly(record.sums, solution.intercept, solution.slopes, solution.scaled_rss)
