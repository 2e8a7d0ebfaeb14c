"""The meat of the HC and HAC sandwiches: the cross-products of the scores w e z, for each group.

Newey and West's sum, with Bartlett weights and L lags, equals the cross-products of the sums of
every L + 1 consecutive scores (with zeros beyond both ends), divided by L + 1.
"""

from __future__ import annotations

import threading
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit.estimators.solution import root_of
from gramfit.inference.residuals import Residuals, SecondPass, Tally
from gramfit.passes.run import BlockPlan, Settings
from gramfit.sums.dense import Sums, accumulate, block_rows
from gramfit.sums.groups import plan_for_groups
from gramfit.sums.keyed import Keyed, Totals
from gramfit.sums.stacked import products_by_cell, roots_of_products

if TYPE_CHECKING:
    from gramfit.inference.record import FitRecord
    from gramfit.passes.reader import Reader
    from gramfit.passes.rows import Rows
    from gramfit.sources.protocol import Source
    from gramfit.support.array_types import Codes, Floats


# The scores of one block should still be in the cache when they are summed.
SCORES_PER_BLOCK = 1 << 17
# Below the first of these, 1 - h is not found by subtraction. Below the second, it is zero.
MIN_REMAINDER, REMAINDER_RESOLUTION = 1e-3, 1e-20


class Scores(NamedTuple):
    """Rows of whitened values, and the group of each if the fit has groups."""

    values: Floats
    groups: Codes | None

    @staticmethod
    def joined(*parts: Scores) -> Scores:
        """In the order given, but with each group's rows together."""
        values = np.concatenate([part.values for part in parts])
        if parts[0].groups is None:
            return Scores(values, None)
        groups = np.concatenate([part.groups for part in parts])
        return Scores(values, groups).take(np.argsort(groups, kind="stable"))

    def take(self, rows: Any) -> Scores:
        return Scores(
            self.values[rows].copy("F"), None if self.groups is None else self.groups[rows]
        )

    def products(self) -> Sums | Keyed[Totals]:
        if self.groups is None:
            return accumulate([self.values], n_responses=0, cross_responses=True)
        return Keyed.summed(
            [None], [self.groups], partial(products_by_cell, rows=self.values, multiplier=None)
        )


def roots_of(record: FitRecord, by_response: Any) -> Floats:
    """`Sandwich.meat_roots`, unscaled, from each response's `Scores.products`."""
    if record.design.groups is None:
        return np.array([root_of(products, is_whitened=True) for products in by_response])
    k = len(record.design.names)
    roots = np.zeros((len(record.design.groups), len(by_response), k, k))
    for at, keyed in enumerate(by_response):
        roots[keyed.codes[0], at] = roots_of_products(keyed.stack.sums[: len(keyed)], k)
    return roots


class ScorePass(SecondPass):
    def plan(self, reader: Reader) -> BlockPlan:
        if reader.design.by:
            return plan_for_groups(reader)
        width = len(reader.design.names)
        return BlockPlan(max(SCORES_PER_BLOCK // width, block_rows(width)))


class SumScores(ScorePass):
    """For HC errors, whose scores are divided by (1 - h) ** `power`."""

    def __init__(self, record: FitRecord, power: float) -> None:
        super().__init__(record)
        self.power = power
        self._spaces: dict[int, list[Any]] = {}  # working memory, by thread

    def of_rows(self, rows: Rows) -> Tally:
        if (
            rows.routing and self.record.is_least_squares
        ):  # one call does it all, unless a group or a leverage is extreme
            space = self._spaces.setdefault(threading.get_ident(), [])
            arguments = rows.x + rows.y, rows.weights, *rows.routing, space, self.power
            found = self.record.solution.sum_scores(*arguments)
            if found and found.max_leverage <= 1 - MIN_REMAINDER:
                keyed = (Keyed([None], found.groups[None], Totals(sums)) for sums in found.products)
                return Tally(found.counts.sum(), found.squares.sum(axis=0), (tuple(keyed), []))
        return super().of_rows(rows)

    def of_residuals(self, residuals: Residuals) -> tuple[Any, list[Scores]]:
        """The products for each response, and the whitened rows of extreme leverage not in them."""
        whitened, factors, groups = residuals.in_use()
        set_aside = []
        if self.power:
            remainder = 1 - np.einsum("ij,ij->i", whitened, whitened)
            if remainder.min(initial=1) < MIN_REMAINDER:
                extreme = remainder < MIN_REMAINDER
                set_aside.append(Scores(whitened, groups).take(extreme))
                remainder[extreme] = np.inf
            factors = factors / (remainder**self.power)[:, None]
        room = whitened if factors.shape[1] == 1 else np.empty_like(whitened)
        scores = (np.multiply(whitened, factor[:, None], out=room) for factor in factors.T)
        return tuple(Scores(values, groups).products() for values in scores), set_aside

    def meat_roots(self, source: Source, settings: Settings) -> Floats:
        """NaN for a fit in which a row has a leverage of 1."""
        products, set_aside = self.total(source, settings)
        extreme = Scores.joined(*set_aside) if set_aside else None
        if extreme and extreme.groups is not None:  # without degrees of freedom, every row is one
            extreme = extreme.take(self.record.solution.df_resid[extreme.groups] > 0)
        if not extreme or not len(extreme.values):
            return roots_of(self.record, products)
        sums = SumHatRows(self.record, extreme).total(source, settings)
        sums /= np.einsum("ij,ij->i", extreme.values, extreme.values)[:, None]
        is_one = sums[:, 0] < REMAINDER_RESOLUTION
        factors = sums[:, 1:].T / np.where(is_one, np.inf, sums[:, 0]) ** self.power
        for total, factor in zip(products, factors, strict=True):
            total.merge(extreme._replace(values=extreme.values * factor[:, None]).products())
        roots = roots_of(self.record, products)
        roots[is_one.any() if extreme.groups is None else extreme.groups[is_one]] = np.nan
        return roots


class SumHatRows(ScorePass):
    """h (1 - h) and h e for the whitened rows whose leverage h is nearly 1.

    Both are tiny differences, but also sums over the other rows j, in which nothing large cancels:
    h (1 - h) = Σ hᵢⱼ², and h eᵢ = -Σ hᵢⱼ eⱼ.
    """

    def __init__(self, record: FitRecord, extreme: Scores) -> None:
        super().__init__(record)
        self.extreme = extreme

    def of_residuals(self, residuals: Residuals) -> Floats:
        whitened, factors, groups = residuals.in_use()
        sums = np.zeros((len(self.extreme.values), 1 + factors.shape[1]))
        pairs: Any = [(slice(None), slice(None))]
        if groups is not None and (theirs := self.extreme.groups) is not None:
            order, shared = np.argsort(groups), np.intersect1d(groups, theirs)
            ends = [np.searchsorted(a, [shared, shared + 1]).T for a in (groups[order], theirs)]
            pairs = [(order[a:b], slice(c, d)) for (a, b), (c, d) in zip(*ends, strict=True)]
        for rows, extreme in pairs:
            hat = whitened[rows] @ self.extreme.values[extreme].T
            hat[hat > 0.5] = 0  # a row with itself
            sums[extreme, 0] = np.einsum("ji,ji->i", hat, hat)
            sums[extreme, 1:] = -np.einsum("ji,jr->ir", hat, factors[rows])
        return sums


class Lagged(NamedTuple):
    """Consecutive scores: the products of the windows inside, and the ends that others share."""

    products: Any
    head: Scores
    tail: Scores


class SumLaggedScores(ScorePass):
    """For HAC errors. `lags` is a count, or one for each group."""

    def __init__(self, record: FitRecord, lags: Any) -> None:
        super().__init__(record)
        self.lags = lags

    def of_residuals(self, residuals: Residuals) -> tuple[Lagged, ...]:
        whitened, factors, groups = residuals.in_use()
        scores = (Scores(whitened * factor[:, None], groups) for factor in factors.T)
        return tuple(self._lagged(s if groups is None else Scores.joined(s)) for s in scores)

    def merge_states(self, earlier: Any, later: Any) -> tuple[Lagged, ...]:
        return tuple(map(self._joined, earlier, later))

    def meat_roots(self, source: Source, settings: Settings) -> Floats:
        zeros = Scores(np.zeros((np.sum(self.lags), len(self.record.design.names))), None)
        if np.ndim(self.lags):
            zeros = zeros._replace(
                groups=np.arange(len(self.lags), dtype=np.int32).repeat(self.lags)
            )
        padded = [
            self._joined(self._joined(self._lagged(zeros), middle), self._lagged(zeros)).products
            for middle in self.total(source, settings)
        ]
        return roots_of(self.record, padded) / np.sqrt(self.lags + 1)[..., None, None, None]

    def _lagged(self, scores: Scores) -> Lagged:
        return Lagged(self._windows(scores).products(), self._end(scores, -1), self._end(scores, 1))

    def _joined(self, earlier: Lagged, later: Lagged) -> Lagged:
        earlier.products.merge(later.products)
        earlier.products.merge(self._windows(Scores.joined(earlier.tail, later.head)).products())
        head = self._end(Scores.joined(earlier.head, later.head), -1)
        return Lagged(earlier.products, head, self._end(Scores.joined(earlier.tail, later.tail), 1))

    def _end(self, scores: Scores, side: int) -> Scores:
        """The first (-1) or last (1) `lags` rows of each group."""
        if (groups := scores.groups) is None:
            return scores.take(slice(self.lags) if side < 0 else slice(-self.lags, None))
        beyond = np.arange(len(groups)) + side * self.lags[groups]
        is_outside = (beyond < 0) | (beyond >= len(groups))
        return scores.take(is_outside | (groups.take(beyond, mode="clip") != groups))

    def _windows(self, scores: Scores) -> Scores:
        """The sums of `lags` + 1 consecutive rows. Those that span two groups have the group -1."""
        if (groups := scores.groups) is None:
            return Scores(moving_sums(scores.values, self.lags + 1), None)
        sums, owners, lags = (
            np.zeros_like(scores.values),
            np.full_like(groups, -1),
            self.lags[groups],
        )
        for lag in np.flatnonzero(np.bincount(lags)).tolist():
            rows = np.flatnonzero(lags == lag)
            starts = rows[: max(len(rows) - lag, 0)]
            sums[starts] = moving_sums(scores.values[rows], lag + 1)
            owners[starts] = np.where(groups[starts] == groups[rows[lag:]], groups[starts], -1)
        return Scores(sums, owners)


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
