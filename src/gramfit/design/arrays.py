"""The design of the commonest call, `fit(X, y)` on plain arrays, made once for each shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import numpy as np

from gramfit.design.terms import (
    MAX_COLUMNS,
    MAX_PRODUCTS,
    MAX_WIDE_COLUMNS,
    Design,
    Factor,
    Term,
    coarsest,
)
from gramfit.support.dtypes import REAL_KINDS
from gramfit.support.sparse import is_sparse

# More responses or terms than this are not listed. With so many responses, the design is not kept.
MAX_LISTED = 1000
# Beside reading a longer list, the general way's own time is small.
MAX_LIST_ROWS = 1000


class Unlisted(Sequence[Any]):
    """Responses or terms, made as they are asked for: to list them would outlast the fit."""

    def __init__(
        self, make: Callable[..., Any], labels: Sequence[Any], dtype: np.dtype[Any]
    ) -> None:
        self._make, self._labels, self._dtype = make, labels, dtype

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return tuple([self._make(label, self._dtype) for label in self._labels[at]])
        return self._make(self._labels[at], self._dtype)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._listed)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._listed == tuple(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return Unlisted, (self._make, self._labels, self._dtype)

    @cached_property
    def _listed(self) -> Any:
        return self[:]


def numbered_response(number: int, dtype: np.dtype[Any]) -> Factor:
    return Factor(name := f"y{number}", name, dtype=dtype)


def numbered_term(number: int, dtype: np.dtype[Any]) -> Term:
    return named_term(f"x{number}", dtype)


def named_term(name: str, dtype: np.dtype[Any]) -> Term:
    return Term([Factor(name, name, dtype=dtype)])


def array_of_list(values: Any) -> Any:
    """A short list of numbers, or of lists of them, as an array; anything else as it is."""
    if type(values) is not list or len(values) > MAX_LIST_ROWS:
        return values
    rows = values if set(map(type, values)) == {list} else [values]
    is_table = len(set(map(len, rows))) == 1 and len(rows[0]) <= MAX_LIST_ROWS
    if is_table and set(map(type, chain(*rows))) <= {int, float}:
        return np.array(values)
    return values


def design_of_arrays(
    x: Any, y: Any, weights: Any, intercept: bool, rounded: bool = False, is_wide: bool = False
) -> Design | None:
    """What `choose` would work out. None for anything else, or anything that it would refuse.

    `rounded` takes each column to be no more precise than its type, as a pass might find.
    `is_wide` is for a fit that forms no products of columns, and so may have more of them.
    """
    if not (type(x) is np.ndarray or is_sparse(x)) or not (x_shape := x.shape):
        return None
    if weights is not None and not (
        type(weights) is np.ndarray
        and weights.shape == x_shape[:1]
        and weights.dtype.kind in REAL_KINDS
    ):
        return None
    if y is None:
        return _design(x_shape[1:], x.dtype, None, x.dtype, weights is not None, intercept, rounded)
    if type(y) is not np.ndarray or (y_shape := y.shape)[:1] != x_shape[:1]:
        return None
    make = _design if y_shape[1:] <= (MAX_LISTED,) else _design.__wrapped__
    return make(
        x_shape[1:], x.dtype, y_shape[1:], y.dtype, weights is not None, intercept, rounded, is_wide
    )


@lru_cache(maxsize=16)
def _design(
    x_row: tuple[int, ...],
    x_type: np.dtype[Any],
    y_row: tuple[int, ...] | None,
    y_type: np.dtype[Any],
    weighted: bool,
    intercept: bool,
    rounded: bool,
    is_wide: bool = False,
) -> Design | None:
    """`x_row` and `y_row` are the shapes of one row; `y_row` is None without a y."""
    for row, dtype in [(x_row, x_type), (y_row or (), y_type)]:
        if dtype.kind not in REAL_KINDS or len(row) > 1 or row == (0,):
            return None
    n_columns, n_ys = math.prod(x_row), math.prod(y_row or ())
    if (
        n_columns > (MAX_WIDE_COLUMNS if is_wide else MAX_COLUMNS)
        or n_columns * n_ys > MAX_PRODUCTS
    ):
        return None
    x_type, y_type = (coarsest([dtype] * rounded) for dtype in (x_type, y_type))
    flat, responses = y_row == (), Unlisted(numbered_response, range(n_ys * bool(y_row)), y_type)
    return Design(
        _listed_if_short(Unlisted(numbered_term, range(n_columns), x_type)),
        (Factor("y", "y", dtype=y_type),) if flat else _listed_if_short(responses),
        *(intercept, "weights" if weighted else None, flat, n_columns),
    )


def _listed_if_short(items: Unlisted) -> Any:
    return items if len(items) > MAX_LISTED else items[:]
