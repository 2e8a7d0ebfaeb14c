"""The first pass of a fit for each group, and the moments that it leaves."""

from __future__ import annotations

import threading
from collections.abc import Sequence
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
from gramfit.sources.protocol import Block, PartitionedSource, Request, Source
from gramfit.sums.dense import BadValue
from gramfit.sums.keyed import Keyed, Totals, as_doubles
from gramfit.sums.named import joined, select
from gramfit.sums.stacked import N_USED, Addend, SumsStack, bytes_per_fit, sum_by_code
from gramfit.support.parallel import ordered_map, thread_count

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.design.terms import Design
    from gramfit.passes.rows import Rows
    from gramfit.sources.keys import KeyIndex
    from gramfit.support.array_types import Codes, Floats, Integers, Pieces

MAX_GROUPS = 4_000_000
MAX_BYTES = 8 << 30  # of all the groups' moments
# A block whose moments would be larger than a part may be is summed in runs of groups.
MAX_PART_BYTES, RUN_BYTES = 128 << 20, 16 << 20
# Beside summing groups this large, counting them first costs nothing, and refuses too many early.
MIN_COUNTED_BYTES = 8 << 10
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
            renamed = {design.weights: self.design.weights}
            places = (1 + self.drops.names.index(renamed.get(name) or name) for name in names)
            drops[:, 0] = self.drops.counts[:, [0, *places]]
        own = Keyed(levels, codes, stack.take(np.arange(len(stack))))
        return GroupTotals(own, Keyed(levels, codes, Totals(drops)))


class HeldRows(NamedTuple):
    """A copy of a block whose groups' sums would take far more memory than its rows do."""

    values: Floats
    weights: Floats | None
    levels: Sequence[Levels]
    keys: Codes  # (key columns, rows)


class GroupTotals(NamedTuple):
    sums: Keyed[SumsStack]
    # Laid out as `Drops.counts`, for the groups that lost rows.
    drops: Keyed[Totals]
    # Rows, and sums of later blocks, that are still to be added to `sums`.
    held: tuple[HeldRows, ...] = ()
    waiting: tuple[Addend, ...] = ()


def gather_groups(source: Source, design: Design, settings: Settings) -> GroupedSums:
    """`design` has its levels."""
    threads = 1 if isinstance(source, PartitionedSource) else thread_count(settings.threads)
    by_group = SumByGroup(design, threads)
    totals, counts = run(source, design, by_group, settings)
    design = with_declared_orders(design, source).rounded_to(counts.rounded)
    return in_key_order(design, by_group.completed(totals), counts)


def in_key_order(design: Design, totals: GroupTotals, counts: RowCounts) -> GroupedSums:
    sums, drops = totals.sums, totals.drops
    slots = sums.slots_of(drops) if len(drops) else None
    table = np.zeros((len(sums), drops.stack.sums.shape[2] if len(drops) else 0), np.int64)
    if len(drops):
        table[slots] = drops.trimmed().sums[:, 0]
    groups, order = sums.sorted([design.orders.get(name, ()) for name in design.by])
    lost = Drops(table[order], _counted_columns(design))
    return GroupedSums(design._replace(groups=groups), sums.stack.in_order(order), counts, lost)


class SumByGroup(Reduction[GroupTotals]):
    needs = Needs(counts=True)

    def __init__(self, design: Design, threads: int) -> None:
        self._names, self._threads = _counted_columns(design), threads
        self._spaces: dict[int, list[Any]] = {}  # working memory, by thread
        self._width = 1 + len(design.columns) + len(design.responses)
        # Columns can be chosen or reordered later only if every product is kept.
        is_plain = not (design.categories or design.absorbed or design.n_endogenous)
        is_final = is_plain and not design.keeps_every_cell
        self._exact = bool(design.absorbed)  # effects may explain nearly all of a column
        self._n_responses = len(design.responses) if is_final else None
        self._group_bytes = bytes_per_fit(self._width, self._n_responses)

    def plan(self, reader: Reader) -> BlockPlan:
        n_rows = reader.source.n_rows or 0
        may_pass_limit = n_rows * self._group_bytes > MAX_BYTES and not reader.filter
        if may_pass_limit and self._group_bytes >= MIN_COUNTED_BYTES:
            self._check_count(_count_keys(reader, n_rows, n_rows))
        return plan_for_groups(reader)

    def of_rows(self, rows: Rows) -> GroupTotals:
        n_columns = len(rows.reader.design.by)
        levels, keys = rows.reader.key_levels[:n_columns], rows.keys[:n_columns]
        columns, held = rows.x + rows.y, tuple[HeldRows, ...]()
        most_groups = MAX_PART_BYTES // self._group_bytes
        if rows.n_rows > most_groups and len(by_code.number_cells(list(keys))[1]) > most_groups:
            held, any_missing = _held(columns, rows.weights, levels, keys)
            no_codes = np.empty((n_columns, 0), np.int32)
            sums = Keyed(levels, no_codes, SumsStack.zeros(self._width, 0))
        else:
            space = self._spaces.setdefault(threading.get_ident(), [])
            sums, any_missing = self._summed(columns, rows.weights, levels, keys, space)
        if not any_missing and not rows.with_keyless:
            rows.counted = RowCounts()
            none = Totals(np.zeros((0, 2, 1 + len(self._names))))
            return GroupTotals(sums, Keyed(levels, np.empty((n_columns, 0), np.int32), none), held)

        rows = rows.with_keyless or rows
        masks = rows.missing()
        dropped = np.flatnonzero(np.logical_or.reduce(list(masks.values())))
        none_missing = np.zeros(rows.n_rows, bool)
        marks = [as_doubles(masks.get(name, none_missing)[dropped]) for name in self._names]
        count = partial(by_code.sum_by_cell, columns=[None, *marks], multiplier=None, weights=None)
        keys = [column[dropped] for column in rows.keys[:n_columns]]
        return GroupTotals(sums, Keyed.summed(levels, keys, count), held)

    def merge(self, earlier: GroupTotals, later: GroupTotals) -> GroupTotals:
        """With many threads, blocks wait to be merged together, so that threads can share that.

        Each group still gets its blocks one by one and in order, so no bit changes.
        """
        earlier = self.completed(earlier) if earlier.held else earlier
        sums = self._caught_up(later).sums
        addend = Addend.of(earlier.sums.slots_of(sums), sums.stack, np.arange(len(sums)))
        self._check_count(len(earlier.sums))
        if len(later.drops):
            earlier.drops.merge(later.drops)
        both = earlier._replace(held=later.held, waiting=(*earlier.waiting, addend))
        n_bytes = sum(len(addend.targets) for addend in both.waiting) * self._group_bytes
        is_due = both.held or len(both.waiting) >= self._threads // 2 or n_bytes > MAX_PART_BYTES
        return self.completed(both) if is_due else both

    def _caught_up(self, totals: GroupTotals) -> GroupTotals:
        if not totals.waiting:
            return totals
        totals.sums.stack.merge_all(totals.waiting, len(totals.waiting))
        return totals._replace(waiting=())

    def completed(self, totals: GroupTotals) -> GroupTotals:
        """With nothing left to add. Held rows are summed a run of groups at a time."""
        totals, held = self._caught_up(totals), totals.held
        for block in held:
            cells, firsts = by_code.number_cells(list(block.keys))
            order, step = np.argsort(cells, kind="stable"), RUN_BYTES // self._group_bytes + 1
            runs = np.split(order, np.searchsorted(cells[order], range(step, len(firsts), step)))
            for part in ordered_map(partial(self._sum_held, block), runs, self._threads):
                totals.sums.merge(part)
                self._check_count(len(totals.sums))
        return totals._replace(held=()) if held else totals

    def _sum_held(self, block: HeldRows, rows: NDArray[np.intp]) -> Keyed[SumsStack]:
        weights = None if block.weights is None else block.weights[rows]
        keys = list(block.keys.take(rows, axis=1))
        return self._summed([block.values[rows]], weights, block.levels, keys, [])[0]

    def _summed(
        self,
        columns: Pieces,
        weights: Floats | None,
        levels: Sequence[Levels],
        keys: Sequence[Codes],
        space: list[Any],
    ) -> tuple[Keyed[SumsStack], bool]:
        """Also whether any value is missing."""
        cells, firsts = (keys[0], None) if len(keys) == 1 else by_code.number_cells(list(keys))
        found, stack, any_missing = sum_by_code(
            columns, weights, cells, space, self._n_responses, self._exact
        )
        self._check_count(len(found))
        codes = [found] if firsts is None else [column[firsts[found]] for column in keys]
        return Keyed(levels, np.array(codes, np.int32), stack), any_missing

    def _check_count(self, n_groups: int) -> None:
        if n_groups > (limit := min(MAX_GROUPS, MAX_BYTES // self._group_bytes)):
            raise GramfitError(
                f"there are more than {limit:,} groups, the limit for {self._width - 1:,} columns; "
                "check that by names the right column, or fit the keys in parts"
            )


def _held(
    columns: Pieces, weights: Floats | None, levels: Sequence[Levels], keys: Sequence[Codes]
) -> tuple[tuple[HeldRows, ...], bool]:
    """Also whether any value is missing."""
    with np.errstate(over="ignore"):
        values = np.column_stack([*columns, *([] if weights is None else [weights])])
        values = values.astype(np.float64, order="C", copy=False)
    is_finite = bool(np.isfinite(values).all())
    if (not is_finite and np.isinf(values).any()) or (weights is not None and (weights < 0).any()):
        raise BadValue.within(range(len(values)), columns, weights)
    if weights is not None:
        values, weights = values[:, :-1], values[:, -1]
    return (HeldRows(values, weights, levels, np.array(keys)),), not is_finite


def plan_for_groups(reader: Reader) -> BlockPlan:
    """A file's first rows show whether its keys are few, which lets its blocks be short."""
    source, design, n_rows = reader.source, reader.design, MAX_BLOCK_ROWS
    if source.n_rows is None and source.rereadable and not source.is_computed:
        n_keys = _count_keys(reader, SAMPLE_ROWS, 8 * SAMPLE_ROWS)
        n_rows = MAX_BLOCK_ROWS if 4 * n_keys > 3 * SAMPLE_ROWS else MIN_BLOCK_ROWS
    width = 1 + len(design.columns) + len(design.responses)
    return BlockPlan(min(n_rows, MAX_BLOCK_VALUES // width))


def _count_keys(reader: Reader, n_rows: int, block_rows: int) -> int:
    """Among the first rows of the first block."""

    def count(block: Block) -> int:
        return len(by_code.number_cells([codes[:n_rows] for codes in block.labels])[1])

    labels = reader.request.labels[len(reader.levels) :][: len(reader.design.by)]
    return next(reader.source.scan(Request([], labels, block_rows), count, 1), 0)


def _counted_columns(design: Design) -> tuple[str, ...]:
    names = [*design.numeric_variables, *design.response_variables, design.weights]
    return tuple(
        dict.fromkeys(
            filter(None, [*names, *design.categories, *design.key_columns[len(design.by) :]])
        )
    )
