from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramfit._core.groups import RegressionLike

class GroupDependence:
    def __init__(self, records: NDArray[np.float64], regression: RegressionLike) -> None: ...
    def determines(
        self,
        columns: list[NDArray[Any]],
        groups: NDArray[np.int32],
        roundings: NDArray[np.float64],
        margin: float,
    ) -> NDArray[np.bool_] | None: ...
