"""Where a table ends: the notes below it, and what to pass when something else follows it."""

import re
from collections.abc import Sequence
from itertools import dropwhile, islice, takewhile

from gramfit._core.csv_numbers import PATTERNED_DATE
from gramfit.sources.csv.columns import CsvColumn
from gramfit.sources.csv.lines import NUMBERS, Line, lines_from
from gramfit.sources.csv.options import option
from gramfit.sources.csv.records import Records

MAX_FOOTER_LINES = 100
MAX_LABEL_LENGTH = 25  # longer text with nothing beside it is a sentence

_NOTE = r"(?i)\W*((data )?sources?|notes?|quelle|f(ue|o)nte|출처|자료|주|비고)\s*\d?\s*[:)：]|[©※]"


def footer_of(records: Records, columns: Sequence[CsvColumn], count: int | None) -> list[Line]:
    """The last lines that are notes and not rows, or else the last `count` lines."""
    least, _, most = records.dialect.widths
    rows_start_with_text = columns[0].kind in ("text", "empty") or columns[0].form == PATTERNED_DATE

    def is_note(line: Line) -> bool | None:
        """None for a line without values that may as well be a row."""
        has_width, first = least <= line.width <= most, line.cell(0)
        if has_width and (line.kinds[0] != "t" or (line.has_value and rows_start_with_text)):
            return False
        if line.is_comment or re.match(_NOTE, first):
            return True
        if line.has_value:  # only a date, such as that of an export, and set off from the table
            return line.follows_gap and line.width < least and not set(line.kinds) & set(NUMBERS)
        if line.is_mistyped_row(among_rows=not line.follows_gap):
            return False
        is_padded = line.reach == 1 < least  # by a spreadsheet, to the table's width
        is_padded &= not rows_start_with_text or len(first) > MAX_LABEL_LENGTH
        is_set_off = line.follows_gap and " " in first and any(c.kind == "number" for c in columns)
        return not has_width or is_padded or is_set_off or None

    n_lines, window = len(records.breaks) - 1, 4
    while True:  # most files end with a row, so look at little at first
        upwards = list(lines_from(records, records.breaks[max(n_lines - window, 0)]))[::-1]
        notes = islice(takewhile(lambda n: is_note(n) is not False, upwards), MAX_FOOTER_LINES)
        footer = list(notes) if count is None else upwards[:count]
        if len(footer) < len(upwards) - 1 or window >= n_lines:
            return list(dropwhile(lambda line: not count and not is_note(line), footer[::-1]))
        window *= 4


def with_ending(problem: str, line: Line, n_earlier: int, is_last: bool) -> str:
    """The problem with a line, and what to pass if the table ends above it.

    `n_earlier` counts the rows of earlier chunks, and `is_last` is whether no chunk follows.
    """
    records = line.records
    rows, above = records.rows[records.rows < line.first].tolist(), line
    while rows and (above := next(lines_from(records, rows.pop()))).kinds.rstrip("_") == "t":
        line = above  # a title, padded to the width of a row
    n_rows = n_earlier + int((records.rows < line.first).sum())
    below = list(islice(lines_from(records, line.first), MAX_FOOTER_LINES))
    titles = list(takewhile(lambda line: not line.has_value, below))
    is_rest = is_last and len(below) < MAX_FOOTER_LINES
    is_prose = len(titles) == len(below) and " " in line.text
    if n_rows and (is_prose or line.follows_gap > above.follows_gap):
        problem = problem.partition("; correct it")[0]  # advice for a cell would only hide the line
    if len(titles) == len(below) or (is_rest and not titles and len(below) < 4):
        count = option("footer", len(below)) if is_rest else option("rows", n_rows)
        return problem + f"; if the table ends above this line, pass {count}" * bool(n_rows)
    if not (titles or line.follows_gap) or not (n_rows or re.search(r"\w", line.text)):
        return problem
    skip = option("skip", max(titles or [line], key=lambda title: title.n_filled).number - 1)
    first = f"{option('rows', n_rows)} to read the first, or " * bool(n_rows)
    return f"{problem}; if a second table starts here, pass {first}{skip} to read the second"
