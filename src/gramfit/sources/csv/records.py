"""A reusable buffer of text, and the fields and rows that the core finds in it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gramfit._core import csv_numbers, csv_split
from gramfit._core.csv_split import MARGIN
from gramfit.errors import GramfitError

MAX_RECORD_BYTES = 16 << 20
TOO_LONG = f"the record is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB"
QUOTE_ADVICE = 'if quotes are ordinary text in this file, pass quote="" (--quote "")'

GROWTH = 1.125  # chunks vary a little in size, and should share one buffer

NO_SEPARATOR = 0x1F  # for a file of one column: ASCII's own, which hardly any file holds
_QUOTED = rb"^((?:[^%b]+|%b%b)*)%b?(.*)"  # whatever follows the closing quote stands as written


class Dialect(NamedTuple):
    """How a file's fields are written."""

    sep: int  # a space stands for runs of spaces and tabs
    quote: int  # 0 for none
    missing: bytes  # the markers of a missing number, each after its length
    # A row has from the first to the last of these many fields; those past the second are blank.
    widths: tuple[int, int, int] = (0, 0, 0)
    comment: bytes = b""  # what a line that is no row starts with
    skips_comments: bool = False  # or else they are an error
    doubts_quotes: bool = False  # whether a quoted cell that looks like rows is an error

    def unquote(self, written: bytes) -> bytes:
        """The text of a cell."""
        cell = written.strip(b" \t")
        if not cell or cell[0] != self.quote:
            return cell
        if cell.count(quote := cell[:1]) == 2 and cell[-1] == self.quote:
            return cell[1:-1].strip()
        inside, after = re.findall(_QUOTED % (4 * (quote,)), cell[1:], re.DOTALL)[0]
        return bytes(inside.replace(2 * quote, quote) + after).strip()


class Records:
    """Text that starts with a line break, and its indexes, which `_core.csv_split` describes.

    A line here is a record: it may hold line breaks inside quotes.
    """

    def __init__(self, name: str = "", line: int = 0) -> None:
        self.buffer, self._numbers = np.empty(0, np.uint8), np.empty(0)
        self.name, self.line = name, line  # the file, and its line that the first break ends

    def room(self, size: int) -> memoryview:
        """Space for `size` bytes of text, from position MARGIN."""
        if len(self.buffer) < size + 2 * MARGIN:
            capacity = int(size * GROWTH) + 2 * MARGIN
            self.buffer = np.empty(capacity, np.uint8)
            # Sized for the worst case, but only the part in use takes memory.
            self._indexes = [np.empty(capacity, np.uint32) for _ in range(3)]
        return self.buffer.data[MARGIN : MARGIN + size]

    def room_for_numbers(self, n_columns: int) -> NDArray[np.float64]:
        """Space for (columns, rows), with rows to spare, as the core writes whole vectors."""
        # An odd number of cache lines, so that columns do not evict one another.
        size = n_columns * (stride := 8 * ((len(self.rows) + 15) // 8 | 1))
        if len(self._numbers) < size:
            spare = np.empty(size + size // 8 + 8)
            self._numbers = spare[-spare.ctypes.data % 64 // 8 :]  # on a cache line
        return self._numbers[:size].reshape(n_columns, stride)

    def load(self, text: bytes, dialect: Dialect) -> "Records":
        self.room(len(text))[:] = text
        self.split(MARGIN, MARGIN + len(text), dialect)
        return self

    def split(self, start: int, stop: int, dialect: Dialect) -> None:
        ends, breaks, rows = self._indexes
        found = csv_split.split(self.buffer, start, stop, dialect, ends, breaks, rows)
        n_breaks, n_rows, self.n_newlines, self.ragged_line, self.runaway, self.stray = found
        self.start, self.stop, self.dialect, self.view = start, stop, dialect, self.buffer.data
        self.breaks, self.rows = breaks[:n_breaks], rows[:n_rows]
        self.ends = ends[: int(breaks[n_breaks - 1]) + 1]

    def text(self, start: int, stop: int) -> bytes:
        return self.view[start:stop].tobytes()

    def tail(self) -> bytes:
        """The last line break, and the unfinished record after it."""
        return self.text(int(self.ends[-1]), self.stop)

    def position(self, end: int) -> int:
        """Where the cell after one of the `ends` starts."""
        return self.ends.item(end) + 1

    def written(self, end: int) -> bytes:
        return self.view[self.ends.item(end) + 1 : self.ends.item(end + 1)].tobytes()

    def cell(self, end: int) -> str:
        """The text of the cell after one of the `ends`, for recognising or showing it."""
        return self.dialect.unquote(self.written(end)).decode(errors="replace")

    def spans(self, field: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Where a field starts and stops in every row."""
        return csv_split.spans(self.ends, self.rows, field)

    def cells(self, fields: Sequence[int]) -> NDArray[np.intp]:
        """The places in `ends` of these fields, as (fields, rows)."""
        return np.add.outer(np.array(fields, np.intp), self.rows)

    def classify(self, cells: ArrayLike) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        """The kinds and units of the cells at these places in `ends`."""
        quote, missing = self.dialect.quote, self.dialect.missing
        return csv_numbers.classify(self.buffer, self.ends, cells, quote, missing)

    def line_number(self, position: int) -> int:
        return self.line + count_newlines(self.text(self.start, position))

    def error(self, position: int, problem: str) -> GramfitError:
        return GramfitError(f"{self.name}, line {self.line_number(position)}: {problem}")

    def check_quotes(self, is_whole: bool, stop: int = 0) -> None:
        """Refuse stray quotes, up to `stop` if it is given, and a record past the limit."""
        start, stop = self.position(len(self.ends) - 1), stop or self.stop
        if 0 <= self.stray < stop:
            advice = f"{QUOTE_ADVICE}; if it is one cell, pass quote='\"' (--quote '\"')"
            raise self.error(self.stray, f"a quote makes one cell of what look like rows; {advice}")
        if 0 <= self.runaway < stop or (is_whole and start < stop):
            start = self.runaway if self.runaway >= 0 else start
            raise self.error(start, f"a quote is opened and never closed; {QUOTE_ADVICE}")
        if self.stop - self.start > MAX_RECORD_BYTES:
            edges = np.append(self.ends[self.breaks], np.int64(self.stop))
            for at in np.flatnonzero(np.diff(edges) > MAX_RECORD_BYTES + 1):
                raise self.error(edges[at] + 1, f"{TOO_LONG}; look for a quote that is left open")


def count_newlines(text: bytes) -> int:
    n_returns = text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0
    return text.count(b"\n") + n_returns


def excerpt(text: str) -> str:
    """Text from the file, short and safe to print."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
