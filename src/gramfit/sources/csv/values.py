"""Turns one file's cells into numbers and levels, or into an error that says why it cannot."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramfit._core import csv_numbers
from gramfit._core.csv_numbers import ISO_DATE, PATTERNED_DATE, UNITS
from gramfit.errors import GramfitError, RowError
from gramfit.sources.csv.columns import COMMA, FIGURES, FULL_WIDTH, POINT, days_of, proven_decimal
from gramfit.sources.csv.labels import Labels
from gramfit.sources.csv.layout import FileLayout
from gramfit.sources.csv.lines import NUMBERS, lines_from
from gramfit.sources.csv.options import option
from gramfit.sources.csv.records import Records, excerpt
from gramfit.sources.protocol import Block
from gramfit.support.array_types import Floats

DATES_REMEMBERED = 1 << 14
MAX_YEARS_APART = 200
# What the C library's strptime, which is far faster, reads as Python's does.
_SHARED_PATTERN = r"([^%]|%[YymdbBHIMSp])*"


class CellError(RowError):
    """A cell that cannot be read."""


class _Unreadable(GramfitError):
    """A cell that gives no level, by how it is written."""


class Values:
    """Reads the requested columns of one file, for one scan."""

    def __init__(
        self, layout: FileLayout, numbers: Sequence[int], labels: Sequence[tuple[int, Labels]]
    ) -> None:
        self.layout, self.options, self.labels = layout, layout.options, labels
        self.dialect, self.columns = layout.dialect, layout.columns
        self.fields = np.array(numbers, np.int32)
        self.forms = np.array([self.columns[field].form for field in numbers], np.int32)
        # Names that are years would pass for numbers where a second table has them too.
        names = [self.columns[field].name for field in numbers] if layout.header.doubt else []
        self.years = [int(name) for name in names if re.fullmatch(r"\d{4}", name)]
        pattern = self.options.date_format or ""
        self.date_pattern = pattern.encode() if re.fullmatch(_SHARED_PATTERN, pattern) else b""
        self.days_of = lru_cache(DATES_REMEMBERED)(self._days_of)
        self._decide(layout.decimal)

    def _decide(self, decimal: int) -> None:
        # A marker may be spelled as the file spells numbers, or as Python does.
        plain, markers = self.dialect._replace(missing=b""), []
        for text in (marker.encode(errors="replace") for marker in self.options.na):
            found = (csv_numbers.read(text, plain, m, 0) for m in (decimal or POINT, POINT, COMMA))
            markers += [value for value in found if value is not None][:1]
        self.markers = np.array(markers, np.float64)
        self.decimal = decimal

    def decide_decimal(self, records: Records) -> None:
        """Settle the decimal mark from these rows, the first that need one."""
        numeric = [c for c, column in enumerate(self.columns) if column.kind in ("number", "empty")]
        kinds = records.classify(records.cells(numeric))[0].T
        decimal = proven_decimal(kinds, self.dialect.sep)
        keys = [field for field, labels in self.labels if not labels.levels.as_text]
        # Between commas, 1,234 has a thousands separator; 1.234 is in doubt only after semicolons.
        doubted = set({COMMA: b"", ord(";"): b".,"}.get(self.dialect.sep, b",") * (not decimal))
        doubtful = (kinds == ord("e")) & np.isin(numeric, [*self.fields, *keys]) & bool(doubted)
        for row, place in np.argwhere(doubtful).tolist():
            if doubted.intersection(records.written(records.rows[row] + numeric[place])):
                advice = f"pass {option('decimal', ',')} or {option('decimal', '.')}"
                problem = f"could have a decimal mark or a thousands separator; {advice}"
                raise self._error(records, row, numeric[place], problem)
        self._decide(decimal or POINT)

    def block(self, records: Records) -> tuple[Block, Floats]:
        """The rows as numbers and codes, and each numeric column's sum."""
        n_rows, out = len(records.rows), records.room_for_numbers(len(self.fields))
        sums, unread = csv_numbers.convert(
            records, self.decimal, self.date_pattern, self.markers, self.fields, self.forms, out
        )
        for c in [c for c in unread if self.forms[c] == PATTERNED_DATE]:  # Python has the last word
            del unread[c]
            text, spans = records.text(0, records.stop), records.spans(int(self.fields[c]))
            days = [self.days_of(text[a:b]) for a, b in np.transpose(spans).tolist()]
            if None in days:
                unread[c] = days.index(None)
            out[c, :n_rows] = np.array(days, np.float64)
        if unread:
            c = min(unread, key=unread.__getitem__)
            raise self._refusal(records, unread[c], int(self.fields[c]))
        if len(self.years) == len(out) > 0:
            self._refuse_years(records, out[:, :n_rows].T)
        codes = [self._codes(records, *label) for label in self.labels]
        return Block(n_rows, [out[:, :n_rows].T] if len(sums) else [], codes), sums

    def _refuse_years(self, records: Records, numbers: Floats) -> None:
        """Refuse a row that repeats the header's years, or has others below a blank line."""
        field, shifts = int(self.fields[0]), numbers - self.years
        are_years = (shifts == shifts[:, :1]) & (np.abs(shifts) <= MAX_YEARS_APART)
        for row in np.flatnonzero(are_years.all(axis=1)).tolist():
            if len(self.years) > 1 and not shifts[row, 0]:
                raise self._refusal(records, row, field)
            line = next(lines_from(records, records.rows[row]))
            cells = [line.cell(c) for c, kind in enumerate(line.kinds) if kind in NUMBERS]
            if line.follows_gap and all(re.fullmatch(r"(1[89]|2[01])\d\d", c) for c in cells):
                raise self._error(records, row, field, "looks like a year in another header")

    def _codes(self, records: Records, field: int, labels: Labels) -> NDArray[np.int32]:
        spans, level = records.spans(field), partial(self._level, field, labels)
        reserved = labels.missing if self.columns[field].kind == "text" else None
        try:
            if labels.takes_integers(self.columns[field]) and not len(self.markers):
                return labels.of_mostly_integers(records.buffer, *spans, level)
            return labels.levels.of_spans(records.buffer, *spans, level, reserved)
        except _Unreadable as error:
            row = list(map(records.text, *spans)).index(error.args[0])
            raise self._refusal(records, row, field) from None

    def value(self, field: int, written: bytes) -> float | None:
        """One cell as `numbers` reads it, or None if that would be an error."""
        form = self.columns[field].form
        if form == PATTERNED_DATE:
            return self.days_of(written)
        value = csv_numbers.read(written, self.dialect, self.decimal, form)
        return math.nan if len(self.markers) and form >= 0 and value in self.markers else value

    def _days_of(self, written: bytes) -> float | None:
        text = self.dialect.unquote(written).decode(errors="replace")
        days = days_of(text, str(self.options.date_format))
        return csv_numbers.read(written, self.dialect, 0, ISO_DATE) if days is None else days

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

    def _refusal(self, records: Records, row: int, field: int) -> CellError:
        """Why a cell cannot be read, and the option that settles it."""
        first, column = int(records.rows[row]), self.columns[field]
        text = records.cell(first + field)
        kinds, units = records.classify([first + field])
        if "\ufffd" in text:
            problem = f"is {self.options.undecodable}"
        elif re.fullmatch(r"(?i)\W*(grand |sub)?total\W*", text):
            problem = f"is not a number; to leave out such rows, pass {option('totals', 'drop')}"
        elif text == column.name:
            problem = "repeats the header; give files one by one instead of joining them"
        elif column.kind == "date":
            given = self.options.date_format
            problem = "is not " + (f"a date in the format {given!r}" if given else "an ISO date")
            problem += f"; correct it, give its format as in {option('date_format', '%d/%m/%Y')}, "
            problem += f"or read the column as categories with {option('text', column.name)}"
        elif re.fullmatch(FULL_WIDTH, text):
            problem = f"has full-width digits; retype it, or pass {option('text', column.name)}"
        elif chr(kinds[0]) in "td":
            problem = "is not a number; correct it" + " (to 0, if it means that)" * (text == "-")
            if not re.search(FIGURES, text):  # leaving out an amount would bias the fit
                problem += f", or pass {option('na', text)} if it means missing"
            problem += f", or pass {option('text', column.name)} if the column holds categories"
        elif units[0] != column.form:
            usual = f"have {UNITS[column.form]}" if column.form else "are plain numbers"
            problem = f"is not written like the column's other cells, which {usual}"
        else:
            mark, other = (",", ".") if self.decimal == COMMA else (".", ",")
            problem = f'is not a number where the decimal mark is "{mark}"; '
            problem += f"correct the cell, or pass {option('decimal', other)}"
        return self._error(records, row, field, problem)

    def _error(self, records: Records, row: int, field: int, problem: str) -> CellError:
        text = excerpt(records.cell(int(records.rows[row]) + field))
        return CellError(row, f"{text} in column {excerpt(self.columns[field].name)} {problem}")
