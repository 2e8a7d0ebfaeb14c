"""Fits under any `Penalty`: of one set of sums, and of a stack of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core.elastic_net import ElasticNet
from gramfit._core.solver import ColumnRules
from gramfit.errors import GramfitError
from gramfit.estimators.dependence import MAX_NEGLIGIBLE_SHARE, roundings_of
from gramfit.estimators.slopes import SlopesOnly
from gramfit.estimators.solution import solve
from gramfit.estimators.stacked import StackedSolution, empty_values
from gramfit.sums.dense import times_power_of_two
from gramfit.support.parallel import checkpoint, ordered_map, thread_count

if TYPE_CHECKING:
    from gramfit.estimators.dependence import Dtypes
    from gramfit.estimators.penalty import Penalty
    from gramfit.sums.dense import Sums
    from gramfit.sums.stacked import SumsStack
    from gramfit.support.array_types import Floats

# In scaled units, a penalty this large already leaves no slope.
MAX_PENALTY = 2.0**900
# A standard deviation below this share of the mean is rounding, which scaling would magnify.
MIN_VARIATION = 1e-13
# Below this many regressors, a response is solved sooner than a thread is woken.
MIN_SHARED_REGRESSORS = 64


class NormalEquations:
    """Those of some sums, and what a penalty comes to in their scaled units."""

    def __init__(
        self, sums: Sums, n_responses: int, intercept: bool, standardize: bool, dtypes: Dtypes
    ) -> None:
        self.sums, self.n_responses, self.intercept = sums, n_responses, intercept
        self.n_regressors = p = len(sums.exponents) - 1 - n_responses
        roundings = None if dtypes is None else roundings_of(dtypes)
        rules = ColumnRules(sums.table, n_responses, intercept, roundings, sums.exponents)
        # The table, with its cross-products about zero if there is no intercept.
        self.products, self._tolerances = rules.products, rules.tolerances
        self._weight, self._units = sums.table[0, 0, 0], sums.exponents[1 : 1 + p]
        # Neither a constant nor mere rounding may have a slope, least of all once standardised.
        self.usable = np.sqrt(rules.squares[:p]) > rules.tolerances
        if rules.has_negligible:
            sizes = np.hypot(sums.std, sums.mean)[:p]
            kept = solve(sums, n_responses, intercept, 0.0, dtypes).kept
            self.usable &= kept | (sizes > MAX_NEGLIGIBLE_SHARE)
        # The penalty applies to each slope times its scale, over 2 ** its unit.
        self._scales = np.ones(p)
        if standardize:
            self._scales = sums.norms(np.arange(p)) / np.sqrt(self._weight)
            self._units = np.zeros(p, np.int64)
            if intercept:
                self.usable &= self._scales > MIN_VARIATION * np.abs(sums.table[0, 0, 1 : 1 + p])

    def ridges(self, strengths: Floats) -> Floats:
        """(strengths, p): what each adds to each regressor's square."""
        return self._scaled(strengths, self._scales**2, -2 * (self.sums.exponents[0] + self._units))

    def lassos(self, strengths: Floats, response: int) -> Floats:
        """(strengths, p): the correlation that each regressor must pass."""
        unit = self.sums.exponents[1 + self.n_regressors + response]
        return self._scaled(strengths, self._weight * self._scales, -unit - self._units)

    def elastic_net(
        self, response: int, lassos: Floats, ridges: Floats, positive: bool, is_refined: bool = True
    ) -> tuple[Floats, Floats]:
        """Under each pair in turn: the slopes, (pairs, 2, p), and the residual sum of squares."""
        net = ElasticNet(
            self.products,
            response,
            self._tolerances,
            self.usable,
            positive,
            self.sums.n,
            checkpoint,
        )
        if found := net.solve(self.lassos(lassos, response), self.ridges(ridges), is_refined):
            return found
        raise GramfitError(
            "the penalised fit did not converge, so there is no result; the regressors are almost "
            "dependent: leave some out, or add a small ridge"
        )

    @staticmethod
    def _scaled(strengths: Floats, factors: Floats, exponents: Any) -> Floats:
        with np.errstate(over="ignore"):
            values = times_power_of_two(np.outer(strengths, factors), exponents)
        return np.minimum(values, MAX_PENALTY)


def solve_penalised(
    sums: Sums,
    n_responses: int,
    intercept: bool,
    penalty: Penalty,
    dtypes: Dtypes = None,
    threads: int | None = 1,
) -> SlopesOnly:
    equations = NormalEquations(sums, n_responses, intercept, penalty.standardize, dtypes)
    p, ridges = equations.n_regressors, np.array(penalty.ridges(n_responses))
    slopes, rss = np.empty((2, p, n_responses)), np.empty(n_responses)
    if penalty.lasso or penalty.positive:

        def of_response(at: int) -> tuple[Floats, Floats]:
            lassos = np.array([penalty.lasso])
            return equations.elastic_net(at, lassos, ridges[at : at + 1], penalty.positive)

        count = thread_count(threads) if n_responses > 1 and p >= MIN_SHARED_REGRESSORS else 1
        for at, found in enumerate(ordered_map(of_response, range(n_responses), count)):
            slopes[..., at], rss[at : at + 1] = found[0][0], found[1]
        return SlopesOnly(sums, intercept, slopes, rss)
    excluded = ~equations.usable
    for ridge in np.unique(ridges):
        own = np.flatnonzero(ridges == ridge)
        part = sums.with_responses(p, own)
        each = equations.ridges(ridge[None])[0] if ridge else 0.0
        solution = solve(part, len(own), intercept, each, dtypes, threads, excluded)
        slopes[..., own], rss[own] = solution.slopes, solution.scaled_rss
    return SlopesOnly(sums, intercept, slopes, rss)


class PenalisedStack(StackedSolution):
    """A stack under a penalty that lanes cannot take, so that each fit is solved by itself."""

    def __init__(
        self,
        stack: SumsStack,
        n_responses: int,
        intercept: bool,
        penalty: Penalty,
        dtypes: Dtypes,
        values: Floats | None = None,
    ) -> None:
        self.penalty = penalty
        room = empty_values(len(stack), stack.width, n_responses, intercept)
        # To the base class it is a ridge too large for lanes.
        super().__init__(
            room if values is None else values, n_responses, intercept, np.inf, dtypes, stack
        )
        if values is None:
            for at, sums in enumerate(stack):
                self.fill(at, sums)

    def __reduce__(self) -> tuple[type[StackedSolution], tuple[Any, ...]]:
        problem = self.n_responses, self.intercept, self.penalty, self.dtypes
        return PenalisedStack, (self.stack, *problem, self.values)

    def solve_one(self, sums: Sums) -> SlopesOnly:
        return solve_penalised(sums, self.n_responses, self.intercept, self.penalty, self.dtypes)
