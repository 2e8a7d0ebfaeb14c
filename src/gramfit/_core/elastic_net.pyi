from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

class ElasticNet:
    def __init__(
        self,
        products: NDArray[np.float64],
        response: int,
        tolerances: NDArray[np.float64],
        usable: NDArray[np.bool_],
        positive: bool,
        n_rows: int,
        checkpoint: Callable[[], None],
    ) -> None: ...
    def solve(
        self, lassos: NDArray[np.float64], ridges: NDArray[np.float64], is_refined: bool
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]] | None: ...
