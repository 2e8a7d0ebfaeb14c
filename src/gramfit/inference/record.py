"""The record of a fit, or of a stack of fits: what inference, reports and saved files take."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit.design.terms import suits_dual
from gramfit.errors import GramfitError
from gramfit.estimators.penalty import NO_PENALTY, Penalty
from gramfit.estimators.solution import solve
from gramfit.inference.covariance import CLASSICAL, PENALISED, Covariance
from gramfit.passes.counts import NOTHING_DROPPED, RowCounts
from gramfit.sums.dense import Sums
from gramfit.support.frozen import read_only

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.design.terms import Design
    from gramfit.estimators.effects import Effects
    from gramfit.estimators.identification import Marks
    from gramfit.support.array_types import Floats


class Instrumented(NamedTuple):
    """What two-stage least squares adds to a record. The statistics are those of `SecondStage`."""

    # With the instruments among its terms.
    design: Design
    # A `FitRecord` for each endogenous term.
    first_stages: tuple[Any, ...]
    root_tss: Floats
    wu_hausman: Floats
    explained: Floats


class FitRecord(NamedTuple):
    """Arrays have a last axis for the responses and, in a stack, a first axis for the fits."""

    design: Design
    # Of `design.columns`, then the responses: `Sums`, `GroupedSums`, or None for windows.
    sums: Any
    # A `Solution` or a `StackedSolution`.
    solution: Any
    covariance: Covariance = CLASSICAL
    penalty: Penalty = NO_PENALTY
    counts: RowCounts = NOTHING_DROPPED
    # The warnings that cannot be worked out again from the rest.
    cautions: tuple[str, ...] = ()
    unidentified: Marks = None
    # With effects, the sums and solution are those of the columns less their effects.
    effects: Effects | None = None
    instrumented: Instrumented | None = None

    @property
    def n(self) -> Any:
        """The rows used. With effects, the solution counts only those that they leave free."""
        return self.solution.n if self.effects is None else self.by_fit(self.effects.n)

    @property
    def is_least_squares(self) -> bool:
        """Whether the solution is that of the rows as they are read."""
        return self.effects is None and self.instrumented is None

    @property
    def has_products(self) -> bool:
        """False where a fit has more columns than rows, and its sums only means and squares."""
        return type(self.sums) is not Sums or self.sums.table.shape[1] > self.solution.n_regressors

    def by_fit(self, by_group: Any) -> Any:
        """An array of `effects`, without its first axis in a single fit."""
        return (
            by_group
            if self.design.by
            else by_group[0].tolist()
            if by_group.ndim == 1
            else by_group[0]
        )

    def require_least_squares(self, what: str) -> None:
        if self.effects is not None:
            raise GramfitError(
                f"{what} needs the absorbed levels' own columns, which are never formed; write "
                "the factors as categories, C(column), to get it"
            )
        if self.instrumented is not None:
            raise GramfitError(f"{what} holds only for least squares, not with instruments")

    def require_factor(self, what: str) -> None:
        self.require_least_squares(what)
        if not len(self.solution.factor):
            raise GramfitError(
                f"{what} needs the inverse of XᵀX, which is formed only for least squares, or for "
                "one ridge on unscaled columns that are fewer than the rows"
            )

    def require_products(self, what: str) -> None:
        if not self.has_products:
            raise GramfitError(
                f"{what} needs the columns' cross-products, which a ridge fit with more columns "
                "than rows does not form; gramfit.moments(...).fit(ridge=...) keeps them"
            )

    def shaped(self, values: Floats) -> Any:
        """As users get it: read-only, and without the last axis if the response came by itself."""
        if not self.design.flat:
            return read_only(values)
        return values.item() if values.ndim == 1 else read_only(values[..., 0])

    def of_response(self, shaped: Any, at: int) -> Any:
        """One response's part of a statistic that has been `shaped`."""
        return shaped if self.design.flat else shaped[..., at][()]

    @property
    def design_of_rows(self) -> Design:
        """The design that finds the fitted rows again, by the columns that cost the fit any."""
        design, missing = self.design, self.counts.missing
        own = {*design.variables, *design.response_variables, design.weights, *design.key_columns}
        required = tuple(name for name in missing if name not in own)
        return design._replace(
            required=required, clusters=tuple(filter(missing.get, design.clusters))
        )


def solved(
    design: Design,
    sums: Sums,
    penalty: Penalty,
    counts: RowCounts = NOTHING_DROPPED,
    threads: int | None = None,
    excluded: NDArray[np.bool_] | None = None,
) -> FitRecord:
    """One fit under at most a plain ridge, with the errors that need no second pass.

    A design that may have categories needs `categorical.solved_with_levels`.
    """
    if not sums.n:
        raise no_usable_rows(design, counts)
    if not design.terms:
        check_not_empty(design)
    m, ridge = len(design.responses), penalty.ridge
    solution = solve(sums, m, design.intercept, ridge, design.dtypes, threads, excluded)
    errors = PENALISED if ridge else CLASSICAL
    return FitRecord(design, sums, solution, errors, penalty, counts)


def is_wide_ridge(data: Any, penalty: Penalty) -> bool:
    """Whether this is an array to be fitted through its rows' Gram matrix."""
    is_matrix = type(data) is np.ndarray and data.ndim == 2
    return is_matrix and suits_dual(*data.shape) and penalty.is_ridge


def check_not_empty(design: Design) -> None:
    if not design.terms and not design.has_constant:
        raise GramfitError("there is nothing to fit: the model has no regressor and no intercept")


def no_usable_rows(design: Design, counts: RowCounts) -> GramfitError:
    causes = counts.left_out or ["the data have no rows"]
    if design.weights is not None:
        causes[-1] += "; any others weigh 0" if counts.left_out else ", or their weights are zero"
    return GramfitError(f"no usable rows: {'; '.join(causes)}")
