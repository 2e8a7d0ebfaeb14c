"""The cost of one response as a quadratic in the coefficients, read from a model's sums."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gramfit.inference.record import FitRecord
from gramfit.sums.dense import times_power_of_two
from gramfit.support.array_types import Floats


class Quadratic(NamedTuple):
    """The weighted moments of the regressors that are not aliased, then of the response."""

    # The regressors' positions in the model's columns.
    kept: NDArray[np.intp]
    weight: float
    mean: Floats
    # The square root of each column's centred sum of squares, and the cosines between columns.
    # These do not overflow where their products, the cross-products, would.
    norm: Floats
    corr: Floats

    @classmethod
    def of(cls, record: FitRecord, response: int = 0, with_aliased: bool = False) -> Self:
        record.require_products("this picture")
        sums, kept = record.sums, np.flatnonzero(record.solution.kept | with_aliased)
        columns = np.append(kept, record.solution.n_regressors + response)
        units = sums.exponents[0] + sums.exponents[1 + columns]
        norm = times_power_of_two(sums.norms(columns), units)
        return cls(kept, sums.weight, sums.mean[columns], norm, sums.cosines(columns, columns))

    @property
    def std(self) -> Floats:
        """The standard deviations, with the total weight as the divisor."""
        return self.norm / np.sqrt(self.weight)

    @property
    def centred(self) -> Floats:
        """Σ w (a − mean a)(b − mean b), for each pair of columns."""
        with np.errstate(over="ignore", invalid="ignore"):
            return self.corr * np.outer(self.norm, self.norm)

    @property
    def raw(self) -> Floats:
        """Σ w a b, for each pair of columns, with a column of ones first."""
        mean = np.append(1, self.mean)
        with np.errstate(over="ignore", invalid="ignore"):
            about_mean, of_means = np.pad(self.centred, (1, 0)), self.weight * np.outer(mean, mean)
            raw = about_mean + of_means
            # Where the two parts cancel, as for indicators of different levels, the sum is zero.
            return np.where(np.abs(raw) < 1e-13 * np.abs(of_means), 0, raw)

    def about_zero(self) -> Self:
        """The same columns without centring, as a model without an intercept sees them."""
        offset = self.mean * np.sqrt(self.weight)
        norm = np.hypot(self.norm, offset)
        divisors = np.where(norm > 0, norm, 1)
        centred, offset = self.norm / divisors, offset / divisors
        corr = self.corr * np.outer(centred, centred) + np.outer(offset, offset)
        return self._replace(mean=np.zeros_like(self.mean), norm=norm, corr=corr)
