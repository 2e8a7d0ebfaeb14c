"""All that is worked out once from a file's head: dialect, header, columns and decimal mark."""

import codecs
import re
from itertools import islice

import numpy as np

from gramfit._core.csv_split import MARGIN
from gramfit.errors import GramfitError
from gramfit.sources.csv.columns import UNDECIDED, CsvColumn, judge_columns, proven_decimal
from gramfit.sources.csv.formats import refuse_other_formats
from gramfit.sources.csv.header import Header, NoRows
from gramfit.sources.csv.inputs import Input
from gramfit.sources.csv.lines import FirstLines, marking
from gramfit.sources.csv.options import CsvOptions, is_separator
from gramfit.sources.csv.records import MAX_RECORD_BYTES, NO_SEPARATOR, Records, count_newlines
from gramfit.support.spelling import fold

HEAD_BYTES = 1 << 16
WIDE_HEAD_BYTES = 1 << 18  # the head grows to this in search of enough lines
ENOUGH_LINES = 64
MAX_COLUMNS = 100_000
SEPARATORS = b",\t;| "  # in order of preference

_IS_MARK = marking("#/%")  # of a comment
_NEWLINE = re.compile(rb"\r\n?|\n")
_SEP_LINE = re.compile(rb'"?sep=(.)"?[,;\t]*(\r\n?|\n)', re.IGNORECASE)


class FileLayout:
    def __init__(self, name: str, head: bytes, is_whole: bool, options: CsvOptions) -> None:
        self.name, self.options = name, options
        self.is_whole = is_whole  # whether the head was all of the file
        offset, sep = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8), options.sep
        declared = _SEP_LINE.match(head, offset)
        if declared and is_separator(declared[1].decode("latin-1")):
            sep, offset = sep or declared[1].decode(), declared.end()
        if options.skip:
            breaks = list(islice(_NEWLINE.finditer(head), options.skip))
            offset = breaks[-1].end() if len(breaks) == options.skip else len(head)
        self.newline = newline[0] if (newline := _NEWLINE.search(head, offset)) else b"\n"
        table = self._table(head[offset:], sep, count_newlines(head[:offset]))
        self.header = Header(table, options, is_whole)
        if (width := len(self.header.names)) > MAX_COLUMNS:
            raise GramfitError(f"{name} has {width:,} columns, past the limit of {MAX_COLUMNS:,}")
        records, start = table.records, self.header.start
        self.preamble = head[: offset + start - MARGIN - 1]  # all the text before the first row
        n_rows = int(np.count_nonzero(np.diff(records.breaks) >= table.width))
        self.row_bytes = (records.stop - start) // max(n_rows, 1) + 1  # a row's usual length
        self.dialect = records.dialect._replace(widths=self.header.widths)
        self.columns, decimal = self._judge_columns(table, self.header.names)
        self.decimal = ord(options.decimal) if options.decimal else decimal

    def _table(self, text: bytes, sep: str | None, line: int) -> FirstLines:
        """The first lines under the separator that explains them best."""
        tables: list[FirstLines] = []
        for mark in sep.encode() if sep else [*(s for s in SEPARATORS if s in text), NO_SEPARATOR]:
            if mark in (ord(" "), NO_SEPARATOR) and any(table.merit[1] for table in tables):
                break  # neither can win now
            records = Records(self.name, line)
            records.load(b"\n" + text + b"\n" * self.is_whole, self.options.dialect(mark))
            tables.append(FirstLines(records, self.options.rows))
        return max(tables, key=lambda table: table.merit)

    def _judge_columns(self, table: FirstLines, names: list[str]) -> tuple[list[CsvColumn], int]:
        records, (least, _, most), mark = table.records, self.dialect.widths, self.dialect.comment
        breaks = records.breaks[records.breaks <= table.end].astype(np.intp)
        breaks = breaks[records.ends[breaks] + 1 >= self.header.start]
        most += self.dialect.sep == ord(" ")  # spaces at the end of a line add a field
        widths = breaks[1:] - breaks[:-1]
        rows = breaks[:-1][(widths >= least) & (widths <= most)]
        if self.dialect.skips_comments:
            rows = rows[[not records.written(row).lstrip().startswith(mark) for row in rows]]
        elif _IS_MARK[records.buffer[records.ends[rows] + 1]].sum() > 0.75 * len(rows):
            self.dialect = self.dialect._replace(comment=b"")  # the rows have labels such as #1
        if not len(rows):  # the scan will refuse the first row
            return [CsvColumn(name, "number") for name in names], UNDECIDED
        cells = np.add.outer(np.arange(len(names)), rows[: self.options.rows])
        columns, kinds = judge_columns(names, records, cells, self.options.date_format)
        for c in self._named("numeric", names):
            unit = int(records.classify(cells[c])[1].max()) if columns[c].kind == "text" else 0
            columns[c] = CsvColumn(names[c], "number", max(columns[c].form, unit), is_declared=True)
        for c in self._named("text", names):
            columns[c] = CsvColumn(names[c], "text")
        numeric = [column.kind == "number" for column in columns]
        return columns, proven_decimal(kinds[numeric], self.dialect.sep)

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


def read_layout(source: Input, options: CsvOptions) -> FileLayout:
    size, n_examined = HEAD_BYTES, 0
    while True:
        head = source.head(size)
        refuse_other_formats(source.name, head)
        is_whole, size = len(head) < size, min(4 * size, size + MAX_RECORD_BYTES // 4)
        last_line = max(head.rfind(b"\n"), head.rfind(b"\r")) + 1
        n_breaks = max(head.count(b"\n"), head.count(b"\r"))
        source.check_length(len(head) - last_line, 1 + n_breaks)
        if last_line <= n_examined and not is_whole:
            continue  # no more lines have ended, and indexing a long one takes much memory
        n_lines = n_breaks - head.count(b"\n#")
        if is_whole or n_lines >= ENOUGH_LINES or len(head) >= WIDE_HEAD_BYTES:
            try:
                return FileLayout(source.name, head, is_whole, options)
            except NoRows as error:
                if is_whole or len(head) > 2 * MAX_RECORD_BYTES:
                    raise GramfitError(str(error)) from None
                n_examined = last_line
