from typing import Any

import numpy as np
from numpy.typing import NDArray

def take_rows(values: NDArray[Any], rows: NDArray[np.intp]) -> NDArray[Any]: ...
def copy_columns(
    columns: list[Any], out: NDArray[np.float64], start: int, max_rows: int
) -> int: ...
def row_of(record: dict[Any, Any], names: list[str]) -> NDArray[np.float64] | None: ...
