"""The middle of the HC and HAC sandwiches: cross-products of the scores w e z, by the usual kernel.

Newey and West's sum, with Bartlett weights and L lags, equals the cross-products of the sums of
every L + 1 consecutive scores (with zeros beyond both ends), divided by L + 1. HC has L = 0.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gramfit.estimators.solution import solve
from gramfit.inference.residuals import Residuals, SecondPass
from gramfit.sums.dense import Sums, accumulate, plan

if TYPE_CHECKING:
    from gramfit.support.array_types import Floats


# The scores of one block should still be in the cache when they are summed.
SCORES_PER_BLOCK = 1 << 17
# Below the first of these, 1 - h is not found by subtraction. Below the second, it is zero.
MIN_REMAINDER, REMAINDER_RESOLUTION = 1e-3, 1e-20


def score_roots(second: SecondPass, lags: int, leverage_power: float, threads: int) -> Floats:
    """For each response, L such that L Lᵀ is the middle. Scores are divided by (1 - h)**power."""
    width, n_responses = second.solution.coef.shape

    def work(residuals: Residuals) -> Stretch:
        stretch, (whitened, factors) = Stretch(lags), _in_use(residuals)
        if leverage_power:
            remainder = 1 - np.einsum("ij,ij->i", whitened, whitened)
            if remainder.min(initial=1) < MIN_REMAINDER:
                extreme = remainder < MIN_REMAINDER
                stretch.set_aside.append(whitened[extreme])
                remainder[extreme] = np.inf
            factors = factors / (remainder**leverage_power)[:, None]
        room = whitened if n_responses == 1 else np.empty_like(whitened)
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
        whole.merge(middle)
        whole.merge(padding())
    if whole.set_aside:
        extreme = np.concatenate(whole.set_aside)
        remainder, factors = _seen_from_other_rows(second, extreme, threads, min_rows)
        if remainder.min() < REMAINDER_RESOLUTION:
            return np.full((n_responses, width, width), np.nan)
        for sums, factor in zip(whole.sums, factors.T / remainder**leverage_power, strict=True):
            sums.merge(products_of(extreme * factor[:, None]))
    return np.array([root_of(sums) for sums in whole.sums]) / (lags + 1) ** 0.5


def _in_use(residuals: Residuals) -> tuple[Floats, Floats]:
    """√w z and √w e of the rows that count."""
    whitened, used = residuals.whitened(), residuals.used
    if used is None:
        return whitened, residuals.scaled
    return whitened.T.compress(used, axis=1).T, residuals.scaled[used]


def _seen_from_other_rows(
    second: SecondPass, extreme: Floats, threads: int, min_rows: int
) -> tuple[Floats, Floats]:
    """1 - h and the residuals of whitened rows whose leverage h is nearly 1, from one more pass.

    Both are tiny differences, but also sums over the other rows j, in which nothing large cancels:
    h (1 - h) = Σ hᵢⱼ², and h eᵢ = -Σ hᵢⱼ eⱼ.
    """

    def work(residuals: Residuals) -> _Added:
        whitened, factors = _in_use(residuals)
        hat = whitened @ extreme.T
        hat[hat > 0.5] = 0  # a row with itself
        squares, products = np.einsum("ji,ji->i", hat, hat), np.einsum("ji,jr->ir", hat, factors)
        return _Added(np.column_stack([squares, -products]))

    sums = second.total(work, threads, min_rows).values
    sums /= np.einsum("ij,ij->i", extreme, extreme)[:, None]
    return sums[:, 0], sums[:, 1:]


class _Added:
    def __init__(self, values: Floats) -> None:
        self.values = values

    def merge(self, later: _Added) -> None:
        self.values += later.values


class Stretch:
    """Consecutive scores: the sums of the windows inside, and the ends that other windows share.

    `sums`, `heads` and `tails` have an entry for each response.
    """

    def __init__(self, lags: int) -> None:
        self.lags = lags
        self.sums: list[Sums] = []
        self.heads: list[Floats] = []
        self.tails: list[Floats] = []
        # Whitened rows of extreme leverage, whose scores are not yet in the sums.
        self.set_aside: list[Floats] = []

    def append(self, scores: Floats) -> None:
        """Take the scores of the next response."""
        self.sums.append(products_of(moving_sums(scores, self.lags + 1)))
        if self.lags:
            self.heads.append(scores[: self.lags].copy("F"))
            self.tails.append(scores[-self.lags :].copy("F"))

    def merge(self, later: Stretch) -> None:
        self.set_aside += later.set_aside
        for sums, more in zip(self.sums, later.sums, strict=True):
            sums.merge(more)
        for at, (head, tail) in enumerate(zip(later.heads, later.tails, strict=True)):
            seam = np.concatenate([self.tails[at], head])
            self.sums[at].merge(products_of(moving_sums(seam, self.lags + 1)))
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
