import numpy as np
from numpy.typing import NDArray

def null_space(
    triangle: NDArray[np.float64],
    norms: NDArray[np.float64],
    tolerances: NDArray[np.float64],
    slopes: NDArray[np.float64] | None,
) -> NDArray[np.float64]: ...
def shorten(
    factors: NDArray[np.float64], x: NDArray[np.float64], roundings: NDArray[np.float64] | None
) -> NDArray[np.float64]: ...
