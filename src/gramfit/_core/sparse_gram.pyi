from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Integers = NDArray[np.int64]

def survey(rows: Any, weights: _Floats | None) -> _Floats: ...

class SparseSummer:
    def __init__(
        self,
        rows: Any,
        responses: _Floats,
        weights: _Floats | None,
        *,
        in_border: NDArray[np.bool_],
        border_table: _Floats,
        exponents: _Integers,
        is_whole: bool,
    ) -> None: ...
    def sum_band(self, first: int, stop: int, checkpoint: Callable[[], None]) -> None: ...
    def write(self, entries: _Floats) -> None: ...
