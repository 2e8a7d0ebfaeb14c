"""Turns cells into the levels of a category or key, and keeps different keys from merging."""

import re
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gramfit._core.keys import plain_integers
from gramfit.errors import GramfitError
from gramfit.sources.csv.columns import CsvColumn
from gramfit.sources.csv.options import MISSING, CsvOptions, option
from gramfit.sources.csv.records import excerpt
from gramfit.sources.levels import Levels
from gramfit.support.array_types import Codes, Integers

# The first spelling of each number, for as long as its `Levels` lives: files may share one.
_SPELLINGS: WeakKeyDictionary[Levels, dict[float, str]] = WeakKeyDictionary()


class Labels:
    """One column that is read as labels, through all the files of a scan."""

    def __init__(self, name: str, levels: Levels, options: CsvOptions) -> None:
        self.name, self.levels = name, levels
        # A marker that a fitted model has as a level is that level.
        self.kept = {*options.not_na, *set(MISSING).intersection(levels.fitted or levels.values)}
        self.markers = set(MISSING).difference(["None"], options.na, self.kept)
        self.missing = {"", *options.na, *self.markers}
        self.markers_met: set[str] = set()
        self.spellings = _SPELLINGS.setdefault(levels, {})
        self.merged: dict[float, set[str]] = {}
        self.months: set[str] = set()  # those that were met beside their own first day

    def takes_integers(self, column: CsvColumn) -> bool:
        """Whether a cell of plain digits is simply that number."""
        return column.kind == "number" and not (
            column.is_boolean or self.levels.as_text or self.kept
        )

    def of_mostly_integers(
        self, buffer: Any, starts: Integers, ends: Integers, decode: Callable[[bytes], Any]
    ) -> Codes:
        """`Levels.of_spans`, without a call for each of millions of identifiers."""
        starts, ends = np.ascontiguousarray(starts, np.int64), np.ascontiguousarray(ends, np.int64)
        values = plain_integers(np.frombuffer(buffer, np.uint8), starts, ends)
        if values.min(initial=0) >= 0:
            return self.levels.of_numbers(values)
        codes, is_plain = np.empty(len(values), np.int32), values >= 0
        codes[is_plain] = self.levels.of_numbers(values[is_plain])
        codes[~is_plain] = self.levels.of_spans(buffer, starts[~is_plain], ends[~is_plain], decode)
        return codes

    def of_text(self, text: str) -> str | None:
        if text in self.markers:
            self.markers_met.add(text)
        return None if text in self.missing else text

    def of_number(self, value: float, text: str, column: CsvColumn) -> Any:
        """The level of a cell that has been read as this number."""
        if column.kind == "date":  # a float of days is too coarse for fractions of a second
            form = text if re.fullmatch(r"\d{4}-\d\d", text) else ""  # a month, or any day
            if not value % 1 and (first := self.spellings.setdefault(value, form)) != form:
                self.months.add(first or form)
            digits = re.search(r":\d\d[.,](\d{1,9})|$", text)[1] or "0"  # type: ignore[index]
            unit, scale = ("us", 6) if len(digits) <= 6 else ("ns", 9)
            second = np.datetime64(round(value * 86400 - float(f".{digits}")), "s")
            return second + np.timedelta64(int(digits.ljust(scale, "0")), unit)  # type: ignore[call-overload]
        if abs(value) >= 2**53 and (whole := re.fullmatch(r"([-+]?\d{1,4000})([.,]0*)?", text)):
            value = int(whole[1])  # a long identifier keeps all its digits
        if not column.is_declared and (first := self.spellings.setdefault(value, text)) != text:
            self.merged.setdefault(value, {first}).add(text)
        if column.is_boolean and value in (0, 1):
            return bool(value)
        return value if value % 1 else int(value)  # `Levels` numbers an int soonest


def refuse_merged(columns: list[tuple[int, Labels]]) -> None:
    """Called once all rows are read, so that the error does not depend on the threads' order."""
    for _, column in columns:
        for value, text in column.spellings.items():
            if column.levels.has_integer(value):
                column.merged.setdefault(value, {text}).add(str(int(value)))
        for month in sorted(column.months):
            raise GramfitError(
                f"column {excerpt(column.name)} has the month {month} and its first day, which as "
                f"dates are one key; pass {option('text', column.name)} to keep them apart"
            )
        for value in sorted(column.merged):
            forms = {_form(text): text for text in sorted(column.merged[value], reverse=True)}
            if len(forms) > 1:
                *some, last = map(excerpt, sorted(forms.values())[:4])
                raise GramfitError(
                    f"column {excerpt(column.name)} has {', '.join(some)} and {last}, which as "
                    f"numbers are one key; pass {option('text', column.name)} to keep them apart, "
                    f"or {option('numeric', column.name)} to merge them"
                )


def _form(text: str) -> str:
    """What 7 and 7.0 have in common, or 0 and -0, 1.5 and 1,5, or TRUE and true."""
    text = re.sub(r"([.,]0*)+(?=\D*$)|^-(?=0[.,0]*$)", "", text).replace(",", ".")
    return text.lower() if text.isalpha() else text
