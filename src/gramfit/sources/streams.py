"""A list or iterator of tables, read as one table."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count, tee
from operator import attrgetter
from typing import Any

import numpy as np

from gramfit.errors import GramfitError, RowError
from gramfit.sources.orders import include_order
from gramfit.sources.protocol import (
    CONTENTS,
    Block,
    Field,
    Kind,
    Request,
    Result,
    Source,
    check_units,
    read_twice,
)
from gramfit.sources.small_tables import SMALL_TABLE_VALUES, SmallTables
from gramfit.sources.table import Table

_MEANING = attrgetter("name", "kind", "unit")


class TableStream(Source):
    """Tables with the columns of the first, in any order.

    Each is finished with before the next is asked for, so a generator may refill one buffer.
    """

    is_computed = True
    fields: list[Field]

    def __init__(self, tables: Iterable[Any], open_one: Callable[[Any], Source]) -> None:
        self._tables, self._open_one = tables, open_one
        items = iter(tables)
        first = next(map(self._opened, count(), items), None)
        if first is None:
            raise GramfitError("there are no tables in the data; an iterator can be read only once")
        self._unread: Iterator[Any] | None = chain([first], items)
        self.rereadable = first.rereadable and not isinstance(tables, Iterator)
        self.named, self.entries_per_row = first.named, first.entries_per_row
        self.notes: list[str] = list(first.notes)
        self._kinds = OpenEnded(first.fields)
        self.fields = self._kinds.fields

    def look_for_values(self, positions: Iterable[int]) -> None:
        if isinstance(self._tables, Sequence):  # an iterator's next table may overwrite this one
            self._kinds.settle(positions, self._fields_ahead())

    def _fields_ahead(self) -> Iterator[Sequence[Field]]:
        # What is opened here is kept for the scan, because opening may use a stream up.
        self._unread, ahead = tee(map(self._opened, count(), self._unread or self._tables))
        for source in ahead:
            source.look_for_values(range(len(source.fields)))
            yield source.fields

    def _opened(self, number: int, table: Any) -> Source:
        if isinstance(table, tuple | int | float | np.number):
            raise GramfitError(
                f"item {number} of the data is of type {type(table).__name__}, not a table; "
                "yield frames, dicts of columns or 2-D arrays, with y among their columns"
            )
        return self._open_one(table)

    def scan(
        self, request: Request, work: Callable[[Block], Result], threads: int
    ) -> Iterator[Result]:
        tables, self._unread = self._unread, None
        if tables is None and not self.rereadable:
            raise read_twice()
        small = SmallTables(request, work)
        matcher, width = ColumnMatcher(request, self.fields), request.width
        names, are_numbers = [self.fields[at].name for at in request.numbers], False
        for number, table in enumerate(tables or self._tables):
            if are_numbers and small.add_unopened(number, table, names):
                continue
            source, place = self._opened(number, table), f"table {number}"
            self.rereadable &= source.rereadable
            if not (self.named or source.named) and len(source.fields) != len(self.fields):
                raise GramfitError(
                    f"{place} has {len(source.fields)} columns, but table 0 has {len(self.fields)}"
                )
            own = matcher.request_for(source.fields, place)
            are_numbers = not request.labels and set(map(matcher.kinds.get, names)) == {"number"}
            if isinstance(source, Table) and 0 < source.n_rows * width < SMALL_TABLE_VALUES:
                try:
                    block = source.block_reader(own._replace(keeps_sparse=False))(
                        slice(0, source.n_rows)
                    )
                except GramfitError as error:
                    raise _placed(error, place) from None
                yield from small.add(number, block)
            elif source.n_rows != 0:
                yield from small.flush()
                try:
                    yield from source.scan(own, work, threads)
                except GramfitError as error:
                    raise _placed(error, place) from None
            for at, (wanted, _) in enumerate(request.labels):
                include_order(self.fields, wanted, source.fields[own.labels[at][0]])
            self.notes += [note for note in source.notes if note not in self.notes]
        yield from small.flush()


def _placed(error: GramfitError, place: str) -> GramfitError:
    if isinstance(error, RowError):
        return error.at(f"{place}, row {error.row}")
    return GramfitError(f"{place}, {error}")


class OpenEnded:
    """The fields of a first table. Its empty columns count as numbers until they are settled."""

    def __init__(self, first: Sequence[Field]) -> None:
        self.fields = [
            f._replace(kind="number", is_assumed=True) if f.kind == "empty" else f for f in first
        ]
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
        self._units: dict[str, str] = {}
        self._latest: tuple[list[Any], Request] | None = None

    def request_for(self, fields: Sequence[Field], place: str) -> Request:
        columns = list(map(_MEANING, fields))
        if self._latest is None or self._latest[0] != columns:
            self._latest = columns, self._match(fields, place)
        return self._latest[1]

    def _match(self, fields: Sequence[Field], place: str) -> Request:
        numbers, labels = self.request.numbers, self.request.labels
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
                    f"column {name!r} holds {CONTENTS[kind]} in {place}, but "
                    f"{CONTENTS[self.kinds[name]]} before; give it one type throughout"
                )
            if (unit := fields[positions[name]].unit) is not None:
                check_units(name, self._units.get(name), unit, ("an earlier table", place))
                self._units[name] = self._units.get(name) or unit
            if kind == "text" and self.fields[wanted].kind != kind and wanted in numbers:
                raise GramfitError(
                    f"column {name!r} holds text in {place}, but is being read as numbers; name "
                    "the regressors in x, or write C(column) in a formula to make it a category"
                )
            return positions[name]

        return self.request._replace(
            numbers=list(map(find, numbers)), labels=[(find(p), known) for p, known in labels]
        )
