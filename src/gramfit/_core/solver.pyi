from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

def solve(
    entries: _Floats,
    exponents: NDArray[np.int64],
    factor: _Floats | None,
    n_rows: int,
    n_responses: int,
    intercept: bool,
    ridge: float,
    roundings: _Floats | None,
    excluded: NDArray[np.bool_] | None,
    spread: Callable[..., None] | None,
) -> tuple[_Floats, _Floats, _Floats, _Floats, _Floats, float]: ...
def invert(factor: _Floats) -> _Floats: ...
