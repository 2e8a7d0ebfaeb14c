"""gramfit as a scikit-learn estimator."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gramfit.design.names import counted
from gramfit.errors import GramfitError, import_extra
from gramfit.estimators.least_norm import least_norm
from gramfit.estimators.penalty import check_strength
from gramfit.fitting import moments
from gramfit.results.moments import Moments
from gramfit.sums.dense import BadValue

if TYPE_CHECKING:
    from numpy.typing import NDArray


import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin  # noqa: E402
from sklearn.utils import assert_all_finite  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


class LinearRegression(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Least squares or ridge regression, with a `partial_fit` that is as exact as `fit`.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether to fit a constant term. It is never penalised.
    alpha : float, default=0.0
        The penalty on the sum of squared slopes, as in `sklearn.linear_model.Ridge`.
    threads : int, default=None
        How many threads to fit on; by default OMP_NUM_THREADS, or every usable CPU.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The slopes. Where the features are dependent, those of least norm, with a warning.
    intercept_ : float or ndarray of shape (n_targets,)
    model_ : gramfit.Model
        The same fit with its statistics, and NaN for aliased terms. Its terms are named x0, x1...
    moments_ : gramfit.Moments
        The sums of all the rows seen.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Defined only if `X` has names.
    """

    def __init__(
        self, *, fit_intercept: bool = True, alpha: float = 0.0, threads: int | None = None
    ) -> None:
        self.fit_intercept = fit_intercept
        self.alpha = alpha
        self.threads = threads

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit these rows alone."""
        return self._solve(self._sum(X, y, sample_weight, reset=True))

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit these rows together with all those seen before."""
        if not hasattr(self, "moments_"):
            return self.fit(X, y, sample_weight)
        seen = self.moments_
        if self.model_.weights is not None and sample_weight is None:
            sample_weight = 1.0
        elif self.model_.weights is None and sample_weight is not None:
            weighted = seen.record.design._replace(weights="weights")  # rows without weigh 1
            seen = Moments(seen.record._replace(design=weighted))
        return self._solve(seen + self._sum(X, y, sample_weight, reset=False))

    def predict(self, X: Any) -> NDArray[np.float64]:
        """The fitted value of each row."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, ensure_all_finite=False)
        if self._coefficient_bytes() != getattr(self, "_fitted_bytes", None):
            self._check_finite(X)
            return np.asarray(X @ np.transpose(self.coef_) + self.intercept_)
        try:  # centred, which X @ coef_ + intercept_ is not
            predicted = self._solution.predict_array(X)
        except BadValue as bad:
            self._check_finite(X)
            raise GramfitError(f"X holds {bad.value}, which is too large to predict from") from None
        if not np.isfinite(predicted).all():
            self._check_finite(X)
        return predicted[:, 0] if self.coef_.ndim == 1 else predicted

    def _coefficient_bytes(self) -> tuple[Any, ...]:
        """Changes when `coef_` or `intercept_` is replaced, or edited in place."""
        coef = np.asarray(self.coef_)
        return coef.shape, coef.tobytes(), np.asarray(self.intercept_).tobytes()

    def _sum(self, X: Any, y: Any, weights: Any, reset: bool) -> Moments:
        check_strength(self.alpha, "ridge")
        if self._needs_no_validation(X, y, reset):
            self.n_features_in_: int = X.shape[1]
        else:
            X, y = validate_data(
                self, X, y, reset=reset, multi_output=True, y_numeric=True, ensure_all_finite=False
            )
        if not reset:  # one target may come as a vector in one batch and as a column in the next
            design = self.moments_.record.design
            n_targets = len(design.responses)
            if y.size != n_targets * len(y):
                raise GramfitError(f"y must have {counted(n_targets, 'column')}, as it had before")
            y = y.reshape(len(y) if design.flat else (len(y), n_targets))
        if weights is not None:
            weights = np.asarray(weights)
            weights = weights if weights.ndim else np.broadcast_to(weights, len(y))
        try:
            return moments(X, y, weights=weights, missing="raise", threads=self.threads)
        except GramfitError:
            self._check_finite(y, "y")
            self._check_finite(X)
            raise

    def _needs_no_validation(self, X: Any, y: Any, reset: bool) -> bool:
        """Whether these are float arrays of the right shapes. Validation outlasts a small fit."""
        return (
            type(X) is type(y) is np.ndarray
            and X.dtype.kind == y.dtype.kind == "f"
            and X.ndim == 2 >= y.ndim
            and X.shape[:1] == y.shape[:1]
            and X.size > 0 < y.size
            and not hasattr(self, "feature_names_in_")
            and (reset or X.shape[1] == self.n_features_in_)
        )

    def _check_finite(self, values: NDArray[Any], name: str = "X") -> None:
        """scikit-learn's own error. Checking beforehand would take as long as the fit."""
        assert_all_finite(values, estimator_name=type(self).__name__, input_name=name)

    def _solve(self, sums: Moments) -> Self:
        model = sums.fit(intercept=self.fit_intercept, ridge=self.alpha)
        self.moments_: Moments = sums
        self.model_ = model
        design, solved, solution, *_ = model.record
        self._solution = least_norm(solution, solved, design.dtypes)
        coef = (self._solution.coef[:, 0] if design.flat else self._solution.coef).copy()
        self.coef_ = coef[solution.intercept :].T
        self.intercept_ = coef[0] if solution.intercept else 0.0
        self._fitted_bytes = self._coefficient_bytes()
        return self
