"""Tells the notes below a table from its last rows."""

import re
from collections.abc import Sequence
from itertools import takewhile

from gramfit._core.csv_numbers import PATTERNED_DATE
from gramfit.sources.csv.columns import CsvColumn
from gramfit.sources.csv.lines import NUMBERS, Line, is_mistyped_row, lines_of
from gramfit.sources.csv.records import Records

MAX_FOOTER_LINES = 100

_NOTE = (
    r"(?i)\W*((data )?sources?|notes?|quelle|fuente|fonte|출처|자료|주|비고)\s*\d?\s*[:)：]|[©※]"
)


def footer_of(records: Records, columns: Sequence[CsvColumn], count: int | None) -> list[Line]:
    """The last lines that are notes and not rows, or else the last `count` lines."""
    n_lines, window = len(records.breaks) - 1, 4
    while True:  # most files end with a row, so look at little at first
        upwards = list(lines_of(records, max(n_lines - window, 0)))[::-1]
        if count is None:
            notes = takewhile(lambda line: _is_note(records, line, columns), upwards)
            footer = list(notes)[:MAX_FOOTER_LINES]
        else:
            footer = upwards[:count]
        if len(footer) < len(upwards) - 1 or window >= n_lines:
            return footer[::-1]
        window *= 4


def _is_note(records: Records, line: Line, columns: Sequence[CsvColumn]) -> bool:
    least, _, most = records.dialect.widths
    has_width, starts_with_text = least <= line.width <= most, line.kinds[0] == "t"
    rows_start_with_text = columns[0].kind in ("text", "empty") or columns[0].form == PATTERNED_DATE
    if has_width and (not starts_with_text or (line.has_value and rows_start_with_text)):
        return False
    first = records.cell(line.first)
    if line.is_comment or (starts_with_text and re.match(_NOTE, first)):
        return not (has_width and rows_start_with_text and re.match(r"#\w", first))
    if line.has_value:  # only a date, such as that of an export, and set off from the table
        is_set_off = line.follows_gap and starts_with_text and line.width < least
        return is_set_off and not set(line.kinds) & set(NUMBERS)
    if is_mistyped_row(records, line, among_rows=not line.follows_gap):
        return False
    if not has_width:
        return line.width < least or starts_with_text
    # A spreadsheet pads a note to the table's width, or its own separators make it that wide.
    is_prose = len(first.split()) > (2 if line.follows_gap else 4)
    if line.reach == 1 and least > 1:
        return columns[0].kind == "number" or is_prose
    has_numbers = any(column.kind == "number" for column in columns)
    return line.follows_gap and is_prose and has_numbers
