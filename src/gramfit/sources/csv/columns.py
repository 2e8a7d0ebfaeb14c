"""What each column holds, and which decimal mark the file uses, judged from its first cells."""

import re
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramfit._core.csv_numbers import ISO_DATE, PATTERNED_DATE
from gramfit.sources.csv.lines import NUMBERS, marking
from gramfit.sources.csv.records import Records

CELLS_EXAMINED = 100
TEXTS_EXAMINED = 20

POINT, COMMA, UNDECIDED = ord("."), ord(","), 0

_IS_NUMBER = marking(NUMBERS)
_IS_PRESENT = ~marking("_?")
# Dashes, stars and spreadsheet errors stand in for numbers; they do not make a column text.
_STAND_IN = r"[\W_]+|#[A-Z/0]+[!?]"
# Figures with two decimals, and the currency that may stand beside them once they are made 0.
FIGURES = r"\d[\d,.'\s]*(?<=[.,]\d\d)(?!\d)"
_MARKED = r"([A-Za-z]{0,4}\s?[$₠-₿]\s?|[A-Z]\w{0,3}\.?\s|R)0|[$₠-₿]?0\s?([$₠-₿]|[A-Z]{3})"
FULL_WIDTH = r"[-－]?[０-９][０-９.,．，]*"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_MONTH += r"(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY, _YEAR = r"(0?[1-9]|[12]\d|3[01])(st|nd|rd|th)?", r"(1[5-9]|2[01])\d\d"
_TIME = r"(오전 |오후 )?\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?"
_DATE = "|".join(
    [
        rf"{_DAY}[-/.] ?{_DAY}[-/.] ?{_YEAR}|{_DAY}[-/]{_DAY}[-/]\d\d|[0-3]\d\.[0-3]\d\.\d\d",
        rf"{_YEAR}[-/.년年] ?\d\d?[-/.월月] ?{_DAY}[.일日]?",
        rf"\d\d[-/.](0\d|1[0-2])[-/.]{_DAY}",
        rf"(0?[1-9]|1[0-2])[-/]{_YEAR}|{_YEAR}(/(0?[1-9]|1[0-2])|년 ?\d\d?월)",
        rf"{_DAY}[-/. ]*{_MONTH}([-/, ]*({_YEAR}|\d\d))?",
        rf"{_MONTH}[-/ ]*({_DAY}([-/, ]+({_YEAR}|\d\d))?|{_YEAR}|\d\d)",
    ]
)
_OFFSET = r":.*[-+][0:]*[1-9]"
_OTHER_DATE = rf"(?i)((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?({_DATE})([T, ]+{_TIME}.*)?|{_TIME}"


class CsvColumn(NamedTuple):
    name: str
    kind: Literal["number", "date", "text", "empty"]
    form: int = 0  # ISO_DATE, PATTERNED_DATE, or the place of the numbers' unit in UNITS
    is_boolean: bool = False  # whether its numbers are written as TRUE and FALSE
    is_declared: bool = False  # whether `numeric=` names it
    is_local: bool = False  # whether its first times have an offset from UTC


def judge_columns(
    names: list[str], records: Records, cells: NDArray[np.intp], date_format: str | None
) -> tuple[list[CsvColumn], NDArray[np.uint8]]:
    """Each column's kind, from its row of `cells`, and the kinds of those cells."""
    kinds, units = records.classify(cells)
    is_number = _IS_NUMBER[kinds]
    # Most columns hold plain numbers and nothing else, which is seen for all of them at once.
    is_plain = (is_number == _IS_PRESENT[kinds]).all(1) & is_number.any(1) & ~units.any(1)
    is_boolean = (is_number == (kinds == ord("b"))).all(1).tolist()
    columns = [
        CsvColumn(name, "number", 0, is_boolean[c])
        if is_plain[c] and not date_format
        else _judge_column(name, records, cells[c], kinds[c], units[c], date_format)
        for c, name in enumerate(names)
    ]
    return columns, kinds


def _judge_column(
    name: str,
    records: Records,
    cells: NDArray[np.intp],
    kinds: NDArray[np.uint8],
    units: NDArray[np.uint8],
    date_format: str | None,
) -> CsvColumn:
    present = _IS_PRESENT[kinds]
    if not present.any():
        return CsvColumn(name, "empty")
    cells, kinds, units = cells[present], kinds[present], units[present]
    is_number = _IS_NUMBER[kinds]
    is_number |= (kinds == ord("a")) & is_number.any()
    if date_format:
        texts = [records.cell(cell) for cell in cells[:TEXTS_EXAMINED]]
        if 2 * sum(_is_spelled(text, date_format) for text in texts) > len(texts):
            return CsvColumn(name, "date", PATTERNED_DATE, is_local="%z" in date_format)
    n_numbers, n_first = np.count_nonzero(is_number), min(len(kinds), CELLS_EXAMINED)
    if 2 * max(n_numbers * n_first / len(kinds), np.count_nonzero(is_number[:n_first])) < n_first:
        if 2 * np.count_nonzero(kinds == ord("d")) >= len(kinds):
            is_local = any(re.search(_OFFSET, records.cell(c)) for c in cells[:TEXTS_EXAMINED])
            return CsvColumn(name, "date", ISO_DATE, is_local=is_local)
        texts = list(map(records.cell, cells[kinds == ord("t")][:TEXTS_EXAMINED].tolist()))
        # The first test spares most files the cost of compiling the long pattern.
        dated = [t for t in texts if re.search(r"\d", t) and re.fullmatch(_OTHER_DATE, t)]
        if 2 * len(dated) > len(texts):
            return CsvColumn(name, "date", ISO_DATE)
        has_stand_ins = n_numbers and all(re.fullmatch(_STAND_IN, text) for text in texts)
        are_wide = texts and all(re.fullmatch(FULL_WIDTH, text) for text in texts)
        if not (has_stand_ins or are_wide or are_amounts(texts)):
            return CsvColumn(name, "text")
    counts = np.bincount(units[is_number], minlength=1)
    # A lone mark among plain numbers is the odd one; plain zeros among marked ones are not.
    if len(counts) > 1 and all(records.cell(c) == "0" for c in cells[is_number & (units == 0)]):
        counts[0] = 0
    return CsvColumn(name, "number", int(counts.argmax()), bool((kinds == ord("b")).all()))


def are_amounts(texts: list[str]) -> bool:
    """Whether all have two decimals beside one short mark, such as a currency that is not known."""
    if not all(re.search(FIGURES, text) for text in texts):
        return False
    marks = {re.sub(r"[-()]", "", re.sub(FIGURES, "0", text)) for text in texts}
    return len(marks) == 1 and bool(re.fullmatch(_MARKED, marks.pop()))


def proven_decimal(kinds: NDArray[np.uint8], sep: int) -> int:
    """The decimal mark that these cells of numeric columns prove, if any."""
    points, commas = np.count_nonzero(kinds == ord("p")), np.count_nonzero(kinds == ord("c"))
    if commas > points and not (points and sep == COMMA):
        return COMMA
    return POINT if points else UNDECIDED


def days_of(text: str, date_format: str) -> float | None:
    """Days since 1970-01-01 UTC, or None if the text does not have this format."""
    try:
        moment = datetime.strptime(text, date_format)
    except (ValueError, re.error):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86400


def _is_spelled(text: str, date_format: str) -> bool:
    if days_of(text, date_format) is None:
        return False
    # strptime alone would take 202011 for a %Y%m%d.
    return not text.isdigit() or datetime.strptime(text, date_format).strftime(date_format) == text
