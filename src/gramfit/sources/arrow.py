"""Anything that offers the Arrow C interface: polars, pyarrow, DuckDB and others."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import lru_cache
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

from gramfit._core.arrow import Batch, Chunks, Stream, batch_of, schema_of
from gramfit.errors import GramfitError
from gramfit.sources.arrow_columns import DTYPES, EXTENSION_NAME, arrow_column
from gramfit.sources.orders import DeclaredOrder, include_order
from gramfit.sources.protocol import Block, Field, Request, Result, Source, read_twice
from gramfit.sources.table import Table

if TYPE_CHECKING:
    from gramfit._core.arrow import Schema

STRUCT = "+s"
# Batches of a stream are gathered up to about this many values, so that threads can share them.
VALUES_GATHERED = 1 << 20
MAX_BATCHES_GATHERED = 1 << 10
# Columns of these types are described without a query, which takes as long as a small fit.
PLAIN_SQL_TYPES = {
    "DOUBLE": Field("", "number"),
    "FLOAT": Field("", "number", DTYPES["f"]),
    "BIGINT": Field("", "number", DTYPES["l"]),
    "INTEGER": Field("", "number", DTYPES["i"]),
    "VARCHAR": Field("", "text"),
    "DATE": Field("", "date"),
}


def open_arrow(data: Any) -> Source:
    # A DuckDB relation has a length, but finds it by running its query.
    is_query = hasattr(type(data), "fetchall")
    if hasattr(type(data), "__len__") and not is_query:
        return arrow_table(data, None)
    return ArrowStream(data, rereadable=is_query)


def arrow_table(data: Any, role: str | None, one_column: bool = False) -> Table:
    """A table that points into data in memory. Structs are its rows, unless it is `one_column`."""
    if hasattr(type(data), "__arrow_c_stream__"):
        stream = Stream(data.__arrow_c_stream__())
        return _table(stream.schema, _checked(stream), role, one_column)
    schema, array = data.__arrow_c_array__()
    return _table(schema_of(schema), [batch_of(array)], role, one_column)


class ArrowStream(Source):
    """Batches that are made as they are asked for, and released once used."""

    is_computed = True
    fields: list[Field]

    def __init__(self, data: Any, rereadable: bool) -> None:
        self._data, self.rereadable = data, rereadable
        self._unread: Stream | None = None
        self._first: list[Batch] = []
        self._n_rows_read: int | None = None
        if rereadable:
            self.fields = _fields_of_query(data)
        else:
            self._unread = stream = Stream(data.__arrow_c_stream__())
            self.fields = list(_table(stream.schema, [], None).fields)
            if any(isinstance(field.order, DeclaredOrder) for field in self.fields):
                self._first += islice(_checked(stream), 1)  # categories come only with rows
                self._table_of(stream, self._first, range(len(self.fields)))

    def _table_of(self, stream: Stream, batches: list[Batch], labels: Iterable[int]) -> Table:
        table = _table(stream.schema, batches, None, is_query=self.rereadable)
        for position in labels:
            include_order(self.fields, position, table.fields[position])
        return table

    def scan(
        self, request: Request, work: Callable[[Block], Result], threads: int
    ) -> Iterator[Result]:
        stream, self._unread = self._unread, None
        if stream is None:
            if not self.rereadable:
                raise read_twice()
            stream = Stream(self._data.__arrow_c_stream__())
        unread, self._first = chain(iter(self._first), _checked(stream)), []
        rows_wanted = VALUES_GATHERED // max(len(self.fields), 1)
        first_row = 0
        with closing(stream):
            for batches in _gathered(unread, rows_wanted):
                table = self._table_of(stream, batches, (at for at, _ in request.labels))
                yield from table.scan_from(first_row, request, work, threads)
                first_row += table.n_rows
                del table
                batches.clear()  # before the producer makes more
        if self._n_rows_read not in (None, first_row):
            raise GramfitError(
                f"the query gave {self._n_rows_read:,} rows, then {first_row:,} when it was run "
                "again; store its result in a table first"
            )
        self._n_rows_read = first_row


def _fields_of_query(query: Any) -> list[Field]:
    """An open result locks its connection, so the query itself is run only during a scan."""
    plain = [PLAIN_SQL_TYPES.get(str(sql_type)) for sql_type in getattr(query, "types", ())]
    fields = list(filter(None, plain))
    if not fields or len(fields) < len(plain):
        empty = query.limit(0) if hasattr(type(query), "limit") else query
        with closing(Stream(empty.__arrow_c_stream__())) as stream:
            fields = list(_table(stream.schema, [], None, is_query=True).fields)
        if empty is query:
            return fields
    names = query.columns  # a limit renames those that share a name
    return [field._replace(name=name) for field, name in zip(fields, names, strict=True)]


class PandasColumns(NamedTuple):
    """What pandas recorded about the columns of a frame that it turned into Arrow."""

    index_names: frozenset[str] = frozenset()
    categorical: frozenset[str] = frozenset()


@lru_cache(maxsize=8)
def pandas_columns(metadata: bytes | None) -> PandasColumns:
    try:
        recorded = json.loads(metadata or b"")
        return PandasColumns(
            # A range index is described by a dict, and has no column.
            frozenset(name for name in recorded["index_columns"] if isinstance(name, str)),
            frozenset(
                column.get("field_name", column["name"])
                for column in recorded["columns"]
                if column["pandas_type"] == "categorical"
            ),
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        return PandasColumns()


def _gathered(batches: Iterable[Batch], n_rows: int) -> Iterator[list[Batch]]:
    gathered: list[Batch] = []
    rows_held = 0
    for batch in batches:
        gathered.append(batch)
        rows_held += len(batch)
        del batch
        if rows_held >= n_rows or len(gathered) == MAX_BATCHES_GATHERED:
            yield gathered
            gathered, rows_held = [], 0
    yield gathered


def _checked(stream: Stream) -> Iterator[Batch]:
    try:
        yield from iter(stream.__next__, None)  # with no `close` for a generator to pass on
    except OSError as error:
        raise GramfitError(f"the Arrow stream failed: {error}") from None


def _table(
    schema: Schema,
    batches: Iterable[Batch],
    role: str | None,
    one_column: bool = False,
    is_query: bool = False,
) -> Table:
    """The dictionaries of a query are its ENUM types, which DuckDB does not flag as ordered."""
    chunks = Chunks.of(tuple(batches))
    name = schema.name
    if one_column or schema.format != STRUCT or EXTENSION_NAME in schema.metadata:
        table = Table.of_columns(
            [arrow_column(name or ("x0" if role is None else role), schema, chunks)], chunks.n_rows
        )
        table.named = bool(name)
    elif chunks.may_hold_nulls() and (nulls := chunks.nulls()) is not None and nulls.any():
        raise GramfitError("a column of structs with nulls is not a table; unnest it first")
    else:
        index_names, categorical = pandas_columns(schema.metadata.get(b"pandas"))
        columns = [
            arrow_column(child.name, child, chunks.child(at), is_query or child.name in categorical)
            for at, child in enumerate(schema.children)
            if role is None or child.name not in index_names
        ]
        for column in columns:
            if column.field.name in index_names:
                column.field = column.field._replace(is_index=True)
        table = Table.of_columns(columns, chunks.n_rows)
    table.batch_ends = chunks.run_ends()
    return table
