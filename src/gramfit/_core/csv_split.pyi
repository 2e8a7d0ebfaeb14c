from typing import Any

import numpy as np
from numpy.typing import NDArray

MARGIN: int

def split(
    buffer: NDArray[np.uint8],
    start: int,
    stop: int,
    dialect: Any,
    ends: NDArray[np.uint32],
    breaks: NDArray[np.uint32],
    rows: NDArray[np.uint32],
) -> tuple[int, int, int, int, int, int]: ...
def find_endings(
    buffer: NDArray[np.uint8], start: int, stop: int, endings: list[bytes]
) -> list[int]: ...
def spans(
    ends: NDArray[np.uint32], rows: NDArray[np.uint32], field: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]: ...
