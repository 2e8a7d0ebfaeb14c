"""Ridge regression, with a given penalty or a cross-validated one."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn import linear_model
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv

from gramfit.estimators.leave_one_out import leave_one_out
from gramfit.estimators.path import Fits, PathOptions
from gramfit.estimators.penalty import checked_penalty
from gramfit.sklearn.base import SolutionMixin, checked_alphas
from gramfit.sklearn.folds import SplitSums
from gramfit.sklearn.samples import Samples
from gramfit.sklearn.solving import solve_samples, solve_summed

if TYPE_CHECKING:
    from gramfit.sums.dense import Sums
    from gramfit.support.array_types import Floats


def _r2(mse: Floats, test: Sums) -> Floats:
    """As `r2_score` has it: NaN for one row; for a constant target, 1 if it is met and else 0."""
    variance = test.std[-1] ** 2 * (1 - 1 / test.n)
    return 1 - mse / variance if variance else np.where(mse > 0, 0.0, 1.0)


SCORES_FROM_MOMENTS: dict[str, Callable[[Floats, Sums], Floats]] = {
    "r2": _r2,
    "neg_mean_squared_error": lambda mse, _: -mse,
    "neg_root_mean_squared_error": lambda mse, _: -np.sqrt(mse),
}


class Ridge(SolutionMixin, linear_model.Ridge):  # type: ignore[misc]
    """scikit-learn's `Ridge`, solved exactly.

    `solver`, `tol`, `max_iter`, `random_state` and `copy_X` have no effect.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit these rows."""
        self._check_switches()
        alphas = checked_alphas(self.alpha, "alpha")
        penalty = checked_penalty(alphas if alphas[1:] else alphas[0], positive=self.positive)
        samples, solution = Samples.validated(self, X, y, sample_weight), None
        if self._is_solver_allowed(issparse(X)) and len(alphas) in (1, samples.n_targets):
            solution = solve_samples(samples, self.fit_intercept, penalty)
        if solution is None:
            return self._delegate(X, y, sample_weight)
        self.n_iter_, self.solver_ = 1, "cholesky" if self.solver == "auto" else self.solver
        return self._adopt(solution, samples)

    def _is_solver_allowed(self, is_sparse: bool) -> bool:
        """scikit-learn's rules, which its tags promise."""
        if self.solver == "auto" or self.positive:
            return self.solver in ("auto", "lbfgs")
        if is_sparse and (self.solver == "svd" or self.fit_intercept):
            return self.solver in ("lsqr", "sparse_cg", "sag")
        return self.solver in ("lsqr", "sparse_cg", "sag", "saga", "svd", "cholesky")


class RidgeCV(SolutionMixin, linear_model.RidgeCV):  # type: ignore[misc]
    """scikit-learn's `RidgeCV`, from one decomposition and a second pass over the rows.

    `gcv_mode` has no effect.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Choose among `alphas`, and fit these rows. `params` go to the scorer and the splitter."""
        self._check_switches()
        alphas = np.array(checked_alphas(self.alphas, allows_zero=self.cv is not None))
        samples = Samples.validated(self, X, y, sample_weight)
        if not self._gains_from_moments(samples, len(alphas)):
            return self._delegate(X, y, sample_weight, **params)
        splitter, routed = check_cv(self.cv), self._routed(samples, params)
        if self.cv is None:
            summed = samples.summed(self.fit_intercept)
            scores = self._score_left_out(samples, summed.sums, alphas, routed.to_scorer)
        else:
            splits = SplitSums(samples, self.fit_intercept, splitter, X, routed.to_splitter)
            by_split = splits.map(
                partial(self._score_split, alphas), 1
            )  # LAPACK has its own threads
            summed, scores = splits.total, by_split.mean(axis=1)
        best = np.argmax(np.where(np.isnan(scores), -np.inf, scores), axis=0)
        self.alpha_ = alphas[best] if best.ndim else float(alphas[best])
        self.best_score_ = np.fmax.reduce(scores)
        return self._adopt(solve_summed(summed, checked_penalty(self.alpha_)), samples)

    def _gains_from_moments(self, samples: Samples, n_alphas: int) -> bool:
        n, p = samples.x.shape
        if self.cv is None:  # with fewer rows, scikit-learn already decomposes the smaller matrix
            is_refused = self.gcv_mode == "svd" and issparse(samples.x)
            return samples.suits_moments and n > p and not is_refused
        is_refused = self.store_cv_results or self.alpha_per_target
        is_known = self.scoring in (None, *SCORES_FROM_MOMENTS)
        # We solve for each target in turn, and scikit-learn for each alpha.
        return (
            samples.suits_moments and is_known and not is_refused and samples.n_targets <= n_alphas
        )

    def _score_split(self, alphas: Floats, training: Sums, test: Sums) -> Floats:
        """For each alpha, the mean over the targets."""
        p, options = self.n_features_in_, PathOptions(0.0, bool(self.fit_intercept))
        score, scores = SCORES_FROM_MOMENTS[self.scoring or "r2"], []
        for target in np.arange(len(test.exponents) - 1 - p)[:, None]:
            held_out = test.with_responses(p, target)
            fits = Fits(training.with_responses(p, target), alphas / training.weight, options)
            scores.append(score(fits.mse(held_out), held_out))
        return np.mean(scores, axis=0)

    def _score_left_out(
        self, samples: Samples, sums: Sums, alphas: Floats, keywords: dict[str, Any]
    ) -> Floats:
        """A score for each alpha, and with `alpha_per_target` for each of several targets."""
        x, y, weights, _ = samples
        (n, m), residuals = (len(y), samples.n_targets), None
        columns, is_apart = y.reshape(n, m), self.alpha_per_target and m > 1
        if self.store_cv_results or self.scoring is not None:
            residuals = np.empty((n, m, len(alphas)), order="F")
        squares = leave_one_out(x, columns, weights, sums, self.fit_intercept, alphas, residuals)
        scores = -(squares if is_apart else squares.mean(axis=1)) / n
        if residuals is None:
            return scores
        if self.scoring is None:
            results = np.square(residuals, out=residuals)
            results *= 1 if weights is None else weights[:, None, None]
        else:
            results = np.subtract(columns[..., None], residuals, out=residuals)
            scorer = check_scoring(self, self.scoring)
            for at in np.ndindex(scores.shape):
                actual = columns[:, at[1]] if is_apart else y
                predicted = results[:, at[1] if is_apart else slice(None), at[0]]
                scores[at] = scorer(
                    _Identity(), predicted.reshape(actual.shape), actual, **keywords
                )
        if self.store_cv_results:
            self.cv_results_ = results.reshape(*y.shape, -1).astype(samples.dtype, copy=False)
        return scores


class _Identity(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Lets a scorer, which takes an estimator and its input, take predictions."""

    def predict(self, predictions: Floats) -> Floats:
        return predictions
