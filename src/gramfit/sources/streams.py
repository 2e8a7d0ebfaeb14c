"""A list or iterator of tables, read as one table."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, tee
from operator import attrgetter
from typing import Any

import numpy as np

from gramfit.errors import GramfitError, RowError
from gramfit.sources.orders import include_order
from gramfit.sources.protocol import Block, Field, Kind, Request, Result, Source, read_twice
from gramfit.sources.table import Table
from gramfit.support.dtypes import FLOAT64

# Tables of fewer values are copied together, because each block has a cost of its own.
SMALL_TABLE_VALUES = 1 << 14
VALUES_GATHERED = 1 << 18
NARROW_FLOATS: dict[type, np.dtype[Any]] = {t: np.dtype(t) for t in (np.float16, np.float32)}

_NAME_AND_KIND = attrgetter("name", "kind")


class TableStream(Source):
    """Tables with the columns of the first, in any order.

    Each is finished with before the next is asked for, so a generator may refill one buffer.
    """

    is_computed = True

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
        self._kinds = OpenEnded(first.fields)
        self.fields = self._kinds.fields

    def look_for_values(self, positions: Iterable[int]) -> None:
        if isinstance(self._tables, Sequence):  # an iterator's next table may overwrite this one
            self._kinds.settle(positions, self._fields_ahead())

    def _fields_ahead(self) -> Iterator[Sequence[Field]]:
        # What is opened here is kept for the scan, because opening may use a stream up.
        self._unread, ahead = tee(self._unread or self._sources())
        for source in ahead:
            source.look_for_values(range(len(source.fields)))
            yield source.fields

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
        small = _SmallTables(request, work)
        matcher, width = ColumnMatcher(request, self.fields), request.width
        for number, source in enumerate(sources):
            place = f"table {number}"
            self.rereadable &= source.rereadable
            if not (self.named or source.named) and len(source.fields) != len(self.fields):
                raise GramfitError(
                    f"{place} has {len(source.fields)} columns, but table 0 has {len(self.fields)}"
                )
            own = matcher.request_for(source.fields, place)
            if isinstance(source, Table) and 0 < source.n_rows * width < SMALL_TABLE_VALUES:
                try:
                    block = source.block_reader(own)(slice(0, source.n_rows))
                except GramfitError as error:
                    raise _placed(error, place) from None
                yield from small.add(place, block)
            elif source.n_rows != 0:
                yield from small.flush()
                try:
                    yield from source.scan(own, work, threads)
                except GramfitError as error:
                    raise _placed(error, place) from None
            for at, (wanted, _) in enumerate(request.labels):
                include_order(self.fields[wanted], source.fields[own.labels[at][0]])
            self.notes += [note for note in source.notes if note not in self.notes]
        yield from small.flush()


def _placed(error: GramfitError, place: str) -> GramfitError:
    if isinstance(error, RowError):
        return error.at(f"{place}, row {error.row}")
    return GramfitError(f"{place}, {error}")


class OpenEnded:
    """The fields of a first table. Its empty columns count as numbers until they are settled."""

    def __init__(self, first: Sequence[Field]) -> None:
        self.fields = [f._replace(kind="number") if f.kind == "empty" else f for f in first]
        self._unsettled = {at for at, field in enumerate(first) if field.kind == "empty"}

    def settle(self, positions: Iterable[int], tables: Iterator[Sequence[Field]]) -> None:
        """Give these columns their kind in the first of `tables` in which they have values."""
        empty = {self.fields[at].name: at for at in self._unsettled.intersection(positions)}
        self._unsettled.difference_update(empty.values())
        while empty and (later := next(tables, None)) is not None:
            for field in later:
                if field.kind != "empty" and field.name in empty:
                    self.fields[empty.pop(field.name)] = field
        for at in empty.values():
            self.fields[at] = self.fields[at]._replace(kind="empty")


class ColumnMatcher:
    """Finds the columns of a request, by name, in each of several tables."""

    def __init__(self, request: Request, fields: Sequence[Field]) -> None:
        self.request, self.fields = request, fields
        self.kinds: dict[str, Kind] = {}
        self._latest: tuple[list[Any], Request] | None = None

    def request_for(self, fields: Sequence[Field], place: str) -> Request:
        columns = list(map(_NAME_AND_KIND, fields))
        if self._latest is None or self._latest[0] != columns:
            self._latest = columns, self._match(fields, place)
        return self._latest[1]

    def _match(self, fields: Sequence[Field], place: str) -> Request:
        numbers, labels, min_rows = self.request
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
            if kind == "text" and self.fields[wanted].kind != kind and wanted in numbers:
                raise GramfitError(
                    f"column {name!r} holds text in {place}, but is being read as numbers; name "
                    "the regressors in x, or write C(column) in a formula to make it a category"
                )
            return positions[name]

        return Request(
            list(map(find, numbers)), [(find(p), known) for p, known in labels], min_rows
        )


class _SmallTables:
    """Copies of consecutive small tables, waiting to make up one block.

    A block's float types show how precise its numbers are, so only tables that agree share one.
    """

    def __init__(self, request: Request, work: Callable[[Block], Any]) -> None:
        self.work = work
        self.enough_rows = max(VALUES_GATHERED // request.width, 1)
        room = self.enough_rows + SMALL_TABLE_VALUES // request.width
        self.numbers = np.empty((len(request.numbers), room))
        self.labels = np.empty((len(request.labels), room), np.int32)
        self.n_rows = 0
        self.starts: list[tuple[int, str]] = []  # the first row of each table, and its name
        self.dtypes: list[np.dtype[Any]] = []  # of each column

    def add(self, place: str, block: Block) -> Iterator[Any]:
        """Yields the result for the tables before it, if this one starts a new block."""
        dtypes = []
        for piece in block.numbers:
            dtypes += [NARROW_FLOATS.get(piece.dtype.type, FLOAT64)] * (piece.size // block.n_rows)
        if dtypes != self.dtypes or self.n_rows >= self.enough_rows:
            yield from self.flush()
        self.dtypes = dtypes
        self.starts.append((self.n_rows, place))
        rows, column = slice(self.n_rows, self.n_rows + block.n_rows), 0
        for piece in block.numbers:
            width = piece.size // block.n_rows
            self.numbers[column : column + width, rows] = piece.T
            column += width
        for column, codes in enumerate(block.labels):
            self.labels[column, rows] = codes
        self.n_rows = rows.stop

    def flush(self) -> Iterator[Any]:
        starts, n_rows, self.starts, self.n_rows = self.starts, self.n_rows, [], 0
        if not n_rows:
            return
        numbers, stop = [], 0
        for dtype, run in groupby(self.dtypes):
            start, stop = stop, stop + len(list(run))
            numbers.append(self.numbers[start:stop, :n_rows].astype(dtype, copy=False).T)
        try:
            yield self.work(Block(n_rows, numbers, list(self.labels[:, :n_rows])))
        except RowError as error:
            start, place = max(entry for entry in starts if entry[0] <= error.row)
            raise error.at(f"{place}, row {error.row - start}") from None
