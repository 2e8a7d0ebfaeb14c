from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramfit._core.rows import AffineMap

_Floats = NDArray[np.float64]

def sum_squared_residuals(
    x: NDArray[Any],
    y_and_weights: list[NDArray[Any]],
    centres: _Floats,
    *,
    rotation: AffineMap | None,
    fits: AffineMap,
    leverages: AffineMap,
    out: _Floats | None,
) -> _Floats: ...
