"""Finds the table among a file's first lines: its separator, its header and its first row.

The rules look at the kinds of the cells, one letter each, as `_core.csv_numbers.classify` gives.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import compress, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from gramfit.sources.csv.records import NO_SEPARATOR, Dialect, Records, excerpt

NUMBERS = "wpceb"
VALUES = NUMBERS + "d"
SEPARATORS = b",\t;| "  # in order of preference
LINES_EXAMINED = 128
DETAIL_LINES = 30

_HAS_VALUE = re.compile(f"[{VALUES}]").search
_IS_VALUE = np.isin(np.arange(256), list(VALUES.encode()))
# Not a spreadsheet's #N/A or #DIV/0!, nor a column called "#" or "# of rooms".
_COMMENT = re.compile(rb'[ \t]*"?#(?![A-Z][A-Z/0]+[!?]|N/A|"?[,;|\t]| of )')
_IS_NO_NAME = re.compile(r"[-–—*]+|#[A-Z/0]+[!?]").fullmatch  # these stand in for numbers
_TOTALS = (
    r"(?i)\W*((grand |sub)?total[est]?\b.*|.*\btotals?|sum( of .*)?|all|overall"
    r"|summe|gesamt|insgesamt|somme|summ?a|totaal|итого|всего"
    r"|(합|총|소|누)? *계|총 *합 *계?|전 *체|전 *국|合 *[計计]|[総總总] *[計计]|計)\W*"
)


class Line(NamedTuple):
    """A line that is not blank."""

    first: int  # the place in `Records.ends` of the line break before it
    kinds: str
    has_value: bool
    is_comment: bool
    follows_gap: bool

    @property
    def width(self) -> int:
        return len(self.kinds)

    @property
    def reach(self) -> int:
        """The width without blank cells at the end."""
        return len(self.kinds.rstrip("_"))

    @property
    def n_filled(self) -> int:
        return self.width - self.kinds.count("_")

    def texts(self, records: Records) -> list[str]:
        """The cells that hold no value."""
        return [records.cell(self.first + c) for c, kind in enumerate(self.kinds) if kind == "t"]

    def text(self, records: Records) -> str:
        start, stop = records.position(self.first), records.ends[self.first + self.reach]
        return records.text(start, int(stop)).decode(errors="replace").strip()


def lines_of(records: Records, first_line: int = 0) -> Iterator[Line]:
    """The lines from `first_line` on that are not blank."""
    follows_gap, text = False, records.buffer.data
    is_spaced, count = records.dialect.sep == ord(" "), 2
    while first_line < len(records.breaks) - 1:  # in growing batches, as often one is enough
        breaks = records.breaks[first_line : first_line + count + 1]
        first_line, count, offset = first_line + count, min(4 * count, 64), int(breaks[0])
        found = records.classify(np.arange(offset, breaks[-1]))[0]
        all_kinds = found.tobytes().decode().replace("a", "t")
        edges = zip(breaks.tolist(), records.ends[breaks].tolist(), strict=True)
        for (first, before), (last, end) in pairwise(edges):
            kinds = all_kinds[
                first - offset : last - offset - (is_spaced and text[end - 1] in b" \t")
            ]
            if kinds.strip("_"):
                is_comment = _COMMENT.match(text, before + 1, end + 1) is not None
                if records.dialect.skips_comments:
                    line = bytes(text[before + 1 : end]).lstrip(b" ")
                    if line.startswith(records.dialect.comment):
                        is_comment, kinds = True, re.sub("[^_]", "t", kinds)
                yield Line(first, kinds, _HAS_VALUE(kinds) is not None, is_comment, follows_gap)
                follows_gap = False
            elif bytes(text[before : end + 1]) != b"\r\n":
                follows_gap = True


def line_at(records: Records, first: int | np.integer[Any]) -> Line:
    """The line that follows the break at this place in `Records.ends`."""
    return next(lines_of(records, int(np.searchsorted(records.breaks, first))))


def is_totals_label(text: str) -> bool:
    return len(text) < 100 and re.fullmatch(_TOTALS, text) is not None


def is_mistyped_row(records: Records, line: Line, among_rows: bool) -> bool:
    """Whether a line is mostly numbers, as a row typed with another separator is."""
    words = re.findall(r'[^\s,;|"]+', line.text(records))
    if line.is_comment or (len(words) == 1 and not among_rows):  # such as a year, as a title
        return False
    n_numbers = sum(bool(re.fullmatch(r"[-+]?[\d.]*\d\w{0,2}", word)) for word in words)
    return 2 * n_numbers > len(words) or (among_rows and 2 * n_numbers == len(words) > 0)


def skipped_note(records: Records, lines: list[Line], where: str) -> str:
    count, more = (f"{len(lines)} lines", "...") if len(lines) > 1 else ("1 line", "")
    return f"skipped {count} {where} the data: {excerpt(lines[0].text(records))}{more}"


class FirstLines:
    """The first lines as one separator splits them."""

    def __init__(self, text: bytes, dialect: Dialect) -> None:
        self.records = Records().load(text, dialect)
        self.lines: list[Line] = []
        n_examined = 0.0
        for line in lines_of(self.records):
            self.lines.append(line)
            # Text may be a long preamble, so more of it is read.
            n_examined += 0 if line.is_comment else 1 if line.has_value else 1 / 8
            if n_examined >= LINES_EXAMINED:
                break
        # Double spacing, as from CR CR LF line ends, sets no row off from those above it.
        if len(self.lines) > 2 and all(line.follows_gap for line in self.lines[1:]):
            self.lines = [line._replace(follows_gap=False) for line in self.lines]
        self.width = self._usual_width()
        self.body = [line for line in self.lines if line.width == self.width]
        with_values = [line for line in self.body if line.has_value][-DETAIL_LINES:]
        self.reach = max((line.reach for line in with_values or self.body), default=0)
        columns = map("".join, zip(*(line.kinds for line in with_values), strict=True))
        self.numeric = [
            column
            for column, kinds in enumerate(columns)
            if sum(map(kinds.count, VALUES)) >= max(kinds.count("t"), 1)
        ]
        self.top = self._after_details()  # the place in `lines` where the table may start
        self.header = self._find_header() if self.numeric else self._first_full_line()

    def _usual_width(self) -> int:
        """Lines that hold values vote; titles and the header only break ties."""
        lines = [line for line in self.lines if not line.is_comment] or self.lines
        widths = [line.width for line in lines]
        votes = Counter(compress(widths, [line.has_value for line in lines]))
        others = Counter(widths) - votes
        if (
            not any(line.has_value for line in lines[-DETAIL_LINES:])
            and len(lines) > 4 * votes.total()
        ):
            votes = others  # a table of text
        wide = [width for width in dict.fromkeys(widths) if width > 1]
        return max(wide, key=lambda width: (votes[width], others[width]), default=1)

    def _after_details(self) -> int:
        """Narrow lines, such as "Updated,2024-06-28", that a blank line sets off from the table."""
        top = 0
        for i, line in enumerate(self.lines[:DETAIL_LINES]):
            top = i if line.follows_gap and line.reach >= self.reach else top
            is_narrow = line.kinds[0] == "t" and line.reach < min(self.reach, 3)
            if not (is_narrow or (line.is_comment and line.reach < self.reach)):
                break
        return top

    def merit(self) -> tuple[bool, bool, int, int]:
        """How well this separator explains the lines; the highest is taken."""
        records, sep = self.records, self.records.dialect.sep
        if self.width == 1 and sep != NO_SEPARATOR:
            return False, False, -1, 0
        is_named = bool(self.numeric) and self.header is not None and self.fits(self.header)
        if sep == NO_SEPARATOR and self.header and re.search("[,;|\t]", self.header.text(records)):
            is_named = False
        kinds = np.frombuffer("".join(line.kinds for line in self.body).encode(), np.uint8)
        cells = np.add.outer([line.first for line in self.body], range(self.width)).astype(int)
        cells = cells.ravel()[_IS_VALUE[kinds]]
        value_bytes = int((records.ends[cells + 1] - records.ends[cells]).sum())
        if sep in (ord(" "), NO_SEPARATOR):  # either can make something of any file
            return (
                is_named,
                False,
                value_bytes,
                -1 if sep == NO_SEPARATOR else -2 * (not value_bytes),
            )
        return is_named, is_named, value_bytes, 2 * len(self.body) - len(self.lines) + 1

    def fits(self, line: Line) -> bool:
        """Whether a line has the width of a header."""
        return (line.width >= self.reach and line.reach <= self.width) or self.lacks_corner(line)

    def lacks_corner(self, line: Line) -> bool:
        """Whether this could be R's header, which has no name over the row names."""
        is_quoted = self.records.buffer[self.records.position(line.first)] == ord('"')
        return line.width == self.reach - 1 and (line.width > 1 or bool(is_quoted))

    def count(self, line: Line, wanted: str) -> int:
        """How many of a line's cells in numeric columns are of the wanted kinds."""
        kinds = "_" * self.lacks_corner(line) + line.kinds
        return sum(kinds[column] in wanted for column in self.numeric if column < len(kinds))

    def _n_names(self, line: Line) -> int:
        """How many of a line's cells could name a numeric column."""
        shift = self.lacks_corner(line)
        return sum(
            line.kinds[column - shift] == "t"
            and not _IS_NO_NAME(self.records.cell(line.first + column - shift))
            for column in self.numeric
            if shift <= column < line.width + shift
        )

    def _first_full_line(self) -> Line | None:
        full = (line for line in self.lines if self.fits(line) and not self._is_title(line))
        return next((line for line in full if not line.is_comment), None)

    def _is_title(self, line: Line) -> bool:
        return line.reach == 1 and self.reach > 1 + self.lacks_corner(line)

    def _find_header(self) -> Line | None:
        """The line above the data that has text where they have numbers."""
        header: Line | None = None
        for i, line in enumerate(self.lines[self.top :], self.top):
            has_values = self.count(line, VALUES) > 0
            if line.is_comment and not self.is_row(line):
                continue
            if header and has_values and not self._is_detail(header, i, i - 1):
                break
            if self.fits(line) and self._n_names(line) and not self._is_title(line):
                # A second line of text is a row of units unless the first was no header.
                if header is None or self._gives_way(header, line):
                    header = line
                elif not has_values:
                    break
            elif self.is_row(line) and not self._is_detail(line, i, i):
                break
        return header

    def _gives_way(self, earlier: Line, later: Line) -> bool:
        if self.count(later, VALUES) > self.count(earlier, VALUES):
            return False
        repeated = set(earlier.texts(self.records)) & set(later.texts(self.records))
        if earlier.n_filled == later.n_filled and repeated:
            return False  # the header again, over a second table
        between = self.lines[self.lines.index(earlier) + 1 : self.lines.index(later) + 1]
        return (
            any(line.follows_gap for line in between)
            or self._is_label(earlier)
            or (earlier.n_filled <= 2 and (earlier.has_value or len(between) > 1))
            or earlier.n_filled < later.n_filled - (earlier.kinds[0] == "_")
        )

    def _is_label(self, line: Line) -> bool:
        return re.search(r":(\s|$)", self.records.cell(line.first)) is not None

    def _is_detail(self, line: Line, next_line: int, place: int) -> bool:
        """Whether a line such as "Rows,120" is among export details above a later header."""
        if line.kinds[0] != "t" or line.n_filled > 2 or place >= DETAIL_LINES:
            return False
        return any(
            self.fits(later)
            and self._n_names(later) == len(self.numeric)
            and later.n_filled >= self.reach
            and (later.follows_gap or later.n_filled > 2 or self._is_label(line))
            and following.has_value
            for later, following in zip(
                self.lines[next_line:DETAIL_LINES], self.lines[next_line + 1 :], strict=False
            )
        )

    def is_row(self, line: Line) -> bool:
        if not line.is_comment and line.has_value and "t" not in line.kinds:
            return line.n_filled > 1 or line.width >= self.reach
        if set(line.kinds) == {"?"}:
            return line.width == self.width
        if line.is_comment and (0 in self.numeric or self.count(line, "t")):
            return False
        return (
            line.width >= self.reach and line.reach <= self.width and self.count(line, VALUES) > 0
        )

    def first_row(self) -> Line:
        return next(filter(self.is_row, self.lines[self.top :]), self.lines[self.top])

    def after(self, line: Line) -> Iterator[Line]:
        return islice(self.lines, self.lines.index(line) + 1, None)


def find_table(text: bytes, dialect: Dialect) -> FirstLines:
    """The table under the separator that explains the text best."""
    candidates = [*(sep for sep in SEPARATORS if sep in text), NO_SEPARATOR]
    best: FirstLines | None = None
    for sep in candidates:
        if best and sep in (ord(" "), NO_SEPARATOR) and best.merit()[1]:
            break  # neither can win now
        table = FirstLines(text, dialect._replace(sep=sep))
        if best is None or table.merit() > best.merit():
            best = table
    assert best is not None
    return best
