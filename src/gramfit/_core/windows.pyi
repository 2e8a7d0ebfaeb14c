from typing import Any, Protocol, type_check_only

import numpy as np
from numpy.typing import NDArray

from gramfit._core.groups import RegressionLike

_Floats = NDArray[np.float64]

@type_check_only
class WindowsLike(Protocol):
    columns: list[NDArray[Any]]
    weights: NDArray[Any] | None
    window: int
    step: int
    first_fitted: int
    min_rows: int
    @property
    def regression(self) -> RegressionLike: ...

def roll(
    windows: WindowsLike, steps: range, *, cores: _Floats | None, values: _Floats
) -> tuple[float, bool, bool] | None: ...
