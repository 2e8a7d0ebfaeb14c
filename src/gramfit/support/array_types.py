"""Short names for the arrays in annotations. Import them under `TYPE_CHECKING` only."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
# Positions in a column's levels; -1 is missing.
Codes = NDArray[np.int32]
