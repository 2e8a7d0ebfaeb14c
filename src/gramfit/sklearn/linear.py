"""Least squares, with moments that later batches add to."""

from __future__ import annotations

from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn import linear_model

from gramfit.design.names import counted
from gramfit.errors import GramfitError
from gramfit.estimators.penalty import Penalty
from gramfit.estimators.solution import solve
from gramfit.results.model import Model
from gramfit.results.moments import Moments
from gramfit.sklearn.base import SolutionMixin, checked_alpha
from gramfit.sklearn.samples import Samples
from gramfit.sklearn.solving import estimate, solve_samples, without_factor

if TYPE_CHECKING:
    from gramfit.sums.named import NamedSums
    from gramfit.support.array_types import Floats

# All that grows faster than the number of features, or is worked out from what does.
SHED_ATTRIBUTES = "moments_", "model_", "rank_", "singular_", "_wide_samples"


class LinearRegression(SolutionMixin, linear_model.LinearRegression):  # type: ignore[misc]
    """scikit-learn's `LinearRegression`, with a `partial_fit` that is as exact as `fit`.

    `copy_X`, `tol` and `n_jobs` have no effect. These are added:

    Parameters
    ----------
    alpha : float, default=0.0
        The penalty on the sum of squared slopes, as in `Ridge`.
    threads : int, default=None
        How many threads to fit on; by default OMP_NUM_THREADS, or every usable CPU.

    Attributes
    ----------
    model_ : gramfit.Model
        The same fit with its statistics, and NaN for aliased terms. Its terms are named x0, x1...
    moments_ : gramfit.Moments
        The sums of all the rows seen.
    """

    # The rows of a fit with more features or targets than rows, whose larger moments can wait.
    _wide_samples: Samples | None = None

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
        alpha: float = 0.0,
        threads: int | None = None,
    ) -> None:
        super().__init__(
            fit_intercept=fit_intercept, copy_X=copy_X, n_jobs=n_jobs, positive=positive
        )
        self.tol = tol  # which scikit-learn 1.6 lacks
        self.alpha = alpha
        self.threads = threads

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit these rows alone."""
        penalty, samples = self._penalty(), Samples.validated(self, X, y, sample_weight)
        if not (self.positive and issparse(samples.x)):  # which scikit-learn's tags rule out
            if samples.suits_dual(penalty) or samples.has_many_targets:
                if solution := solve_samples(samples, self.fit_intercept, penalty, self.threads):
                    self._forget_moments()
                    self._wide_samples, self._wide_penalty = deepcopy(samples), penalty
                    return self._adopt(solution, samples, keeps_column=True)
            elif samples.suits_moments:
                return self._solve(self._sum(samples), samples)
        self._forget_moments()
        if not self.alpha:
            return self._delegate(X, y, sample_weight)
        ridge = linear_model.Ridge(
            self.alpha, fit_intercept=self.fit_intercept, positive=self.positive
        ).fit(X, y, sample_weight)
        self.coef_ = ridge.coef_.reshape(*samples.y.shape[1:], -1)
        self.intercept_, self._solution = ridge.intercept_, None
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit these rows together with all those seen before."""
        is_first = not hasattr(self, "coef_")
        samples = Samples.validated(self, X, y, sample_weight, reset=is_first)
        if is_first:
            return self._solve(self._sum(samples), samples)
        if not hasattr(self, "moments_"):
            raise GramfitError(
                "this estimator has no moments to add to: they were shed, or its data were too "
                "wide for fit to keep them; start again with partial_fit on a new estimator"
            )
        seen = self.moments_.record
        m, n = len(seen.design.responses), len(samples.y)
        if samples.n_targets != m:
            raise GramfitError(f"y must have {counted(m, 'column')}, as it had before")
        # One target may come as a vector in one batch and as a column in the next.
        samples = samples._replace(y=samples.y.reshape(n if seen.design.flat else (n, m)))
        if samples.weights is not None:  # rows without weights weigh 1
            seen = seen._replace(design=seen.design._replace(weights="weights"))
        elif seen.design.weights is not None:
            samples = samples._replace(weights=np.ones(n))
        return self._solve(seen + self._sum(samples), samples)

    def shed_moments(self) -> Self:
        """Keep only what predicts. `partial_fit`, `model_`, `rank_` and `singular_` go too."""
        if self._solution and not self._wide_samples and hasattr(self, "model_"):
            self._solution = without_factor(self.model_.record, self._solution)
        self._forget_moments()
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Training rows never go into a pickle."""
        return {k: v for k, v in super().__getstate__().items() if k != "_wide_samples"}

    @cached_property
    def moments_(self) -> Moments:
        if not self._wide_samples:
            raise AttributeError("this estimator has no moments: it is unfitted, or has shed them")
        return Moments(self._sum(self._wide_samples))

    @cached_property
    def model_(self) -> Model:
        summed = _with_intercept(self.moments_.record, self._has_intercept())
        return Model(estimate(summed, self._wide_penalty, self.threads)[0])

    @cached_property
    def singular_(self) -> Floats:
        """The singular values of X, centred and weighted."""
        if self._wide_samples:
            x, _, weights, _ = self._wide_samples
            x = x.toarray() if issparse(x) else x
            x = x - np.average(x, axis=0, weights=weights) * self._has_intercept()
            root, n = x if weights is None else x * np.sqrt(weights)[:, None], len(x)
        else:
            design, sums, _ = self.moments_.record
            plain = solve(sums, len(design.responses), self._has_intercept(), 0.0, design.dtypes)
            root, n = plain.triangle, sums.n
        return np.linalg.svd(root, compute_uv=False)[:n].astype(self.coef_.dtype)

    @cached_property
    def rank_(self) -> int:
        """As scikit-learn counts it: the singular values above `tol` times the largest."""
        return int(np.sum(self.singular_ > self.tol * self.singular_[0]))

    def _penalty(self) -> Penalty:
        self._check_switches()
        return Penalty(checked_alpha(self.alpha), positive=bool(self.positive))

    def _sum(self, samples: Samples) -> NamedSums:
        return samples.summed(cross_responses=True, threads=self.threads)

    def _has_intercept(self) -> bool:
        """`fit_intercept` may have been set since the fit."""
        return bool(self._solution and self._solution.intercept)

    def _solve(self, summed: NamedSums, samples: Samples) -> Self:
        coded = _with_intercept(summed, bool(self.fit_intercept))
        record, solution = estimate(coded, self._penalty(), self.threads)
        self._forget_moments()
        self.moments_, self.model_ = Moments(summed), Model(record)
        return self._adopt(solution, samples, keeps_column=True)

    def _forget_moments(self) -> None:
        for name in SHED_ATTRIBUTES:
            self.__dict__.pop(name, None)


def _with_intercept(summed: NamedSums, intercept: bool) -> NamedSums:
    return summed if intercept else summed._replace(design=summed.design._replace(intercept=False))
