"""The NumPy types that sources and designs both speak of."""

import numpy as np

FLOAT64 = np.dtype(np.float64)
REAL_KINDS = "fiub"
