"""Picks the source for whatever was passed as data."""

import os
from collections.abc import Iterable, Iterator, KeysView, Mapping, Sequence, ValuesView
from typing import Any

import numpy as np

from gramfit.errors import GramfitError
from gramfit.sources.arrays import (
    is_arrow,
    is_dask,
    is_record,
    open_table,
    records_table,
    with_extras,
)
from gramfit.sources.arrow import open_arrow
from gramfit.sources.csv.source import csv
from gramfit.sources.dask import DaskSource
from gramfit.sources.frames import is_pandas
from gramfit.sources.parquet import ParquetSource
from gramfit.sources.polars import is_polars_frame, polars_table
from gramfit.sources.protocol import Source
from gramfit.sources.streams import TableStream
from gramfit.sources.table import Table
from gramfit.support.sparse import is_sparse

PARQUET_START = b"PAR1\x15"  # the magic, and the byte that opens the first header


def open_source(data: Any, extras: Mapping[str, Any] | None = None) -> Source:
    """The source for anything that gramfit accepts as data.

    `extras` are arrays that were passed beside the data, by the name of their argument. Their
    columns become the last fields, at the positions given in the source's `extra_fields`.
    """
    if is_dask(data):
        return DaskSource(data, extras or {})
    source = open_table(data) if type(data) is np.ndarray else _open(data)
    if not extras:
        return source
    if not isinstance(source, Table):
        raise GramfitError(
            f"{next(iter(extras))} must name a column, because the data are a file or a stream; "
            "values can be passed separately only beside data in memory"
        )
    return with_extras(source, extras)


def _open(data: Any) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, Mapping) or is_pandas(data):
        return open_table(data)
    if is_polars_frame(data):
        return polars_table(data)
    if is_arrow(data):
        return open_arrow(data)
    if isinstance(data, KeysView | ValuesView):
        data = list(data)
    is_list = isinstance(data, list | tuple)
    first = data[0] if is_list and data else data
    if is_list and is_record(first) and all(map(is_record, data)):
        return records_table(data)
    if _is_file(first):
        return ParquetSource(list(data) if is_list else [data]) if _is_parquet(first) else csv(data)
    if _is_table(first) if is_list else _is_stream(data):
        return TableStream(data, _open)
    return open_table(data)


def _is_file(item: Any) -> bool:
    if isinstance(item, Iterator):  # pandas' readers of chunks have a `read` too
        return hasattr(item, "read") and hasattr(item, "closed")
    return isinstance(item, str | os.PathLike) or hasattr(item, "read")


def _is_table(item: Any) -> bool:
    """Whether an item of a list is a table, and not a row."""
    if isinstance(item, np.ndarray):
        return item.ndim == 2 or item.dtype.names is not None
    if is_sparse(item):
        return True
    return isinstance(item, Mapping | Source) or any(
        hasattr(type(item), name) for name in ("columns", "schema")
    )


def _is_stream(data: Any) -> bool:
    return isinstance(data, Iterable) and not (isinstance(data, Sequence) or hasattr(data, "shape"))


def _is_parquet(file: Any) -> bool:
    """Looks only where looking takes nothing from the next reader, so never into a pipe."""
    try:
        if not isinstance(file, str | os.PathLike):
            if not file.seekable():
                return False
            position, start = file.tell(), file.read(len(PARQUET_START))
            file.seek(position)
            return isinstance(start, bytes) and start == PARQUET_START
        path = os.path.expanduser(file)
        if not os.path.isfile(path):
            return path.endswith(".parquet")
        with open(path, "rb") as opened:
            return _is_parquet(opened)
    except (OSError, ValueError, AttributeError):
        return False  # the CSV reader meets the same fault, and reports it
