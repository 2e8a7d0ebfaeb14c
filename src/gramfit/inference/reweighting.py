"""The meat of one fit's HC0 and HC1 sandwiches, when the regressors are well-conditioned.

It is XᵀWX again, with (w e)² for the weights. So the first pass's sums serve, by level code too,
and only their factor needs whitening, not every row.
"""

from typing import Any, Self

import numpy as np

from gramfit._core import arrowhead, by_code
from gramfit.estimators.affine import MAX_PLAIN_CANCELLATION
from gramfit.estimators.arrowhead import ArrowheadSolution
from gramfit.estimators.solution import Solution, root_of
from gramfit.inference.arrowhead import Entries, sparse_root
from gramfit.inference.record import FitRecord
from gramfit.inference.residuals import Residuals, SecondPass
from gramfit.passes.reader import Needs, Reader
from gramfit.passes.run import BlockPlan, Settings, merged
from gramfit.sources.protocol import Source
from gramfit.sums.arrowhead import ArrowheadSums
from gramfit.sums.categories import SumByLevel
from gramfit.sums.dense import Sums, accumulate, block_rows
from gramfit.sums.named import coded
from gramfit.support.array_types import Floats

# A block is read twice, so should stay in the cache; but each costs some time in Python.
VIEWED_VALUES = 1 << 19


class Reweight(SecondPass):
    needs = Needs(expands=False)

    def __init__(self, record: FitRecord) -> None:
        super().__init__(record)
        design = record.design
        self._by_level = SumByLevel(design._replace(responses=())) if self.map.lookup else None

    @classmethod
    def if_accurate(cls, record: FitRecord) -> Self | None:
        """None where the rows must be whitened one by one, before they are summed."""
        solution = record.solution
        whitening = solution.border if isinstance(solution, ArrowheadSolution) else solution
        if record.design.by or whitening.condition > MAX_PLAIN_CANCELLATION:
            return None
        second = cls(record)
        return second if second.map.lookup or not record.design.categories else None

    def plan(self, reader: Reader) -> BlockPlan:
        width = len(reader.numbers)
        wanted = block_rows(width)
        if reader.is_view:
            wanted = max(192 * width, VIEWED_VALUES // max(width, 4))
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

    def meat_roots(self, source: Source, settings: Settings) -> Any:
        totals = self.total(source, settings)
        if self._by_level:
            design = self._by_level.design
            finished = (self._by_level.finish(total, design) for total in totals)
            totals = [coded(sums, found, design) for found, sums in finished]
        solution = self.record.solution
        if isinstance(solution, ArrowheadSolution) and all(
            isinstance(sums, ArrowheadSums) and not sums.exponents.any() for sums in totals
        ):
            return [_sparse_root(sums, solution) for sums in totals]
        return np.array([_whitened_root(sums, solution) for sums in totals])


def _sparse_root(sums: ArrowheadSums, solution: ArrowheadSolution) -> Any:
    """`_whitened_root` by level: the rows are each level's √(Σ v) m, and R for the rest."""
    first, intercept = sums.first_level, solution.intercept
    is_level = solution.sums.is_level[: solution.n_regressors]
    levels = np.arange(first, len(sums.stored.exponents) - 1)
    within, of_levels = sums.blocks(sums.order[~is_level], levels)
    centre = within.table[:, 0].copy()
    within.table[:, 0, 1:] = 0
    rows = arrowhead.eliminate(within.table, of_levels, False)
    scales = np.sqrt(rows[:, 0, 0])
    by_code.merge_into(
        rows, np.arange(len(rows), dtype=np.int32), np.tile(centre, (len(rows), 1, 1))
    )
    rows[..., 0] = 1, 0
    rest = np.zeros((len(centre[0]) - 1, *centre.shape))
    rest[:, 0, 1:] = root_of(within).T
    found = np.flatnonzero(sums.is_level)
    ones = Entries(sums.order[found] - first, intercept + found, np.tile([1.0, 0], (len(found), 1)))
    terms = [0] * intercept + (intercept + np.flatnonzero(~is_level)).tolist()
    root = sparse_root(solution, np.concatenate([rows, rest])[..., 1 - intercept :], terms, ones)
    # Columns of zeros make up for levels without residuals, so that all responses have one shape.
    root.data *= np.append(scales, np.ones(len(rest)))[root.indices]
    root.resize(len(solution.coef), len(solution.sums.stored.exponents))
    return root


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
