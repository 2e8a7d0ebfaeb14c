"""Anything that offers the Arrow C interface: polars, pyarrow, DuckDB and others."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, cast

from gramfit._core.arrow import Batch, Chunks, Stream, batch_of, schema_of
from gramfit.errors import GramfitError
from gramfit.sources.arrow_columns import arrow_column
from gramfit.sources.protocol import Block, Request, Result, Source, read_twice
from gramfit.sources.table import Table

if TYPE_CHECKING:
    from gramfit._core.arrow import Schema

STRUCT = "+s"
# Batches of a stream are gathered up to about this many values, so that threads can share them.
VALUES_GATHERED = 1 << 20
MAX_BATCHES_GATHERED = 1 << 10


def open_arrow(data: Any) -> Source:
    if isinstance(data, getattr(sys.modules.get("polars"), "DataFrame", ())):
        from gramfit.sources.polars import polars_table

        return polars_table(cast(Any, data))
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

    def __init__(self, data: Any, rereadable: bool) -> None:
        self._data, self.rereadable = data, rereadable
        self._unread: Stream | None = Stream(data.__arrow_c_stream__())
        self.fields = _table(self._unread.schema, [], None).fields
        self._n_rows_read: int | None = None

    def scan(
        self, request: Request, work: Callable[[Block], Result], threads: int
    ) -> Iterator[Result]:
        stream, self._unread = self._unread, None
        if stream is None:
            if not self.rereadable:
                raise read_twice()
            stream = Stream(self._data.__arrow_c_stream__())
        rows_wanted = VALUES_GATHERED // max(len(self.fields), 1)
        first_row = 0
        for batches in _gathered(_checked(stream), rows_wanted):
            table = _table(stream.schema, batches, None)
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
        yield from stream
    except OSError as error:
        raise GramfitError(f"the Arrow stream failed: {error}") from None


def _table(
    schema: Schema, batches: Iterable[Batch], role: str | None, one_column: bool = False
) -> Table:
    chunks = Chunks.of(tuple(batches))
    format_string, name, children, _ = schema
    if one_column or format_string != STRUCT:
        table = Table.of_columns(
            [arrow_column(name or ("x0" if role is None else role), schema, chunks)], chunks.n_rows
        )
        table.named = bool(name)
    elif chunks.may_hold_nulls() and (nulls := chunks.nulls()) is not None and nulls.any():
        raise GramfitError("a column of structs with nulls is not a table; unnest it first")
    else:
        columns = [arrow_column(c[1], c, chunks.child(i)) for i, c in enumerate(children)]
        table = Table.of_columns(columns, chunks.n_rows)
    table.batch_ends = chunks.run_ends()
    return table
