"""Short names for the arrays in annotations."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
# Positions in a column's levels; -1 is missing.
Codes = NDArray[np.int32]
# 1-D and 2-D arrays of any real dtype and stride, standing for their columns side by side.
Pieces = list[NDArray[Any]]
