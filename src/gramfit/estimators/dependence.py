"""How a fit's aliased regressors depend on the kept ones, and which new rows do so too."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.estimators.affine import RowMap, as_pair, lengths
from gramfit.sums.dense import times_power_of_two
from gramfit.support.sparse import SparseRows

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.estimators.solution import Solution
    from gramfit.support.array_types import Floats, Pieces

    # The stored type of each regressor, or its relative rounding; None if all are float64.
    Dtypes = Sequence[np.dtype[Any] | float] | None

# The relative rounding of a stored value, by the size of its float type. Others count as float64.
FLOAT64_ROUNDING = 1e-15
ROUNDINGS = {2: 5e-4, 4: 6e-8}
# As in the solver's rules, _core/common/rules.pxi.
SUMS_ROUNDING, NEGLIGIBLE_ROUNDINGS, MAX_NEGLIGIBLE_SHARE = 1e-13, 3e5, 2e-6
MIN_ROUNDING_ALONE, MAX_ROUNDING_ALONE = 1e-18, 3e-13
# No value of a grainy column, whose root mean square is at most MAX_NEGLIGIBLE_SHARE, passes this.
MAX_GRAIN = 1e-4
# A new row follows a dependence if it is within this many times the fit's own tolerance for it.
DEPENDENCE_MARGIN = 2
# Sparse rows that seem to break a dependence are expanded, so only so many are judged at once.
EXPANDED_VALUES = 1 << 21


def roundings_of(dtypes: Sequence[np.dtype[Any] | float]) -> Floats:
    """How closely each column's values can be trusted, for the rule on dependent columns."""
    return np.array([each if isinstance(each, float) else _rounding_of(each) for each in dtypes])


def _rounding_of(dtype: np.dtype[Any]) -> float:
    return ROUNDINGS.get(dtype.itemsize if dtype.kind == "f" else 8, FLOAT64_ROUNDING)


def roundings_of_pieces(pieces: Pieces) -> Floats:
    widths = [piece.shape[1] if piece.ndim == 2 else 1 for piece in pieces]
    return np.repeat(roundings_of([piece.dtype for piece in pieces]), widths)


class Dependence:
    """The k aliased regressors as combinations of the kept ones, all centred.

    - `null_space` (p, k): x @ null_space is each one's departure from its combination;
    - `noise` (k,): the root mean square that rounding may give those departures in the rows fitted;
    - `roundings` (p,): the relative rounding of each regressor.

    `slopes` (p, m), if given, are moved along the null space to where they are shortest.
    """

    def __init__(self, solution: Solution, dtypes: Dtypes, slopes: Floats | None = None) -> None:
        p, kept = solution.n_regressors, solution.kept
        self._solution, self._centres = solution, solution.centres[:, :p]
        self.roundings = roundings_of(dtypes[:p]) if dtypes else np.full(p, FLOAT64_ROUNDING)
        deviations = solution.norms / np.sqrt(solution.means[0, 0])
        deviations = times_power_of_two(deviations, solution.exponents[1 : 1 + p])
        sizes = np.hypot(deviations, self._centres[0])
        tolerances = self.roundings * sizes + SUMS_ROUNDING * deviations
        self.null_space = solution.null_space(deviations, tolerances, slopes)
        self.noise = tolerances @ np.abs(self.null_space)
        # A column that is only rounding may have other rounding in new rows.
        shares = np.minimum(NEGLIGIBLE_ROUNDINGS * self.roundings, MAX_NEGLIGIBLE_SHARE)
        limits = shares * min(sizes.max(), 1)
        limits[deviations == 0] = np.maximum(limits, MAX_ROUNDING_ALONE)[deviations == 0]
        self._may_be_grainy = ((deviations == 0) & (sizes <= MAX_NEGLIGIBLE_SHARE))[~kept]
        if (is_tiny := sizes <= limits).any():
            is_rounding = is_tiny[~kept] & ~self.null_space[is_tiny & kept].any(axis=0)
            self.noise[is_rounding] += limits[~kept][is_rounding]

    def holds_in(self, regressors: Pieces) -> NDArray[np.bool_]:
        """Which rows, added to the data, would leave every column aliased. A NaN counts as one."""
        n_rows, step = len(regressors[0]), max(EXPANDED_VALUES // len(self.roundings), 1)
        if isinstance(x := regressors[0], SparseRows) and n_rows > step:
            return np.concatenate(
                [self.holds_in([x[at : at + step]]) for at in range(0, n_rows, step)]
            )
        solution, departures = self._solution, np.abs(self._departures(regressors))
        allowed = DEPENDENCE_MARGIN * np.sqrt(solution.n) * self.noise
        holds: NDArray[np.bool_] = ~(departures > allowed).any(axis=1)
        if len(rows := np.flatnonzero(~holds)):
            # A distant row magnifies the error of the combination, and has more rounding itself.
            x = np.column_stack([piece[rows] for piece in regressors]).astype(np.float64)
            distances = lengths(solution.whiten([x])) * solution.root_weight / np.sqrt(solution.n)
            own = np.maximum(self.roundings, roundings_of_pieces(regressors)) * np.abs(x)
            own += SUMS_ROUNDING * np.abs(x - self._centres[0])
            allowed = np.outer(1 + distances, allowed)
            allowed += DEPENDENCE_MARGIN * own @ np.abs(self.null_space)
            small = np.clip(x[:, ~solution.kept], -MAX_GRAIN, MAX_GRAIN).astype(np.float32)
            allowed += 2 * MAX_GRAIN * (self._may_be_grainy & (small == x[:, ~solution.kept]))
            holds[rows] = ~(departures[rows] > allowed).any(axis=1)
        return holds

    @property
    def multiples(self) -> Floats:
        """Each aliased regressor (a column) as a combination of the terms (rows, as in `coef`).

        A multiple that rounding alone could explain is 0, so the others name the terms involved.
        """
        solution = self._solution
        multiples = -self.null_space * solution.kept[:, None]
        if solution.intercept:
            multiples = np.vstack([self._centres[0] @ self.null_space, multiples])
        errors = np.outer(solution.unit_errors * solution.root_weight, self.noise)
        return np.where(np.abs(multiples) > errors, multiples, 0.0)

    @cached_property
    def _departures(self) -> RowMap:
        zeros = np.zeros((2, len(self.noise)))
        return RowMap(as_pair(self.null_space), self._centres, zeros, exact=False)
