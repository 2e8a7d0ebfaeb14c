"""The meat of one fit's HC0 and HC1 sandwiches, when the regressors are well-conditioned.

It is XᵀWX again, with (w e)² for the weights. So the first pass's sums serve, by level code too,
and only their factor needs whitening, not every row.
"""

from typing import Any, Self

import numpy as np

from gramfit.estimators.affine import MAX_PLAIN_CANCELLATION
from gramfit.estimators.solution import Solution
from gramfit.inference.record import FitRecord
from gramfit.inference.residuals import Residuals, SecondPass
from gramfit.inference.scores import root_of
from gramfit.passes.reader import Needs, Reader
from gramfit.passes.run import BlockPlan, Settings, merged
from gramfit.sources.protocol import Source
from gramfit.sums.categories import SumByLevel
from gramfit.sums.dense import Sums, accumulate, block_rows
from gramfit.sums.named import coded
from gramfit.support.array_types import Floats


class Reweight(SecondPass):
    needs = Needs(expands=False)

    def __init__(self, record: FitRecord) -> None:
        super().__init__(record)
        design = record.design
        self._by_level = SumByLevel(design._replace(responses=())) if self.map.lookup else None

    @classmethod
    def if_accurate(cls, record: FitRecord) -> Self | None:
        """None where the rows must be whitened one by one, before they are summed."""
        if record.design.by or record.solution.condition > MAX_PLAIN_CANCELLATION:
            return None
        second = cls(record)
        return second if second.map.lookup or not record.design.categories else None

    def plan(self, reader: Reader) -> BlockPlan:
        width = len(reader.numbers)
        wanted = 192 * width if reader.is_view else block_rows(width)
        return BlockPlan(max(reader.request.min_rows, wanted))

    def of_residuals(self, residuals: Residuals) -> tuple[Any, ...]:
        """The sums for each response."""
        rows, weighted, sums = residuals.rows, residuals.weighted().T, list[Any]()
        for squares in np.square(weighted, out=weighted):
            rows.weights = squares
            if self._by_level:
                sums.append(self._by_level.of_rows(rows))
            else:
                sums.append(accumulate(rows.x, rows.weights, n_responses=0, cross_responses=True))
        return tuple(sums)

    def merge_states(self, earlier: Any, later: Any) -> tuple[Any, ...]:
        return tuple(map(self._by_level.merge if self._by_level else merged, earlier, later))

    def meat_roots(self, source: Source, settings: Settings) -> Floats:
        totals = self.total(source, settings)
        if self._by_level:
            design = self._by_level.design
            finished = (self._by_level.finish(total, design) for total in totals)
            totals = [coded(sums, found, design) for found, sums in finished]
        return np.array([_whitened_root(sums, self.record.solution) for sums in totals])


def _whitened_root(sums: Sums, solution: Solution) -> Floats:
    """L, such that L Lᵀ is the whitened meat.

    With m the mean and R the factor of the centred sums, Σ v x xᵀ = (Σ v) m mᵀ + RᵀR. So the meat
    is that of a few rows: √(Σ v) m, and those of R. The mean keeps its low parts, in `rows[1]`.
    """
    if not solution.intercept:
        return solution.combinations.whiten(root_of(sums).T).T
    rows = np.zeros((2, len(sums.exponents), len(sums.exponents)))
    rows[:, 0, 1:] = np.ldexp(sums.table[:, 0, 1:], sums.exponents[1:])
    sums.table[:, 0, 1:] = 0
    rows[0, 0, 0], rows[0, 1:, 1:] = 1, root_of(sums).T
    whitened = solution.combinations.whiten(*rows)
    whitened[0] *= np.sqrt(sums.weight)
    return whitened.T
