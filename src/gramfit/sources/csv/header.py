"""The names of a table's columns, and where its rows start."""

import re
from itertools import islice

import numpy as np

from gramfit.errors import GramfitError
from gramfit.sources.csv.lines import NUMBERS, FirstLines, Line, lines_from, skipped_note
from gramfit.sources.csv.options import CsvOptions, option
from gramfit.sources.csv.records import Records, excerpt
from gramfit.support.spelling import fold


class NoRows(GramfitError):
    """The head holds no row, though more of the file might."""


class Header:
    def __init__(self, table: FirstLines, options: CsvOptions, is_whole: bool) -> None:
        self.notes: list[str] = []
        self.doubt = ""  # why the header may be a row, if it may
        header, row = self._find(table, options)
        if row is None:
            table.records.check_quotes(is_whole)
            state = f"has a header but no rows: {excerpt(header.text)}" if header else "is empty"
            raise NoRows(f"{table.records.name} {state}{' after skip=' * bool(options.skip)}")
        self.start = row.start
        self.cells = _cells(header) if header else None  # as written
        texts = (table.records.dialect.unquote(cell) for cell in self.cells or ())
        names = [" ".join(text.decode(errors="replace").split()) for text in texts]
        # Whether there is no cell over the first column.
        self.lacks_corner = 0 < len(names) == table.reach - 1 and self._has_row_names(table, row)
        names = [""] * self.lacks_corner + names or [f"x{c}" for c in range(table.reach)]
        named = len(names) if header else table.width
        while len(names) > table.reach and not names[-1]:
            names.pop()
        self.names = names
        self.widths = len(names), named, max(named, table.width) if table.reach <= named else named
        if not header:
            self.notes.append("no header was found, so the columns are named x0, x1...")
        if any("\ufffd" in name for name in names):
            self.notes.append(f"the header is {options.undecodable}")
        if above := [line for line in table.lines[: table.lines.index(row)] if line is not header]:
            self.notes.append(skipped_note(above, "above"))
        self.other_names: dict[str, int] = {}  # folded, with the line that might have given them
        others = [*table.lines, *islice(lines_from(table.records, table.end), 3)]
        others = [n for n in others if not n.has_value and n is not header and table.numeric]
        for line in others[-30:] + [*filter(table.fits, above[-30:])] + [row] * (not header):
            folded = (fold(line.cell(c)) for c in range(min(line.width, 1000)))
            self.other_names |= dict.fromkeys(folded, line.number)

    def _find(self, table: FirstLines, options: CsvOptions) -> tuple[Line | None, Line | None]:
        """The header and the first row."""
        lines, header = table.lines, table.header
        if not lines:
            return None, None
        if all(line.is_comment and not table.is_row(line) for line in lines):
            raise lines[0].error(f"starts {len(lines):,} lines of comments and no rows")
        first = next(filter(table.is_row, lines), None)
        rows = filter(table.is_row, lines) if first else lines
        first = first or lines[0]
        row = next((line for line in rows if not line.is_pair or line.reach == table.reach), first)
        if options.skip is not None and not lines[0].is_comment:
            header, row = header and lines[0], lines[0]
        if options.header is False:
            return None, header or (row if options.skip is not None else first)
        above = lines[: lines.index(row)]
        if not header and above and _may_name(table, above[-1], row):
            header = above[-1]
        if header or options.header or self._is_numbered(table, row):
            return header or row, table.below(header or row)
        for line in above:  # without a header, nothing shows that these are above the table
            if table.is_row(line) or line.is_mistyped_row(among_rows=False):
                skips = " or ".join(option("skip", start.number - 1) for start in (line, row))
                raise line.error(f"could be a row or a note; say where the table starts: {skips}")
        return None, row

    def _has_row_names(self, table: FirstLines, first: Line) -> bool:
        """Whether a field more than the header has is a row's name, and not a stray separator."""
        rows = [line for line in table.body if line.first >= first.first]
        names = [table.records.written(line.first).strip() for line in rows]
        if len(set(names)) < len(names):
            return False
        if any(line.kinds[0] in "td" for line in rows) or any(b'"' in name for name in names):
            return True
        self.notes.append("the header is one name short, so the first column names the rows")
        if table.records.dialect.sep != ord(","):
            return all(name.isdigit() for name in names)
        # The comma may stand inside a number, as in 1,200, unless the rows are counted.
        counts = [b"%d" % count for count in range(len(names) + 1)]
        return names in (counts[:-1], counts[1:])

    def _is_numbered(self, table: FirstLines, line: Line) -> bool:
        """Whether a first row is 0, 1, 2... or years. Only asking for its names can settle that."""
        places = [c for c, kind in enumerate(line.kinds[: table.width]) if kind in NUMBERS]
        if len(places) < 2 or not all(re.fullmatch(r"[0-9]{1,8}", line.cell(c)) for c in places):
            return False
        numbers = [int(line.cell(c)) for c in places]
        steps = set(np.diff(numbers).tolist())
        are_years = 1800 <= min(numbers) <= max(numbers) <= 2200 and steps in ({1}, {5}, {10}, {-1})
        if are_years or (numbers[0] == 0 and steps == {1}):
            choice = f"pass {option('header', True)} or {option('header', False)}"
            self.doubt = str(line.error(f"could be column names or data; {choice}"))
            # Over rows like it, even a name settles nothing: y=1 may be a position.
            like = r"(1[89]|2[01])\d\d" if are_years else r"-?\d+"
            if all(re.fullmatch(like, table.body[-1].cell(c)) for c in places):
                raise GramfitError(self.doubt)
        return bool(self.doubt)


def _may_name(table: FirstLines, line: Line, row: Line) -> bool:
    """Whether this is a header behind a #, or one of the wrong width, which a scan refuses."""
    if line.is_comment:
        return len(_cells(line)) in (table.reach, table.width) and line.reach >= table.reach
    return line.kinds.count("t") > 1 and not line.has_value and not row.follows_gap


def _cells(header: Line) -> list[bytes]:
    if header.is_comment:
        stop = int(header.records.ends[header.first + header.width])
        text = re.sub(rb"#+ *", b"", header.records.text(header.start, stop), count=1)
        header = next(lines_from(Records().load(b"\n%b\n" % text, header.records.dialect)), header)
    return [header.records.written(header.first + column) for column in range(header.width)]
