import numpy as np
from numpy.typing import NDArray

def format_rows(
    numbers: NDArray[np.float64],
    sep: int,
    decimal: int,
    missing: bytes,
    newline: bytes,
    buffer: NDArray[np.uint8] | None = None,
    ends: NDArray[np.uint32] | None = None,
    rows: NDArray[np.uint32] | None = None,
    n_fields: int = 0,
    order: NDArray[np.int32] | None = None,
) -> NDArray[np.uint8]: ...
