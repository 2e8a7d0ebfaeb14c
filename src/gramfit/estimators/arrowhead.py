"""Least squares with a category of many levels, by block elimination of its indicators.

The other columns, the border, are solved from their products within levels (Frisch, Waugh and
Lovell). The rows of the reference level give the intercept, and a level's coefficient is the
residual of its means. With w a level's weight, G its whitened means and S the border's `unwhiten`,

    T = [ diag(w)^-½  -G ]
        [      0       S ]

has the covariance σ² T Tᵀ. These whitened coefficients take the levels first, whatever the order
written, so `factor`, which follows that order, is found from the whole table if it is asked for.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core import arrowhead, solver
from gramfit.estimators.affine import RowMap, lengths
from gramfit.estimators.combinations import CombinationMaps
from gramfit.estimators.dependence import roundings_of
from gramfit.estimators.solution import Solution, solve

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.estimators.dependence import Dtypes
    from gramfit.sums.arrowhead import ArrowheadSums
    from gramfit.support.array_types import Floats, Pieces

# Whitening a row subtracts G in float64, which loses up to this factor in accuracy.
MAX_CONDITION = 1e7


def solve_arrowhead(
    sums: ArrowheadSums, n_responses: int, intercept: bool, dtypes: Dtypes
) -> ArrowheadSolution | None:
    """None where only the whole table will do: for extreme units, or nearly dependent columns.

    Columns are aliased in the order written. So where an aliased column of the border depends on a
    level that stands after it, that level joins the border, and the solver judges both in order.
    """
    if sums.exponents.any():
        return None
    roundings = None if dtypes is None else roundings_of(dtypes)
    rules = solver.ColumnRules(sums.diagonal(), n_responses, intercept, roundings, sums.exponents)
    if rules.has_negligible:
        return None
    is_eliminated = sums.is_level[:-n_responses]
    while True:
        solution = ArrowheadSolution(sums, intercept, is_eliminated, rules.tolerances)
        if not solution.condition <= MAX_CONDITION:
            return None
        if solution.kept.all():
            return solution
        is_involved = solution.dependence(dtypes).multiples[intercept:] != 0
        last = np.where(is_involved.T & is_eliminated, np.arange(len(is_eliminated)), -1).max(1)
        if not (is_later := last > np.flatnonzero(~solution.kept)).any():
            return solution
        is_eliminated[last[is_later]] = False


class ArrowheadSolution(Solution):
    """`is_eliminated` marks the regressors that are not in the border.

    `border` is the border's solution, or else the regressors' alias tolerances to find it with.
    """

    def __init__(
        self,
        sums: ArrowheadSums,
        intercept: bool,
        is_eliminated: NDArray[np.bool_],
        border: Solution | Floats,
    ) -> None:
        p, m = len(is_eliminated), len(sums.order) - len(is_eliminated)
        self.sums, self.is_eliminated = sums, is_eliminated.copy()
        self.n, self.intercept, self.exponents = sums.n, intercept, sums.exponents
        # Positions among the regressors, and then in `coef`.
        self._levels, self._others = np.flatnonzero(is_eliminated), np.flatnonzero(~is_eliminated)
        self.level_terms = intercept + self._levels
        self.border_terms = np.append(np.arange(int(intercept)), intercept + self._others)

        columns = np.append(sums.order[self._others], sums.order[p:])
        within, of_levels = sums.blocks(columns, sums.order[self._levels])
        self._level_means = arrowhead.eliminate(within.table, of_levels, intercept)
        self.root_weights = np.sqrt(self._level_means[:, 0, 0])
        if not isinstance(border, Solution):
            border = solve(within, m, intercept, tolerances=border[self._others])
        self.border = border

        self.slopes = np.empty((2, p, m))
        self.slopes[:, self._others] = border.slopes
        self.slopes[:, self._levels] = arrowhead.back_substitute(self._level_means, border.slopes)
        diagonal = sums.diagonal()
        rules = solver.ColumnRules(diagonal, m, intercept, None, sums.exponents)
        self.coef, self.squares = rules.finish(self.slopes, border.scaled_rss, self.kept)
        self.norms = np.sqrt(rules.squares[:p])
        self.means = diagonal[:, 0].copy()
        self.means[:, 1:] *= intercept
        # A sum of squares keeps its digits where the total less the residual would not.
        is_imperfect = self.scaled_rss > 0
        self.scaled_ess[is_imperfect] = np.square(self.whitened_slopes).sum(axis=0)[is_imperfect]
        self.condition = float(lengths((self.norms * self.unit_errors[intercept:])[None])[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrowheadSolution, (self.sums, self.intercept, self.is_eliminated, self.border)

    @property
    def n_regressors(self) -> int:
        return len(self.is_eliminated)

    @property
    def kept(self) -> NDArray[np.bool_]:
        kept = self.is_eliminated.copy()
        kept[self._others] = self.border.kept
        return kept

    @property
    def rank(self) -> int:
        return self.border.rank + len(self._levels)

    @cached_property
    def factor(self) -> Floats:  # type: ignore[override]
        m = self.coef.shape[1]
        return solve(self.sums, m, self.intercept, threads=None, excluded=~self.kept).factor

    @cached_property
    def whitened_means(self) -> Floats:
        """G, (levels, terms of the border)."""
        matrix, offset = self.border.whitening_parts()
        high, low = np.moveaxis(self._level_means[..., 1 : 1 + len(self._others)], 1, 0)
        centre = np.zeros(matrix.shape[:2])
        whitened = RowMap(matrix, centre, offset, exact=True, band=0)([high])
        return whitened + RowMap(matrix, centre, 0 * offset, exact=False, band=0)([low])

    @cached_property
    def whitened_ones(self) -> Floats:
        """The whitened coefficients that fit a response of ones, given an intercept."""
        ones = np.zeros(len(self.coef))
        ones[0], ones[self.level_terms] = self.border.root_weight, self.root_weights
        return ones

    @cached_property
    def whitened_slopes(self) -> Floats:
        """Laid out as `coef`: the whitened coefficients that fit the centred responses."""
        whitened, q = np.zeros(self.coef.shape), len(self._others)
        whitened[self.intercept + self._others] = self.border.effects
        whitened[self.level_terms] = self._level_means[:, 0, 1 + q :] * self.root_weights[:, None]
        if self.intercept:  # so far, they are about the border's centre
            moved = (self.border.means[:, 1 + q :] - self.means[:, 1 + self.n_regressors :]).sum(0)
            whitened += np.outer(self.whitened_ones, moved)
        return whitened

    @cached_property
    def unit_errors(self) -> Floats:
        errors = np.empty(len(self.coef))
        errors[self.border_terms] = self.border.unit_errors
        errors[self.level_terms] = np.hypot(1 / self.root_weights, lengths(self.whitened_means))
        return errors

    @cached_property
    def unwhiten(self) -> Floats:
        return self.combinations.whiten(np.eye(len(self.coef)))

    @cached_property
    def combinations(self) -> CombinationMaps:
        return ArrowheadCombinations(self)

    def directions(self, positions: NDArray[np.intp]) -> Floats:
        rows = np.pad(self.factor[0, positions, : self.n_regressors], [(0, 0), (self.intercept, 0)])
        return self.combinations.whiten(rows)

    def null_space(self, deviations: Floats, tolerances: Floats, slopes: Floats | None) -> Floats:
        others, scale = self._others, self.root_weight / self.border.root_weight
        found = self.border.null_space(scale * deviations[others], scale * tolerances[others], None)
        space = np.empty((self.n_regressors, found.shape[1]))
        space[others] = found
        space[self._levels] = -self._level_means[:, 0, 1 : 1 + len(others)] @ found
        return space

    def whiten(self, regressors: Pieces) -> Floats:
        x = np.column_stack(regressors)
        return self.with_levels(self.border.whiten([x[:, self._others]]), x[:, self._levels])

    def with_levels(self, whitened_border: Floats, of_levels: Floats) -> Floats:
        """Some rows @ T, from their entries for the levels and their others @ S."""
        whitened = np.empty((len(of_levels), len(self.coef)), order="F")
        whitened[:, self.level_terms] = of_levels / self.root_weights
        whitened[:, self.border_terms] = whitened_border - of_levels @ self.whitened_means
        return whitened


class ArrowheadCombinations(CombinationMaps):
    _solution: ArrowheadSolution

    def whiten(self, rows: Floats, low_parts: Floats | None = None) -> Floats:
        solution, terms = self._solution, self._solution.border_terms
        low_parts = None if low_parts is None else low_parts[:, terms]
        whitened = solution.border.combinations.whiten(rows[:, terms], low_parts)
        return solution.with_levels(whitened, rows[:, solution.level_terms])
