"""What an argument such as y or weights holds: the names of columns, or values of its own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from gramfit.errors import GramfitError
from gramfit.sources.arrays import is_pandas, is_record
from gramfit.sources.opening import open_source
from gramfit.sources.protocol import Source
from gramfit.support.spelling import unused_name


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
    """The name or names with which `given` is `data[names]`, in pandas or polars; else None."""
    kind = type(given).__name__
    if type(data).__name__ != "DataFrame" or kind not in ("Series", "DataFrame"):
        return None
    if not hasattr(given, "equals"):
        return None
    names = [given.name] if kind == "Series" else list(given.columns)
    if not all(isinstance(name, str | Integral) and name in data.columns for name in names):
        return None
    own = data[names[0] if kind == "Series" else names]
    if type(own) is not type(given) or not given.equals(own):
        return None
    return str(names[0]) if kind == "Series" else list(map(str, names))


def is_single(y: Any) -> bool:
    """Whether y, which gives one column, does so as a name or vector and not as a table."""
    if isinstance(y, list | tuple):
        return not y or not hasattr(y[0], "__len__")
    return len(getattr(y, "shape", ())) < 2


def as_keys(by: Any, data: Any) -> Any:
    """The argument `by`, with the forms that pandas' groupby takes turned into names or a table."""

    def is_column(item: Any) -> bool:
        is_long = isinstance(item, np.ndarray) and item.ndim == 1 and len(item) > len(by)
        return is_long or type(item).__name__ == "Series"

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
    if isinstance(data, Real):
        return np.array([data])
    if isinstance(data, tuple) and is_record(data):
        return [data]
    if isinstance(data, list | tuple) and len(data) == len(variables) > 1:
        return [data] if isinstance(data[0], Real | None) else data
    if is_pandas(data) and data.ndim == 1 and variables and hasattr(data, "index"):
        return data.to_dict() if all(name in data.index for name in variables) else data
    return data
