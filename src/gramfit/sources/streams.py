"""A list or iterator of tables, read as one table."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from gramfit.errors import GramfitError, RowError
from gramfit.sources.protocol import Block, Field, Kind, Request, Result, Source, read_twice
from gramfit.sources.table import Table

# Tables of fewer values are copied together, because each block has a cost of its own.
SMALL_TABLE_VALUES = 1 << 14
VALUES_GATHERED = 1 << 18
MAX_TABLES_GATHERED = 1 << 10


class TableStream(Source):
    """Tables with the columns of the first, in any order.

    Each is finished with before the next is asked for, so a generator may refill one buffer.
    """

    def __init__(self, tables: Iterable[Any], open_one: Callable[[Any], Source]) -> None:
        self._tables, self._open_one = tables, open_one
        sources = self._sources()
        first = next(sources, None)
        if first is None:
            raise GramfitError("there are no tables in the data; an iterator can be read only once")
        self._unread: Iterator[Source] | None = chain([first], sources)
        self.rereadable = first.rereadable and not isinstance(tables, Iterator)
        self.named = first.named
        self.notes: list[str] = list(first.notes)
        self.fields = open_ended(first.fields)

    def _sources(self) -> Iterator[Source]:
        for number, table in enumerate(self._tables):
            if isinstance(table, tuple | int | float | np.number):
                raise GramfitError(
                    f"item {number} of the data is of type {type(table).__name__}, not a table; "
                    "yield frames, dicts of columns or 2-D arrays, with y among their columns"
                )
            yield self._open_one(table)

    def scan(
        self, request: Request, work: Callable[[Block], Result], threads: int
    ) -> Iterator[Result]:
        sources, self._unread = self._unread, None
        if sources is None:
            if not self.rereadable:
                raise read_twice()
            sources = self._sources()
        small = _SmallTables(work)
        matcher, width = ColumnMatcher(request, self.fields), request.width
        for number, source in enumerate(sources):
            place = f"table {number}"
            self.rereadable &= source.rereadable
            if not (self.named or source.named) and len(source.fields) != len(self.fields):
                raise GramfitError(
                    f"{place} has {len(source.fields)} columns, but table 0 has {len(self.fields)}"
                )
            own = matcher.request_for(source.fields, place)
            is_small = isinstance(source, Table) and source.n_rows * width < SMALL_TABLE_VALUES
            if not is_small or small.is_full(width):
                yield from small.flush()
            try:
                if is_small:
                    small.add(place, source.scan(own, _copy, 1))
                else:
                    yield from source.scan(own, work, threads)
            except GramfitError as error:
                raise GramfitError(f"{place}, {error}") from None
            self.notes += [note for note in source.notes if note not in self.notes]
        yield from small.flush()


def open_ended(fields: Sequence[Field]) -> list[Field]:
    """The fields of a first table, whose empty columns may have values in a later one."""
    return [field._replace(kind="number") if field.kind == "empty" else field for field in fields]


class ColumnMatcher:
    """Finds the columns of a request, by name, in each of several tables."""

    def __init__(self, request: Request, fields: Sequence[Field]) -> None:
        self.request, self.fields = request, fields
        self.kinds: dict[str, Kind] = {}

    def request_for(self, fields: Sequence[Field], place: str) -> Request:
        positions = {field.name: position for position, field in enumerate(fields)}

        def find(wanted: int) -> int:
            name = self.fields[wanted].name
            if name not in positions:
                raise GramfitError(f"{place} has no column {name!r}")
            if len(positions) < len(fields) and [f.name for f in fields].count(name) > 1:
                raise GramfitError(f"{place} has more than one column {name!r}")
            # Left alone, the text "1" and the number 1 would be two levels.
            kind = fields[positions[name]].kind
            if kind != "empty" and self.kinds.setdefault(name, kind) != kind:
                raise GramfitError(
                    f"column {name!r} is a {kind} column in {place}, but a {self.kinds[name]} "
                    "column before; give it one type throughout"
                )
            return positions[name]

        numbers, labels, min_rows = self.request
        return Request(
            list(map(find, numbers)), [(find(p), known) for p, known in labels], min_rows
        )


def _copy(block: Block) -> Block:
    """A block that outlives its source, with its numbers as one float64 array."""
    numbers = np.vstack([np.empty((0, block.n_rows)), *(piece.T for piece in block.numbers)])
    return Block(block.n_rows, [numbers.T], [codes.copy() for codes in block.labels])


class _SmallTables:
    """Copies of consecutive small tables, waiting to make up one block."""

    def __init__(self, work: Callable[[Block], Any]) -> None:
        self.work = work
        self.tables: list[tuple[str, list[Block]]] = []
        self.n_rows = 0

    def add(self, place: str, copies: Iterable[Block]) -> None:
        blocks = list(copies)
        self.tables.append((place, blocks))
        self.n_rows += sum(block.n_rows for block in blocks)

    def is_full(self, width: int) -> bool:
        return self.n_rows * width >= VALUES_GATHERED or len(self.tables) == MAX_TABLES_GATHERED

    def flush(self) -> Iterator[Any]:
        tables, n_rows, self.tables, self.n_rows = self.tables, self.n_rows, [], 0
        if not n_rows:
            return
        blocks = [block for _, blocks in tables for block in blocks]
        numbers = np.concatenate([block.numbers[0] for block in blocks])
        labels = [np.concatenate(c) for c in zip(*(block.labels for block in blocks), strict=True)]
        try:
            yield self.work(Block(n_rows, [numbers] if numbers.size else [], labels))
        except RowError as error:
            row = error.row
            for place, blocks in tables:
                if row < (length := sum(block.n_rows for block in blocks)):
                    raise error.at(f"{place}, row {row}") from None
                row -= length
            raise
