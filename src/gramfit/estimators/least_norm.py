"""The solution of least norm, which scikit-learn's estimators give where features are dependent."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gramfit.estimators.affine import RowMap, as_pair
from gramfit.estimators.dependence import Dependence
from gramfit.estimators.solution import Solution
from gramfit.sums.dense import Sums, times_power_of_two

if TYPE_CHECKING:
    from gramfit.estimators.dependence import Dtypes
    from gramfit.support.array_types import Floats

# Past this condition number, aliased columns may between them hide a real direction.
MAX_TRUSTED_CONDITION = 1e3
# The least norm may cost this much of the fit.
MAX_LOST_R2 = 1e-5
# scikit-learn takes singular values up to this share of the largest for zero.
SVD_CUTOFF = 1e-6


def least_norm(solution: Solution, sums: Sums, dtypes: Dtypes = None) -> Solution:
    """The same fit with the shortest slopes, none NaN. Use only its `coef` and `predict`."""
    if solution.rank == len(solution.coef):
        return solution
    p, (high, low) = solution.n_regressors, solution.data_slopes
    found = Dependence(solution, dtypes, shortest := high.copy())
    # Taken as a step along the null space, it leaves the other slopes all their digits.
    moved = shortest[~solution.kept]
    step = found.null_space @ moved
    slopes = np.array([high + step, low + (high - (high + step) + step)])
    error = found.noise @ np.abs(moved) * solution.root_weight
    allowed = np.sqrt(MAX_LOST_R2 * solution.scaled_tss)
    is_doubtful = (error > times_power_of_two(allowed, solution.response_units)).any()
    if is_doubtful or solution.condition > MAX_TRUSTED_CONDITION:
        _repair(slopes, solution, _squared(sums), found.roundings)
    centres, coef = solution.centres, slopes[0]
    if solution.intercept:
        intercepts = RowMap(slopes, centres[:, :p], centres[:, p:], exact=True).at_origin()
        coef = np.concatenate([intercepts[None], coef])
    slopes = times_power_of_two(slopes, -solution.slope_units)
    parts = coef, slopes, solution.squares, solution.factor, solution.means, solution.condition
    return Solution(solution.n, solution.intercept, solution.exponents, *parts)


def _squared(sums: Sums) -> Sums:
    """With zeros for any products of two responses that were left out. No slope depends on them."""
    _, height, width = sums.table.shape
    if height == width:
        return sums
    table, responses = np.zeros((2, width, width)), np.arange(height - 1, width)
    table[:, : height - 1] = sums.table[:, :-1]
    table[:, responses, responses] = sums.table[:, -1, responses]
    return Sums(table, sums.exponents, sums.counts, sums.log_weights)


def _repair(slopes: Floats, solution: Solution, sums: Sums, roundings: Floats) -> None:
    """Replace least-norm slopes that fit badly by a truncated SVD's, or else by the plain ones.

    Where each column is nearly a combination of its neighbours, as in a spectrum, the first few
    seem to explain all the rest, and moving weight to the rest magnifies what they do not.
    """
    p, plain = solution.n_regressors, solution.data_slopes
    with np.errstate(all="ignore"):
        centred = sums.cov * (1 - 1 / solution.n)
        uncentred = centred + np.outer(sums.mean, sums.mean)
    other = plain
    if np.isfinite(uncentred).all():
        products = centred if solution.intercept else uncentred
        noise = 2 * float(np.sqrt(roundings**2 @ uncentred.diagonal()[:p]))
        zeros = np.flatnonzero(~solution.factor[0, :, :p].any(axis=0))  # or only rounding
        products[zeros] = products[:, zeros] = 0
        other = as_pair(_truncated_svd(products, p, noise))
    rss, slack = solution.scaled_rss, MAX_LOST_R2 * solution.scaled_tss
    own_loss, other_loss = (_rss_of(part[0], solution, sums) - rss for part in (slopes, other))
    # The SVD may leave out directions with a small F statistic, but not a real effect.
    is_sound = (other_loss - slack) * solution.df_resid <= 4 * solution.rank * rss
    is_bad = ~(own_loss <= np.minimum(other_loss, 0) + slack)
    slopes[..., is_bad] = np.where(is_sound, other, plain)[..., is_bad]


def _truncated_svd(products: Floats, p: int, noise: float) -> Floats:
    """Slopes from the cross-products of [X | y]. Singular values up to `noise` count as zero."""
    squares, directions = np.linalg.eigh(products[:p, :p])
    used = squares > max(SVD_CUTOFF**2 * squares[-1], noise**2)
    return directions[:, used] / squares[used] @ (directions[:, used].T @ products[:p, p:])


def _rss_of(slopes: Floats, solution: Solution, sums: Sums) -> Floats:
    """The residual sums of squares that other slopes leave, in the units of `scaled_rss`."""
    rows = np.vstack([times_power_of_two(-slopes, -solution.slope_units), np.eye(slopes.shape[1])])
    matrix = np.triu(sums.table) + np.triu(sums.table, 1).swapaxes(1, 2)
    zeros = np.zeros_like(matrix[:, 0])
    mean, *products = RowMap(matrix[:, 1:], zeros[:, 1:], zeros, exact=True)([rows.T]).T
    rss: Floats = (rows * products).sum(axis=0)
    return rss if solution.intercept else rss + sums.table[0, 0, 0] * mean**2
