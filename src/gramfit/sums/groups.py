"""The first pass of a fit for each group, and the moments that it leaves."""

from __future__ import annotations

import threading
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit._core import by_code
from gramfit.design.choosing import with_declared_orders
from gramfit.errors import GramfitError
from gramfit.passes.counts import RowCounts
from gramfit.passes.reader import Needs, Reader
from gramfit.passes.run import BlockPlan, Reduction, Settings, merged, run
from gramfit.sources.levels import Levels
from gramfit.sources.protocol import Block, Request, Source
from gramfit.sums.keyed import Keyed, Totals, as_doubles
from gramfit.sums.named import joined, select
from gramfit.sums.stacked import MAX_LANE_WIDTH, N_USED, SumsStack, record_size, sum_by_code

if TYPE_CHECKING:
    from gramfit.design.terms import Design
    from gramfit.passes.rows import Rows
    from gramfit.sources.keys import KeyIndex
    from gramfit.support.array_types import Floats, Integers

MAX_GROUPS = 4_000_000
MAX_BYTES = 8 << 30  # of all the groups' moments
# Short blocks stay in the cache; long ones give each group several rows for the merge it costs.
MIN_BLOCK_ROWS = 1 << 15
MAX_BLOCK_ROWS = 1 << 17
SAMPLE_ROWS = 512
MAX_BLOCK_VALUES = 1 << 22


class Drops(NamedTuple):
    """What each group lost to missing values."""

    # (groups, 1 + len(names)): the rows dropped, then the missing values in each named column.
    # It has no columns if no row was dropped from a group.
    counts: Integers
    names: tuple[str, ...]


class GroupedSums(NamedTuple):
    """The moments of every group, in the order of `design.groups`."""

    design: Design
    stack: SumsStack
    counts: RowCounts
    drops: Drops

    @property
    def groups(self) -> KeyIndex:
        assert self.design.groups is not None
        return self.design.groups

    @property
    def log_weights(self) -> Floats:
        return self.stack.log_weights

    @property
    def n(self) -> Integers:
        counts = self.stack.records[:, N_USED].astype(np.int64)
        counts[list(self.stack.unpacked)] += np.array(
            [s.n for s in self.stack.unpacked.values()], int
        )
        return counts

    def counts_of(self, at: int) -> RowCounts:
        """What one group lost."""
        dropped, *missing = self.drops.counts[at].tolist() or [0]
        by_name = {name: n for name, n in zip(self.drops.names, missing, strict=False) if n}
        return RowCounts(dropped, by_name, notes=self.counts.notes)

    def __add__(self, other: GroupedSums) -> GroupedSums:  # type: ignore[override]
        """For moments, whose columns are `design.all_columns`."""
        first, second = (self, other) if self.n.any() or not other.n.any() else (other, self)
        design = joined(first.design, second.design, has_rows=bool(second.n.any()))
        levels = [Levels() for _ in design.by]
        totals = merged(first._keyed(design, levels), second._keyed(design, levels))
        return in_key_order(design, totals, self.counts + other.counts)

    def _keyed(self, design: Design, levels: list[Levels]) -> GroupTotals:
        """A copy that can be merged, with the columns of `design`."""
        codes = np.array(list(map(Levels.of_values, levels, self.groups.columns)), np.int32)
        stack = select(self.stack, self.design, design, design.all_columns)
        drops = np.zeros((len(stack), 2, 1 + len(names := _counted_columns(design))))
        if self.drops.counts.size:
            drops[:, 0] = self.drops.counts[:, [0, *(1 + self.drops.names.index(n) for n in names)]]
        own = Keyed(levels, codes, stack.take(np.arange(len(stack))))
        return GroupTotals(own, Keyed(levels, codes, Totals(drops)))


class GroupTotals(NamedTuple):
    sums: Keyed[SumsStack]
    # Laid out as `Drops.counts`, for the groups that lost rows.
    drops: Keyed[Totals]


def gather_groups(source: Source, design: Design, settings: Settings) -> GroupedSums:
    """`design` has its levels."""
    totals, counts = run(source, design, SumByGroup(design), settings)
    return in_key_order(
        with_declared_orders(design, source).rounded_to(counts.rounded), totals, counts
    )


def in_key_order(design: Design, totals: GroupTotals, counts: RowCounts) -> GroupedSums:
    sums, drops = totals
    slots = sums.slots_of(drops) if len(drops) else None
    table = np.zeros((len(sums), drops.stack.sums.shape[2] if len(drops) else 0), np.int64)
    if len(drops):
        table[slots] = drops.trimmed().sums[:, 0]
    groups, order = sums.sorted([design.orders.get(name, ()) for name in design.by])
    lost = Drops(table[order], _counted_columns(design))
    return GroupedSums(design._replace(groups=groups), sums.stack.take(order), counts, lost)


class SumByGroup(Reduction[GroupTotals]):
    needs = Needs(counts=True)

    def __init__(self, design: Design) -> None:
        self._names = _counted_columns(design)
        self._spaces: dict[int, list[Any]] = {}  # working memory, by thread

    def plan(self, reader: Reader) -> BlockPlan:
        return plan_for_groups(reader)

    def of_rows(self, rows: Rows) -> GroupTotals:
        n_columns = len(rows.reader.design.by)
        levels, keys = rows.reader.key_levels[:n_columns], rows.keys[:n_columns]
        cells, firsts = (keys[0], None) if n_columns == 1 else by_code.number_cells(list(keys))
        width = 1 + len(rows.reader.design.columns) + len(rows.reader.responses)
        check_group_count(len(levels[0] if firsts is None else firsts), width)
        space = self._spaces.setdefault(threading.get_ident(), [])
        found, stack, any_missing = sum_by_code(rows.x + rows.y, rows.weights, cells, space)
        codes = [found] if firsts is None else [column[firsts[found]] for column in keys]
        sums = Keyed(levels, np.array(codes, np.int32), stack)
        if not any_missing and not rows.with_keyless:
            rows.counted = RowCounts()
            none = Totals(np.zeros((0, 2, 1 + len(self._names))))
            return GroupTotals(sums, Keyed(levels, np.empty((n_columns, 0), np.int32), none))

        rows = rows.with_keyless or rows
        masks = rows.missing()
        dropped = np.flatnonzero(np.logical_or.reduce(list(masks.values())))
        none_missing = np.zeros(rows.n_rows, bool)
        marks = [as_doubles(masks.get(name, none_missing)[dropped]) for name in self._names]
        count = partial(by_code.sum_by_cell, columns=[None, *marks], multiplier=None, weights=None)
        keys = [column[dropped] for column in rows.keys[:n_columns]]
        return GroupTotals(sums, Keyed.summed(levels, keys, count))

    def merge(self, earlier: GroupTotals, later: GroupTotals) -> GroupTotals:
        earlier.sums.merge(later.sums)
        check_group_count(len(earlier.sums), earlier.sums.stack.width)
        if len(later.drops):
            earlier.drops.merge(later.drops)
        return earlier


def plan_for_groups(reader: Reader) -> BlockPlan:
    """A file's first rows show whether its keys are few, which lets its blocks be short."""
    source, design, n_rows = reader.source, reader.design, MAX_BLOCK_ROWS

    def count_keys(block: Block) -> int:
        return len(by_code.number_cells([codes[:SAMPLE_ROWS] for codes in block.labels])[1])

    if source.n_rows is None and source.rereadable and not source.is_computed:
        labels = reader.request.labels[len(reader.levels) :][: len(design.by)]
        n_keys = next(source.scan(Request([], labels, 8 * SAMPLE_ROWS), count_keys, 1), 0)
        n_rows = MAX_BLOCK_ROWS if 4 * n_keys > 3 * SAMPLE_ROWS else MIN_BLOCK_ROWS
    width = 1 + len(design.columns) + len(design.responses)
    return BlockPlan(min(n_rows, MAX_BLOCK_VALUES // width))


def check_group_count(n_groups: int, width: int) -> None:
    size = 8 * (record_size(width) if width <= MAX_LANE_WIDTH else 2 * width * width)
    if n_groups > (limit := min(MAX_GROUPS, MAX_BYTES // size)):
        raise GramfitError(
            f"there are more than {limit:,} groups, the limit for {width - 1:,} columns; "
            "check that by names the right column, or fit the keys in parts"
        )


def _counted_columns(design: Design) -> tuple[str, ...]:
    names = [*design.numeric_variables, *design.response_variables, design.weights]
    return tuple(dict.fromkeys(filter(None, [*names, *design.categories, design.cluster])))
