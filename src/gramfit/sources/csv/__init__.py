"""Delimited text, read in parallel and in constant memory.

inputs    a file, pipe or archive as chunks of UTF-8
records   one chunk's fields and rows, found by the core
lines     which of the first lines are titles, header and data, and the separator
columns   what each column holds, and the decimal mark
layout    all that is worked out once from a file's head
values    cells to numbers and levels, or to an error that says why not
footer    notes below the table
totals    a first or last row of totals
scan      one pass over one file
source    the Source over several files, and `csv` itself
writing   rows written out again with columns added
"""

from gramfit.sources.csv.source import CsvSource, csv

__all__ = ["CsvSource", "csv"]
