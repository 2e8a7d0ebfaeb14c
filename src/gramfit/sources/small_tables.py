"""Small tables of a stream, copied together into blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from typing import Any

import numpy as np

from gramfit._core.arrow import Stream, plain_columns
from gramfit._core.selection import copy_columns
from gramfit.errors import RowError
from gramfit.sources.frames import is_pandas, named_arrays
from gramfit.sources.protocol import Block, Request
from gramfit.support.dtypes import FLOAT64

# Tables of fewer values are copied together, because each block has a cost of its own.
SMALL_TABLE_VALUES = 1 << 14
VALUES_GATHERED = 1 << 18
NARROW_FLOATS: dict[type, np.dtype[Any]] = {t: np.dtype(t) for t in (np.float16, np.float32)}


class SmallTables:
    """Copies of consecutive small tables, waiting to make up one block.

    A block's float types show how precise its numbers are, so only tables that agree share one.
    """

    def __init__(self, request: Request, work: Callable[[Block], Any]) -> None:
        self.work = work
        self.enough_rows = max(VALUES_GATHERED // request.width, 1)
        self.max_table_rows = SMALL_TABLE_VALUES // request.width
        room = self.enough_rows + self.max_table_rows
        self.numbers = np.empty((len(request.numbers), room))
        self.labels = np.empty((len(request.labels), room), np.int32)
        self.n_rows = 0
        self.starts: list[tuple[int, int]] = []  # the first row of each table, and its number
        self.dtypes: list[np.dtype[Any]] = []  # of each column
        self.holds_doubles = False
        self._kind: type = dict
        self._arrays_of = _reader_of({})

    def add(self, number: int, block: Block) -> Iterator[Any]:
        """Yields the result for the tables before it, if this one starts a new block."""
        dtypes = []
        for piece in block.numbers:
            dtypes += [NARROW_FLOATS.get(piece.dtype.type, FLOAT64)] * (piece.size // block.n_rows)
        if dtypes != self.dtypes or self.n_rows >= self.enough_rows:
            yield from self.flush()
        self.dtypes, self.holds_doubles = dtypes, set(dtypes) == {FLOAT64}
        self.starts.append((self.n_rows, number))
        rows, column = slice(self.n_rows, self.n_rows + block.n_rows), 0
        for piece in block.numbers:
            width = piece.size // block.n_rows
            self.numbers[column : column + width, rows] = piece.T
            column += width
        for column, codes in enumerate(block.labels):
            self.labels[column, rows] = codes
        self.n_rows = rows.stop

    def add_unopened(self, number: int, table: Any, names: list[str]) -> bool:
        """Add a table whose columns of these names are plain numbers, or say that it is not one.

        Opening a small table, to describe all of its columns, costs far more than copying it.
        """
        if self.n_rows >= self.enough_rows or not self.holds_doubles:
            return False
        if type(table) is not self._kind:
            self._kind, self._arrays_of = type(table), _reader_of(table)
        columns = list(map(self._arrays_of(table).get, names))
        if n_rows := copy_columns(columns, self.numbers, self.n_rows, self.max_table_rows):
            self.starts.append((self.n_rows, number))
            self.n_rows += n_rows
        return n_rows > 0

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
            start, number = max(entry for entry in starts if entry[0] <= error.row)
            raise error.at(f"table {number}, row {error.row - start}") from None


def _reader_of(table: Any) -> Callable[[Any], Mapping[Any, Any]]:
    """For tables of this type: what holds each column, or nothing if the table must be opened."""
    kind = type(table)
    if kind is dict:
        return dict
    if is_pandas(table):
        return _pandas_arrays if table.ndim == 2 else lambda _: {}
    is_in_memory = hasattr(kind, "height") or hasattr(kind, "num_rows")
    return _arrow_arrays if is_in_memory and hasattr(kind, "__arrow_c_stream__") else lambda _: {}


def _pandas_arrays(frame: Any) -> Mapping[Any, Any]:
    arrays = dict(named_arrays(frame))
    return arrays if len(arrays) == len(frame.columns) else {}


def _arrow_arrays(table: Any) -> Mapping[Any, Any]:
    if len(table) > SMALL_TABLE_VALUES:  # exporting it might copy it
        return {}
    try:
        return plain_columns(Stream(table.__arrow_c_stream__()))
    except OSError:  # opening it meets the same fault, and reports it
        return {}
