from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Integers = NDArray[np.int64]

def sum_rows(
    columns: list[NDArray[Any]],
    weights: NDArray[Any] | None,
    *,
    n_responses: int,
    cross_responses: bool,
    checkpoint: Callable[[], None],
    exact: bool = False,
    is_judged: bool = True,
    chosen: NDArray[np.intp] | None = None,
    n_blocks: int = 1,
    threads: int = 1,
    together: Callable[[Callable[[], None], int], None] | None = None,
) -> tuple[_Floats, _Integers, _Integers, float, _Floats | None] | range: ...
def merge(
    entries: _Floats, exponents: _Integers, other: _Floats, other_exponents: _Integers
) -> None: ...
def take(entries: _Floats, exponents: _Integers, positions: _Integers) -> _Floats: ...
