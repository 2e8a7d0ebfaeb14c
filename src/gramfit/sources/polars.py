"""polars frames, exported a column at a time, because exporting a whole frame can copy it."""

from typing import Any

from gramfit.sources.arrow import arrow_table
from gramfit.sources.columns import Column, ConvertedColumn
from gramfit.sources.protocol import Field
from gramfit.sources.table import Table


def polars_table(frame: Any) -> Table:
    columns: list[Column] = []
    batch_ends: set[int] = set()
    for series in frame.get_columns():
        if type(series.dtype).__name__ == "Categorical":
            columns.append(_categorical(series))
        else:
            exported = arrow_table(series, None, one_column=True)
            columns.append(exported.column(0))
            columns[-1].field = columns[-1].field._replace(name=series.name)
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
