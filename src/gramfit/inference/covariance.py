"""The covariance of a fit's coefficients, for each kind of standard error.

Each is stated for whitened coefficients, whose classical covariance is σ² I. Every method takes a
`Solution`, or a `StackedSolution` together with arrays that have a first axis for the fits.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.estimators.affine import lengths

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.estimators.penalty import Penalty
    from gramfit.support.array_types import Floats

KINDS = ("classic", "HC0", "HC1", "HC2", "HC3", "HAC", "cluster")
# A direction in which the robust error is below this share of the largest has none: it is rounding.
SINGULAR = 1e-10


class Covariance:
    """Classical errors, and what the other kinds override."""

    se = "classic"
    n_clusters: Any = None
    lags: Any = None
    # Whether there are errors at all, and so tests and intervals.
    exists = True

    def df(self, solution: Any) -> Any:
        """The degrees of freedom of t, and of the denominator of F."""
        return solution.df_resid

    def stderr(self, solution: Any) -> Floats:
        return solution.stderr

    def roots(self, solution: Any, whitened: Floats) -> Floats:
        """(responses, rows, terms): L, such that L Lᵀ is the covariance of these combinations."""
        return whitened[..., None, :, :] * solution.sigma[..., None, None]

    def errors(self, solution: Any, whitened: Floats) -> Floats:
        """(rows, responses): the standard error of each combination."""
        return _lengths(whitened)[..., None] * solution.sigma[..., None, :]

    def wald(self, solution: Any, gaps: Floats, directions: NDArray[Any], count: Any) -> Floats:
        """F for `count` orthonormal restrictions, which the fit misses by `gaps`.

        `directions` has a row for each, or is their positions among the whitened coefficients.
        """
        with np.errstate(all="ignore"):
            fvalue = np.square(gaps / solution.sigma[..., None, :]).sum(axis=-2) / per_fit(count)
        return np.where(np.isnan(solution.r2), np.nan, fvalue)


class Penalised(Covariance):
    """Under a penalty the usual formulas fail, so every error is NaN."""

    exists = False

    def stderr(self, solution: Any) -> Floats:
        return np.full_like(solution.coef, np.nan)


class Sandwich(Covariance):
    """Robust errors. `meat_roots` has, for each response, L such that the covariance is L Lᵀ."""

    def __init__(self, se: str, meat_roots: Floats, n_clusters: Any, lags: Any) -> None:
        self.se, self.meat_roots, self.n_clusters, self.lags = se, meat_roots, n_clusters, lags

    @property
    def is_undefined(self) -> Any:
        """Whether the fit has no errors, or which fits in a stack."""
        return np.isnan(self.meat_roots[..., 0, 0, 0])

    def of_fit(self, at: int) -> Sandwich:
        """That of one fit in a stack."""
        counts = (None if c is None else c.item(at) for c in (self.n_clusters, self.lags))
        return Sandwich(self.se, self.meat_roots[at], *counts)

    def df(self, solution: Any) -> Any:
        return solution.df_resid if self.n_clusters is None else self.n_clusters - 1

    def stderr(self, solution: Any) -> Floats:
        return np.where(np.isnan(solution.coef), np.nan, self.errors(solution, solution.unwhiten))

    def roots(self, solution: Any, whitened: Floats) -> Floats:
        return whitened[..., None, :, :] @ self.meat_roots

    def errors(self, solution: Any, whitened: Floats) -> Floats:
        by_response = (self.meat_roots[..., at, :, :] for at in range(self.meat_roots.shape[-3]))
        return np.concatenate([_lengths(whitened @ root)[..., None] for root in by_response], -1)

    def wald(self, solution: Any, gaps: Floats, directions: NDArray[Any], count: Any) -> Floats:
        fvalue, sigma = super().wald(solution, gaps, directions, count), solution.sigma
        if not gaps.shape[-2]:
            return fvalue
        with np.errstate(all="ignore"):
            gaps = np.swapaxes(gaps / sigma[..., None, :], -1, -2)
            if directions.ndim == 2:
                roots = self.roots(solution, directions) / sigma[..., None, None]
            else:
                roots = self.meat_roots[..., directions, :] / sigma[..., None, None]
                # An aliased term has no gap, and any variance of its own keeps it out of the test.
                if (is_aliased := np.isnan(solution.coef[..., directions, 0])).any():
                    own = np.eye(len(directions)) * is_aliased[..., None, None, :]
                    own = np.broadcast_to(own, (*gaps.shape, len(directions)))
                    roots = np.concatenate([roots, own], axis=-1)
            is_defined = np.isfinite(roots).all(axis=(-1, -2))
            if self.n_clusters is not None:  # G clusters span G - 1 directions
                is_defined &= per_fit(count) < per_fit(self.n_clusters)
            roots[~is_defined] = 0
            axes, errors, _ = np.linalg.svd(roots, full_matrices=False)
            is_defined &= errors[..., -1] > SINGULAR * np.maximum(errors[..., 0], 1)
            scores = np.einsum("...ij,...i->...j", axes, gaps) / errors
            robust = np.where(is_defined, np.square(scores).sum(axis=-1) / per_fit(count), np.nan)
        return np.where(sigma > 0, robust, fvalue)


CLASSICAL, PENALISED = Covariance(), Penalised()


def covariance_for(penalty: Penalty) -> Covariance:
    """The errors that need no second pass."""
    return PENALISED if penalty else CLASSICAL


def per_fit(count: Any) -> Floats:
    """A count for each fit, with an axis for the responses; NaN where it is not above zero."""
    if type(count) is int:
        return np.array([count if count > 0 else np.nan], np.float64)
    return np.where(np.greater(count, 0), count, np.nan)[..., None]


def _lengths(rows: Floats) -> Floats:
    return lengths(rows.reshape(-1, rows.shape[-1])).reshape(rows.shape[:-1])
