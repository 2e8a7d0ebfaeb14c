"""What the estimators share: from a solution to `coef_` and `intercept_`, and predicting."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy.sparse import issparse
from sklearn import get_config
from sklearn.utils import assert_all_finite, check_scalar
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import validate_data

from gramfit.design.names import listed
from gramfit.errors import GramfitError
from gramfit.sums.dense import BadValue

if TYPE_CHECKING:
    from gramfit.estimators.solution import Solution
    from gramfit.sklearn.samples import Samples


class RoutedMetadata(NamedTuple):
    """Keyword arguments."""

    to_splitter: dict[str, Any]
    to_scorer: dict[str, Any]


class SolutionMixin:
    """Comes before one of scikit-learn's linear models among a class's bases."""

    # None unless gramfit made the last fit.
    _solution: Solution | None = None

    def predict(self, X: Any) -> Any:
        """The fitted value of each row, from `coef_` and `intercept_`."""
        if self._solution is None or self._coefficient_bytes() != self._fitted_bytes:
            return super().predict(X)  # type: ignore[misc]
        x = validate_data(self, X, reset=False, accept_sparse="csr", ensure_all_finite=False)
        if not (isinstance(x, np.ndarray) or issparse(x)):
            return super().predict(X)  # type: ignore[misc]
        try:  # centred, which X @ coef_ + intercept_ is not
            predicted = self._solution.predict_array(x)
        except BadValue as bad:
            assert_all_finite(x, estimator_name=type(self).__name__, input_name="X")
            raise GramfitError(f"X holds {bad.value}, which is too large to predict from") from None
        if not np.isfinite(predicted).all():
            assert_all_finite(x, estimator_name=type(self).__name__, input_name="X")
        predicted = predicted.astype(np.result_type(x.dtype, self.coef_.dtype), copy=False)
        return predicted[:, 0] if self.coef_.ndim == 1 else predicted

    def _coefficient_bytes(self) -> tuple[Any, ...]:
        """Changes when `coef_` or `intercept_` is replaced, or edited in place."""
        coef = np.asarray(self.coef_)
        return coef.shape, coef.tobytes(), np.asarray(self.intercept_).tobytes()

    def _adopt(self, solution: Solution, samples: Samples, keeps_column: bool = False) -> Self:
        """A y of one column gives a flat `coef_`, unless `keeps_column` is set."""
        coef, is_flat = solution.coef.T.astype(samples.dtype), samples.y.ndim == 1
        slopes = np.ascontiguousarray(coef[:, solution.intercept :])
        self.coef_ = slopes[0] if is_flat or (len(coef) == 1 and not keeps_column) else slopes
        intercepts = coef[0, 0] if is_flat else coef[:, 0].copy()
        self.intercept_: Any = intercepts if solution.intercept else 0.0
        self._solution, self._fitted_bytes = solution, self._coefficient_bytes()
        return self

    def _delegate(self, *arguments: Any, **keywords: Any) -> Self:
        """Let scikit-learn fit these arguments, or refuse them in its own words."""
        self._solution = None
        return super().fit(*arguments, **keywords)  # type: ignore[misc]

    def _routed(self, samples: Samples, params: dict[str, Any]) -> RoutedMetadata:
        weights = {} if samples.weights is None else {"sample_weight": samples.weights}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **weights, **params)
            return RoutedMetadata(routed.splitter.split, routed.get("scorer", {}).get("score", {}))
        if params:
            raise GramfitError(
                f"passing {listed(list(params))} to fit is only supported if "
                "enable_metadata_routing=True; see sklearn.set_config"
            )
        return RoutedMetadata({}, weights)

    def _check_switches(self) -> None:
        for name in ("fit_intercept", "positive"):
            check_scalar(getattr(self, name, False), name, (bool, np.bool_))


def checked_alpha(alpha: Any, name: str = "alpha", allows_zero: bool = True) -> float:
    bounds = "left" if allows_zero else "neither"
    check_scalar(alpha, name, Real, min_val=0.0, max_val=np.inf, include_boundaries=bounds)
    if np.isnan(alpha):
        raise GramfitError(f"{name} must be a number, not NaN")
    return float(alpha)


def checked_alphas(alphas: Any, name: str = "alphas", allows_zero: bool = True) -> list[float]:
    """From one number or several."""
    listed = list(alphas) if np.ndim(alphas) else [np.asarray(alphas).item()]
    if not listed:
        raise GramfitError(f"{name} is empty")
    if len(listed) == 1:
        return [checked_alpha(listed[0], name, allows_zero)]
    return [checked_alpha(each, f"{name}[{at}]", allows_zero) for at, each in enumerate(listed)]
