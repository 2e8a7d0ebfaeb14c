from typing import Any

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.int32]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

def sort_cells(
    parts: list[Any], first: int, n_levels: int, n_parts: int, must_join: bool
) -> tuple[Integers, Codes, Floats]: ...
def remove_singletons(table: Any, row_counts: Integers) -> tuple[Integers, Integers]: ...
def connected_groups(table: Any, one: int, another: int, n_rest: int, size: int) -> Codes: ...
