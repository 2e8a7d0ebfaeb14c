from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

def solve(
    sums: object,
    *,
    n_responses: int,
    intercept: bool,
    ridge: float,
    roundings: _Floats | None,
    excluded: NDArray[np.bool_] | None,
    checkpoint: Callable[[], None],
    together: Callable[[Callable[[], None], int], None],
    threads: int,
) -> tuple[_Floats, _Floats, _Floats, _Floats, _Floats, float]: ...
def invert(factor: _Floats) -> _Floats: ...
