"""The first pass of a cross-validation: the sums of each fold."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

from gramfit._core.dealing import RowOrder, deal
from gramfit.design.choosing import with_declared_orders
from gramfit.errors import GramfitError
from gramfit.passes.run import BlockPlan, Reduction, Settings, run
from gramfit.sources.levels import sorted_order
from gramfit.sums.categories import SumByLevel
from gramfit.sums.dense import block_rows, can_choose_rows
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
VALUES_PER_FOLD, MAX_BLOCK_VALUES = 1 << 17, 1 << 24
# Where the kernel picks each fold's rows, long blocks cost no memory.
UNCOPIED_ROWS = 1 << 15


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
        source = reader.source
        if reader.request.keeps_sparse:
            n_rows = n_folds * self._inner.plan(reader).min_rows
        else:
            n_values = VALUES_PER_FOLD // (16 if source.sizes_blocks else 1)
            n_rows = n_folds * max(n_values // width, 2 * block_rows(width))
            n_rows = min(n_rows, MAX_BLOCK_VALUES // width)
            if reader.is_view and source.is_row_major:
                n_rows = max(n_rows, UNCOPIED_ROWS)
        if source.n_rows is None:
            return BlockPlan(n_rows)
        return BlockPlan(n_rows, most_at_once=count_blocks(source.n_rows, n_rows))

    def of_rows(self, rows: Rows) -> dict[Level, Any]:
        if not rows.n_rows:
            return {0: self._inner.of_rows(rows)}
        if self._n_dealt:
            codes = deal(rows.first_row, int(rows.span[-1]) + 1, self._n_dealt)
            codes = codes if rows.n_rows == len(codes) else codes[rows.positions]
        else:
            codes = rows.keys[0]
        sorting = RowOrder(codes)
        _check_count(len(sorting.runs), rows.reader.request.width)
        states, counted = zip(*self._of_folds(rows, sorting), strict=True)
        if None not in counted:
            rows.counted = reduce(add, counted)
        values = rows.reader.key_levels[0].values if rows.keys else range(self._n_dealt or 0)
        return {values[code]: state for code, state in zip(sorting.runs, states, strict=True)}

    def _of_folds(self, rows: Rows, sorting: RowOrder) -> Iterator[tuple[Any, RowCounts | None]]:
        """Each fold's state, and its missing values if the kernel has counted them."""
        inner, weights = self._inner, [] if rows.weights is None else [rows.weights]

        def of_chosen(run: range) -> tuple[Any, RowCounts | None]:
            assert isinstance(inner, SumDense)
            own = copy(rows)
            own.threads = 1
            return inner.of_rows(own, sorting.order[run.start : run.stop]), own.counted

        def of_copy(fold: Rows) -> tuple[Any, RowCounts | None]:
            return fold.evaluated().apply(inner.of_rows), fold.counted

        if isinstance(inner, SumDense) and can_choose_rows([*rows.dense, *rows.y, *weights]):
            return ordered_map(of_chosen, sorting.runs.values(), rows.threads)
        return ordered_map(of_copy, rows.split(sorting).values(), rows.threads)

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
