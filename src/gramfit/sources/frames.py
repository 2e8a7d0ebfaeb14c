"""pandas frames and series, read through the arrays that hold their columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gramfit.sources.columns import (
    ArrayColumn,
    CodedColumn,
    Column,
    ConvertedColumn,
    UnreadableColumn,
    array_column,
)
from gramfit.sources.table import Table, check_shape

MASKED_ARRAYS = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)


def pandas_table(data: Any, role: str | None) -> Table:
    if isinstance(data, pd.DataFrame):
        check_shape(data.shape, role)
        # `items` is the public way, but making a Series of each column costs more than a small fit.
        arrays = zip(data.columns.tolist(), data._iter_column_arrays(), strict=True)
        columns = [_column(str(name), array) for name, array in arrays]
        table = Table.of_columns(columns, len(data))
        # A frame made from a bare array has only positions for names.
        table.named = role is None or not isinstance(data.columns, pd.RangeIndex)
    else:
        name = getattr(data, "name", None)
        table = Table.of_columns(
            [_column(role or "x0" if name is None else str(name), data)], len(data)
        )
        table.named = name is not None
    table.index = getattr(data, "index", None)
    return table


def _column(name: str, values: Any) -> Column:
    """The column for a Series, an Index, or the array that holds one."""
    if isinstance(values.dtype, np.dtype):
        return array_column(
            name, np.asarray(values.values if hasattr(values, "values") else values)
        )
    array = getattr(values, "array", values)
    if isinstance(array, pd.Categorical):
        return CodedColumn(name, array.codes, _categories(name, array.categories))
    if isinstance(array, MASKED_ARRAYS):
        return ArrayColumn(name, array._data, array._mask)  # every public way to these copies
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        from gramfit.sources.arrow import arrow_table

        return arrow_table(array.__arrow_array__(), name, one_column=True).column(0)
    if isinstance(array, pd.arrays.DatetimeArray):
        return ArrayColumn(name, np.asarray(array.tz_convert(None)))
    if isinstance(array, pd.arrays.NumpyExtensionArray):  # strings held as objects, for one
        return array_column(name, np.asarray(array))
    if isinstance(array, pd.arrays.PeriodArray):
        return _converted(name, array, lambda periods: periods.to_timestamp())
    if isinstance(array, pd.arrays.SparseArray):
        return _converted(name, array, lambda sparse: sparse.to_dense())
    return UnreadableColumn(name, len(array), array.dtype)


def _converted(name: str, array: Any, convert: Callable[[Any], Any]) -> Column:
    def block(rows: slice) -> Column:
        return array_column(name, np.asarray(convert(array[rows])))

    return ConvertedColumn(block(slice(0, 0)).field, len(array), block)


def _categories(name: str, categories: Any) -> Column:
    if isinstance(categories, pd.IntervalIndex | pd.PeriodIndex):  # as from pandas.cut
        return ArrayColumn(name, np.array([str(category) for category in categories], object))
    return _column(name, categories)
