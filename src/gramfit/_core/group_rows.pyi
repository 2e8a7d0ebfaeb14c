from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramfit._core.groups import RegressionLike

_Floats = NDArray[np.float64]

class GroupMaps:
    def __init__(
        self, records: _Floats, regression: RegressionLike, kind: str, max_cancellation: float
    ) -> None: ...
    def apply(self, columns: list[NDArray[Any]], groups: NDArray[np.int32]) -> _Floats | None: ...
    def sum_scores(
        self,
        columns: list[NDArray[Any]],
        weights: NDArray[Any] | None,
        groups: NDArray[np.int32],
        space: list[_Floats],
        leverage_power: float,
    ) -> tuple[NDArray[np.int32], NDArray[np.int64], _Floats, _Floats, float] | None: ...
