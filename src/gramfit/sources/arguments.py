"""What an argument such as y or weights holds: the names of columns, or values of its own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import takewhile
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gramfit.errors import GramfitError
from gramfit.sources.arrays import is_dask, is_record
from gramfit.sources.columns import ArrayColumn
from gramfit.sources.frames import is_pandas, named_arrays
from gramfit.sources.opening import open_source
from gramfit.sources.polars import is_polars_frame
from gramfit.sources.protocol import Source
from gramfit.sources.table import Table
from gramfit.support.sparse import is_sparse
from gramfit.support.spelling import unused_name

if TYPE_CHECKING:
    from numpy.typing import NDArray

PYARROW_TABLES, PYARROW_COLUMNS = ("Table", "RecordBatch"), ("Array", "ChunkedArray")


def open_with(data: Any, arguments: Mapping[str, Any]) -> Source:
    """Open the data, joined by those arguments that hold values and not names of columns."""
    extras = {
        role: given
        for role, given in arguments.items()
        if given is not None and not holds_names(given, data)
    }
    return open_source(data, extras)


def as_names(given: Any, argument: str) -> list[Any]:
    """One name or several, as a list. A whole number is a name too, as in a pandas frame."""
    if isinstance(given, str | Integral):
        return [given]
    if isinstance(given, Iterable) and not isinstance(given, set) and not hasattr(given, "columns"):
        names = list(given)
        if all(isinstance(name, str | Integral) for name in names):
            return names
    raise GramfitError(
        f"{argument} must be a column's name or a list of names, not this {type(given).__name__}; "
        "to pass values, call fit(X, y)"
    )


def holds_names(given: Any, data: Any) -> bool:
    """Text in a list names columns, unless an item repeats: then it can only be the values."""
    if isinstance(given, str | Integral):
        return True
    if type(given).__name__ == "Index":  # a slice of a pandas frame's columns, or its row index
        is_text = given is not getattr(data, "index", None) and given.inferred_type == "string"
    else:
        is_text = isinstance(given, list | tuple) and all(type(item) is str for item in given)
    return is_text and 0 < len(set(given)) == len(given)


def own_columns(data: Any, given: Any) -> Any:
    """The name or names with which `given` is `data[names]`, or a view of that; else None."""
    if given is None or isinstance(given, str | int):
        return None
    if isinstance(data, Mapping):
        return next((str(name) for name, column in data.items() if column is given), None)
    if type(given) is np.ndarray:
        return None if given.base is None else _names_of_view(data, given)
    if is_pandas(given) and not hasattr(given, "name") and given.ndim == 1:  # an extension array
        arrays = named_arrays(data) if is_pandas(data) and data.ndim == 2 else ()
        return next((str(name) for name, own in arrays if given.equals(own)), None)
    if _is_pyarrow(data, *PYARROW_TABLES):
        return _names_in_pyarrow(data, given)
    if not _is_a(data, "DataFrame") or not _is_a(given, "Series", "DataFrame"):
        return None
    is_series = _is_a(given, "Series")
    names = [given.name] if is_series else list(given.columns)
    if is_pandas(data) and is_pandas(given) and data.columns.nlevels > 1:
        if not set(names) <= set(data.columns):  # selecting them took a level off their names
            return _names_of_view(data, np.asarray(given))
    elif not all(name in data.columns for name in names):
        return None
    own = data[names[0] if is_series else names]
    if type(own) is not type(given) or not _is_same(own, given):
        return None
    for at, name in enumerate(names):
        if type(name) is not str:  # as the frame spells it: 2 and 2.0 find the same column
            names[at] = str(data.columns.tolist()[data.columns.get_loc(name)])
    return names[0] if is_series else names


def _is_same(own: Any, given: Any) -> bool:
    if is_dask(own):  # comparing the values would compute them
        return own.simplify().__dask_tokenize__() == given.simplify().__dask_tokenize__()
    return hasattr(given, "equals") and given.equals(own)


def _names_in_pyarrow(table: Any, given: Any) -> Any:
    """Its columns do not know their names, so their memory must tell."""
    is_table = _is_pyarrow(given, *PYARROW_TABLES)
    if not is_table and not _is_pyarrow(given, *PYARROW_COLUMNS):
        return None
    known = dict(zip(map(_buffers, table.columns), table.column_names, strict=True))
    if not is_table:
        return known.get(_buffers(given))
    names = [known.get(_buffers(column)) for column in given.columns]
    return None if None in names else names


def _names_of_view(data: Any, view: NDArray[Any]) -> Any:
    if view.ndim == 2:
        names = list(takewhile(bool, (_names_of_view(data, column) for column in view.T)))
        return names if len(names) == view.shape[1] else None
    arrays: Iterable[tuple[Any, Any]] = ()
    if isinstance(data, np.ndarray):
        arrays = [(name, data[name]) for name in data.dtype.names or ()]
    elif is_pandas(data):
        arrays = named_arrays(data) if data.ndim == 2 else ()
    elif _is_lent(view) and (is_polars_frame(data) or _is_pyarrow(data, *PYARROW_TABLES)):
        parts = cast(Table, open_source(data)).parts
        arrays = [(part.field.name, part.values) for part in parts if isinstance(part, ArrayColumn)]
    for name, own in arrays:
        is_near = type(own) is np.ndarray and np.may_share_memory(own, view)
        if is_near and _place(own) == _place(view):
            return str(name)
    return None


def _is_lent(array: Any) -> bool:
    """Whether a library other than NumPy owns its memory."""
    return _is_lent(array.base) if isinstance(array, np.ndarray) else array is not None


def _place(array: NDArray[Any]) -> tuple[Any, ...]:
    return array.ctypes.data, array.shape, array.strides, array.dtype


def _buffers(column: Any) -> tuple[Any, ...]:
    return column.type, *(
        (chunk.offset, len(chunk), *(getattr(buffer, "address", 0) for buffer in chunk.buffers()))
        for chunk in getattr(column, "chunks", [column])
    )


def _is_a(data: Any, *types: str) -> bool:
    """By the type's name, which pandas, polars and Dask share."""
    return not _type_names(data.__class__).isdisjoint(types)


@lru_cache(maxsize=32)
def _type_names(kind: type) -> frozenset[str]:
    return frozenset(base.__name__ for base in kind.__mro__)


def _is_pyarrow(data: Any, *types: str) -> bool:
    return type(data).__module__.startswith("pyarrow.") and _is_a(data, *types)


def is_single(y: Any) -> bool:
    """Whether y, which gives one column, does so as a name or vector and not as a table."""
    if isinstance(y, list | tuple):
        return not y or not hasattr(y[0], "__len__")
    return len(getattr(y, "shape", ())) < 2


def as_keys(by: Any, data: Any) -> Any:
    """The argument `by`, with the forms that pandas' groupby takes turned into names or a table."""

    def is_column(item: Any) -> bool:
        is_long = isinstance(item, np.ndarray) and item.ndim == 1 and len(item) > len(by)
        return is_long or _is_a(item, "Series") or _is_pyarrow(item, *PYARROW_COLUMNS)

    if not isinstance(by, list | tuple) or not any(map(is_column, [*by[:1], *by[-1:]])):
        return own_columns(data, by) or by
    names = [item if isinstance(item, str) else own_columns(data, item) for item in by]
    if all(names):
        return names
    if not all(map(is_column, by)):
        raise GramfitError("by must be all names of columns or all columns of keys, not a mixture")
    columns: dict[str, Any] = {}
    for at, item in enumerate(by):
        columns[unused_name(str(getattr(item, "name", None) or f"by{at}"), columns)] = item
    return columns


def as_rows(data: Any, variables: list[str]) -> Any:
    """One row may come as a number, as a vector with a value for each variable, or as a record."""
    if isinstance(data, np.ndarray):
        is_vector = data.ndim == 1 and not data.dtype.names
        return data[None] if is_vector and len(data) == len(variables) > 1 else data
    if is_sparse(data) and data.ndim == 1:
        return as_rows(data.toarray(), variables)
    if isinstance(data, Real):
        return np.array([data])
    if isinstance(data, tuple) and is_record(data):
        return [data]
    if isinstance(data, list | tuple) and len(data) == len(variables) > 1:
        return [data] if isinstance(data[0], Real | None) else data
    if is_pandas(data) and data.ndim == 1 and variables and hasattr(data, "index"):
        return data.to_dict() if all(name in data.index for name in variables) else data
    return data
