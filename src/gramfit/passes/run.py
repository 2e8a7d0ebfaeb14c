"""`run`: the one way in which rows are read.

It owns the cutting of blocks, the rows that are left out and their counts, the place of a bad
value, the order of merging, and whether all this happens here or on a cluster's workers.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from gramfit.passes.counts import NOTHING_DROPPED, RowCounts
from gramfit.passes.reader import MIN_BLOCK_ROWS, VALUES_PER_BLOCK, Needs, Reader
from gramfit.passes.rows import Rows
from gramfit.sources.protocol import Block, PartitionedSource, Source
from gramfit.support.parallel import MAX_THREADS, thread_count

if TYPE_CHECKING:
    from gramfit.design.terms import Design

State = TypeVar("State")
FEW_VALUES = 1 << 13


class Settings(NamedTuple):
    threads: int | None = None
    # Whether a missing value is an error, in a pass that counts them.
    refuse_missing: bool = False

    def threads_for(self, source: Source, width: int) -> int:
        """Counting the usable CPUs takes longer than reading a small table."""
        is_small = source.n_rows is not None and source.n_rows * width < FEW_VALUES
        return 1 if is_small and self.threads is None else thread_count(self.threads)


class BlockPlan(NamedTuple):
    min_rows: int
    # If there are so few blocks, the threads left over work within each, as `Rows.threads`.
    most_at_once: int = MAX_THREADS


class Reduction(ABC, Generic[State]):
    """What some rows add up to. It pickles, so it runs on a thread or on a Dask worker alike."""

    needs = Needs()

    @abstractmethod
    def of_rows(self, rows: Rows) -> State:
        """There may be no rows. The result must not point into them, and may be thrown away."""

    def merge(self, earlier: State, later: State) -> State:
        """The state of both runs of rows. It may use up its arguments."""
        return merged(earlier, later)

    def plan(self, reader: Reader) -> BlockPlan:
        return BlockPlan(reader.request.min_rows)


def merged(earlier: Any, later: Any) -> Any:
    """Tuples merge field by field, lists join, and what has no `merge` method adds."""
    if isinstance(earlier, tuple):
        return getattr(earlier, "_make", tuple)(map(merged, earlier, later))
    if hasattr(earlier, "merge"):
        earlier.merge(later)
    else:
        earlier += later
    return earlier


def run(
    source: Source,
    design: Design,
    reduction: Reduction[State],
    settings: Settings,
    first_row: int = 0,
) -> tuple[State, RowCounts]:
    """Reduce all the rows of a source. No bit of the result depends on the number of threads.

    `first_row` counts the rows before the source, if that is a partition of others.
    """
    merge = partial(_merge_both, reduction)
    reader = Reader(design, source, reduction.needs)
    if isinstance(source, PartitionedSource):
        # The cluster already gives each core a task, so a part takes one thread by default.
        settings = settings._replace(threads=settings.threads or 1)
        work = partial(run, design=design, reduction=reduction, settings=settings)
        state, counts = source.reduce(work, merge, reader.request, reduction.needs.row_numbers)
    else:
        plan, threads = reduction.plan(reader), settings.threads_for(source, reader.request.width)
        across = min(threads, plan.most_at_once)
        within = threads // across
        of_block = partial(
            reduce_block, reader, reduction, Settings(within, settings.refuse_missing)
        )
        request = reader.request._replace(min_rows=plan.min_rows)
        if reduction.needs.row_numbers:
            parts = source.scan_numbered(
                request, lambda block, at: of_block(block, first_row + at), across
            )
        else:
            parts = source.scan(request, of_block, across)
        try:
            state, counts = reduce(merge, parts, next(parts, None) or of_block(_no_rows(reader)))
        finally:  # or a traceback would keep a file or a query open
            getattr(parts, "close", tuple)()
        if reader.filter:
            counts = counts._replace(doubts=reader.filter.doubts())
    if counts.dropped:  # in an order that owes nothing to the rows'
        names = [*reader.numbers, *reader.levels, *reader.key_names]
        missing = {name: counts.missing[name] for name in names if counts.missing.get(name)}
        hints = tuple(filter(None, map(source.explain_missing, missing)))
        counts = counts._replace(missing=missing, hints=hints)
    return state, counts


def reduce_block(
    reader: Reader,
    reduction: Reduction[State],
    settings: Settings,
    block: Block,
    first_row: int = 0,
) -> tuple[State, RowCounts]:
    """What `run` does with one block of `reader.request`."""

    def of_piece(start: int) -> tuple[State, RowCounts]:
        piece = block if step >= block.n_rows else block.take(range(start, start + step))
        rows = Rows.read(reader, piece, start, settings.threads or 1)
        rows.first_row = first_row
        state = rows.apply(reduction.of_rows)
        if not reduction.needs.counts:
            return state, NOTHING_DROPPED
        return state, rows.count(settings.refuse_missing)

    step = block.n_rows
    if reduction.needs.expands and reader.design.levels:
        step = max(MIN_BLOCK_ROWS, VALUES_PER_BLOCK // max(len(reader.design.columns), 1))
    if step >= block.n_rows:
        return of_piece(0)
    return reduce(partial(_merge_both, reduction), map(of_piece, range(0, block.n_rows, step)))


def _merge_both(
    reduction: Reduction[State], earlier: tuple[State, RowCounts], later: tuple[State, RowCounts]
) -> tuple[State, RowCounts]:
    return reduction.merge(earlier[0], later[0]), earlier[1] + later[1]


def _no_rows(reader: Reader) -> Block:
    numbers, labels = reader.request.numbers, reader.request.labels
    return Block(0, [np.empty(0)] * len(numbers), [np.empty(0, np.int32)] * len(labels))
