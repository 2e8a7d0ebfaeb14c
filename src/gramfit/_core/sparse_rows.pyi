from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Integers = NDArray[np.int64]
_Columns = NDArray[np.int32]

def is_canonical(row_starts: _Integers, entry_columns: _Columns, n_columns: int) -> bool: ...
def take(rows: Any, positions: NDArray[np.intp]) -> tuple[_Integers, _Columns, _Floats]: ...
def transpose(rows: Any, first: int, stop: int) -> tuple[_Integers, _Columns, _Floats]: ...
def select(rows: Any, column_places: _Integers) -> tuple[_Integers, _Columns, _Floats]: ...
def expand(rows: Any, column_places: _Integers, width: int) -> _Floats: ...
def apply_map(
    rows: Any,
    addends: _Floats | None,
    matrix: _Floats,
    centre: _Floats,
    offset: _Floats,
    exact: bool,
    out: _Floats,
) -> range | None: ...
