"""pandas frames and series, read through the arrays that hold their columns."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gramfit.sources.arrow import arrow_table
from gramfit.sources.columns import (
    ArrayColumn,
    CodedColumn,
    Column,
    ConvertedColumn,
    UnreadableColumn,
    array_column,
    in_zone,
)
from gramfit.sources.table import Table, check_shape


def is_pandas(data: Any) -> bool:
    pd = sys.modules.get("pandas")
    return pd is not None and isinstance(
        data, (pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)
    )


def pandas_table(data: Any, role: str | None) -> Table:
    pd = sys.modules["pandas"]
    if isinstance(data, pd.DataFrame):
        check_shape(data.shape, role)
        columns = [_column(str(name), array) for name, array in named_arrays(data)]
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


def named_arrays(frame: Any) -> Iterator[tuple[Any, Any]]:
    """`items` is the public way, but making a Series of each column costs more than a small fit."""
    labels = frame.columns
    if getattr(labels.dtype, "storage", None) == "pyarrow" and labels.dtype.kind == "O":
        names = labels.array.__arrow_array__().to_pylist()  # a fifth of the time of `tolist`
    else:
        names = labels.tolist()
    manager = frame._mgr  # a block is one column, or several as the rows of a 2-D array
    blocks = [block.values for block in manager.blocks]
    places = zip(
        map(blocks.__getitem__, manager.blknos.tolist()), manager.blklocs.tolist(), strict=True
    )
    return zip(
        names, [block[at] if block.ndim == 2 else block for block, at in places], strict=True
    )


def _column(name: str, values: Any) -> Column:
    """The column for a Series, an Index, or the array that holds one."""
    if isinstance(values.dtype, np.dtype):
        return array_column(
            name, np.asarray(values.values if hasattr(values, "values") else values)
        )
    pd, array = sys.modules["pandas"], getattr(values, "array", values)
    if isinstance(array, pd.Categorical):
        return CodedColumn(name, array.codes, _categories(name, array.categories))
    if isinstance(array, (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)):
        return ArrayColumn(name, array._data, array._mask)  # every public way to these copies
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return arrow_table(array.__arrow_array__(), name, one_column=True).column(0)
    if isinstance(array, pd.arrays.DatetimeArray):
        return in_zone(ArrayColumn(name, np.asarray(array.tz_convert(None))), str(array.tz))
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
    pd = sys.modules["pandas"]
    if isinstance(categories, pd.IntervalIndex | pd.PeriodIndex):  # as from pandas.cut
        return ArrayColumn(name, np.array([str(category) for category in categories], object))
    return _column(name, categories)
