from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

def roll(
    columns: list[NDArray[Any]],
    weights: NDArray[Any] | None,
    intercept: bool,
    roundings: _Floats,
    window: int,
    step: int,
    cores: _Floats | None,
    first_fitted: int,
    min_rows: int,
    figures: _Floats,
    first_step: int,
    stop_step: int,
) -> tuple[float, bool, bool, bool] | None: ...
