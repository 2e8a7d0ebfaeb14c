"""One pass over one file.

A chunk owns the records that end in it. A thread cannot know whether its chunk starts inside
quotes, so it guesses from the text just before, and hands its rows to `work` while they are in
cache. Results are then taken in order, where the true start is known. A chunk is read again there
if the guess was wrong or anything failed, so no byte is read more than twice, and every error is
raised with its line known.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit._core.csv_numbers import DATE
from gramfit._core.csv_split import MARGIN
from gramfit.errors import GramfitError, RowError
from gramfit.parallel import ordered_map
from gramfit.sources.csv import inputs
from gramfit.sources.csv.columns import UNDECIDED
from gramfit.sources.csv.ends import EdgeRow, footer_of, is_totals_label
from gramfit.sources.csv.inputs import Chunk, Input
from gramfit.sources.csv.lines import lines_of
from gramfit.sources.csv.options import option
from gramfit.sources.csv.records import Records, TextError, count_newlines, excerpt
from gramfit.sources.csv.values import Values
from gramfit.sources.protocol import Block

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
    sums: NDArray[np.float64] | float
    result: Any


class Workspace(threading.local):
    """One thread's buffers."""

    def __init__(self) -> None:
        self.records = Records()
        self._numbers = np.empty(0)

    def numbers(self, size: int) -> NDArray[np.float64]:
        if len(self._numbers) < size:
            spare = np.empty(size + size // 8 + 8)
            self._numbers = spare[-spare.ctypes.data % 64 // 8 :]  # on a cache line
        return self._numbers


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
        self.source, self.values, self.work, self.totals = source, values, work, totals
        self.workspace, self.note = workspace, note
        self.layout = values.layout
        self.look_behind = LOOK_BEHIND_BYTES + 4 * self.layout.row_bytes
        # The state of the ordered stage. The tail starts with the break that ends `line`.
        self.tail = b"\n"
        self.line = count_newlines(self.layout.preamble)
        self.n_rows = 0
        self.sums: Any = np.zeros(len(values.fields))
        self.first_row: EdgeRow | None = None
        self.dropped_first = False

    def results(self, min_rows: int, threads: int) -> Iterator[tuple[Any, int]]:
        """What `work` gives for each chunk, with the bytes of the input read so far."""
        preamble = self.layout.preamble
        if self.source.is_plain and self.source.head(len(preamble)) != preamble:
            raise self.source.changed()
        size = min(min_rows * self.layout.row_bytes, MAX_CHUNK_BYTES)
        n_pieces = -(-size // inputs.PIECE_BYTES) or 1
        if self.source.is_plain and (self.source.size or 0) <= 2 * inputs.PIECE_BYTES:
            threads = 1
        with (
            self.source.chunks(len(preamble), n_pieces) as chunks,
            closing(ordered_map(self._attempt, chunks, min(threads, MAX_THREADS))) as attempts,
        ):
            for chunk, outcome in attempts:
                if not outcome or outcome.n_carried != len(self.tail) or not self.first_row:
                    outcome = self._read_in_order(chunk)
                self.tail = outcome.tail
                self.line += outcome.n_newlines
                self.n_rows += outcome.n_rows
                self.sums = self.sums + outcome.sums
                if outcome.n_rows:
                    yield outcome.result, chunk.progress
                del outcome

    def _attempt(self, chunk: Chunk) -> tuple[Chunk, _Outcome | None]:
        """Read a chunk out of order, if it is an ordinary one."""
        n_behind = min(self.look_behind, chunk.offset - len(self.layout.preamble) + 1)
        if chunk.is_last or n_behind == 1:
            return chunk, None
        records, dialect = self.workspace.records, self.layout.dialect
        try:
            view = records.room(n_behind + chunk.size)
            chunk.fill(view)
            behind = view[:n_behind].tobytes()
            start = max(behind.rfind(b"\n"), behind.rfind(b"\r"))
            if start < 0:
                return chunk, None
            if dialect.quote in behind:
                # Splitting from a wrong start nearly always falls into step at the next quote.
                first = min(at for at in (behind.find(b"\n"), behind.find(b"\r")) if at >= 0)
                records.split(MARGIN + first, MARGIN + n_behind, dialect)
                start = int(records.ends[-1]) - MARGIN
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
            block, sums = self._convert_without_totals(records, chunk.is_last)
            return self._outcome(records, n_carried, block, sums)
        except TextError as error:
            raise GramfitError(f"{self._place(records, error.position)}: {error.problem}") from None
        except RowError as error:
            raise error.at(
                self._place(records, records.position(records.rows[error.row]))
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
        first_note = len(records.ends)
        count = self.values.options.footer
        if is_last and (footer := footer_of(records, self.layout.columns, count)):
            first_note = footer[0].first
            records.rows = records.rows[: np.searchsorted(records.rows, first_note)]
            lines = f"{len(footer)} lines" if len(footer) > 1 else "1 line"
            more = "..." * (len(footer) > 1)
            self.note(f"skipped {lines} below the data: {excerpt(footer[0].text(records))}{more}")
        ragged = (
            int(records.breaks[records.ragged_line]) if records.ragged_line >= 0 else first_note
        )
        if (
            ragged >= first_note
            or 0 <= records.runaway < records.ends[records.breaks[records.ragged_line + 1]]
        ):
            return records.check_quotes(is_last)
        line = next(lines_of(records, records.ragged_line), None)
        assert line is not None
        least, named, _ = self.layout.dialect.widths
        advice = "check the separator, sep= (--sep)" if not self.n_rows + len(records.rows) else ""
        if is_last and not any(
            later.has_value for later in islice(lines_of(records, records.ragged_line), 1, 50)
        ):
            advice = "the file may be cut short; to leave out last lines, count them in footer= (--footer)"
        raise TextError(
            records.position(ragged),
            f"{line.width} field{'s' * (line.width != 1)} where there should be "
            f"{least if line.width < least else named}: {excerpt(line.text(records))}"
            + f"; {advice}"
            * bool(advice),
        )

    def _convert_without_totals(
        self, records: Records, is_last: bool
    ) -> tuple[Block, NDArray[np.float64]]:
        """Convert rows in order, watching the file's first and last for totals."""
        is_first = self.first_row is None and len(records.rows) > 0
        drop = self.totals == "drop"
        # Labelled rows go before they are converted, as the label may stand in a numeric column.
        if drop and is_first and self._edge_row(records, 0).is_labelled:
            self.first_row = self._drop(records, 0)._replace(values=np.empty(0))
            is_first = False
        if drop and is_last and len(records.rows) and self._edge_row(records, -1).is_labelled:
            self._drop(records, -1)
            is_last = False
        block, sums = self._convert_in_order(records)
        if is_first and block.n_rows:
            self.first_row = self._edge_row(records, 0)
        if self.totals == "keep" or self.first_row is None:
            return block, sums
        summed = self.values.forms != DATE
        total, n_others = (self.sums + sums)[summed], self.n_rows + block.n_rows - 1
        first, place = self.first_row, None
        if not is_last:
            # The rest of the file is unknown yet, so a first row goes on trust, until the end.
            if drop and is_first and first.could_be_total_of(total - first.values):
                self.dropped_first, place = True, 0
        elif self.dropped_first:
            if not first.is_total_of(total, n_others + 1):
                raise GramfitError(
                    f"{self.source.name}, line {first.line}: this row was left out as a row of "
                    f"totals, but is not the sum of the others; pass {option('totals', 'keep')}"
                )
        elif len(first.values) and first.is_total_of(total - np.nan_to_num(first.values), n_others):
            if not (drop and is_first):
                raise self._totals_error(first)
            place = 0
        elif block.n_rows:
            last = self._edge_row(records, -1)
            if last.is_total_of(total - np.nan_to_num(last.values), n_others):
                if not drop:
                    raise self._totals_error(last)
                place = -1
        if place is None:
            return block, sums
        self._drop(records, place)
        return self._convert(records)

    def _edge_row(self, records: Records, row: int) -> EdgeRow:
        first, values = int(records.rows[row]), self.values
        line = next(lines_of(records, int(np.searchsorted(records.breaks, first))))
        texts = (records.cell(first + c) for c, kind in enumerate(line.kinds) if kind == "t")
        fields = values.fields[values.forms != DATE].tolist()
        return EdgeRow(
            self.line + records.newlines_before(records.position(first)),
            excerpt(line.text(records)),
            any(map(is_totals_label, texts)),
            np.array([values.value(f, records.written(first + f)) for f in fields], np.float64),
        )

    def _drop(self, records: Records, row: int) -> EdgeRow:
        edge = self._edge_row(records, row)
        records.rows = records.rows[1:] if row == 0 else records.rows[:-1]
        self.note(f"left out the row of totals on line {edge.line}: {edge.text}")
        return edge

    def _totals_error(self, row: EdgeRow) -> GramfitError:
        return GramfitError(
            f"{self.source.name}, line {row.line}: {row.text} is the total of the other rows; "
            f"pass {option('totals', 'drop')} to leave it out, or {option('totals', 'keep')}"
        )

    def _place(self, records: Records, position: int) -> str:
        return f"{self.source.name}, line {self.line + records.newlines_before(position)}"
