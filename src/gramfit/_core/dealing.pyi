from typing import Any

import numpy as np
from numpy.typing import NDArray

def deal(first_row: int, n_rows: int, n_folds: int) -> NDArray[np.int32]: ...

class RowOrder:
    order: NDArray[np.intp]
    runs: dict[int, range]
    def __init__(self, codes: NDArray[np.int32]) -> None: ...
    def sorted(self, values: Any) -> Any: ...
