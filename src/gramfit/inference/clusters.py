"""The meat of the clustered sandwich: the cross-products of each cluster's total score.

Whitening is linear, so in a single fit each cluster's Σ w e [1, x] is summed in double-double, by
code, and only the totals are whitened. A row then costs the same however many levels there are.
"""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core import by_code
from gramfit.inference.residuals import Residuals, SecondPass
from gramfit.inference.scores import Scores, roots_of
from gramfit.passes.reader import Needs, Reader
from gramfit.passes.run import BlockPlan, Settings, merged
from gramfit.sources.protocol import columns_in
from gramfit.sums.keyed import Keyed, Totals, as_doubles

if TYPE_CHECKING:
    from gramfit.inference.record import FitRecord
    from gramfit.sources.protocol import Source
    from gramfit.sums.dense import Sums
    from gramfit.support.array_types import Codes, Floats


# Long blocks, because each costs as much to merge as it has clusters.
VALUES_PER_BLOCK = 1 << 20
TOTALS_PER_STEP = 1 << 20


class SumByCluster(SecondPass):
    def __init__(self, record: FitRecord) -> None:
        super().__init__(record)
        self.needs = Needs(expands=self.map.lookup is None)
        self.n_clusters: Any = None  # known after `meat_roots`
        first, columns = int(record.design.intercept), record.design.columns
        self._dense = [*range(first), *(first + at for at, c in enumerate(columns) if not c.cell)]

    def plan(self, reader: Reader) -> BlockPlan:
        return BlockPlan(max(reader.request.min_rows, VALUES_PER_BLOCK // (len(self._dense) + 2)))

    def of_residuals(self, residuals: Residuals) -> tuple[Keyed[Totals], ...]:
        """By cluster for the terms without categories, then by cluster and column for others."""
        rows, design = residuals.rows, self.record.design
        clusters, levels = rows.keys[-1], rows.reader.key_levels[-1]
        if residuals.used is not None:
            clusters = np.where(residuals.used, clusters, np.int32(-1))
        factors = residuals.scaled if design.by else residuals.weighted()
        multipliers = list(map(as_doubles, factors.T))

        def totals(more_keys: Any, columns: list[Any]) -> Keyed[Totals]:
            values = [None if column is None else as_doubles(column) for column in columns]

            def summed(cells: Codes, count: int) -> Floats:
                sums = [by_code.sum_by_cell(cells, count, values, m, None) for m in multipliers]
                return sums[0] if len(sums) == 1 else np.concatenate(sums, axis=2)

            return Keyed.summed([levels, *[None] * len(more_keys)], [clusters, *more_keys], summed)

        if design.by:  # each group has its own whitening, so the rows are whitened first
            return (totals(rows.routing, list(residuals.whitened().T)),)
        parts = [totals((), [None] * design.intercept + columns_in(rows.dense))]
        for term, positions in design.cell_columns.items():
            column = positions[rows.cells(term)].astype(np.int32)
            parts.append(totals([column], [rows.product(term) if term.numeric else None]))
        return tuple(parts)

    def meat_roots(self, source: Source, settings: Settings) -> Floats:
        design, (dense, *sparse) = self.record.design, self.total(source, settings)
        responses, width = range(len(design.responses)), len(design.names)
        sums = dense.stack.sums[: len(dense)].reshape(len(dense), 2, len(responses), -1)
        if design.groups is not None:
            self.n_clusters = np.bincount(groups := dense.codes[1], minlength=len(design.groups))
            scores = [Scores(sums[:, 0, response], groups) for response in responses]
            return roots_of(self.record, [each.products() for each in scores])

        self.n_clusters, step = len(dense), max(TOTALS_PER_STEP // width, 4 * width)
        slots = [dense.slots_of(Keyed(k.levels[:1], k.codes[:1], k.stack)) for k in sparse]

        def products(response: int, start: int) -> Sums | Keyed[Totals]:
            totals = np.zeros((min(step, len(sums) - start), 2, width))
            totals[:, :, self._dense] = sums[start : start + step, :, response]
            for keyed, slot in zip(sparse, slots, strict=True):
                here = np.flatnonzero((slot >= start) & (slot < start + step))
                columns = design.intercept + keyed.codes[1, here]
                totals[slot[here] - start, :, columns] = keyed.stack.sums[here, :, response]
            whitened = self.record.solution.combinations.whiten(totals[:, 0], totals[:, 1])
            return Scores(whitened, None).products()

        starts = range(0, len(sums), step)
        by_response = [reduce(merged, (products(r, start) for start in starts)) for r in responses]
        return roots_of(self.record, by_response)
