from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

def uncentre(entries: _Floats, exponents: NDArray[np.int64]) -> None: ...
def subtract_row(entries: _Floats, exponents: NDArray[np.int64], row: int) -> None: ...
def pivoted_root(
    entries: _Floats,
    exponents: NDArray[np.int64],
    squares: _Floats,
    tolerance: float,
    checkpoint: Callable[[], None],
) -> tuple[_Floats, NDArray[np.int64]]: ...

class PlainCholesky:
    inverse_eigenvalue: float
    def __init__(
        self,
        matrix: _Floats,
        squares: _Floats,
        checkpoint: Callable[[], None],
        together: Callable[[Callable[[], None], int], None],
        threads: int,
    ) -> None: ...
    def solve(self, sides: _Floats, checkpoint: Callable[[], None]) -> None: ...
