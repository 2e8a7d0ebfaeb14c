"""The first pass of one fit: from a source and a design to its moments."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramfit.design.choosing import with_declared_orders
from gramfit.design.terms import Design, check_size
from gramfit.passes.counts import NOTHING_DROPPED
from gramfit.passes.reader import Needs, Reader
from gramfit.passes.rows import Rows
from gramfit.passes.run import BlockPlan, Reduction, Settings, run
from gramfit.sources.protocol import Source
from gramfit.sums.arrays import counts_of
from gramfit.sums.categories import SumByLevel
from gramfit.sums.dense import Sums, accumulate, block_rows
from gramfit.sums.named import NamedSums
from gramfit.sums.responses import MANY_RESPONSES, accumulate_responses, suits_lanes
from gramfit.sums.sparse import accumulate_sparse, sparse_block_rows
from gramfit.support.array_types import Integers, Pieces
from gramfit.support.parallel import count_blocks
from gramfit.support.sparse import SparseRows


def gather(source: Source, design: Design, settings: Settings, cross_responses: bool) -> NamedSums:
    """`cross_responses` keeps the responses' products with each other."""
    if cross_responses or design.categories:
        check_size([*design.terms, *design.response_terms], {})
    if design.categories:
        by_level = SumByLevel(design)
        total, counts = run(source, design, by_level, settings)
        design, sums = by_level.finish(total, with_declared_orders(design, source), cross_responses)
    else:
        sums, counts = run(source, design, SumDense(cross_responses), settings)
    return NamedSums(design.rounded_to(counts.rounded), sums, counts)


class SumDense(Reduction[Sums]):
    needs = Needs(counts=True, takes_sparse=True)

    def __init__(self, cross_responses: bool, exact: bool = False) -> None:
        self.cross_responses, self.exact = cross_responses, exact

    def plan(self, reader: Reader) -> BlockPlan:
        width = len(reader.design.terms) + len(reader.responses)
        if reader.request.keeps_sparse:
            p, stored = len(reader.design.terms), reader.source.entries_per_row or 0
            min_rows = sparse_block_rows(p, width - p, stored)
            if reader.source.n_rows is None:
                return BlockPlan(min_rows)
            return BlockPlan(min_rows, count_blocks(reader.source.n_rows, min_rows))
        if not reader.is_view or (n_rows := reader.source.n_rows) is None:
            return BlockPlan(max(block_rows(width), reader.request.min_rows))
        n_responses = 0 if self.cross_responses else len(reader.responses)
        if suits_lanes(n_rows, len(reader.design.terms), n_responses):  # threads share those
            return BlockPlan(n_rows, most_at_once=1)
        min_rows = block_rows(width, n_rows, n_responses)
        return BlockPlan(min_rows, most_at_once=count_blocks(n_rows, min_rows))

    def of_rows(self, rows: Rows, chosen: Integers | None = None) -> Sums:
        """`chosen` is as for `accumulate`, with one response."""
        reader = rows.reader
        # Any column of moments may later be a regressor, so all must pass that stricter test.
        n_responses = 0 if self.cross_responses else len(reader.responses)
        if rows.dense and isinstance(x := rows.dense[0], SparseRows):
            sums = accumulate_sparse(x, rows.y, rows.weights, self.cross_responses, rows.threads)
        elif len(rows.y) == 1 and n_responses >= MANY_RESPONSES:
            sums = accumulate_responses(rows.dense, rows.y[0], rows.weights, rows.threads)
        else:
            sums = accumulate(
                rows.x + rows.y if rows.design.levels else rows.dense + rows.y,
                rows.weights,
                n_responses=n_responses,
                exact=self.exact,
                chosen=chosen,
                threads=rows.threads,
                cross_responses=self.cross_responses,
            )
        if not sums.n_dropped:
            rows.counted = NOTHING_DROPPED
        elif reader.is_plain:
            rows.counted = counts_of(sums, reader.numbers)
        return sums


class KeptRows(NamedTuple):
    x: NDArray[Any]
    y: NDArray[Any]
    weights: NDArray[Any] | None


class KeepRows(Reduction[list[KeptRows]]):
    """Copies of the usable rows, which with more columns than rows are less than their sums."""

    needs = Needs(counts=True)

    def plan(self, reader: Reader) -> BlockPlan:
        return BlockPlan(reader.source.n_rows or 1)

    def of_rows(self, rows: Rows) -> list[KeptRows]:
        x, y = (_side_by_side(pieces) for pieces in (rows.dense, rows.y))
        weights = np.ones(len(y)) if rows.weights is None else rows.weights.astype(np.float64)
        is_finite = np.isfinite(x).all(axis=1) & np.isfinite(y).all(axis=1) & np.isfinite(weights)
        is_bad, is_used = weights < 0, is_finite & (weights > 0)
        if is_finite.all():
            rows.counted = NOTHING_DROPPED
        else:
            is_bad |= np.isinf(x).any(axis=1) | np.isinf(y).any(axis=1) | np.isinf(weights)
        if is_bad.any():
            raise rows.fault(int(is_bad.argmax()))
        used = slice(None) if is_used.all() else is_used
        return [KeptRows(x[used], y[used], None if rows.weights is None else weights[used])]


def joined(blocks: list[KeptRows]) -> KeptRows:
    if len(blocks) == 1:
        return blocks[0]
    x, y, weights = zip(*blocks, strict=True)
    return KeptRows(np.vstack(x), np.vstack(y), None if weights[0] is None else np.hstack(weights))


def _side_by_side(pieces: Pieces) -> NDArray[Any]:
    """A copy, made along the columns, which is how frames hold them."""
    return np.concatenate([piece.T if piece.ndim == 2 else piece[None] for piece in pieces]).T
