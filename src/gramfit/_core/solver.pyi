from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

LIFT: float

def solve(
    sums: object,
    *,
    n_responses: int,
    intercept: bool,
    ridge: float | _Floats,
    roundings: _Floats | None,
    excluded: NDArray[np.bool_] | None,
    tolerances: _Floats | None,
    checkpoint: Callable[[], None],
    together: Callable[[Callable[[], None], int], None],
    threads: int,
) -> tuple[_Floats, _Floats, _Floats, _Floats, _Floats, float]: ...

class ColumnRules:
    products: _Floats
    squares: _Floats
    tolerances: _Floats
    has_negligible: bool
    def __init__(
        self,
        table: _Floats,
        n_responses: int,
        intercept: bool,
        roundings: _Floats | None,
        exponents: NDArray[np.int64],
    ) -> None: ...
    def finish(
        self, slopes: _Floats, rss: _Floats, kept: NDArray[np.bool_]
    ) -> tuple[_Floats, _Floats]: ...

def count_kept(factor: _Floats) -> int: ...
def invert(factor: _Floats) -> _Floats: ...
def divide(factor: _Floats, values: _Floats) -> None: ...
