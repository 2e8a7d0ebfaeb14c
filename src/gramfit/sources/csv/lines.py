"""Finds the table among a file's first lines: its separator, its header and its first row.

The rules look at the kinds of the cells, one letter each, as `_core.csv_numbers.classify` gives.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import compress, pairwise

import numpy as np
from numpy.typing import NDArray

from gramfit.errors import GramfitError
from gramfit.sources.csv.records import NO_SEPARATOR, Records, excerpt

NUMBERS = "wpceb"
VALUES = NUMBERS + "d"
LINES_EXAMINED = 128
DETAIL_LINES = 30
MAX_SUBHEADINGS = 5


def marking(letters: str) -> NDArray[np.bool_]:
    """A table by byte, which is true for these."""
    table = np.zeros(256, bool)
    table[list(letters.encode())] = True
    return table


_HAS_VALUE = re.compile(f"[{VALUES}]").search
_IS_VALUE = marking(VALUES)
# Not a spreadsheet's #N/A or #DIV/0!, nor a column called "#" or "# of rooms".
_COMMENT = re.compile(rb'[ \t]*"?#(?![A-Z][A-Z/0]+[!?]|N/A|"?[,;|\t]| of )')
_NAME = r"(?s)(?![-–—*]+$|#[A-Z/0]+[!?]$).+"  # dashes and spreadsheet errors stand in for numbers
_UNIT = r"(?s)(?!#[A-Z]|.*\s[\d.,]+$).*([^\W\d]|[%°$€£]).*"  # not "<5" or "about 12"
_UNIT += r"|(in|per|x) 1[0,. ]+"
_DECORATION = r"\(1\)\W+\(2\)|^\W*[-=]{3}\W*$"  # numbers for the columns, or a rule under them


class Line:
    """A line that is not blank."""

    def __init__(self, records: Records, first: int, start: int, kinds: str, gap: bool) -> None:
        self.records, self.start, self.follows_gap = records, start, gap
        self.first = first  # the place in `Records.ends` of the line break before it
        self.is_comment = kinds[0] == "t" and _COMMENT.match(records.view, start) is not None
        dialect = records.dialect
        if dialect.skips_comments and records.written(first).lstrip().startswith(dialect.comment):
            self.is_comment, kinds = True, re.sub("[^_]", "t", kinds)
        self.kinds = kinds
        self.has_value, self.width, self.n_filled, self.reach, self.is_pair = _shape_of(kinds)

    @property
    def number(self) -> int:
        return self.records.line_number(self.start)

    @property
    def text(self) -> str:
        stop = int(self.records.ends[self.first + self.reach])
        return self.records.text(self.start, stop).decode(errors="replace").strip()

    def cell(self, column: int) -> str:
        return self.records.cell(self.first + column)

    def error(self, problem: str) -> GramfitError:
        return self.records.error(self.start, f"{excerpt(self.text)} {problem}")

    def is_mistyped_row(self, among_rows: bool) -> bool:
        """Whether it is mostly numbers, as a row typed with another separator is."""
        words = re.findall(r'[^\s,;|"]+', self.text)
        if self.is_comment or (len(words) == 1 and not among_rows):  # such as a year, as a title
            return False
        n_numbers = sum(bool(re.fullmatch(r"[-+]?[\d.]*\d\w{0,2}", word)) for word in words)
        return 2 * n_numbers + among_rows > len(words) > 0


@lru_cache(maxsize=32)  # most lines are alike
def _shape_of(kinds: str) -> tuple[bool, int, int, int, bool]:
    n_filled = len(kinds) - kinds.count("_")
    reach = len(kinds.rstrip("_"))  # the width without blank cells at the end
    is_pair = kinds[0] == "t" and n_filled <= 2  # as a detail such as "Rows,120" is
    return _HAS_VALUE(kinds) is not None, len(kinds), n_filled, reach, is_pair


def lines_from(records: Records, first: int = 0) -> Iterator[Line]:
    """The lines that are not blank, from the break at this place in `Records.ends` on."""
    follows_gap, text, count = False, records.view, 4
    # From far enough back to see a blank line between CRLFs.
    at = max(int(records.breaks.searchsorted(np.uint32(first))) - 3, 0)
    while at < len(records.breaks) - 1:  # in growing batches, as often one is enough
        breaks = records.breaks[at : at + count + 1]
        at, count, offset = at + count, min(8 * count, LINES_EXAMINED), int(breaks[0])
        letters = records.classify(np.arange(offset, breaks[-1]))[0].tobytes().decode()
        letters, is_spaced = letters.replace("a", "t"), records.dialect.sep == ord(" ")
        edges = zip(breaks.tolist(), records.ends[breaks].tolist(), strict=True)
        for (left, before), (right, end) in pairwise(edges):
            trailing = is_spaced and text[end - 1] in b" \t"
            kinds = letters[left - offset : right - offset - trailing]
            if kinds.strip("_"):
                if left >= first:
                    yield Line(records, left, before + 1, kinds, follows_gap)
                follows_gap = False
            elif bytes(text[before : end + 1]) != b"\r\n":
                follows_gap = True


def skipped_note(lines: list[Line], where: str) -> str:
    count, more = (f"{len(lines)} lines", "...") if len(lines) > 1 else ("1 line", "")
    return f"skipped {count} {where} the data: {excerpt(lines[0].text)}{more}"


class FirstLines:
    """The first lines as one separator splits them."""

    def __init__(self, records: Records, max_rows: int | None) -> None:
        self.records = records
        self.lines: list[Line] = []
        self.end = len(records.ends)  # the place in `ends` where a second table starts
        n_examined, width, run = 0.0, 0, -np.inf  # a run of rows as wide as a header above them
        for line in lines_from(records):
            follows_text = bool(self.lines) and not self.lines[-1].has_value
            is_other = line.has_value and line.width != width and not line.is_comment
            is_names = line.follows_gap and not line.kinds.strip("t_") and line.n_filled > 1
            if run >= 3 and (is_names or (is_other and follows_text)):
                self.end = line.first
                break
            if is_other:
                is_headed = follows_text and self.lines[-1].width == line.width
                is_detail = line.is_pair and not max_rows
                width, run = line.width, 0 if is_headed and not is_detail else -np.inf
            self.lines.append(line)
            run += line.has_value
            # Text may be a long preamble, so more of it is read.
            n_examined += 0 if line.is_comment else 1 if line.has_value else 1 / 8
            if n_examined >= LINES_EXAMINED or (max_rows and run >= max_rows):
                break
        # Double spacing, as from CR CR LF line ends, sets no row off from those above it.
        if len(self.lines) > 2 and all(line.follows_gap for line in self.lines[1:]):
            for line in self.lines:
                line.follows_gap = False
        self.width = self._usual_width()
        self.body = [line for line in self.lines if line.width == self.width]
        with_values = [line for line in self.body if line.has_value][-DETAIL_LINES:]
        self.reach = max((line.reach for line in with_values or self.body), default=0)
        columns = enumerate(map("".join, zip(*(line.kinds for line in with_values), strict=True)))
        self.numeric = [c for c, k in columns if sum(map(k.count, VALUES)) >= max(k.count("t"), 1)]
        self.header = self._find_header()

    def _usual_width(self) -> int:
        """Lines that hold values vote; titles and the header only break ties."""
        lines = [line for line in self.lines if not line.is_comment] or self.lines
        widths = [line.width for line in lines]
        votes = Counter(compress(widths, [line.has_value for line in lines]))
        others = Counter(widths) - votes
        ends_in_values = any(line.has_value for line in lines[-DETAIL_LINES:])
        if not ends_in_values and len(lines) > 4 * votes.total():
            votes = others  # a table of text
        wide = [width for width in dict.fromkeys(widths) if width > 1]
        return max(wide, key=lambda width: (votes[width], others[width]), default=1)

    @cached_property
    def merit(self) -> tuple[bool, bool, int, int]:
        """How well this separator explains the lines; the highest is taken."""
        records, sep = self.records, self.records.dialect.sep
        if self.width == 1 and sep != NO_SEPARATOR:
            return False, False, -1, 0
        is_named = bool(self.numeric) and self.header is not None and self.fits(self.header)
        if sep == NO_SEPARATOR and self.header and re.search("[,;|\t]", self.header.text):
            is_named = False
        kinds = np.frombuffer("".join(line.kinds for line in self.body).encode(), np.uint8)
        firsts = np.array([line.first for line in self.body], np.intp)
        cells = (firsts[:, None] + np.arange(self.width)).ravel()[_IS_VALUE[kinds]]
        value_bytes = int((records.ends[cells + 1] - records.ends[cells]).sum())
        if sep in (ord(" "), NO_SEPARATOR):  # either can make something of any file
            rank = -1 if sep == NO_SEPARATOR else -2 * (not value_bytes)
            return is_named, False, value_bytes, rank
        return is_named, is_named, value_bytes, 2 * len(self.body) - len(self.lines) + 1

    def fits(self, line: Line) -> bool:
        """Whether a line has the width of a header."""
        return (line.width >= self.reach and line.reach <= self.width) or self.lacks_corner(line)

    def lacks_corner(self, line: Line) -> bool:
        """Whether this could be R's header, which has no name over the row names."""
        is_quoted = self.records.buffer[line.start] == ord('"')
        return line.width == self.reach - 1 and (line.width > 1 or bool(is_quoted))

    def cells(self, line: Line, wanted: str) -> list[int]:
        """The places in `ends` of a line's cells, in numeric columns, of the wanted kinds."""
        shift = self.lacks_corner(line)
        columns = (c - shift for c in self.numeric if shift <= c < line.width + shift)
        return [line.first + c for c in columns if line.kinds[c] in wanted]

    def has_names(self, line: Line, pattern: str) -> bool:
        """Whether a line has a word where the rows have numbers."""
        return any(re.fullmatch(pattern, self.records.cell(c)) for c in self.cells(line, "t"))

    def _find_header(self) -> Line | None:
        """The fullest line of names above the rows: the first such, in the paragraph nearest them.

        A name that is asked for and stands on another line leads to the `skip=` that selects it.
        """
        ranks: dict[Line, tuple[int, ...]] = {}
        paragraph = 0
        for line in self.lines:
            if line.is_comment and not self.is_row(line):
                paragraph += 1
                continue
            is_label = re.search(r":(\s|$)", line.cell(0)) is not None
            is_title = line.reach == 1 and self.reach > 1 + self.lacks_corner(line)
            paragraph += line.follows_gap
            if self.fits(line) and not is_title and not self.numeric:
                return line
            if self.fits(line) and not is_title and self.has_names(line, _NAME):
                filled = line.n_filled + (line.kinds[0] == "_")
                n_values = len(self.cells(line, VALUES))
                ranks[line] = min(filled, 3), not is_label, -n_values, filled, paragraph
                continue
            is_detail = line.is_pair and (is_label or 0 in self.numeric or self.reach > 2)
            if self.is_row(line) and not is_detail:
                break
            paragraph += 1
        return max(ranks, key=ranks.__getitem__, default=None)

    def is_row(self, line: Line) -> bool:
        if not line.is_comment and line.has_value and "t" not in line.kinds:
            return line.n_filled > 1 or line.width >= self.reach
        if set(line.kinds) == {"?"}:
            return line.width == self.width
        if line.is_comment and (0 in self.numeric or self.cells(line, "t")):
            return False
        return self.fits(line) and not self.lacks_corner(line) and bool(self.cells(line, VALUES))

    def below(self, header: Line) -> Line | None:
        """The first row, past any comments and the further lines of a header, such as its units."""
        n_skipped = 0
        for line in self.lines[self.lines.index(header) + 1 :]:
            if line.is_comment and not self.is_row(line):
                continue
            is_lone = line.reach == 1 and (n_skipped or line.width < self.reach)
            is_heading = self.has_names(line, _UNIT) or is_lone or re.search(_DECORATION, line.text)
            if line.has_value or not (self.numeric and is_heading) or n_skipped == MAX_SUBHEADINGS:
                return line
            if line.width < self.reach and line.is_mistyped_row(among_rows=True):
                return line
            n_skipped += 1
        return None
