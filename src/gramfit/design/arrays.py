"""The design of the commonest call, `fit(X, y)` on plain arrays, made once for each shape."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from gramfit.design.terms import MAX_COLUMNS, MAX_PRODUCTS, Design, Factor, Term, coarsest
from gramfit.support.dtypes import REAL_KINDS

# More responses than this are not listed, and their design is not kept.
MAX_LISTED_RESPONSES = 1000


class NumberedResponses(Sequence[Factor]):
    """y0, y1..., made as they are asked for. Listing them takes longer than fitting them."""

    def __init__(self, length: int, dtype: np.dtype[Any]) -> None:
        self._numbers, self._dtype = range(length), dtype

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return self._factors(self._numbers[at])
        return self._factors([self._numbers[at]])[0]

    def __iter__(self) -> Iterator[Factor]:
        return iter(self._listed)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._listed == tuple(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return NumberedResponses, (len(self), self._dtype)

    @cached_property
    def _listed(self) -> tuple[Factor, ...]:
        return self._factors(self._numbers)

    def _factors(self, numbers: Sequence[int]) -> tuple[Factor, ...]:
        return _factors([f"y{number}" for number in numbers], self._dtype)


def design_of_arrays(
    x: Any, y: Any, weights: Any, intercept: bool, rounded: bool = False
) -> Design | None:
    """What `choose` would work out. None for anything else, or anything that it would refuse.

    `rounded` takes each column to be no more precise than its type, as a pass might find.
    """
    if type(x) is not np.ndarray or not (x_shape := x.shape):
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
    make = _design if y_shape[1:] <= (MAX_LISTED_RESPONSES,) else _design.__wrapped__
    return make(x_shape[1:], x.dtype, y_shape[1:], y.dtype, weights is not None, intercept, rounded)


@lru_cache(maxsize=16)
def _design(
    x_row: tuple[int, ...],
    x_type: np.dtype[Any],
    y_row: tuple[int, ...] | None,
    y_type: np.dtype[Any],
    weighted: bool,
    intercept: bool,
    rounded: bool,
) -> Design | None:
    """`x_row` and `y_row` are the shapes of one row; `y_row` is None without a y."""
    for row, dtype in [(x_row, x_type), (y_row or (), y_type)]:
        if dtype.kind not in REAL_KINDS or len(row) > 1 or row == (0,):
            return None
    n_columns, n_ys = math.prod(x_row), math.prod(y_row or ())
    if n_columns > MAX_COLUMNS or n_columns * n_ys > MAX_PRODUCTS:
        return None
    x_type, y_type = (coarsest([dtype] * rounded) for dtype in (x_type, y_type))
    regressors = _factors([f"x{i}" for i in range(n_columns)], x_type)
    flat = y_row == ()
    responses: Sequence[Factor] = _factors(["y"] * flat, y_type)
    if y_row:
        responses = NumberedResponses(n_ys, y_type)
        responses = responses if n_ys > MAX_LISTED_RESPONSES else tuple(responses)
    terms = tuple(Term([factor]) for factor in regressors)
    weights = "weights" if weighted else None
    return Design(terms, responses, intercept, weights, flat, len(terms))


def _factors(names: list[str], dtype: np.dtype[Any]) -> tuple[Factor, ...]:
    return tuple(Factor(name, name, dtype=dtype) for name in names)
