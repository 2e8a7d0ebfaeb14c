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
