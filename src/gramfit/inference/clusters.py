"""The middle of the clustered sandwich.

Whitening is linear, so each cluster's Σ w e [1, x] is summed in double-double, by code, and only
the totals are whitened. A row then costs the same however many levels its categories have.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core import by_code
from gramfit.design.rows import columns_in
from gramfit.inference.residuals import Residuals, SecondPass, Several
from gramfit.inference.scores import products_of, root_of
from gramfit.sums.categories import as_doubles
from gramfit.sums.dense import Sums, merged

if TYPE_CHECKING:
    from gramfit.support.array_types import Codes, Floats


# Long blocks, because each costs as much to merge as it has clusters.
VALUES_PER_BLOCK = 1 << 20
TOTALS_PER_STEP = 1 << 20
# Sums wait to be merged until they have this many rows, or twice those of their total.
MERGE_ROWS = 1 << 15


def cluster_roots(second: SecondPass, threads: int) -> tuple[Floats, int]:
    """For each response, L such that L Lᵀ is the middle; and the number of clusters.

    The reader's one further label is the cluster.
    """
    design, solution = second.reader.design, second.solution
    first = int(design.intercept)
    width, n_responses = solution.coef.shape
    dense = [*range(first), *(first + at for at, c in enumerate(design.columns) if not c.cell)]

    def work(residuals: Residuals) -> Several[CellTotals]:
        """By cluster for the terms without categories, then by cluster and column for others."""
        rows, factors = residuals.rows, residuals.weighted()
        [clusters] = rows.labels
        if residuals.used is not None:
            clusters = np.where(residuals.used, clusters, np.int32(-1))
        multipliers = list(map(as_doubles, factors.T))
        values = [None] * first + list(map(as_doubles, columns_in(rows.dense)))
        totals = Several([CellTotals([clusters], values, multipliers)])
        for term, positions in design.cell_columns.items():
            column = positions[rows.cells(term)].astype(np.int32)
            value = as_doubles(rows.product(term)) if term.numeric else None
            totals.append(CellTotals([clusters, column], [value], multipliers))
        return totals

    min_rows = max(second.reader.request.min_rows, VALUES_PER_BLOCK // (len(dense) + 2))
    (codes, sums), *sparse = (c.merged() for c in second.total(work, threads, min_rows, False))
    # Codes vary from run to run, but the clusters' order of appearance does not.
    n_clusters = len(sums)
    rank = np.zeros(codes.max() + 1, np.intp)
    rank[codes[0]] = np.arange(n_clusters)
    sums = sums.reshape(n_clusters, 2, n_responses, len(dense))
    step = max(TOTALS_PER_STEP // width, 4 * width)

    def products(response: int, start: int) -> Sums:
        totals = np.zeros((min(step, n_clusters - start), 2, width))
        totals[:, :, dense] = sums[start : start + step, :, response]
        for (clusters, columns), by_cell in sparse:
            at = rank[clusters] - start
            here = (at >= 0) & (at < step)
            totals[at[here], :, first + columns[here]] = by_cell[here, :, response]
        return products_of(solution.whiten_combinations(totals[:, 0], totals[:, 1]))

    roots = []
    for response in range(n_responses):
        total = merged(products(response, start) for start in range(0, n_clusters, step))
        assert total is not None
        roots.append(root_of(total))
    return np.array(roots), n_clusters


class CellTotals:
    """Σ multiplier × value for each distinct row of some codes; multipliers vary slowest."""

    def __init__(self, codes: list[Codes], values: list[Any], multipliers: list[Floats]) -> None:
        cells, firsts = by_code.number_cells(codes)
        sums = [by_code.sum_by_cell(cells, len(firsts), values, m, None) for m in multipliers]
        self._codes = [np.array([column[firsts] for column in codes])]
        self._sums = [sums[0] if len(sums) == 1 else np.concatenate(sums, axis=2)]
        self._n_waiting = 0

    def merge(self, later: CellTotals) -> None:
        self._codes += later._codes
        self._sums += later._sums
        self._n_waiting += sum(map(len, later._sums))
        if self._n_waiting > max(MERGE_ROWS, 2 * len(self._sums[0])):
            self.merged()

    def merged(self) -> tuple[Codes, Floats]:
        """The codes (columns, cells) and the sums (cells, 2, values), in order of appearance."""
        if len(self._sums) > 1:
            codes = np.concatenate(self._codes, axis=1)
            cells, firsts = by_code.number_cells(list(codes))
            self._codes = [codes[:, firsts]]
            self._sums = [by_code.merge_by_cell(cells, len(firsts), np.concatenate(self._sums))]
            self._n_waiting = 0
        return self._codes[0], self._sums[0]
