from collections.abc import Callable, Sequence
from typing import Any, Protocol, type_check_only

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Integers = NDArray[np.int64]

@type_check_only
class RegressionLike(Protocol):
    @property
    def roundings(self) -> _Floats: ...
    @property
    def n_responses(self) -> int: ...
    @property
    def intercept(self) -> bool: ...
    @property
    def ridge(self) -> float: ...

def size_of_record(width: int) -> int: ...
def sum_by_code(
    columns: list[NDArray[Any]],
    weights: NDArray[Any] | None,
    codes: NDArray[np.int32],
    many_rows: int,
    space: list[_Floats],
    checkpoint: Callable[[], None],
) -> tuple[_Integers, _Integers, _Floats, _Floats, bool] | None: ...
def sum_runs(
    columns: list[NDArray[Any]], weights: NDArray[Any] | None, length: int, records: _Floats
) -> bool | None: ...
def merge(
    totals: _Floats,
    addends: Sequence[Any],
    width: int,
    checkpoint: Callable[[], None],
    n_shares: int,
    share: int,
) -> None: ...
def solve(
    records: _Floats,
    regression: RegressionLike,
    fits: range,
    *,
    values: _Floats | None = None,
    factors: _Floats | None = None,
    squares: _Floats | None = None,
    unwhiten: _Floats | None = None,
) -> float: ...
def cholesky(products: _Floats, k: int, lifted: bool) -> _Floats: ...
def singular_values(factors: _Floats) -> _Floats: ...
def permute(records: NDArray[np.float64], order: NDArray[np.intp]) -> None: ...
