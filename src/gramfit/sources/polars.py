"""polars frames, exported a column at a time, because exporting a whole frame can copy it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gramfit.sources.arrow import arrow_table
from gramfit.sources.columns import Column
from gramfit.sources.protocol import Field
from gramfit.sources.table import Table

if TYPE_CHECKING:
    from gramfit.sources.columns import Reader
    from gramfit.sources.levels import Levels


def polars_table(frame: Any) -> Table:
    columns: list[Column] = []
    batch_ends: set[int] = set()
    for series in frame.get_columns():
        if type(series.dtype).__name__ == "Categorical":
            columns.append(_Categorical(series))
        else:
            exported = arrow_table(series, None, one_column=True)
            columns.append(exported.column(0))
            columns[-1].field = columns[-1].field._replace(name=series.name)
            batch_ends.update(exported.batch_ends)
    table = Table.of_columns(columns, len(frame))
    table.batch_ends = sorted(batch_ends)
    return table


class _Categorical(Column):
    """Exporting one renumbers every row, so it is done only if used, and a block at a time."""

    def __init__(self, series: Any) -> None:
        self.series, self.field, self.n_rows = series, Field(series.name, "text"), len(series)

    def numbers(self) -> Reader:
        return self._reader(lambda column: column.numbers())

    def labels(self, levels: Levels) -> Reader:
        return self._reader(lambda column: column.labels(levels))

    def _reader(self, reader_of: Callable[[Column], Reader]) -> Reader:
        def read(rows: slice) -> Any:
            column = arrow_table(self.series[rows], None).column(0)
            return reader_of(column)(slice(0, column.n_rows))

        return read
