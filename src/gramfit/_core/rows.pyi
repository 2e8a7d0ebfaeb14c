from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

class AffineMap:
    def __init__(
        self, matrix: _Floats, centre: _Floats, offset: _Floats, exact: bool, band: int
    ) -> None: ...
    def apply(self, columns: list[NDArray[Any]], out: _Floats) -> range | None: ...
