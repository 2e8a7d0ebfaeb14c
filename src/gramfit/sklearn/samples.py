"""The arguments of an estimator's `fit`, validated as scikit-learn does, and their sums."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import validate_data

from gramfit.design.terms import MAX_COLUMNS, MAX_PRODUCTS
from gramfit.errors import GramfitError
from gramfit.estimators.dual import suits_dual
from gramfit.pipeline import Options, Task
from gramfit.sums.arrays import sum_arrays
from gramfit.sums.gathering import gather
from gramfit.sums.named import NamedSums

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.estimators.penalty import Penalty

# The cross-products of this many columns take too little time to matter.
FEW_COLUMNS = 500


class Samples(NamedTuple):
    """`x` is an array or a sparse matrix. Whether values are finite is found by summing them."""

    x: Any
    y: NDArray[Any]
    weights: NDArray[Any] | None
    estimator_name: str

    @classmethod
    def validated(cls, estimator: Any, x: Any, y: Any, weights: Any, reset: bool = True) -> Samples:
        """Sets the estimator's count and names of features, or without `reset` checks them."""
        if _needs_no_validation(estimator, x, y, reset):
            estimator.n_features_in_ = x.shape[1]
        else:
            checks = {"multi_output": True, "y_numeric": True, "ensure_all_finite": False}
            x, y = validate_data(estimator, x, y, reset=reset, accept_sparse="csr", **checks)
            if isinstance(y, np.ndarray) and y.dtype.kind in "SU":
                y = y.astype(np.float64)
        if np.isscalar(weights):
            weights = np.broadcast_to(weights, x.shape[0])
        if weights is not None:
            weights = check_array(weights, ensure_2d=False, input_name="sample_weight")
            if not weights.any():
                raise GramfitError("no usable rows: every sample_weight is zero")
        return cls(x, y, weights, type(estimator).__name__)

    @property
    def dtype(self) -> type[np.floating[Any]]:
        """That of scikit-learn's coefficients."""
        return np.float32 if self.x.dtype == np.float32 else np.float64

    @property
    def n_targets(self) -> int:
        return self.y.shape[1] if self.y.ndim > 1 else 1

    @property
    def total_weight(self) -> float:
        return float(len(self.y) if self.weights is None else self.weights.sum(dtype=float))

    @property
    def is_ordinary(self) -> bool:
        """Not another library's arrays, nor weights that scikit-learn has to explain."""
        return (
            (isinstance(self.x, np.ndarray) or issparse(self.x))
            and isinstance(self.y, np.ndarray)
            and (self.weights is None or self.weights.shape == self.y.shape[:1])
        )

    @property
    def suits_moments(self) -> bool:
        """Where cross-products would outnumber the stored values, iterating on those is quicker."""
        p = self.x.shape[1]
        is_allowed = p <= MAX_COLUMNS and p * self.n_targets <= MAX_PRODUCTS
        return self.is_ordinary and is_allowed and (p <= FEW_COLUMNS or p * p <= self.x.size)

    @property
    def has_many_targets(self) -> bool:
        """Whether their products with each other would outnumber their values."""
        return self.n_targets > max(FEW_COLUMNS, len(self.y))

    def suits_dual(self, penalty: Penalty) -> bool:
        is_dense = self.is_ordinary and not issparse(self.x)
        return is_dense and not (penalty.lasso or penalty.positive) and suits_dual(*self.x.shape)

    def take(self, rows: Any) -> Samples:
        weights = None if self.weights is None else self.weights[rows]
        return self._replace(x=self.x[rows], y=self.y[rows], weights=weights)

    def summed(
        self, intercept: bool = True, cross_responses: bool = False, threads: int | None = None
    ) -> NamedSums:
        x, y, weights, _ = self
        small = sum_arrays(x, y, weights, bool(intercept), cross_responses, threads)
        if small and not small[2].dropped:
            return NamedSums(*small)
        try:
            with Task(x, y, None, Options(weights, intercept, None, "raise", threads)) as task:
                return gather(task.source, task.design, task.settings, cross_responses)
        except GramfitError:
            self.check_finite()
            raise

    def check_finite(self) -> None:
        """scikit-learn's own error. Checking beforehand would take as long as the fit."""
        assert_all_finite(self.y, estimator_name=self.estimator_name, input_name="y")
        assert_all_finite(self.x, estimator_name=self.estimator_name, input_name="X")


def _needs_no_validation(estimator: Any, x: Any, y: Any, reset: bool) -> bool:
    """Whether these are float arrays of the right shapes. Validation outlasts a small fit."""
    return (
        type(x) is type(y) is np.ndarray
        and x.dtype.kind == y.dtype.kind == "f"
        and x.ndim == 2 >= y.ndim
        and x.shape[:1] == y.shape[:1]
        and x.size > 0 < y.size
        and not hasattr(estimator, "feature_names_in_")
        and (reset or x.shape[1] == estimator.n_features_in_)
    )
