from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Integers = NDArray[np.int64]

class Verdict:
    stands: bool
    pack_rows: int
    factor: _Floats | None
    fits: _Floats | None

class Accumulator:
    columns: list[NDArray[Any]]
    weights: NDArray[Any] | None
    n_regressors: int
    n_responses: int
    height: int
    width: int
    def __init__(
        self,
        columns: list[NDArray[Any]],
        weights: NDArray[Any] | None,
        checkpoint: Callable[[], None],
        *,
        n_responses: int,
        cross_responses: bool,
    ) -> None: ...
    def sum_all(
        self, *, exact: bool
    ) -> tuple[_Floats, _Integers, _Integers, float, _Floats | None] | range: ...
    def part(self, rows: slice) -> Accumulator: ...
    def choose_shift(self) -> _Floats: ...
    def plain_products(
        self, shift: _Floats, products: _Floats | None
    ) -> tuple[_Floats, _Integers, float] | None: ...
    def judge(
        self,
        entries: _Floats,
        exponents: _Integers,
        shift: _Floats,
        spread: Callable[[Callable[[int], None], Iterable[int]], object],
        *,
        n_parts: int,
    ) -> Verdict: ...
    def sum_again(
        self, shift: _Floats, *, pack_rows: int
    ) -> tuple[_Floats, _Integers, _Integers, float]: ...
    def sum_residuals(self, shift: _Floats, fits: _Floats) -> _Floats: ...
    def set_rss(
        self, entries: _Floats, exponents: _Integers, fits: _Floats, rss: _Floats
    ) -> None: ...

def merge(
    entries: _Floats, exponents: _Integers, other: _Floats, other_exponents: _Integers
) -> None: ...
def take(entries: _Floats, exponents: _Integers, positions: _Integers) -> _Floats: ...
