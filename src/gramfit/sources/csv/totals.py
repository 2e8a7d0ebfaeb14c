"""Watches a file's first and last rows for the total of all the others."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gramfit.errors import GramfitError
from gramfit.sources.csv.lines import is_totals_label, line_at
from gramfit.sources.csv.options import option
from gramfit.sources.csv.records import Records, excerpt
from gramfit.sources.csv.values import Values

if TYPE_CHECKING:
    from gramfit.support.array_types import Floats


MIN_ROWS_WITHOUT_LABEL = 10
MAX_SUMMARY_ROWS = 4  # such as a total, with a mean and a count under it
FIRST, LAST = 0, -1

_MEANS = r"(?i)\W*(means?|averages?|avg|mittelwert|durchschnitt|moyenne|promedio|평 *균|平 *均)\W*"


class _Row(NamedTuple):
    line: int
    text: str
    is_labelled: bool  # as a total
    is_called_mean: bool
    values: Floats  # in the used numeric columns

    def is_total_of(self, sums: Floats, n_rows: int) -> bool:
        # TotalRows are often rounded, and beside a label some may be rates or means.
        tolerance = 5e-3 if self.is_labelled else 1e-6
        is_zero = self.values == 0
        agrees = np.abs(sums - self.values) <= tolerance * np.abs(self.values) + 1e-9 * is_zero
        agrees &= np.isfinite(self.values)
        if not (agrees & ~is_zero).any():
            return False
        if self.is_labelled:
            return n_rows >= 2
        return n_rows >= MIN_ROWS_WITHOUT_LABEL and bool(agrees.all())

    def is_mean_of(self, sums: Floats, n_rows: int) -> bool:
        if not self.is_called_mean or n_rows < 2:
            return False
        given = np.isfinite(self.values)
        agrees = np.isclose(sums / n_rows, self.values, rtol=5e-3, atol=5e-3)
        return bool(given.any() and agrees[given].all())

    def is_total_among(self, sums: Floats, n_rows: int) -> bool:
        """The same, for sums that include this row."""
        return self.is_total_of(sums - np.nan_to_num(self.values), n_rows - 1)


class TotalRows:
    """Is shown every chunk's sums, and in order the chunks that hold the first and last rows."""

    def __init__(
        self, name: str, values: Values, choice: str | None, note: Callable[[str], None]
    ) -> None:
        self.name, self.values, self.choice, self.note = name, values, choice, note
        self.may_drop = choice == "drop"  # one row at most
        self.summed = values.forms >= 0  # not dates
        self.sums: Floats = np.zeros(len(values.fields))
        self.n_rows = 0
        self.first: _Row | None = None
        self.dropped_on_trust: _Row | None = None

    def add(self, sums: Floats, n_rows: int) -> None:
        with np.errstate(all="ignore"):
            self.sums += sums
        self.n_rows += n_rows

    def drop_labelled(self, records: Records, line: int, is_last: bool) -> None:
        """These go before they are converted, as the label may stand in a numeric column."""
        for end, is_here in (LAST, is_last), (FIRST, not self.n_rows):
            if self.may_drop and is_here and len(records.rows):
                row = self._row(records, line, end)
                if row.is_labelled:
                    self._drop(records, row, end)

    @np.errstate(all="ignore")
    def drop_by_sum(self, records: Records, line: int, is_last: bool, sums: Floats) -> bool:
        """Refuse or drop a row of totals, given this chunk's sums. Return whether a row went."""
        if self.choice == "keep":
            return False
        is_first, drops = not self.n_rows, self.may_drop
        total, n_rows = (self.sums + sums)[self.summed], self.n_rows + len(records.rows)
        if is_first and len(records.rows):
            self.first = self._row(records, line, FIRST)
        if self.first is None:
            return False
        if not is_last:
            # The sums are not known yet, but no ordinary row outweighs a whole chunk of others.
            size = np.abs(self.first.values)
            if drops and is_first and size.any() and (size >= abs(total - self.first.values)).all():
                self.dropped_on_trust = self.first
                return self._drop(records, self.first, FIRST)
        elif self.dropped_on_trust:
            if not self.dropped_on_trust.is_total_of(total, n_rows):
                raise self._error(self.first, "was left out, but is not the total of the others")
        elif self.first.is_total_among(total, n_rows):
            if not (drops and is_first):
                raise self._error(self.first)
            return self._drop(records, self.first, FIRST)
        elif len(records.rows):
            last = self._row(records, line, LAST)
            if last.is_total_among(total, n_rows):
                if not drops:
                    raise self._error(last)
                return self._drop(records, last, LAST)
            self._refuse_summary(records, line, total, n_rows)
        return False

    def _refuse_summary(self, records: Records, line: int, total: Floats, n_rows: int) -> None:
        """A labelled row of means, or of totals with more figures under it."""
        closing = records.rows[-MAX_SUMMARY_ROWS:]
        texts = {text for row in closing for text in line_at(records, row).texts(records)}
        if not any(is_totals_label(text) or re.fullmatch(_MEANS, text) for text in texts):
            return
        # With a row of totals at each end, everything has been counted three times.
        if self.first and self.first.is_total_of(total / 3, n_rows):
            total, n_rows = total - np.nan_to_num(self.first.values), n_rows - 1
        for count in range(1, len(closing) + 1):
            row = self._row(records, line, -count)
            total, n_rows = total - np.nan_to_num(row.values), n_rows - 1
            if row.is_mean_of(total, n_rows) or (
                row.is_labelled and row.is_total_of(total, n_rows)
            ):
                raise GramfitError(
                    f"{self.name}, line {row.line}: {row.text} sums up the rows above it; count "
                    f"the lines from here on in footer= (--footer), or pass "
                    f"{option('totals', 'keep')}"
                )

    def _row(self, records: Records, first_line: int, end: int) -> _Row:
        line, values = line_at(records, records.rows[end]), self.values
        texts = line.texts(records)
        fields = values.fields[self.summed].tolist()
        return _Row(
            first_line + records.newlines_before(records.position(line.first)),
            excerpt(line.text(records)),
            any(map(is_totals_label, texts)),
            len(texts) == 1 and re.fullmatch(_MEANS, texts[0]) is not None,
            np.array([values.value(f, records.written(line.first + f)) for f in fields], float),
        )

    def _drop(self, records: Records, row: _Row, end: int) -> bool:
        records.rows = records.rows[1:] if end == FIRST else records.rows[:-1]
        self.may_drop = False
        self.note(f"left out the row of totals on line {row.line}: {row.text}")
        return True

    def _error(self, row: _Row, problem: str = "is the total of the other rows") -> GramfitError:
        keep = option("totals", "keep")
        advice = f"pass {option('totals', 'drop')} to leave it out, or {keep}"
        if self.choice == "drop":
            advice = f"remove the row, or pass {keep}"
        return GramfitError(f"{self.name}, line {row.line}: {row.text} {problem}; {advice}")
