"""One pass over one file.

A chunk owns the records that end in it. A thread cannot know whether its chunk starts inside
quotes, so it guesses from the text just before, and hands its rows to `work` while they are in
cache. Results are then taken in order, where the true start is known. A chunk is read again there
if the guess was wrong or anything failed, so no byte is read more than twice, and every error is
raised with its line known.
"""

import math
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np

from gramfit._core.csv_split import MARGIN
from gramfit.errors import GramfitError, RowError
from gramfit.sources.csv import inputs
from gramfit.sources.csv.footer import footer_of, with_ending
from gramfit.sources.csv.inputs import Chunk, Input
from gramfit.sources.csv.lines import Line, lines_from, skipped_note
from gramfit.sources.csv.options import option
from gramfit.sources.csv.records import QUOTE_ADVICE, Dialect, Records, count_newlines, excerpt
from gramfit.sources.csv.totals import TotalRows
from gramfit.sources.csv.values import CellError, Values
from gramfit.sources.protocol import Block
from gramfit.support.array_types import Floats
from gramfit.support.parallel import ordered_map

LOOK_BEHIND_BYTES = 1 << 12
MAX_CHUNK_BYTES = 16 << 20
MAX_THREADS = 16  # more would only wait for the interpreter, each with buffers of its own

Work = Callable[[Block, Records, Values], Any]


class _Outcome(NamedTuple):
    """What reading one chunk gave."""

    n_carried: int  # how much earlier text it took its first record to have
    tail: bytes  # the text that the next chunk must carry
    n_newlines: int
    n_rows: int
    sums: Floats
    result: Any


class Workspace(threading.local):
    """One thread's buffers."""

    def __init__(self) -> None:
        self.records, self.trial = Records(), Records()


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
        self, source: Input, values: Values, work: Work, totals: str | None, workspace: Workspace
    ) -> None:
        self.source, self.values, self.work, self.workspace = source, values, work, workspace
        self.notes: list[str] = []
        self.layout = values.layout
        self.look_behind = LOOK_BEHIND_BYTES + 4 * self.layout.row_bytes
        # The state of the ordered stage. The tail starts with the break that ends `line`.
        self.tail = b"\n"
        self.line = count_newlines(self.layout.preamble)
        self.is_done = False
        self.totals = TotalRows(values, totals)

    def results(self, min_rows: int, threads: int) -> Iterator[tuple[Any, int]]:
        """What `work` gives for each chunk, with the bytes of the input read so far."""
        preamble = self.layout.preamble
        if self.source.is_plain and self.source.head(len(preamble)) != preamble:
            raise self.source.changed()
        is_small = self.source.is_plain and (self.source.size or 0) <= 2 * inputs.PIECE_BYTES
        if is_small or self.values.options.rows:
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
                with np.errstate(all="ignore"):
                    self.totals.sums += outcome.sums
                self.totals.n_rows += outcome.n_rows
                if outcome.n_rows:
                    yield outcome.result, chunk.progress
                del outcome
                if self.is_done:
                    break
        if count := self.totals.n_dropped:
            rows = f"{count:,} rows of totals, the first" if count > 1 else "the row of totals"
            self.notes.append(f"left out {rows} on {self.totals.first_dropped}")

    def _only_lengthens_tail(self, chunk: Chunk) -> bool:
        """Carry over a chunk that lies within one line, as indexing that takes much memory."""
        text = bytearray(chunk.size)
        chunk.fill(memoryview(text))
        if chunk.is_last or b"\n" in text or b"\r" in text:
            return False
        self.tail += text
        self.source.check_length(len(self.tail) - 1, self.line + 1)
        return True

    def _pieces_per_chunk(self, min_rows: int) -> int:
        row_bytes, piece = self.layout.row_bytes, inputs.PIECE_BYTES
        # Enough values that the interpreter's share is small, in no more memory than that needs.
        least = min(max(row_bytes // (2 * len(self.values.fields) + 1), 2), 4)
        return max(least, math.ceil(min(min_rows * row_bytes, MAX_CHUNK_BYTES) / piece))

    def _attempt(self, chunk: Chunk) -> tuple[Chunk, _Outcome | None]:
        """Read a chunk out of order, if it is an ordinary one."""
        n_behind = min(self.look_behind, chunk.offset - len(self.layout.preamble))
        if chunk.is_last or not n_behind or self.values.options.rows:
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
            if records.ragged_line >= 0 or self.totals.labelled(records, False, False):
                return chunk, None
            return chunk, self._outcome(records, n_behind - start, *self.values.block(records))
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
        records.name, records.line, totals = self.source.name, self.line, self.totals
        n_earlier = totals.n_rows + totals.n_dropped
        self._check_structure(records, n_earlier, chunk.is_last)
        # Labelled rows go before they are converted, as the label may be in a numeric column.
        labelled = totals.labelled(records, not totals.n_rows, self.is_done)
        rows = records.rows
        totals.drop(records, labelled, "is labelled as summing up other rows")
        try:
            block, sums = self._convert(records)
            if found := totals.unlabelled(records, block, sums, self.is_done):
                totals.drop(records, found, "is the total of the other rows")
                block, sums = self._convert(records)
            return self._outcome(records, n_carried, block, sums)
        except RowError as error:
            line, problem = next(lines_from(records, records.rows[error.row])), error.problem
            is_heading = line.is_pair or not line.has_value or "header" in problem
            if isinstance(error, CellError) and is_heading:
                records.rows = rows
                problem = with_ending(problem, line, n_earlier, chunk.is_last)
            raise records.error(line.start, problem) from None

    def _convert(self, records: Records) -> tuple[Block, Floats]:
        if not self.values.decimal:
            with suppress(CellError):
                return self.values.block(records)
            self.values.decide_decimal(records)
        return self.values.block(records)

    def _outcome(self, records: Records, n_carried: int, block: Block, sums: Floats) -> _Outcome:
        result = self.work(block, records, self.values) if block.n_rows else None
        tail = records.tail()
        n_newlines = records.n_newlines - count_newlines(tail)
        return _Outcome(n_carried, tail, n_newlines, block.n_rows, sums, result)

    def _check_structure(self, records: Records, n_earlier: int, is_last: bool) -> None:
        """Leave out what follows the table; refuse open quotes and lines that are not rows."""
        options, table_end = self.layout.options, len(records.ends)
        wanted = (options.rows or math.inf) - n_earlier
        self.is_done = is_last or wanted <= len(records.rows)
        if wanted <= len(records.rows):
            records.rows = records.rows[: int(wanted)]
            end = records.rows[-1] + records.dialect.widths[0]
            return records.check_quotes(False, records.position(end))
        if is_last and (footer := footer_of(records, self.layout.columns, options.footer)):
            table_end = footer[0].first
            records.rows = records.rows[: np.searchsorted(records.rows, table_end)]
            self.notes.append(skipped_note(footer, "below"))
        if records.ragged_line >= 0:
            first, last = records.breaks[records.ragged_line : records.ragged_line + 2]
            if first < table_end and not 0 <= records.runaway < records.ends[last]:
                raise self._not_a_row(next(lines_from(records, first)), n_earlier, is_last)
        return records.check_quotes(is_last)

    def _not_a_row(self, line: Line, n_earlier: int, is_last: bool) -> GramfitError:
        records, (least, named, _) = line.records, self.layout.dialect.widths
        if (mark := re.match("#|//|%", line.text)) and self.layout.options.comment is None:
            advice = f"{option('comment', mark[0])} to skip such lines, or {option('comment', '')}"
            return line.error(f"may be a comment; pass {advice} if they are rows")
        expected = least if line.width < least else named
        problem = f"{line.width} field{'s' * (line.width != 1)} where there should be {expected}"
        problem += f": {excerpt(line.text)}"
        n_separators = line.text.partition("\n")[0].count(chr(records.dialect.sep))
        if '"' in line.text and n_separators == named - 1:
            problem += f"; {QUOTE_ADVICE}"
        elif not n_earlier + len(records.rows):
            problem += "; correct it, or give the right sep= (--sep) or skip= (--skip)"
        else:
            is_cut = is_last and line.has_value and records.ragged_line > len(records.breaks) - 5
            problem += "; the file may be cut short" * is_cut
            problem = with_ending(problem, line, n_earlier, is_last)
        return records.error(line.start, problem)
