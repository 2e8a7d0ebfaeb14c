"""Turns one file's cells into numbers and levels, or into an error that says why it cannot."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core import csv_numbers
from gramfit._core.csv_numbers import ISO_DATE, PATTERNED_DATE, UNITS
from gramfit.errors import GramfitError
from gramfit.sources.csv.columns import COMMA, POINT, UNDECIDED, days_of, proven_decimal
from gramfit.sources.csv.labels import Labels
from gramfit.sources.csv.layout import FileLayout
from gramfit.sources.csv.lines import is_totals_label, line_at
from gramfit.sources.csv.options import CsvOptions, option
from gramfit.sources.csv.records import Records, TextError, excerpt

if TYPE_CHECKING:
    from numpy.typing import NDArray

SPARE_ROWS = 8  # the core writes whole vectors
DATES_REMEMBERED = 1 << 14
# What the C library's strptime, which is far faster, reads as Python's does.
_SHARED_PATTERN = r"([^%]|%[YymdbBHIMSp])*"
_ENCODING_ADVICE = "name the file's encoding with encoding= (--encoding), such as cp1252 or cp949"


class _Unreadable(GramfitError):
    """A cell that gives no level, by how it is written."""


class Values:
    """Reads the requested columns of one file, for one scan."""

    def __init__(
        self,
        layout: FileLayout,
        options: CsvOptions,
        numbers: Sequence[int],
        labels: Sequence[tuple[int, Labels]],
    ) -> None:
        self.layout, self.options, self.labels = layout, options, labels
        self.dialect, self.columns = layout.dialect, layout.columns
        self.fields = np.array(numbers, np.int32)
        self.forms = np.array([self.columns[field].form for field in numbers], np.int32)
        pattern = options.date_format or ""
        self.date_pattern = pattern.encode() if re.fullmatch(_SHARED_PATTERN, pattern) else b""
        self.days_of = lru_cache(DATES_REMEMBERED)(self._days_of)
        self._decide(layout.decimal)

    def _decide(self, decimal: int) -> None:
        # A marker may be spelled as the file spells numbers, or as Python does.
        markers = []
        for marker in self.options.na:
            for mark in (decimal or POINT, POINT, COMMA):
                value = csv_numbers.read(marker.encode(errors="replace"), 0, mark, b"", 0)
                if value is not None:
                    markers.append(value)
                    break
        self.markers = np.array(markers, np.float64)
        self.decimal = decimal

    def decide_decimal(self, records: Records) -> None:
        """Settle the decimal mark from these rows, the first that need one."""
        numeric = [c for c, column in enumerate(self.columns) if column.kind in ("number", "empty")]
        kinds = records.classify(records.cells(numeric))[0].T
        decimal = proven_decimal(kinds, self.dialect.sep)
        used = np.isin(
            numeric, [*self.fields, *(f for f, its in self.labels if not its.levels.as_text)]
        )
        # Between commas, 1,234 has a thousands separator; 1.234 is in doubt only after semicolons.
        doubted = {COMMA: b"", ord(";"): b".,"}.get(self.dialect.sep, b",")
        is_open = doubted and decimal == UNDECIDED
        for row, place in np.argwhere((kinds == ord("e")) & used) if is_open else ():
            if set(doubted).isdisjoint(records.written(records.rows[row] + numeric[place])):
                continue
            raise self._error(
                records,
                int(row),
                numeric[place],
                "could have a decimal mark or a thousands separator; "
                f"pass {option('decimal', ',')} or {option('decimal', '.')}",
            )
        self._decide(decimal or POINT)

    def numbers(
        self, records: Records, out: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The numbers as (rows, columns) in the space `out`, and each column's sum."""
        n_rows, dialect = len(records.rows), self.dialect
        out = out[: self.room_for(n_rows)].reshape(len(self.fields), self._stride(n_rows))
        sums, unread = csv_numbers.convert(
            records.buffer,
            records.ends,
            records.rows,
            dialect.quote,
            self.decimal,
            dialect.missing,
            self.date_pattern,
            self.markers,
            self.fields,
            self.forms,
            out,
        )
        for c in [c for c in unread if self.forms[c] == PATTERNED_DATE]:  # Python has the last word
            del unread[c]
            text, spans = records.text(0, records.stop), records.spans(int(self.fields[c]))
            days = [
                self.days_of(text[a:b]) for a, b in zip(*map(np.ndarray.tolist, spans), strict=True)
            ]
            if None in days:
                unread[c] = days.index(None)
            out[c, :n_rows] = np.array(days, np.float64)
        if unread:
            c = min(unread, key=unread.__getitem__)
            raise self._refusal(records, unread[c], int(self.fields[c]))
        return out[:, :n_rows].T, sums

    def room_for(self, n_rows: int) -> int:
        return len(self.fields) * self._stride(n_rows)

    @staticmethod
    def _stride(n_rows: int) -> int:
        """An odd number of cache lines, so that columns do not evict one another."""
        return 8 * ((n_rows + SPARE_ROWS + 7) // 8 | 1)

    def codes(self, records: Records) -> list[NDArray[np.int32]]:
        codes = []
        for field, labels in self.labels:
            starts, stops = records.spans(field)
            level = partial(self._level, field, labels)
            try:
                codes.append(labels.levels.of_spans(records.buffer, starts, stops, level))
            except _Unreadable as error:
                cells = (records.text(a, b) for a, b in zip(starts, stops, strict=True))
                row = next(row for row, cell in enumerate(cells) if cell == error.args[0])
                raise self._refusal(records, row, field) from None
        return codes

    def value(self, field: int, written: bytes) -> float | None:
        """One cell as `numbers` reads it, or None if that would be an error."""
        column, dialect = self.columns[field], self.dialect
        if column.form == PATTERNED_DATE:
            return self.days_of(written)
        value = csv_numbers.read(written, dialect.quote, self.decimal, dialect.missing, column.form)
        return (
            math.nan if len(self.markers) and column.form >= 0 and value in self.markers else value
        )

    def _days_of(self, written: bytes) -> float | None:
        text = self.dialect.unquote(written).decode(errors="replace")
        days = days_of(text, str(self.options.date_format))
        if days is None:
            return csv_numbers.read(written, self.dialect.quote, 0, self.dialect.missing, ISO_DATE)
        return days

    def _level(self, field: int, labels: Labels, written: bytes) -> Any:
        column = self.columns[field]
        try:
            text = self.dialect.unquote(written).decode()
        except UnicodeDecodeError:
            raise _Unreadable(written) from None
        if column.kind == "text" or labels.levels.as_text or text in labels.kept:
            return labels.of_text(text)
        value = self.value(field, written)
        if value is not None and not math.isnan(value):
            return labels.of_number(value, text, column)
        if value is None and column.kind != "empty":
            raise _Unreadable(written)
        is_text = value is None or (text == "None" and column.kind == "empty")
        return labels.of_text(text) if is_text else None

    def _refusal(self, records: Records, row: int, field: int) -> TextError:
        """Why a cell cannot be read, and the option that settles it."""
        first, column = int(records.rows[row]), self.columns[field]
        text = records.cell(first + field)
        kinds, units = records.classify([first + field])
        if "\ufffd" in text:
            problem = f"is not {self.options.encoding} text; {_ENCODING_ADVICE}"
        elif is_totals_label(text):
            problem = (
                f"is not a number; to leave out a row of totals, pass {option('totals', 'drop')}"
            )
        elif text == column.name:
            problem = "repeats the header; give files one by one instead of joining them"
        elif column.kind == "date":
            given = self.options.date_format
            problem = (
                f"is not a date in the format {given!r}" if given else "is not an ISO 8601 date"
            )
            problem += (
                f"; give its format, as in {option('date_format', '%d/%m/%Y')}, "
                f"or read the column as categories with {option('text', column.name)}"
            )
        elif chr(kinds[0]) in "td":
            problem = "is not a number; correct it, or if it means missing, "
            problem += f"pass na={excerpt(text)} (--na); "
            if line_at(records, first).has_value:
                problem += f"if the column holds categories, {option('text', column.name)}"
            else:
                problem += "if this line is the header, count the lines above it in skip= (--skip)"
        elif units[0] != column.form:
            usual = f"have {UNITS[column.form]}" if column.form else "are plain numbers"
            problem = f"is not written like the column's other cells, which {usual}"
        else:
            mark, other = (",", ".") if self.decimal == COMMA else (".", ",")
            problem = (
                f'is not a number where the decimal mark is "{mark}"; '
                f"correct the cell, or pass {option('decimal', other)}"
            )
        return self._error(records, row, field, problem)

    def _error(self, records: Records, row: int, field: int, problem: str) -> TextError:
        cell = int(records.rows[row]) + field
        name = excerpt(self.columns[field].name)
        text = excerpt(records.cell(cell))
        return TextError(records.position(cell), f"{text} in column {name} {problem}")
