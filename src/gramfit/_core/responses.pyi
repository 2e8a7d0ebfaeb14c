from typing import Any

import numpy as np
from numpy.typing import NDArray

class ResponseSummer:
    def __init__(
        self,
        regressors: list[NDArray[Any]],
        weights: NDArray[Any] | None,
        table: NDArray[np.float64],
    ) -> None: ...
    def sum(self, responses: NDArray[Any], part: slice) -> bool: ...

def solve(
    table: NDArray[np.float64],
    triangle: NDArray[np.float64],
    ridge: float,
    solution: Any,
    part: slice,
) -> None: ...
