"""The middle of the clustered sandwich, and the rows that it cannot use for want of a cluster.

Whitening is linear, so each cluster's Σ w e [1, x] is summed in double-double, by code, and only
the totals are whitened. A row then costs the same however many levels its categories have.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core import by_code
from gramfit.design.rows import columns_in
from gramfit.errors import RowError
from gramfit.inference.residuals import Residuals, SecondPass, Several
from gramfit.inference.scores import products_of, root_of
from gramfit.sources.levels import Levels
from gramfit.sources.protocol import Block, Request, Result, Source
from gramfit.sums import Sums, merged

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Codes = NDArray[np.int32]
    Floats = NDArray[np.float64]

# Long blocks, because each costs as much to merge as it has clusters.
VALUES_PER_BLOCK = 1 << 20
TOTALS_PER_STEP = 1 << 20
# Sums wait to be merged until they have this many rows, or twice those of their total.
MERGE_ROWS = 1 << 15


class Clustered(Source):
    """A source in which a row without a cluster lacks its first requested number too."""

    def __init__(self, source: Source, position: int, refuse_missing: bool = False) -> None:
        self.fields, self.n_rows, self.named = source.fields, source.n_rows, source.named
        self.extra_fields = source.extra_fields
        self.name = source.fields[position].name
        self.label = (position, Levels())
        self._source, self._refuse_missing = source, refuse_missing
        # After a scan: the rows without a cluster, and how many numbers were hidden in them.
        self.n_missing = self.n_hidden = 0

    def is_view(self, request: Request) -> bool:
        return self._source.is_view(request)

    def scan(
        self, request: Request, work: Callable[[Block], Result], threads: int
    ) -> Iterator[Result]:
        """The clusters are the last label of `request`, or else are read and kept from `work`."""
        n_labels = len(request.labels)
        if self.label not in request.labels:
            request = request._replace(labels=[*request.labels, self.label])

        def screened(block: Block) -> tuple[Result, int, int]:
            numbers, n_missing, n_hidden = block.numbers, 0, 0
            if block.labels[-1].min(initial=0) < 0:
                lacking = block.labels[-1] < 0
                if self._refuse_missing:
                    problem = 'has a missing value; missing="drop" leaves such rows out'
                    raise RowError(int(lacking.argmax()), f"column {self.name!r} {problem}")
                pieces = [piece for piece in numbers if piece.size]
                first, *rest = columns_in(pieces[:1])
                n_missing = int(np.count_nonzero(lacking))
                n_hidden = int(np.count_nonzero(lacking & ~np.isnan(first)))
                numbers = [np.where(lacking, np.nan, first), *rest, *pieces[1:]]
            return work(Block(block.n_rows, numbers, block.labels[:n_labels])), n_missing, n_hidden

        self.n_missing = self.n_hidden = 0
        for result, n_missing, n_hidden in self._source.scan(request, screened, threads):
            self.n_missing += n_missing
            self.n_hidden += n_hidden
            yield result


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
        multipliers = list(map(_as_doubles, factors.T))
        values = [None] * first + list(map(_as_doubles, columns_in(rows.dense)))
        totals = Several([CellTotals([clusters], values, multipliers)])
        for term, positions in design.cell_columns.items():
            column = positions[rows.cells(term)].astype(np.int32)
            value = _as_doubles(rows.product(term)) if term.numeric else None
            totals.append(CellTotals([clusters, column], [value], multipliers))
        return totals

    min_rows = max(second.reader.request.min_rows, VALUES_PER_BLOCK // (len(dense) + 2))
    (codes, sums), *sparse = (c.merged() for c in second.total(work, threads, min_rows, False))
    # Codes vary from run to run, but the clusters' order of appearance does not.
    n_clusters = len(sums)
    rank = np.zeros(codes.max() + 1, np.intp)
    rank[codes[0]] = np.arange(n_clusters)
    sums = sums.reshape(n_clusters, 2, n_responses, len(dense))
    step = max(TOTALS_PER_STEP // width, 8 * width)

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

    def absorb(self, later: CellTotals) -> None:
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


def _as_doubles(values: NDArray[Any]) -> Floats:
    return np.require(values, np.float64, ["C", "A"])
