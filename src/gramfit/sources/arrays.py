"""Arrays, nested lists and dicts of columns as tables, and tables joined side by side."""

from __future__ import annotations

from collections.abc import Iterator, KeysView, Mapping, Sequence, ValuesView
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.errors import GramfitError
from gramfit.sources.arrow import arrow_table
from gramfit.sources.columns import UnreadableColumn, array_column, mask_of
from gramfit.sources.frames import is_pandas, pandas_table
from gramfit.sources.protocol import Field
from gramfit.sources.sparse import SparseColumns
from gramfit.sources.table import Table, check_shape, numbered_fields
from gramfit.support.dtypes import REAL_KINDS
from gramfit.support.sparse import is_sparse, row_reader

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.sources.table import Part


def open_table(data: Any, role: str | None = None) -> Table:
    """Data in memory as a table. `role` names an argument given beside the data, such as "y"."""
    if type(data) is np.ndarray:
        return _array_table(data, role)
    if is_sparse(data):  # before mappings, since the DOK format is one
        return _sparse_table(data, role)
    if isinstance(data, Mapping):
        return _dict_table(data)
    if is_pandas(data):
        return pandas_table(data, role)
    if is_dask(data):
        raise GramfitError(
            f"{role or 'a table'} is Dask data, which must be passed as the data or beside other "
            "Dask data; otherwise call .compute() on it"
        )
    if is_arrow(data):
        return arrow_table(data, role)
    return _array_table(_as_array(data, role or "the data"), role)


def is_dask(data: Any) -> bool:
    return type(data).__module__.startswith("dask.") and hasattr(type(data), "ndim")


def is_arrow(data: Any) -> bool:
    # Asked of the type, because some frames answer any attribute by running a query.
    return hasattr(type(data), "__arrow_c_stream__") or hasattr(type(data), "__arrow_c_array__")


def with_extras(table: Table, extras: Mapping[str, Any]) -> Table:
    """The table, followed by the columns of the arrays that were passed beside it."""
    joined = Table([*table.parts], table.fields, table.n_rows)
    joined.named, joined.index, joined.batch_ends = table.named, table.index, table.batch_ends
    joined.entries_per_row = table.entries_per_row
    joined.extra_fields = positions = dict(table.extra_fields)
    for role, values in extras.items():
        extra = open_table(values, role)
        _append(joined, extra, role, "the data")
        positions[role] = range(len(joined.fields), len(joined.fields) + len(extra.fields))
        joined.fields = (*joined.fields, *extra.fields)
    return joined


def _append(table: Table, other: Table, name: str, table_name: str) -> None:
    """Add the parts of `other`, provided that its rows are the table's rows."""
    if other.n_rows != table.n_rows:
        raise unequal_rows(name, other.n_rows, table_name, table.n_rows)
    if table.index is None:
        table.index = other.index
    elif other.index is not None and not other.index.equals(table.index):
        raise GramfitError(
            f"the pandas index of {name} differs from that of {table_name}, so their rows may not "
            "match; align them with .loc or .reindex, or use .to_numpy() to match by position"
        )
    table.parts += other.parts


def unequal_rows(name: str, n_rows: int, other_name: str, other_rows: int) -> GramfitError:
    return GramfitError(
        f"the number of rows is {n_rows:,} in {name} but {other_rows:,} in {other_name}; "
        "they must be the same"
    )


def _as_array(data: Any, name: str) -> NDArray[Any]:
    if hasattr(data, "toarray"):
        raise GramfitError(f"{name} must be dense, or one of SciPy's sparse matrices or arrays")
    if hasattr(type(data), "collect"):
        raise GramfitError(f"{name} must hold rows, not a lazy query; run it with .collect()")
    if isinstance(data, np.ndarray):
        return data
    if isinstance(data, Iterator | KeysView | ValuesView):
        data = list(data)
    try:
        array = np.asarray(data)
    except ValueError:
        raise GramfitError(f"the rows of {name} differ in length{_first_ragged(data)}") from None
    if array.dtype.kind in "US" and isinstance(data, list | tuple):
        return np.array(data, object)  # NumPy would turn the numbers among them to text as well
    if array.ndim == 2 and isinstance(data, list | tuple) and hasattr(data[0], "mask"):
        return np.ma.array(data)
    if array.dtype == float and isinstance(data, list | tuple) and (abs(array) >= 2**53).any():
        return np.array(data, object)  # long integers among them keep their digits
    return array


def _first_ragged(rows: Any) -> str:
    lengths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
    for row, length in enumerate(lengths):
        if length != lengths[0]:
            return f": row {row} has {length} values, but row 0 has {lengths[0]}"
    return ": some cells hold sequences"


def _array_table(array: NDArray[Any], role: str | None) -> Table:
    if not 1 <= array.ndim <= 2:
        found = f"shape {array.shape}" if array.ndim else f"the single value {array.item()!r:.60}"
        raise GramfitError(
            f"{role or 'the data'} must be a column or a table of rows by columns, not {found}"
        )
    check_shape(array.shape, role)
    if array.dtype.names:
        return _dict_table({name: array[name] for name in array.dtype.names})
    count = array.shape[1] if array.ndim == 2 else None if role else 1
    fields = numbered_fields(role or "x", count, array.dtype)
    if array.dtype.kind in REAL_KINDS and (type(array) is np.ndarray or mask_of(array) is None):
        table = Table([np.asarray(array)] if fields else [], fields, len(array))
    else:
        vectors = array.T if array.ndim == 2 else [array]
        columns = [array_column(f.name, v) for f, v in zip(fields, vectors, strict=True)]
        table = Table.of_columns(columns, len(array))
        if role is None:  # all of a bare array is meant to be used, so odd cells must be errors
            table.fields = [Field(f.name, "number", f.dtype) for f in table.fields]
    table.named = False
    return table


def _sparse_table(matrix: Any, role: str | None) -> Table:
    if matrix.ndim > 2 or matrix.dtype.kind not in REAL_KINDS:
        raise GramfitError(
            f"{role or 'the data'} must be a table of real numbers, not a sparse array of "
            f"{matrix.dtype} with shape {matrix.shape}"
        )
    if matrix.ndim == 1:
        return _array_table(matrix.toarray(), role)
    check_shape(matrix.shape, role)
    n_rows, n_columns = matrix.shape
    fields = numbered_fields(role or "x", n_columns, matrix.dtype)
    table = Table(
        [SparseColumns(row_reader(matrix), matrix.shape)] if fields else [], fields, n_rows
    )
    table.named, table.entries_per_row = False, matrix.nnz / max(n_rows, 1)
    return table


def _dict_table(data: Mapping[Any, Any]) -> Table:
    """Columns by name. A single value stands for a column that repeats it."""
    lengths = {len(v) if type(v) is np.ndarray and v.ndim == 1 else 0 for v in data.values()}
    if len(lengths) == 1 and (n_rows := lengths.pop()):  # nothing to convert or to align
        return Table.of_columns([array_column(str(key), v) for key, v in data.items()], n_rows)
    columns = {key: _named_column(str(key), v) for key, v in data.items() if not _is_scalar(v)}
    first = next(iter(columns), None)
    n_rows = columns[first].n_rows if columns else min(len(data), 1)
    table = Table([], [], n_rows)
    for key, values in data.items():
        if key not in columns:
            columns[key] = _named_column(str(key), np.broadcast_to(values, n_rows))
        _append(table, columns[key], f"column {key!r}", f"column {first!r}")
    table.fields = [columns[key].fields[0] for key in data]
    return table


def is_record(item: Any) -> bool:
    """Whether this is one row that names its values: a named tuple, a Series, or a dict of them."""
    if isinstance(item, Mapping):
        return not is_sparse(item) and all(map(_is_scalar, item.values()))
    if isinstance(item, tuple):
        return hasattr(item, "_asdict") and all(map(_is_scalar, item))
    return is_pandas(item) and item.ndim == 1 and hasattr(item, "index")


def records_table(records: Sequence[Any]) -> Table:
    """A value that a row lacks is missing."""
    rows = [row._asdict() if hasattr(type(row), "_asdict") else row for row in records]
    names = dict.fromkeys(name for row in rows for name in row.keys())  # noqa: SIM118, for Series
    return _dict_table({name: [row.get(name) for row in rows] for name in names})


def _is_scalar(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 0
    if isinstance(value, str | bytes):
        return True
    return not (hasattr(type(value), "__len__") or isinstance(value, Iterator))


def _named_column(name: str, values: Any) -> Table:
    part: Part
    if isinstance(values, np.ndarray) and values.ndim == 1:
        part = array_column(name, values)
        return Table.of_columns([part], part.n_rows)
    table = open_table(values, name)
    if len(table.fields) == 1:
        part = table.column(0)
        part.field = part.field._replace(name=name)
    else:
        part = UnreadableColumn(name, table.n_rows, f"array of {len(table.fields)} columns")
    table.parts, table.fields = [part], [part.field]
    return table
