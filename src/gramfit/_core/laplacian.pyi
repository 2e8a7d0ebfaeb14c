from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

class ApproximateCholesky:
    def __init__(self, table: Any, factor: int, nodes: range) -> None: ...
    def solve(self, values: Floats) -> None: ...
