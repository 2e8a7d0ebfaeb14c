"""Streams a source's rows out as CSV, with computed columns added."""

import codecs
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gramfit._core.csv_write import format_rows
from gramfit.errors import GramfitError
from gramfit.sources.csv.columns import COMMA, POINT
from gramfit.sources.csv.records import NO_SEPARATOR, Records
from gramfit.sources.csv.scan import Work
from gramfit.sources.csv.source import CsvSource
from gramfit.sources.csv.values import Values
from gramfit.sources.protocol import Block, Request, Source

Compute = Callable[[Block], NDArray[np.float64]]


def write_with(
    source: Source,
    request: Request,
    work: Compute,
    new_names: Sequence[str],
    out: BinaryIO,
    threads: int,
    decimal: str | None = None,
) -> None:
    """Write a line for each row, ending with the columns that `work` gives for its block.

    The rows of CSV files are copied in front, and the output has the first file's separator,
    decimal mark, line ending and encoding. Any other source gives the new columns alone.
    `decimal` is the mark to write where the file shows none and its separator allows it.
    Nothing is written unless the first block succeeds.
    """

    def columns(block: Block) -> NDArray[np.float64]:
        return work(block).reshape(block.n_rows, len(new_names))

    encoding = "utf-8"
    if isinstance(source, CsvSource):
        header, text_of = _with_rows(source, columns, new_names, decimal)
        # A row of totals spoils a fit, but not the other rows' predictions.
        texts: Any = source.scan_text(request, text_of, threads, source.options.totals or "keep")
        encoding = source.options.encoding
    else:
        header = b",".join(_quoted(name, COMMA) for name in new_names) + b"\n"
        texts = source.scan(
            request, lambda block: format_rows(columns(block), COMMA, POINT, b"NA", b"\n"), threads
        )
    write = _writer(out, encoding)
    with closing(texts):
        first = next(texts, b"")
        write(header)
        write(first)
        for text in texts:
            write(text)
    out.flush()


def _with_rows(
    source: CsvSource, columns: Compute, new_names: Sequence[str], decimal: str | None
) -> tuple[bytes, Work]:
    """The header, and what makes the text of a block."""
    first = source.layouts[0]
    sep = first.dialect.sep
    usual = POINT if sep == COMMA else ord(decimal or ("," if sep == ord(";") else "."))
    mark = first.decimal or usual
    if sep == NO_SEPARATOR:
        sep = ord(";") if mark == COMMA else COMMA
    missing = b"NA" if sep == ord(" ") else b""
    orders = [_order(source, file) for file in range(len(source.layouts))]
    # Blank columns at the end are kept where there is only one file's to match.
    n_fields = first.dialect.widths[1] if len(orders) == 1 else len(first.columns)

    def text_of(block: Block, records: Records, values: Values) -> NDArray[np.uint8]:
        order = orders[source.file_of[values.layout]]
        rows = records.buffer, records.ends, records.rows, n_fields, order
        # Only in a file of one block is a mark that the scan settles known before any row.
        shown = values.decimal if first.is_whole else 0
        return format_rows(columns(block), sep, shown or mark, missing, first.newline, *rows)

    header = codecs.BOM_UTF8 if first.preamble.startswith(codecs.BOM_UTF8) else b""
    if first.header.cells is not None:
        cells = first.header.cells[: n_fields - first.header.lacks_corner]
        header += bytes([sep]).join([*cells, *(_quoted(name, sep) for name in new_names)])
        header += first.newline
    return header, text_of


def _order(source: CsvSource, file: int) -> NDArray[np.int32] | None:
    """The fields of a file in the order of the first file's, or None if they are in it."""
    first, layout = source.layouts[0], source.layouts[file]
    order = [source.place(file, field) for field in range(len(source.fields))]
    same_marks = (first.dialect.sep, first.decimal) == (layout.dialect.sep, layout.decimal)
    if not same_marks or sorted(order) != list(range(len(layout.columns))):
        raise GramfitError(
            f"{source.inputs[file].name} differs from {source.inputs[0].name} in its columns, "
            "separator or decimal mark, so they cannot be written as one table; take each alone"
        )
    return None if order == sorted(order) else np.array(order, np.int32)


def _quoted(name: str, sep: int) -> bytes:
    if set(name) & {chr(sep), '"', "\r", "\n", "\t"}:
        name = '"' + name.replace('"', '""') + '"'
    return name.encode(errors="replace")


def _writer(out: BinaryIO, encoding: str) -> Callable[[Any], None]:
    encoder = codecs.getincrementalencoder(encoding)("surrogateescape")

    def write(text: Any) -> None:
        if encoding != "utf-8":
            try:
                text = encoder.encode(str(text, "utf-8", "surrogateescape"))
            except UnicodeEncodeError as error:
                unwritable = error.object[error.start : error.end]
                raise GramfitError(f"{unwritable!r} cannot be written in {encoding}") from None
        view = memoryview(text)
        while view:  # an unbuffered file may take only a part
            view = view[out.write(view) :]

    return write
