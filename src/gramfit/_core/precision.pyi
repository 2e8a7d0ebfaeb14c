from typing import Any

import numpy as np
from numpy.typing import NDArray

def rounded_columns(values: NDArray[np.floating[Any]]) -> NDArray[np.bool_]: ...
