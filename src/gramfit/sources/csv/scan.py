"""One pass over one file.

A chunk owns the records that end in it. A thread cannot know whether its chunk starts inside
quotes, so it guesses from the text just before, and hands its rows to `work` while they are in
cache. Results are then taken in order, where the true start is known. A chunk is read again there
if the guess was wrong or anything failed, so no byte is read more than twice, and every error is
raised with its line known.
"""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit._core.csv_split import MARGIN
from gramfit.errors import GramfitError, RowError
from gramfit.sources.csv import inputs
from gramfit.sources.csv.columns import UNDECIDED
from gramfit.sources.csv.footer import footer_of
from gramfit.sources.csv.inputs import Chunk, Input
from gramfit.sources.csv.lines import line_at, lines_of, skipped_note
from gramfit.sources.csv.records import (
    MAX_RECORD_BYTES,
    TOO_LONG,
    Dialect,
    Records,
    TextError,
    count_newlines,
    excerpt,
)
from gramfit.sources.csv.totals import TotalRows
from gramfit.sources.csv.values import Values
from gramfit.sources.protocol import Block
from gramfit.support.parallel import ordered_map

if TYPE_CHECKING:
    from numpy.typing import NDArray

LOOK_BEHIND_BYTES = 1 << 12
MAX_CHUNK_BYTES = 16 << 20
MAX_THREADS = 16  # more would only wait for the interpreter, each with buffers of its own


class _Outcome(NamedTuple):
    """What reading one chunk gave."""

    n_carried: int  # how much earlier text it took its first record to have
    tail: bytes  # the text that the next chunk must carry
    n_newlines: int
    n_rows: int
    sums: NDArray[np.float64]
    result: Any


class Workspace(threading.local):
    """One thread's buffers."""

    def __init__(self) -> None:
        self.records, self.trial = Records(), Records()
        self._numbers = np.empty(0)

    def numbers(self, size: int) -> NDArray[np.float64]:
        if len(self._numbers) < size:
            spare = np.empty(size + size // 8 + 8)
            self._numbers = spare[-spare.ctypes.data % 64 // 8 :]  # on a cache line
        return self._numbers


def _guess_start(text: bytes, dialect: Dialect, trial: Records) -> int:
    """The last line break that seems to be outside quotes, in text cut from a file; or -1."""
    if dialect.quote not in text or not (first := re.search(rb"[\r\n]", text)):
        return max(text.rfind(b"\n"), text.rfind(b"\r"))
    # Splitting from a wrong start falls into step at the next quote, or shows a runaway one.
    for opening in b"\n", bytes([ord("\n"), dialect.quote]):
        trial.load(opening + text[first.end() :], dialect)
        if trial.runaway < 0 and len(trial.breaks) > 1:
            return len(text) - len(trial.tail())
    return -1


class Scan:
    def __init__(
        self,
        source: Input,
        values: Values,
        work: Callable[[Block, Records, Values], Any],
        totals: str | None,
        workspace: Workspace,
        note: Callable[[str], None],
    ) -> None:
        self.source, self.values, self.work = source, values, work
        self.workspace, self.note = workspace, note
        self.layout = values.layout
        self.look_behind = LOOK_BEHIND_BYTES + 4 * self.layout.row_bytes
        # The state of the ordered stage. The tail starts with the break that ends `line`.
        self.tail = b"\n"
        self.line = count_newlines(self.layout.preamble)
        self.rows_left = values.options.rows  # None if the table runs to the end
        self.is_done = False
        self.totals = TotalRows(source.name, values, totals, note)

    def results(self, min_rows: int, threads: int) -> Iterator[tuple[Any, int]]:
        """What `work` gives for each chunk, with the bytes of the input read so far."""
        preamble = self.layout.preamble
        if self.source.is_plain and self.source.head(len(preamble)) != preamble:
            raise self.source.changed()
        is_small = self.source.is_plain and (self.source.size or 0) <= 2 * inputs.PIECE_BYTES
        if is_small or self.rows_left:
            threads = 1
        with (
            self.source.chunks(len(preamble), self._pieces_per_chunk(min_rows)) as chunks,
            closing(ordered_map(self._attempt, chunks, min(threads, MAX_THREADS))) as attempts,
        ):
            for chunk, outcome in attempts:
                if len(self.tail) > inputs.PIECE_BYTES and self._only_lengthens_tail(chunk):
                    continue
                if not outcome or outcome.n_carried != len(self.tail) or not self.totals.n_rows:
                    outcome = self._read_in_order(chunk)
                self.tail = outcome.tail
                self.line += outcome.n_newlines
                self.totals.add(outcome.sums, outcome.n_rows)
                if outcome.n_rows:
                    yield outcome.result, chunk.progress
                del outcome
                if self.is_done:
                    return

    def _only_lengthens_tail(self, chunk: Chunk) -> bool:
        """Carry over a chunk that lies within one line, as indexing that takes much memory."""
        text = bytearray(chunk.size)
        chunk.fill(memoryview(text))
        if chunk.is_last or b"\n" in text or b"\r" in text:
            return False
        self.tail += text
        if len(self.tail) > MAX_RECORD_BYTES + 1:
            raise GramfitError(f"{self.source.name}, line {self.line + 1}: {TOO_LONG}")
        return True

    def _pieces_per_chunk(self, min_rows: int) -> int:
        row_bytes, piece = self.layout.row_bytes, inputs.PIECE_BYTES
        # Where the numbers take less cache than their text, twice the text still fits.
        least = 2 if row_bytes > 16 * len(self.values.fields) else 1
        return max(least, math.ceil(min(min_rows * row_bytes, MAX_CHUNK_BYTES) / piece))

    def _attempt(self, chunk: Chunk) -> tuple[Chunk, _Outcome | None]:
        """Read a chunk out of order, if it is an ordinary one."""
        n_behind = min(self.look_behind, chunk.offset - len(self.layout.preamble))
        if chunk.is_last or not n_behind or self.rows_left:
            return chunk, None
        records, dialect = self.workspace.records, self.layout.dialect
        try:
            view = records.room(n_behind + chunk.size)
            chunk.fill(view)
            start = _guess_start(view[:n_behind].tobytes(), dialect, self.workspace.trial)
            if start < 0:
                return chunk, None
            records.split(MARGIN + start, MARGIN + len(view), dialect)
            records.check_quotes(is_whole=False)
            if records.ragged_line >= 0:
                return chunk, None
            return chunk, self._outcome(records, n_behind - start, *self._convert(records))
        except GramfitError:
            return chunk, None

    def _read_in_order(self, chunk: Chunk) -> _Outcome:
        records, n_carried = self.workspace.records, len(self.tail)
        view = records.room(n_carried + chunk.size + chunk.is_last)
        view[:n_carried] = self.tail
        chunk.fill(view[n_carried : n_carried + chunk.size])
        if chunk.is_last:
            view[-1] = ord("\n")
        records.split(MARGIN, MARGIN + len(view), self.layout.dialect)
        try:
            self._check_structure(records, chunk.is_last)
            self.totals.drop_labelled(records, self.line, self.is_done)
            block, sums = self._convert_in_order(records)
            if self.totals.drop_by_sum(records, self.line, self.is_done, sums):
                block, sums = self._convert(records)
            return self._outcome(records, n_carried, block, sums)
        except TextError as error:
            raise GramfitError(f"{self._place(records, error.position)}: {error.problem}") from None
        except RowError as error:
            raise error.at(
                self._place(records, records.position(int(records.rows[error.row])))
            ) from None

    def _convert(self, records: Records) -> tuple[Block, NDArray[np.float64]]:
        n_rows = len(records.rows)
        space = self.workspace.numbers(self.values.room_for(n_rows))
        numbers, sums = self.values.numbers(records, space)
        return Block(n_rows, [numbers] if len(sums) else [], self.values.codes(records)), sums

    def _convert_in_order(self, records: Records) -> tuple[Block, NDArray[np.float64]]:
        if self.values.decimal == UNDECIDED:
            try:
                return self._convert(records)
            except TextError:
                self.values.decide_decimal(records)
        return self._convert(records)

    def _outcome(
        self, records: Records, n_carried: int, block: Block, sums: NDArray[np.float64]
    ) -> _Outcome:
        result = self.work(block, records, self.values) if block.n_rows else None
        tail = records.tail()
        n_newlines = records.n_newlines - count_newlines(tail)
        return _Outcome(n_carried, tail, n_newlines, block.n_rows, sums, result)

    def _check_structure(self, records: Records, is_last: bool) -> None:
        """Leave out a footer; refuse open quotes and rows of the wrong width."""
        self.is_done = is_last
        if self.rows_left and len(records.rows) >= self.rows_left:
            records.rows, self.is_done = records.rows[: self.rows_left], True
            end = records.ends[records.rows[-1] + self.layout.dialect.widths[0]]
            if 0 <= records.runaway < end or 0 <= records.stray < end:
                records.check_quotes(is_whole=False)
            return
        self.rows_left = self.rows_left and self.rows_left - len(records.rows)
        table_end = len(records.ends)
        count = self.values.options.footer
        if is_last and (footer := footer_of(records, self.layout.columns, count)):
            table_end = footer[0].first
            records.rows = records.rows[: np.searchsorted(records.rows, table_end)]
            self.note(skipped_note(records, footer, "below"))
        if records.ragged_line >= 0:
            first, last = records.breaks[records.ragged_line : records.ragged_line + 2]
            if first < table_end and not 0 <= records.runaway < records.ends[last]:
                raise self._wrong_width(records, is_last)
        records.check_quotes(is_last)

    def _wrong_width(self, records: Records, is_last: bool) -> TextError:
        line = line_at(records, records.breaks[records.ragged_line])
        least, named, _ = self.layout.dialect.widths
        problem = (
            f"{line.width} field{'s' * (line.width != 1)} where there should be "
            f"{least if line.width < least else named}: {excerpt(line.text(records))}"
        )
        if not self.totals.n_rows + len(records.rows):
            problem += (
                "; give the separator with sep= (--sep), or the lines above with skip= (--skip)"
            )
        elif is_last and not any(islice(lines_of(records, records.ragged_line), 3, 4)):
            problem += "; the file may be cut short; count any lines of notes in footer= (--footer)"
        return TextError(records.position(line.first), problem)

    def _place(self, records: Records, position: int) -> str:
        return f"{self.source.name}, line {self.line + records.newlines_before(position)}"
