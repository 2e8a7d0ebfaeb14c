from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Integers = NDArray[np.int64]

def size_of_record(width: int) -> int: ...
def sum_by_code(
    columns: list[NDArray[Any]],
    weights: NDArray[Any] | None,
    codes: NDArray[np.int32],
    many_rows: int,
    space: list[_Floats],
    checkpoint: Callable[[], None],
) -> tuple[_Integers, _Integers, _Floats, _Floats, bool] | None: ...
def sum_runs(
    columns: list[NDArray[Any]], weights: NDArray[Any] | None, length: int, records: _Floats
) -> bool | None: ...
def merge(
    totals: _Floats, targets: _Integers, parts: _Floats, sources: _Integers, width: int
) -> None: ...
def solve(
    records: _Floats,
    width: int,
    intercept: bool,
    roundings: _Floats,
    start: int,
    stop: int,
    figures: _Floats,
    factors: _Floats | None,
) -> float: ...
def singular_values(factors: _Floats) -> _Floats: ...
