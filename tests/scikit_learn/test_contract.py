import pytest
from sklearn.utils.estimator_checks import check_estimator

import gramfit.sklearn

NAMES = gramfit.sklearn.__all__


@pytest.mark.parametrize(
    ("name", "parameters"),
    [*((name, {}) for name in NAMES), ("LinearRegression", {"alpha": 0.5}), ("RidgeCV", {"cv": 3})],
)
def test_the_estimator_contract(name, parameters):
    check_estimator(getattr(gramfit.sklearn, name)(**parameters), on_skip=None)
