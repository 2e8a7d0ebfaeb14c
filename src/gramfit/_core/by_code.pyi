import numpy as np
from numpy.typing import NDArray

_Codes = NDArray[np.int32]
_Floats = NDArray[np.float64]

def number_cells(codes: list[_Codes]) -> tuple[_Codes, NDArray[np.int64]]: ...
def sum_by_cell(
    cells: _Codes,
    n_cells: int,
    columns: list[_Floats | None],
    multiplier: _Floats | None,
    weights: _Floats | None,
) -> _Floats: ...
def merge_by_cell(cells: _Codes, n_cells: int, parts: _Floats) -> _Floats: ...
def centre_from(table: _Floats, first: int) -> None: ...
def move_origin(sums: _Floats, totals_at: int, old: _Floats, new: _Floats) -> None: ...
