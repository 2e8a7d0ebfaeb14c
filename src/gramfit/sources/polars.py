"""polars frames, exported a column at a time wherever exporting the whole frame would copy it."""

import sys
from typing import Any

from gramfit.sources.arrow import arrow_table
from gramfit.sources.columns import Column, ConvertedColumn
from gramfit.sources.protocol import Field
from gramfit.sources.table import Table


def is_polars_frame(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("polars"), "DataFrame", ()))


def polars_table(frame: Any) -> Table:
    polars = sys.modules["polars"]
    if polars.Categorical not in map(type, frame.dtypes) and set(frame.n_chunks("all")) == {1}:
        return arrow_table(frame, None)
    columns: list[Column] = []
    batch_ends: set[int] = set()
    for series in frame.get_columns():
        if series.dtype == polars.Categorical:
            columns.append(_categorical(series))
        else:
            exported = arrow_table(series, series.name, one_column=True)
            columns.append(exported.column(0))
            batch_ends.update(exported.batch_ends)
    table = Table.of_columns(columns, len(frame))
    table.batch_ends = sorted(batch_ends)
    return table


def _categorical(series: Any) -> Column:
    """Exporting one renumbers every row."""
    field = Field(series.name, "text" if series.null_count() < max(len(series), 1) else "empty")
    return ConvertedColumn(
        field, len(series), lambda rows: arrow_table(series[rows], None).column(0)
    )
