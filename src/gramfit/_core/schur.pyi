from typing import Any

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.int32]
Floats = NDArray[np.float64]

def centre(
    sums: Floats, n_columns: int, groups: Codes, means: Floats, scales: Floats
) -> tuple[Floats, NDArray[np.int64]]: ...
def restore_units(effects: Floats, groups: Codes, units: Floats, shifts: Floats) -> None: ...
def subtract_products(products: Floats, groups: Codes, left: Floats, right: Floats) -> None: ...

class Elimination:
    def __init__(self, table: Any, sums: Floats, weights: Floats, groups: Codes) -> None: ...
    def multiply(self, levels: range, vector: Floats, out: Floats) -> None: ...
    def solve_first(
        self,
        levels: range,
        other_effects: Floats,
        first_effects: Floats,
        residuals: Floats,
        products: Floats,
    ) -> None: ...
