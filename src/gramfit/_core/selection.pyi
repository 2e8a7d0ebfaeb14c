from typing import Any

import numpy as np
from numpy.typing import NDArray

def take_rows(values: NDArray[Any], rows: NDArray[np.intp]) -> NDArray[Any]: ...
