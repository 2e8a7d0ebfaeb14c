"""Delimited text, read in parallel and in constant memory.

`inputs` gives a file's text, `layout` judges its head, `scan` reads it, and `source` joins files.
"""

from gramfit.sources.csv.source import CsvSource, csv

__all__ = ["CsvSource", "csv"]
