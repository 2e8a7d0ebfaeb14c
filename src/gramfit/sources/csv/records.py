"""A reusable buffer of text, and the fields and rows that the core finds in it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gramfit._core import csv_numbers, csv_split
from gramfit._core.csv_split import MARGIN
from gramfit.errors import GramfitError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

MAX_RECORD_BYTES = 16 << 20
MAX_COLUMNS = 100_000
TOO_LONG = f"the record is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB"
QUOTE_ADVICE = 'if quotes are ordinary text in this file, pass quote="" (--quote "")'

GROWTH = 1.125  # chunks vary a little in size, and should share one buffer

NO_SEPARATOR = 0x1F  # for a file of one column: ASCII's own, which hardly any file holds
NO_QUOTE = 0


class Dialect(NamedTuple):
    """How a file's fields are written."""

    sep: int  # a space stands for runs of spaces and tabs
    quote: int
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
        quote = cell[:1]
        pairs = cell[1:].split(2 * quote)
        for i, part in enumerate(pairs):
            if quote in part:  # the closing quote; anything after it stands as written
                pairs[i:] = [(2 * quote).join([part.replace(quote, b"", 1), *pairs[i + 1 :]])]
                break
        return quote.join(pairs).strip()


class TextError(GramfitError):
    """A fault at a position in a buffer. Whoever knows the buffer's first line adds the place."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(position, problem)
        self.position, self.problem = position, problem


class Records:
    """Text that starts with a line break, and its indexes, which `_core.csv_split` describes.

    A line here is a record: it may hold line breaks inside quotes.
    """

    def __init__(self) -> None:
        self.buffer = np.empty(0, np.uint8)

    def room(self, size: int) -> memoryview:
        """Space for `size` bytes of text, from position MARGIN."""
        if len(self.buffer) < size + 2 * MARGIN:
            capacity = int(size * GROWTH) + 2 * MARGIN
            self.buffer = np.empty(capacity, np.uint8)
            # Sized for the worst case, but only the part in use takes memory.
            self._indexes = [np.empty(capacity, np.uint32) for _ in range(3)]
        return self.buffer.data[MARGIN : MARGIN + size]

    def load(self, text: bytes, dialect: Dialect) -> Records:
        self.room(len(text))[:] = text
        self.split(MARGIN, MARGIN + len(text), dialect)
        return self

    def split(self, start: int, stop: int, dialect: Dialect) -> None:
        ends, breaks, rows = self._indexes
        found = csv_split.split(self.buffer, start, stop, dialect, ends, breaks, rows)
        n_breaks, n_rows, self.n_newlines, self.ragged_line, self.runaway, self.stray = found
        self.start, self.stop, self.dialect = start, stop, dialect
        self.breaks, self.rows = breaks[:n_breaks], rows[:n_rows]
        self.ends = ends[: int(breaks[n_breaks - 1]) + 1]

    def text(self, start: int, stop: int) -> bytes:
        return self.buffer[start:stop].tobytes()

    def tail(self) -> bytes:
        """The last line break, and the unfinished record after it."""
        return self.text(int(self.ends[-1]), self.stop)

    def position(self, end: int) -> int:
        """Where the cell after one of the `ends` starts."""
        return int(self.ends[end]) + 1

    def written(self, end: int) -> bytes:
        return self.text(self.position(end), int(self.ends[end + 1]))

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

    def newlines_before(self, position: int) -> int:
        if self.ragged_line < 0 and position > (self.start + self.stop) // 2:
            return self.n_newlines - count_newlines(self.text(position, self.stop))
        return count_newlines(self.text(self.start, position))

    def check_quotes(self, is_whole: bool) -> None:
        """Refuse stray quotes, and a record past the limit."""
        start = self.position(len(self.ends) - 1)
        if self.stray >= 0:
            advice = f"{QUOTE_ADVICE}; if it is one cell, pass quote='\"'"
            raise TextError(self.stray, f"a quote makes one cell of what look like rows; {advice}")
        if self.runaway >= 0 or (is_whole and start < self.stop):
            start = self.runaway if self.runaway >= 0 else start
            raise TextError(start, f"a quote is opened and never closed; {QUOTE_ADVICE}")
        if self.stop - self.start > MAX_RECORD_BYTES:
            edges = np.append(self.ends[self.breaks], np.int64(self.stop))
            if len(too_long := np.flatnonzero(np.diff(edges) > MAX_RECORD_BYTES + 1)):
                raise TextError(
                    edges[too_long[0]] + 1, f"{TOO_LONG}; look for a quote that is never closed"
                )


def count_newlines(text: bytes) -> int:
    n_returns = text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0
    return text.count(b"\n") + n_returns


def excerpt(text: str) -> str:
    """Text from the file, short and safe to print."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
