"""The middle of the HC and HAC sandwiches: cross-products of the scores w e z, by the usual kernel.

Newey and West's sum, with Bartlett weights and L lags, equals the cross-products of the sums of
every L + 1 consecutive scores (with zeros beyond both ends), divided by L + 1. HC has L = 0.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gramfit.inference.residuals import Residuals, SecondPass, leverage_of
from gramfit.solution import solve
from gramfit.sums import Sums, accumulate, plan

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Floats = NDArray[np.float64]

# The scores of one block should still be in the cache when they are summed.
SCORES_PER_BLOCK = 1 << 17


def score_roots(second: SecondPass, lags: int, leverage_power: float, threads: int) -> Floats:
    """For each response, L such that L Lᵀ is the middle. Scores are divided by (1 - h)**power."""
    width, n_responses = second.solution.coef.shape

    def work(residuals: Residuals) -> Stretch:
        whitened, factors = residuals.whitened(), residuals.scaled
        if residuals.used is not None:
            whitened = whitened.T.compress(residuals.used, axis=1).T
            factors = factors[residuals.used]
        if leverage_power:  # a leverage of 1 gives NaN, and the kernel counts that row as dropped
            remainder = 1 - leverage_of(whitened)
            remainder[remainder == 0] = np.nan
            factors = factors / (remainder**leverage_power)[:, None]
        stretch, room = Stretch(lags), whitened if n_responses == 1 else np.empty_like(whitened)
        for factor in factors.T:
            stretch.append(np.multiply(whitened, factor[:, None], out=room))
        return stretch

    def padding() -> Stretch:
        stretch = Stretch(lags)
        for _ in range(n_responses):
            stretch.append(np.zeros((lags, width)))
        return stretch

    min_rows = max(SCORES_PER_BLOCK // width, plan(width, None, threads)[0])
    whole = second.total(work, threads, min_rows)
    if lags:
        middle, whole = whole, padding()
        whole.absorb(middle)
        whole.absorb(padding())
    roots = [root_of(sums) * (np.nan if sums.n_dropped else 1) for sums in whole.sums]
    return np.array(roots) / (lags + 1) ** 0.5


class Stretch:
    """Consecutive scores: the sums of the windows inside, and the ends that other windows share.

    Each list has an entry for each response.
    """

    def __init__(self, lags: int) -> None:
        self.lags = lags
        self.sums: list[Sums] = []
        self.heads: list[Floats] = []
        self.tails: list[Floats] = []

    def append(self, scores: Floats) -> None:
        """Take the scores of the next response."""
        self.sums.append(products_of(moving_sums(scores, self.lags + 1)))
        if self.lags:
            self.heads.append(scores[: self.lags].copy("F"))
            self.tails.append(scores[-self.lags :].copy("F"))

    def absorb(self, later: Stretch) -> None:
        for sums, more in zip(self.sums, later.sums, strict=True):
            sums.absorb(more)
        for at, (head, tail) in enumerate(zip(later.heads, later.tails, strict=True)):
            seam = np.concatenate([self.tails[at], head])
            self.sums[at].absorb(products_of(moving_sums(seam, self.lags + 1)))
            self.heads[at] = np.concatenate([self.heads[at], head])[: self.lags]
            self.tails[at] = np.concatenate([self.tails[at], tail])[-self.lags :]


def moving_sums(rows: Floats, length: int) -> Floats:
    """The sum of every `length` consecutive rows, by doubling, so that nothing is subtracted."""
    if len(rows) < length:
        return rows[:0]
    sums, span = rows, 1
    for bit in bin(length)[3:]:
        sums, span = sums[:-span] + sums[span:], 2 * span
        if bit == "1":
            sums = sums[:-1]
            sums += rows[span:]
            span += 1
    return sums


def products_of(rows: Floats) -> Sums:
    return accumulate([rows], n_responses=0, cross_responses=True)


def root_of(products: Sums) -> Floats:
    """The lower Cholesky factor of the uncentred products, with zeros where they are singular.

    Errors are lengths of vectors through this factor, so they lose only the square root of what
    they would through the products when some rows vary far more than others.
    """
    return solve(products, n_responses=0, intercept=False).triangle.T
