"""Fits along a path of penalties, and their errors on other rows, all from sums.

The penalty is that of scikit-learn's `ElasticNet`: with W the total weight of the rows that are
fitted, lasso = alpha · l1_ratio and ridge = alpha · (1 - l1_ratio) · W.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from operator import add
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gramfit.estimators.affine import RowMap, as_pair
from gramfit.estimators.penalised import NormalEquations
from gramfit.estimators.penalty import Penalty
from gramfit.estimators.slopes import SlopesOnly
from gramfit.estimators.solution import solve
from gramfit.sums.dense import times_power_of_two

if TYPE_CHECKING:
    from gramfit.estimators.dependence import Dtypes
    from gramfit.sums.dense import Sums
    from gramfit.support.array_types import Floats

# The last alpha of a lasso's grid, as a share of the first.
LASSO_RANGE = 1e-3
# A ridge's grid runs this far beyond the largest square of a column, and the smallest over n.
RIDGE_MARGIN = 100
# A fold's error is summed in float64 while its terms are no more than this many times as large.
MAX_PLAIN_FORM = 1e5
# An eigendecomposition serves those ridges that bring the condition number within this.
MAX_SPECTRAL_CONDITION = 1e5


class PathOptions(NamedTuple):
    l1_ratio: float = 1.0
    intercept: bool = True
    standardize: bool = False
    positive: bool = False
    dtypes: Dtypes = None

    def penalty(self, alpha: float, weight: float) -> Penalty:
        ridge = alpha * (1 - self.l1_ratio) * weight if self.l1_ratio < 1 else 0.0
        standardize = self.standardize and alpha > 0
        return Penalty(ridge, alpha * self.l1_ratio, self.positive, standardize)


class Fits:
    """One response's fits for each alpha. They are quickest from the largest to the smallest.

    Slopes that serve only to find an error need not be refined.
    """

    def __init__(
        self, sums: Sums, alphas: Floats, options: PathOptions, is_refined: bool = True
    ) -> None:
        self.sums, self.intercept = sums, options.intercept
        self._rss: Floats | None = None
        equations = _equations(sums, options)
        ridges = np.array([options.penalty(1.0, sums.weight).ridge]) * alphas
        if options.l1_ratio or options.positive:
            lassos = alphas * options.l1_ratio
            slopes, self._rss = equations.elastic_net(
                0, lassos, ridges, options.positive, is_refined
            )
        else:
            slopes = _ridge_path(equations, ridges, options.dtypes)
        # (2, p, alphas), in the scaled units of `sums`.
        self.slopes: Floats = np.ascontiguousarray(slopes.transpose(1, 2, 0))

    @cached_property
    def coef(self) -> Floats:
        """(alphas, intercept + p), in the data's units."""
        units = self.sums.exponents[1:]
        slopes = times_power_of_two(self.slopes[0].T, units[-1] - units[:-1])
        if not self.intercept:
            return slopes.copy()
        intercepts = self._prediction(self.sums.table[:, 0, 1:]).at_origin()
        return np.column_stack([times_power_of_two(intercepts, units[-1]), slopes])

    def solution(self, at: int) -> SlopesOnly | None:
        """One fit of a lasso's path; None in a ridge path, whose fits are quick to solve again."""
        if self._rss is None:
            return None
        return SlopesOnly(self.sums, self.intercept, self.slopes[..., at, None], self._rss[[at]])

    def mse(self, test: Sums) -> Floats:
        """The weighted mean squared error of each fit on the rows behind other sums.

        With v = [-b, 1], that is vᵀCv / W for their centred products C, plus the squared error at
        their means.
        """
        shifts = (self.sums.exponents - test.exponents)[1:]
        slopes = times_power_of_two(self.slopes, (shifts[-1] - shifts[:-1])[:, None])
        rows = np.vstack([-slopes[0], np.ones(slopes.shape[2])]).T
        squares = _quadratic_forms(test, rows)
        own = times_power_of_two(self.sums.table[:, 0, 1:], shifts) * self.intercept
        gaps = test.table[:, 0, 1:] - own  # the high parts are close wherever the low ones matter
        mean_error = rows @ (gaps[0] + gaps[1])
        scaled = np.maximum(squares, 0) / test.table[0, 0, 0] + mean_error**2
        return times_power_of_two(scaled, 2 * test.exponents[-1])

    def _prediction(self, means: Floats) -> RowMap:
        levels = np.repeat(means[:, -1:], self.slopes.shape[2], axis=1)
        return RowMap(self.slopes, means[:, :-1], levels, exact=True)


def alpha_grid(sums: Sums, options: PathOptions, count: int, span: float = LASSO_RANGE) -> Floats:
    """Falling evenly in logarithm: for a lasso, from the least alpha that leaves no slope."""
    equations, one = _equations(sums, options), np.ones(1)
    with np.errstate(all="ignore"):
        if options.l1_ratio:
            moments = equations.products[0, 1:-1, -1]
            moments = moments if options.positive else np.abs(moments)
            sizes = moments / equations.lassos(one * options.l1_ratio, 0)[0]
        else:
            sizes = equations.products[0].diagonal()[1:-1] / equations.ridges(one * sums.weight)[0]
    sizes = sizes[equations.usable & np.isfinite(sizes) & (sizes > 0)]
    first, least = (sizes.max(), sizes.min()) if len(sizes) else (1.0, 1.0)
    if options.l1_ratio:
        return np.geomspace(first, first * span, count)
    return np.geomspace(first * RIDGE_MARGIN, least / sums.n / RIDGE_MARGIN, count)


def training_sums(folds: Sequence[Sums]) -> Iterator[Sums]:
    """For each of two or more folds, the others' sum. The total less its own could cancel."""
    after = list(accumulate(reversed(folds[1:]), add))
    yield after.pop()
    for before in accumulate(folds[:-1], add):
        yield before + after.pop() if after else before


def _equations(sums: Sums, options: PathOptions) -> NormalEquations:
    return NormalEquations(sums, 1, options.intercept, options.standardize, options.dtypes)


def _quadratic_forms(sums: Sums, rows: Floats) -> Floats:
    """vᵀCv for each row v, in double-double if a close fit leaves little of its terms."""
    upper, zeros = sums.table[:, 1:, 1:], np.zeros((2, rows.shape[1]))
    diagonal = upper[0].diagonal()
    halves = np.einsum("ij,ij->i", RowMap(upper, zeros, zeros, False, band=0)([rows]), rows)
    forms: Floats = 2 * halves - np.einsum("ij,ij,j->i", rows, rows, diagonal)
    terms = np.einsum("ij,j->i", np.abs(rows), np.sqrt(np.abs(diagonal)))
    if (cancels := terms**2 > MAX_PLAIN_FORM * forms).any():
        products = upper + np.triu(upper, 1).swapaxes(1, 2)
        mapped = RowMap(products, zeros, zeros, exact=True)([rows[cancels]])
        forms[cancels] = np.einsum("ij,ij->i", mapped, rows[cancels])
    return forms


def _ridge_path(equations: NormalEquations, ridges: Floats, dtypes: Dtypes) -> Floats:
    """(ridges, 2, p): D⁻¹V (Λ + ridge)⁻¹ VᵀD⁻¹c, for the penalty's scales D and D⁻¹GD⁻¹ = VΛVᵀ."""
    used = np.flatnonzero(equations.usable)
    slopes, is_done = (
        np.zeros((len(ridges), 2, equations.n_regressors)),
        np.zeros_like(ridges, bool),
    )
    scales, products = np.sqrt(equations.ridges(np.ones(1))[0, used]), equations.products[0, 1:, 1:]
    with np.errstate(all="ignore"):
        gram = products[np.ix_(used, used)] / np.outer(scales, scales)
    if len(used) and np.isfinite(gram).all():
        values, vectors = np.linalg.eigh(gram, UPLO="U")
        is_done = values[-1] + ridges <= MAX_SPECTRAL_CONDITION * (values[0] + ridges)
        turned = products[used, -1] / scales @ vectors / (values + ridges[is_done, None])
        found = np.zeros((len(turned), equations.n_regressors))
        found[:, used] = turned @ vectors.T / scales
        slopes[is_done] = as_pair(found).swapaxes(0, 1)
    for at in np.flatnonzero(~is_done):
        each, excluded = equations.ridges(ridges[at, None])[0], ~equations.usable
        solution = solve(equations.sums, 1, equations.intercept, each, dtypes, 1, excluded)
        slopes[at] = solution.slopes[..., 0]
    return slopes
