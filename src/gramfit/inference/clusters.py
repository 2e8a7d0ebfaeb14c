"""The meat of the clustered sandwich: the cross-products of each cluster's total score.

Whitening is linear, so in a single fit each cluster's Σ w e [1, x] is summed in double-double, by
code, and only the totals are whitened. A row then costs the same however many levels there are.

With several dimensions, the meat is that of each dimension, less that of each pair's intersections,
plus that of each triple's, and so on (Cameron, Gelbach and Miller).
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit._core import by_code
from gramfit.estimators.arrowhead import ArrowheadSolution
from gramfit.inference.arrowhead import Entries, max_scores, sparse_root
from gramfit.inference.covariance import SINGULAR
from gramfit.inference.residuals import Residuals, SecondPass
from gramfit.inference.scores import Scores, roots_of
from gramfit.passes.reader import Needs, Reader
from gramfit.passes.run import BlockPlan, Settings, merged
from gramfit.sources.protocol import columns_in
from gramfit.sums.keyed import Keyed, Totals, as_doubles

if TYPE_CHECKING:
    from gramfit.estimators.effects import Effects
    from gramfit.inference.record import FitRecord
    from gramfit.sources.protocol import Source
    from gramfit.sums.dense import Sums
    from gramfit.support.array_types import Codes, Floats, Integers


# Long blocks, because each costs as much to merge as it has clusters.
VALUES_PER_BLOCK = 1 << 20
TOTALS_PER_STEP = 1 << 20


class ClusterTotals(NamedTuple):
    # For each combination of dimensions: the totals by cluster of the terms without categories,
    # then by cluster and column for each of the others.
    scores: tuple[tuple[Keyed[Totals], ...], ...]
    # For each of `SumByCluster.nestings`.
    pairs: tuple[LevelPairs, ...]


class LevelPairs:
    """The distinct pairs of an absorbed level and a cluster, until the factor cannot be nested."""

    def __init__(self, pairs: Keyed[Totals], limit: float) -> None:
        self.pairs, self._limit = pairs if len(pairs) <= limit else None, limit

    def merge(self, later: LevelPairs) -> None:
        if (
            self.pairs is None
            or later.pairs is None
            or self.pairs.slots_of(later.pairs).max(initial=0) >= self._limit
        ):
            self.pairs = None


class SumByCluster(SecondPass):
    # Known after `meat_roots`: the smallest count of clusters, and its column.
    n_clusters: Any
    fewest: str
    # The parameters of absorbed factors that are nested in clusters, which cost no freedom.
    n_nested: Any = 0
    was_repaired = False

    def __init__(self, record: FitRecord) -> None:
        super().__init__(record)
        design, self.needs = record.design, Needs(expands=self.map.lookup is None)
        self._cell_columns = design.cell_columns if record.is_least_squares else {}
        dense = [at for at, c in enumerate(design.columns) if not (c.cell and self._cell_columns)]
        self._dense = [*range(design.intercept), *(design.intercept + at for at in dense)]
        sizes = range(1, len(design.clusters) + 1)
        self._subsets = [names for size in sizes for names in combinations(design.clusters, size)]
        # A factor is nested in its own columns. Of any other, only the rows can tell.
        self.nestings = [
            (at, name)
            for at, factor in enumerate(design.absorbed)
            for name in design.clusters
            if not set(factor) & set(design.clusters)
        ]

    def plan(self, reader: Reader) -> BlockPlan:
        values = VALUES_PER_BLOCK if self.record.effects is None else VALUES_PER_BLOCK // 4
        return BlockPlan(max(reader.request.min_rows, values // (len(self._dense) + 2)))

    def of_residuals(self, residuals: Residuals) -> ClusterTotals:
        rows, design = residuals.rows, self.record.design
        clusters = {name: rows.key(name) for name in design.clusters}
        if (used := residuals.used) is not None:
            clusters = {name: np.where(used, c, np.int32(-1)) for name, c in clusters.items()}
        factors = residuals.scaled if design.by else residuals.weighted()
        multipliers = list(map(as_doubles, factors.T))
        # The keys beside the cluster's, and the columns, of each set of totals.
        parts: list[tuple[Any, list[Any]]]
        if design.by:  # each group has its own whitening, so the rows are whitened first
            parts = [(rows.routing, list(residuals.whitened().T))]
        else:
            dense = rows.dense if self._cell_columns else rows.x
            parts = [((), [None] * design.intercept + columns_in(dense))]
            for term, positions in self._cell_columns.items():
                column = positions[rows.cells(term)].astype(np.int32)
                parts.append(([column], [rows.product(term) if term.numeric else None]))
        parts = [(keys, [c if c is None else as_doubles(c) for c in own]) for keys, own in parts]

        def totals(names: Sequence[str], more_keys: Any, values: list[Any]) -> Keyed[Totals]:
            def summed(cells: Codes, count: int) -> Floats:
                sums = [by_code.sum_by_cell(cells, count, values, m, None) for m in multipliers]
                return sums[0] if len(sums) == 1 else np.concatenate(sums, axis=2)

            levels = [*map(rows.reader.levels_of_key, names), *[None] * len(more_keys)]
            return Keyed.summed(levels, [*(clusters[name] for name in names), *more_keys], summed)

        scores = tuple(tuple(totals(names, *part) for part in parts) for names in self._subsets)
        if not self.nestings or not (effects := self.record.effects):
            return ClusterTotals(scores, ())
        levels = effects.positions(rows)
        limits = [np.inf if design.by else count for count in effects.n_levels[0]]
        pairs = (
            LevelPairs(totals([name], [levels[at]], []), limits[at]) for at, name in self.nestings
        )
        return ClusterTotals(scores, tuple(pairs))

    def meat_roots(self, source: Source, settings: Settings) -> Any:
        (scores, pairs), design = self.total(source, settings), self.record.design
        counts: Any = [
            np.bincount(dense.codes[1], minlength=len(design.groups))
            if design.groups
            else len(dense)
            for dense, *_ in scores[: len(design.clusters)]
        ]
        self.n_clusters = np.min(counts, axis=0) if design.by else min(counts)
        self.fewest = design.clusters[np.argmin([np.max(count) for count in counts])]
        if self.record.effects:
            self.n_nested = self.record.by_fit(self._count_nested(self.record.effects, pairs))
        if len(scores) == 1 and (found := self._sparse_roots(*scores[0])):
            return found
        roots = [self._roots(*parts) for parts in scores]
        if len(roots) == 1:
            return roots[0]
        signs = [(-1) ** (len(names) + 1) for names in self._subsets]
        meats = [
            sign * root @ root.swapaxes(-1, -2) for sign, root in zip(signs, roots, strict=True)
        ]
        return self._root_of_meat(np.sum(meats, axis=0))

    def _count_nested(self, effects: Effects, pairs: Sequence[LevelPairs]) -> Integers:
        is_nested = np.ones(effects.n_levels.shape, bool)
        is_nested[:, [at for at, _ in self.nestings]] = False
        for (at, _), found in zip(self.nestings, pairs, strict=True):
            if found.pairs is not None:
                groups = effects.groups_of(at)[found.pairs.codes[1]]
                is_nested[:, at] |= (
                    np.bincount(groups, minlength=len(is_nested)) == effects.n_levels[:, at]
                )
        return (is_nested * (effects.n_levels - 1)).sum(axis=1)

    def _root_of_meat(self, meat: Floats) -> Floats:
        """A negative eigenvalue of the coefficients' covariance becomes 0, as in fixest."""
        values, vectors = np.linalg.eigh(meat)
        roots = vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
        is_indefinite = values.min(axis=-1, initial=0) < -SINGULAR * values.max(axis=-1, initial=0)
        if is_indefinite.any():
            self.was_repaired, solution = True, self.record.solution
            aliased = np.eye(meat.shape[-1]) * np.isnan(solution.coef[..., :1])
            unwhiten = np.nan_to_num(solution.unwhiten)
            forward, invertible = (
                np.broadcast_to(each[..., None, :, :], meat.shape)[is_indefinite]
                for each in (unwhiten, unwhiten + aliased)
            )
            values, vectors = np.linalg.eigh(forward @ meat[is_indefinite] @ forward.swapaxes(1, 2))
            repaired = vectors * np.sqrt(np.maximum(values, 0))[:, None]
            roots[is_indefinite] = np.linalg.solve(invertible, repaired)
        return roots

    def _sparse_roots(self, dense: Keyed[Totals], *sparse: Keyed[Totals]) -> list[Any] | None:
        """Those of a `SparseSandwich`, or None where square roots would be as small."""
        solution, m = self.record.solution, len(self.record.design.responses)
        if not isinstance(solution, ArrowheadSolution):
            return None
        if len(dense) * len(solution.border_terms) + sum(map(len, sparse)) > max_scores(solution):
            return None
        totals = dense.stack.sums[: len(dense)].reshape(len(dense), 2, m, -1)
        clusters = np.concatenate([_clusters_of(keyed, dense) for keyed in sparse])
        terms = np.concatenate([solution.intercept + keyed.codes[-1] for keyed in sparse])
        values = np.concatenate([keyed.stack.sums[: len(keyed)] for keyed in sparse])
        more = [Entries(clusters, terms, values[..., r]) for r in range(m)]
        return [sparse_root(solution, totals[:, :, r], self._dense, more[r]) for r in range(m)]

    def _roots(self, dense: Keyed[Totals], *sparse: Keyed[Totals]) -> Floats:
        design = self.record.design
        responses, width = range(len(design.responses)), len(design.names)
        sums = dense.stack.sums[: len(dense)].reshape(len(dense), 2, len(responses), -1)
        if design.by:
            scores = [Scores(sums[:, 0, response], dense.codes[-1]) for response in responses]
            return roots_of(self.record, [each.products() for each in scores])
        step = max(TOTALS_PER_STEP // width, 4 * width)
        slots = [_clusters_of(keyed, dense) for keyed in sparse]

        def products(response: int, start: int) -> Sums | Keyed[Totals]:
            totals = np.zeros((min(step, len(sums) - start), 2, width))
            totals[:, :, self._dense] = sums[start : start + step, :, response]
            for keyed, slot in zip(sparse, slots, strict=True):
                here = np.flatnonzero((slot >= start) & (slot < start + step))
                columns = design.intercept + keyed.codes[-1, here]
                totals[slot[here] - start, :, columns] = keyed.stack.sums[here, :, response]
            whitened = self.record.solution.combinations.whiten(totals[:, 0], totals[:, 1])
            return Scores(whitened, None).products()

        starts = range(0, len(sums), step)
        by_response = [reduce(merged, (products(r, start) for start in starts)) for r in responses]
        return roots_of(self.record, by_response)


def _clusters_of(by_column: Keyed[Totals], by_cluster: Keyed[Totals]) -> Codes:
    """The slot of each total's cluster."""
    return by_cluster.slots_of(Keyed(by_column.levels[:-1], by_column.codes[:-1], by_column.stack))
