"""The first pass of a cross-validation: the sums of each fold."""

from __future__ import annotations

from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

from gramfit._core.selection import deal, rows_by_code
from gramfit.design.choosing import with_declared_orders
from gramfit.errors import GramfitError
from gramfit.passes.run import BlockPlan, Reduction, Settings, run
from gramfit.sources.levels import sorted_order
from gramfit.sums.categories import SumByLevel
from gramfit.sums.dense import block_rows
from gramfit.sums.gathering import SumDense
from gramfit.sums.named import NamedSums, select
from gramfit.support.parallel import count_blocks, ordered_map

if TYPE_CHECKING:
    from gramfit.design.terms import Design
    from gramfit.passes.counts import RowCounts
    from gramfit.passes.reader import Reader
    from gramfit.passes.rows import Rows
    from gramfit.sources.levels import Level
    from gramfit.sources.protocol import Source
    from gramfit.sums.dense import Sums

MAX_FOLDS = 10_000
MAX_BYTES = 4 << 30  # of all the folds' sums
# A block holds about this many values for each fold, and no more than the limit in all.
VALUES_PER_FOLD, MAX_BLOCK_VALUES = 1 << 18, 1 << 24


class FoldSums(NamedTuple):
    """Of `design.columns` and the responses: for all rows, and for each fold that has any."""

    design: Design
    total: Sums
    folds: list[Sums]
    counts: RowCounts


def gather_folds(
    source: Source, design: Design, n_dealt: int | None, settings: Settings
) -> FoldSums:
    """Rows are dealt into `n_dealt` folds or, if that is None, go by their key in `design.by`."""
    by_level = SumByLevel(design) if design.categories else None
    states, counts = run(source, design, SumByFold(by_level or SumDense(False), n_dealt), settings)
    design = with_declared_orders(design, source).rounded_to(counts.rounded)._replace(by=())
    keys = list(states)
    parts = [
        NamedSums(*(by_level.finish(state, design, True) if by_level else (design, state)))
        for state in (states[keys[at]] for at in sorted_order(keys, ()))
    ]
    total = reduce(add, parts)
    design = total.design
    whole, *folds = (select(p.sums, p.design, design, design.columns) for p in [total, *parts])
    return FoldSums(design, whole, [sums for sums in folds if sums.n], counts)


class SumByFold(Reduction[dict["Level", Any]]):
    """Another reduction, on the rows of each fold."""

    def __init__(self, inner: Reduction[Any], n_dealt: int | None) -> None:
        self._inner, self._n_dealt = inner, n_dealt
        self.needs = inner.needs._replace(row_numbers=n_dealt is not None)

    def plan(self, reader: Reader) -> BlockPlan:
        width, n_folds = reader.request.width, self._n_dealt or 5
        _check_count(n_folds, width)
        n_rows = n_folds * max(VALUES_PER_FOLD // width, 4 * block_rows(width))
        n_rows = min(n_rows, MAX_BLOCK_VALUES // width)
        if reader.request.keeps_sparse:
            n_rows = n_folds * self._inner.plan(reader).min_rows
        if reader.source.n_rows is None:
            return BlockPlan(n_rows)
        return BlockPlan(n_rows, most_at_once=count_blocks(reader.source.n_rows, n_rows))

    def of_rows(self, rows: Rows) -> dict[Level, Any]:
        if not rows.n_rows:
            return {0: self._inner.of_rows(rows)}
        if self._n_dealt:
            codes = deal(rows.first_row, int(rows.span[-1]) + 1, self._n_dealt)
            codes = codes if rows.n_rows == len(codes) else codes[rows.positions]
        else:
            codes = rows.keys[0]
        positions = rows_by_code(codes)
        _check_count(len(positions), rows.reader.request.width)

        def of_fold(code: int) -> tuple[Any, RowCounts | None]:
            fold = rows.take(positions[code]).evaluated()
            return fold.apply(self._inner.of_rows), fold.counted

        states, counted = zip(*ordered_map(of_fold, positions, rows.threads), strict=True)
        if None not in counted:
            rows.counted = reduce(add, counted)
        values = rows.reader.key_levels[0].values if rows.keys else range(self._n_dealt or 0)
        return {values[code]: state for code, state in zip(positions, states, strict=True)}

    def merge(self, earlier: dict[Level, Any], later: dict[Level, Any]) -> dict[Level, Any]:
        for key, state in later.items():
            earlier[key] = self._inner.merge(earlier[key], state) if key in earlier else state
        _check_count(len(earlier), 1)
        return earlier


def _check_count(n_folds: int, width: int) -> None:
    if n_folds > (limit := min(MAX_FOLDS, MAX_BYTES // (16 * (1 + width) ** 2))):
        raise GramfitError(
            f"there are more than {limit:,} folds, the limit for this many columns; "
            "give a smaller count, or a column with fewer values"
        )
