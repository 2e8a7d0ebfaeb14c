"""What people put at the ends of a table: notes below it, and a first or last row of totals."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gramfit.sources.csv.columns import Column
from gramfit.sources.csv.lines import Line, lines_of
from gramfit.sources.csv.records import Records

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_FOOTER_LINES = 100
MIN_ROWS_FOR_UNLABELLED_TOTALS = 10

_NOTE = (
    r"(?i)\W*((data )?sources?|notes?|quelle|fuente|fonte|출처|자료|주|비고)\s*\d?\s*[:)：]|[©※]"
)
_TOTALS = (
    r"(?i)\W*((grand |sub)?total[es]?\b.*|.*\btotals?|sum|summe|gesamt|insgesamt|somme|all|overall"
    r"|(합|총|소|누)? *계|총 *합 *계?|전 *체|전 *국|合 *[計计]|[総總总] *[計计]|計)\W*"
)


def footer_of(records: Records, columns: Sequence[Column], count: int | None) -> list[Line]:
    """The last lines that are notes and not rows, or else the last `count` lines."""
    n_lines, limit = len(records.breaks) - 1, MAX_FOOTER_LINES if count is None else count
    footer: list[Line] = []
    window = 4
    while True:  # most files end with a row, so look at little at first
        lines = list(lines_of(records, max(n_lines - window, 0)))
        footer = lines[len(lines) - min(len(lines), limit) :]
        if count is None:
            notes = [_is_note(records, line, columns) for line in footer]
            footer = footer[len(notes) - (notes[::-1] + [False]).index(False) :]
        if len(footer) < len(lines) - 1 or window >= n_lines:
            return footer
        window *= 4


def _is_note(records: Records, line: Line, columns: Sequence[Column]) -> bool:
    least, _, most = records.dialect.widths
    has_width = least <= line.width <= most
    starts_with_text = line.kinds[0] == "t"
    if has_width and not starts_with_text:
        return False
    if has_width and line.has_value and columns[0].kind == "text":
        return False
    if line.is_comment or (starts_with_text and re.match(_NOTE, records.cell(line.first))):
        return True
    if line.has_value:
        return False
    if not has_width:
        return line.width < least or starts_with_text
    # A spreadsheet pads a note with separators to the table's width.
    is_odd = least > 1 and line.reach == 1 and columns[0].kind != "text"
    return is_odd or (line.follows_gap and least > 1)


def is_totals_label(text: str) -> bool:
    return len(text) < 100 and re.fullmatch(_TOTALS, text) is not None


class EdgeRow(NamedTuple):
    """A file's first or last row, which may be the total of the others."""

    line: int
    text: str
    is_labelled: bool
    values: NDArray[np.float64]  # in the used numeric columns

    def is_total_of(self, sums: NDArray[np.float64], n_others: int) -> bool:
        """Whether the other rows, of which there are `n_others`, add up to this one."""
        # Totals are often rounded, and beside a label some may be rates or means.
        tolerance = 5e-3 if self.is_labelled else 1e-6
        is_zero = self.values == 0
        with np.errstate(all="ignore"):
            agrees = np.abs(sums - self.values) <= tolerance * np.abs(self.values) + 1e-9 * is_zero
        agrees &= np.isfinite(self.values)
        if not (agrees & ~is_zero).any():
            return False
        if self.is_labelled:
            return n_others >= 2
        return n_others >= MIN_ROWS_FOR_UNLABELLED_TOTALS and bool(agrees.all())

    def could_be_total_of(self, sums: NDArray[np.float64]) -> bool:
        """Whether this row outweighs a great many of the others, which have these sums."""
        return bool((np.abs(self.values) >= np.abs(sums)).all() and self.values.any())
