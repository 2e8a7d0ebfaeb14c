import numpy as np
from numpy.typing import NDArray

def two_sided(statistics: NDArray[np.float64], df: int, beta: float) -> NDArray[np.float64]: ...
