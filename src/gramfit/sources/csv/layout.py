"""All that is worked out once from a file's head: dialect, header, columns and decimal mark."""

from __future__ import annotations

import codecs
import re
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramfit._core.csv_split import MARGIN
from gramfit.errors import GramfitError
from gramfit.sources.csv.columns import MISSING, UNDECIDED, CsvColumn, judge_columns, proven_decimal
from gramfit.sources.csv.inputs import Input
from gramfit.sources.csv.lines import (
    DETAIL_LINES,
    LINES_EXAMINED,
    NUMBERS,
    FirstLines,
    Line,
    find_table,
    is_mistyped_row,
    lines_of,
    skipped_note,
)
from gramfit.sources.csv.options import CsvOptions, is_separator, option
from gramfit.sources.csv.records import (
    MAX_COLUMNS,
    MAX_RECORD_BYTES,
    NO_QUOTE,
    TOO_LONG,
    Dialect,
    Records,
    TextError,
    count_newlines,
    excerpt,
)
from gramfit.support.spelling import fold

HEAD_BYTES = 1 << 16
WIDE_HEAD_BYTES = 1 << 18  # the head grows to this in search of enough lines

_NEWLINE = re.compile(rb"\r\n?|\n")
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a]")
_SEP_LINE = re.compile(rb'"?sep=(.)"?[,;\t]*(\r\n?|\n)', re.IGNORECASE)
_OTHER_FORMATS = {
    b"PK\x03\x04": "a spreadsheet (.xlsx, .ods) or a zip archive; save or unpack it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet (.xls); save it as CSV",
    b"\x28\xb5\x2f\xfd": "a zstd archive; unpack it, or pipe it to standard input",
    b"PAR1\x15": "a Parquet file, not CSV",
    b"%PDF-": "a PDF document, not CSV",
    codecs.BOM_UTF32_LE: f"UTF-32 text; pass {option('encoding', 'utf-32')}",
    codecs.BOM_UTF16_LE: f"UTF-16 text; pass {option('encoding', 'utf-16')}",
    codecs.BOM_UTF16_BE: f"UTF-16 text; pass {option('encoding', 'utf-16')}",
}


class FileLayout(NamedTuple):
    dialect: Dialect
    decimal: int
    columns: list[CsvColumn]
    header: list[bytes] | None  # its cells as written
    lacks_corner: bool  # whether the header has no cell over the first column
    newline: bytes
    preamble: bytes  # all the text before the first row
    row_bytes: int  # a row's usual length
    is_whole: bool  # whether the head was all of the file
    notes: list[str]
    other_names: dict[str, int]  # folded, from lines that might have been the header, with the line


class _NoRows(GramfitError):
    """The head holds no row, though more of the file might."""


def read_layout(source: Input, options: CsvOptions) -> FileLayout:
    size, n_examined = HEAD_BYTES, 0
    while True:
        head = source.head(size)
        _refuse_other_formats(source.name, head)
        is_whole = len(head) < size
        size = min(4 * size, size + MAX_RECORD_BYTES // 4)
        last_line = max(head.rfind(b"\n"), head.rfind(b"\r")) + 1
        if len(head) - last_line > MAX_RECORD_BYTES:
            raise GramfitError(f"{source.name}, line {1 + count_newlines(head)}: {TOO_LONG}")
        if last_line <= n_examined and not is_whole:
            continue  # no more lines have ended, and indexing a long one takes much memory
        n_lines = max(head.count(b"\n"), head.count(b"\r")) - head.count(b"\n#")
        if is_whole or n_lines >= LINES_EXAMINED // 2 or len(head) >= WIDE_HEAD_BYTES:
            try:
                return _Head(source.name, head, is_whole, options).layout()
            except _NoRows as error:
                if is_whole or len(head) > 2 * MAX_RECORD_BYTES:
                    raise GramfitError(str(error)) from None
                n_examined = last_line


def _refuse_other_formats(name: str, head: bytes) -> None:
    for magic, description in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise GramfitError(f"{name} is {description}")
    start = head[:1024]  # a stray NUL does not make a file binary
    if b"\0" in start and len(_CONTROL.findall(start)) > 1 + len(start) // 50:
        raise GramfitError(
            f"{name} is a binary file, not CSV; if it is text in an encoding such as UTF-16, "
            "name that with encoding= (--encoding)"
        )


class _Head:
    def __init__(self, name: str, head: bytes, is_whole: bool, options: CsvOptions) -> None:
        self.name, self.head, self.is_whole, self.options = name, head, is_whole, options
        self.notes: list[str] = []
        self.offset = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        sep = options.sep
        declared = _SEP_LINE.match(head, self.offset)
        if declared and is_separator(declared[1].decode("latin-1")):
            sep = sep or declared[1].decode()
            self.offset = self.offset if options.skip else declared.end()
        if options.skip:
            breaks = list(islice(_NEWLINE.finditer(head), options.skip))
            self.offset = breaks[-1].end() if len(breaks) == options.skip else len(head)
        markers = [m.encode(errors="surrogateescape") for m in (*MISSING, *options.na) if m]
        missing = b"".join(bytes([len(marker)]) + marker for marker in markers)
        quote = '"' if options.quote is None else options.quote or chr(NO_QUOTE)
        comment = ("#" if options.comment is None else options.comment).encode(errors="replace")
        dialect = Dialect(ord(sep or ","), ord(quote), missing, comment=comment)._replace(
            skips_comments=bool(options.comment), doubts_quotes=options.quote is None
        )
        text = b"\n" + head[self.offset :] + b"\n" * is_whole
        self.table = FirstLines(text, dialect) if sep else find_table(text, dialect)
        self.records = self.table.records

    def layout(self) -> FileLayout:
        try:
            return self._layout()
        except TextError as error:
            line = self._line_number(error.position)
            raise GramfitError(f"{self.name}, line {line}: {error.problem}") from None

    def _layout(self) -> FileLayout:
        table, records = self.table, self.records
        header, first_row = self._header_and_first_row()
        cells, lacks_corner = None, False
        if header is None:
            names = [f"x{column}" for column in range(table.reach)]
            widths = (table.reach, table.width, table.width)
            self.notes.append("no header was found, so the columns are named x0, x1...")
        else:
            cells = self._header_cells(header)
            names = [records.dialect.unquote(cell).decode(errors="replace") for cell in cells]
            names = [" ".join(name.split()) for name in names]
            lacks_corner = len(names) == table.reach - 1 and self._has_row_names(header)
            names = [""] * lacks_corner + names
            named = len(names)
            while len(names) > table.reach and not names[-1]:
                names.pop()
            widths = (len(names), named, max(named, table.width) if table.reach <= named else named)
            if any("\ufffd" in name for name in names):
                self.notes.append(
                    f"the header is not {self.options.encoding} text; "
                    "name its encoding with encoding= (--encoding)"
                )
        if len(names) > MAX_COLUMNS:
            limit = f"past the limit of {MAX_COLUMNS:,}"
            raise GramfitError(f"{self.name} has {len(names):,} columns, {limit}")
        self._note_skipped(header, first_row)
        start = records.position(first_row.first)
        dialect, rows = records.dialect._replace(widths=widths), self._rows(first_row, widths)
        is_marked = records.buffer[records.ends[rows] + 1] == ord("#")
        if dialect.skips_comments:
            mark = dialect.comment
            rows = rows[[not records.written(row).lstrip().startswith(mark) for row in rows]]
        elif is_marked.any() and is_marked.mean() > 0.75:  # labels such as #1, and no comments
            dialect = dialect._replace(comment=b"")
        columns, decimal = self._judge_columns(names, rows[: self.options.rows])
        newline = _NEWLINE.search(self.head, self.offset)
        n_rows = int(np.count_nonzero(np.diff(records.breaks) >= table.width))
        return FileLayout(
            dialect,
            ord(self.options.decimal) if self.options.decimal else decimal,
            columns,
            cells,
            lacks_corner,
            newline[0] if newline else b"\n",
            self.head[: self._in_head(start)],
            (records.stop - start) // max(n_rows, 1) + 1,
            self.is_whole,
            self.notes,
            self._other_names(header, first_row),
        )

    def _header_and_first_row(self) -> tuple[Line | None, Line]:
        table, wanted = self.table, self.options.header
        if not table.lines:
            self.records.check_quotes(self.is_whole)
            raise _NoRows(
                f"{self.name} is empty{' after the skipped lines' * bool(self.options.skip)}"
            )
        if all(line.is_comment and not table.is_row(line) for line in table.lines):
            raise GramfitError(
                f"{self.name} starts with {len(table.lines):,} lines of comments and no rows; "
                "if a table follows, count the lines above it in skip= (--skip)"
            )
        exact = self.options.skip is not None  # then the table starts at the first line
        first_row = table.first_row()
        if exact and not table.lines[0].is_comment:
            first_row = table.lines[0]
        header = table.header
        if exact and header and not table.lines[0].is_comment:
            header = table.lines[0]
        if wanted is False:
            return None, header or first_row
        header = header or self._header_above(first_row)
        if header is None and not wanted:
            self._refuse_numbered_header(first_row)
            self._refuse_rows_above(first_row)
            return None, first_row
        header = header or first_row
        for line in table.after(header):
            if not line.is_comment or table.is_row(line):
                return header, line
        self.records.check_quotes(self.is_whole)
        raise _NoRows(f"{self.name} has a header but no rows: {excerpt(header.text(self.records))}")

    def _header_above(self, first_row: Line) -> Line | None:
        """A header behind a #, or one of the wrong width, which the scan will refuse."""
        place = self.table.lines.index(first_row)
        if place <= self.table.top:
            return None
        line = self.table.lines[place - 1]
        if line.is_comment:
            fits = len(self._header_cells(line)) in (self.table.reach, self.table.width)
            return line if fits and line.reach >= self.table.reach else None
        is_names = line.kinds.count("t") > 1 and not line.has_value and not first_row.follows_gap
        return line if is_names else None

    def _header_cells(self, header: Line) -> list[bytes]:
        records = self.records
        if header.is_comment:
            text = records.text(
                records.position(header.first), int(records.ends[header.first + header.width])
            )
            records = Records().load(
                b"\n" + re.sub(rb"#+ *", b"", text, count=1) + b"\n", records.dialect
            )
            header = next(lines_of(records), header._replace(kinds=""))
        return [records.written(header.first + column) for column in range(header.width)]

    def _has_row_names(self, header: Line) -> bool:
        """Whether a field more than the header has is a row's name, and not a stray separator."""
        records = self.records
        rows = [line for line in self.table.after(header) if line.width == self.table.width]
        names = [records.written(line.first).strip() for line in rows]
        if len(set(names)) < len(names):
            return False
        if any(line.kinds[0] in "td" for line in rows) or any(b'"' in name for name in names):
            return True
        self.notes.append("the header is one name short, so the first column names the rows")
        if records.dialect.sep != ord(","):
            return all(name.isdigit() for name in names)
        # The comma may stand inside a number, as in 1,200, unless the rows are counted.
        counts = [b"%d" % count for count in range(len(names) + 1)]
        return names in (counts[:-1], counts[1:])

    def _refuse_rows_above(self, first_row: Line) -> None:
        """Without a header, nothing shows that lines like rows are above the table."""
        for line in self.table.lines[: self.table.lines.index(first_row)]:
            if self.table.is_row(line) or is_mistyped_row(self.records, line, among_rows=False):
                raise TextError(
                    self.records.position(line.first),
                    f"{excerpt(line.text(self.records))} could be a row or a note; "
                    "count the lines above the table in skip= (--skip)",
                )

    def _refuse_numbered_header(self, line: Line) -> None:
        """A first row of 0, 1, 2... or of years may be names or data."""
        cells = [
            self.records.cell(line.first + c) for c, k in enumerate(line.kinds) if k in NUMBERS
        ]
        if len(cells) < 2 or not all(
            cell.isascii() and cell.isdigit() and len(cell) < 9 for cell in cells
        ):
            return
        numbers = [int(cell) for cell in cells]
        steps = {later - earlier for earlier, later in pairwise(numbers)}
        are_years = numbers[0] >= 1800 and numbers[-1] <= 2200 and steps in ({1}, {5}, {10})
        are_years = are_years or (numbers[-1] >= 1800 and numbers[0] <= 2200 and steps == {-1})
        if are_years or (numbers[0] == 0 and steps == {1}):
            raise TextError(
                self.records.position(line.first),
                f"{excerpt(line.text(self.records))} could be column names or data; "
                f"pass {option('header', True)} or {option('header', False)}",
            )

    def _note_skipped(self, header: Line | None, first_row: Line) -> None:
        above = self.table.lines[: self.table.lines.index(first_row)]
        if skipped := [line for line in above if line is not header]:
            self.notes.append(skipped_note(self.records, skipped, "above"))

    def _other_names(self, header: Line | None, first_row: Line) -> dict[str, int]:
        table, records = self.table, self.records
        start = table.lines.index(first_row)
        below = takewhile(lambda line: not line.has_value, table.lines[start : start + 2])
        names: dict[str, int] = {}
        for line in [*table.lines[:start][-DETAIL_LINES:], *(below if table.numeric else ())]:
            if line is not header and table.fits(line):
                number = self._line_number(records.position(line.first))
                names |= dict.fromkeys(map(fold, line.texts(records)), number)
        return names

    def _rows(self, first_row: Line, widths: tuple[int, int, int]) -> NDArray[np.intp]:
        """The places in `ends` of the head's lines that have a row's width."""
        breaks = self.records.breaks[self.records.breaks >= first_row.first].astype(np.intp)
        counts = np.diff(breaks)
        spare = self.records.dialect.sep == ord(" ")  # spaces at the end of a line add a field
        return breaks[:-1][(counts >= widths[0]) & (counts <= widths[2] + spare)]

    def _judge_columns(
        self, names: list[str], rows: NDArray[np.intp]
    ) -> tuple[list[CsvColumn], int]:
        records, options = self.records, self.options
        if not len(rows):  # the scan will refuse the first row
            return [CsvColumn(name, "number") for name in names], UNDECIDED
        cells = np.add.outer(np.arange(len(names)), rows)
        columns, kinds = judge_columns(names, records, cells, options.date_format)
        for c in self._named("numeric", names):
            unit = int(records.classify(cells[c])[1].max()) if columns[c].kind == "text" else 0
            columns[c] = CsvColumn(names[c], "number", max(columns[c].form, unit), is_declared=True)
        for c in self._named("text", names):
            columns[c] = CsvColumn(names[c], "text")
        numeric = [column.kind == "number" for column in columns]
        return columns, proven_decimal(kinds[numeric], records.dialect.sep)

    def _named(self, option_name: str, names: list[str]) -> list[int]:
        """The columns that an option names."""
        found: list[int] = []
        for wanted in getattr(self.options, option_name):
            matches = [c for c, name in enumerate(names) if name == wanted]
            matches = matches or [c for c, n in enumerate(names) if fold(n) == fold(wanted)]
            if not matches:
                raise GramfitError(f"{option_name} names {wanted!r}, not a column of {self.name}")
            found += matches
        return found

    def _in_head(self, position: int) -> int:
        return self.offset + position - MARGIN - 1

    def _line_number(self, position: int) -> int:
        return 1 + count_newlines(self.head[: self._in_head(position)])
