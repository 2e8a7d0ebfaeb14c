"""What a model keeps of its robust standard errors."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

KINDS = ("classic", "HC0", "HC1", "HC2", "HC3", "HAC", "cluster")


class Sandwich(NamedTuple):
    se: str
    # For each response, L such that cov = T L Lᵀ Tᵀ. Classical errors would have sigma times I.
    roots: NDArray[np.float64]
    cluster: str | None = None
    n_clusters: int | None = None
    lags: int | None = None
