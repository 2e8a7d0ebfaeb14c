"""The lasso and the elastic net, with a given penalty or a cross-validated one."""

from __future__ import annotations

from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.model_selection import check_cv
from sklearn.utils import check_scalar, column_or_1d

from gramfit.estimators.path import Fits, PathOptions, alpha_grid
from gramfit.sklearn.base import SolutionMixin, checked_alpha, checked_alphas
from gramfit.sklearn.folds import SplitSums
from gramfit.sklearn.samples import Samples
from gramfit.sklearn.solving import solve_samples, solve_summed

if TYPE_CHECKING:
    from gramfit.estimators.solution import Solution
    from gramfit.sums.dense import Sums
    from gramfit.support.array_types import Floats


class _OptimumMixin(SolutionMixin):
    """Stands in for scikit-learn's coordinate descent."""

    dual_gap_: Any
    fit_intercept: bool
    n_iter_: int | list[int]
    positive: bool

    def _options(self, l1_ratio: float) -> PathOptions:
        check_scalar(l1_ratio, "l1_ratio", Real, min_val=0, max_val=1)
        return PathOptions(float(l1_ratio), bool(self.fit_intercept), positive=bool(self.positive))

    def _adopt_optimum(self, solution: Solution, samples: Samples) -> Self:
        m, no_gap = samples.n_targets, np.zeros(samples.n_targets, samples.dtype)
        self.n_iter_, self.dual_gap_ = (1, no_gap[0]) if m == 1 else ([1] * m, no_gap)
        return self._adopt(solution, samples)


class ElasticNet(_OptimumMixin, linear_model.ElasticNet):  # type: ignore[misc]
    """scikit-learn's `ElasticNet`, solved exactly.

    `tol`, `max_iter`, `selection`, `random_state`, `warm_start`, `precompute` and `copy_X` have no
    effect.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit these rows, which are checked whatever `check_input` says."""
        self._check_switches()
        alpha, options = checked_alpha(self.alpha), self._options(self.l1_ratio)
        samples = Samples.validated(self, X, y, sample_weight)
        solution = solve_samples(
            samples, self.fit_intercept, options.penalty(alpha, samples.total_weight)
        )
        if solution is None:
            return self._delegate(X, y, sample_weight, check_input)
        return self._adopt_optimum(solution, samples)


class Lasso(linear_model.Lasso, ElasticNet):  # type: ignore[misc]
    """scikit-learn's `Lasso`, solved exactly, as `ElasticNet` is."""


class _PathMixin(_OptimumMixin):
    alphas: Any
    cv: Any
    eps: float

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Choose the penalty, and fit these rows. `params` go to the splitter."""
        self._check_switches()
        ratios = np.atleast_1d(getattr(self, "l1_ratio", 1.0))
        options, given = [self._options(ratio) for ratio in ratios], self._given_alphas()
        samples = Samples.validated(self, X, y, sample_weight)
        if not samples.suits_moments or samples.n_targets > 1 or not (given or ratios.all()):
            return self._delegate(X, y, sample_weight, **params)
        if samples.y.ndim > 1:
            samples = samples._replace(y=column_or_1d(samples.y, warn=True))
        splitter, routed = check_cv(self.cv), self._routed(samples, params)
        splits = SplitSums(samples, self.fit_intercept, splitter, samples.x, routed.to_splitter)
        design, sums, _ = splits.total
        options = [each._replace(dtypes=design.dtypes) for each in options]
        grids = np.array([given or self._grid(sums, each) for each in options])

        def errors_of(training: Sums, test: Sums) -> Floats:
            paths = zip(grids, options, strict=True)
            return np.array([Fits(training, *path, is_refined=False).mse(test) for path in paths])

        errors = splits.map(errors_of)
        best = np.unravel_index(errors.mean(axis=2).argmin(), grids.shape)
        self.mse_path_ = errors.squeeze().astype(np.result_type(samples.dtype, samples.y.dtype))
        self.alpha_, self.alphas_ = grids[best], grids[0] if given or len(grids) == 1 else grids
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = ratios[best[0]]
        penalty = options[best[0]].penalty(float(self.alpha_), sums.weight)
        return self._adopt_optimum(solve_summed(splits.total, penalty), samples)

    def _given_alphas(self) -> list[float]:
        """Largest first; none for a count, or for the defaults of scikit-learn before 1.9."""
        if self.alphas is None or isinstance(self.alphas, Integral | str):
            return []
        return sorted(checked_alphas(self.alphas), reverse=True)

    def _grid(self, sums: Sums, options: PathOptions) -> Floats:
        counts = self.alphas, getattr(self, "n_alphas", None), 100
        count = check_scalar(
            next(c for c in counts if isinstance(c, Integral)), "alphas", Integral, min_val=1
        )
        grid = alpha_grid(sums, options, count, checked_alpha(self.eps, "eps", allows_zero=False))
        has_signal = Fits(sums, grid[:1] / 2, options, is_refined=False).slopes.any()
        return grid if has_signal else np.full(count, np.finfo(float).resolution)


class ElasticNetCV(_PathMixin, linear_model.ElasticNetCV):  # type: ignore[misc]
    """scikit-learn's `ElasticNetCV`, from the moments of each fold.

    `tol`, `max_iter`, `selection`, `random_state`, `precompute`, `copy_X`, `n_jobs` and `verbose`
    have no effect.
    """


class LassoCV(_PathMixin, linear_model.LassoCV):  # type: ignore[misc]
    """scikit-learn's `LassoCV`, from the moments of each fold, as `ElasticNetCV` is."""
