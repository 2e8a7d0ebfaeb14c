from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

UNITS: tuple[str, ...]
ISO_DATE: int
PATTERNED_DATE: int

def convert(
    records: Any,
    decimal: int,
    date_pattern: bytes,
    markers: NDArray[np.float64],
    fields: NDArray[np.int32],
    forms: NDArray[np.int32],
    out: NDArray[np.float64],
) -> tuple[NDArray[np.float64], dict[int, int]]: ...
def read(written: bytes, dialect: Any, decimal: int, form: int) -> float | None: ...
def classify(
    buffer: NDArray[np.uint8],
    ends: NDArray[np.uint32],
    cells: ArrayLike,
    quote: int,
    missing: bytes,
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]: ...
