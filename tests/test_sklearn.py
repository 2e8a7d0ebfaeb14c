import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from gramfit import GramfitWarning
from gramfit.sklearn import LinearRegression

RANDOM = np.random.default_rng(6)
X = RANDOM.normal(size=(90, 4))
Y = X @ RANDOM.normal(size=(4, 2)) + RANDOM.normal(size=(90, 2)) + 5
WEIGHTS = RANDOM.uniform(0.5, 2, 90)


@pytest.mark.filterwarnings("ignore::gramfit.GramfitWarning")  # some checks have aliased columns
@pytest.mark.parametrize("alpha", [0.0, 0.5])
def test_the_estimator_contract(alpha):
    check_estimator(LinearRegression(alpha=alpha), on_skip=None)


@pytest.mark.parametrize("y", [Y[:, 0], Y[:, :1], Y])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_attributes_are_scikit_learns(y, fit_intercept):
    ours, theirs = (
        kind(fit_intercept=fit_intercept).fit(X, y, WEIGHTS)
        for kind in (LinearRegression, linear_model.LinearRegression)
    )
    assert ours.coef_.shape == theirs.coef_.shape
    assert ours.coef_.dtype == theirs.coef_.dtype
    assert_allclose(ours.coef_, theirs.coef_, rtol=1e-11)
    assert_allclose(ours.intercept_, theirs.intercept_, rtol=1e-11)
    found, expected = ours.predict(X), theirs.predict(X)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert_allclose(found, expected, atol=1e-11)


def test_partial_fit_with_and_without_weights_is_one_fit():
    model = LinearRegression(alpha=3).partial_fit(X[:30], Y[:30])
    model.partial_fit(X[30:60], Y[30:60], WEIGHTS[30:60]).partial_fit(X[60:], Y[60:])
    weights = np.concatenate([np.ones(30), WEIGHTS[30:60], np.ones(30)])
    assert_allclose(model.coef_, linear_model.Ridge(3).fit(X, Y, weights).coef_, rtol=1e-11)
    assert model.model_.n == 90
    assert model.fit(X[:30], Y[:30]).model_.n == 30


def test_partial_fit_is_exact_on_unix_seconds():
    seconds, y = 1_800_000_000 + np.arange(8)[:, None], np.array([3, 1, 4, 2, 7, 5, 9, 8])
    model = LinearRegression().partial_fit(seconds[:3], y[:3]).partial_fit(seconds[3:], y[3:])
    assert_allclose([model.intercept_, *model.coef_], [-149399999881 / 84, 83 / 84], rtol=1e-14)


def test_an_aliased_feature_gets_zero():
    with pytest.warns(GramfitWarning, match="x1"):
        model = LinearRegression().fit(X[:, [0, 0]], 2 * X[:, 0])
    assert_allclose(model.coef_, [2, 0])


def test_grid_search_over_a_pipeline():
    def search(estimator, name):
        pipeline = make_pipeline(StandardScaler(), estimator)
        return GridSearchCV(pipeline, {f"{name}__alpha": [0.1, 10, 1000]}).fit(X, Y[:, 0])

    ours = search(LinearRegression(), "linearregression").cv_results_["mean_test_score"]
    assert_allclose(ours, search(linear_model.Ridge(), "ridge").cv_results_["mean_test_score"])


def test_it_loads_on_first_use():
    script = (
        "import sys, gramfit; assert 'sklearn' not in sys.modules; gramfit.sklearn.LinearRegression"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_partial_fit_takes_one_target_as_a_vector_or_a_column():
    x = np.random.default_rng(0).normal(size=(20, 2))
    y = x[:, 0] ** 2
    parts = LinearRegression().partial_fit(x[:9], y[:9]).partial_fit(x[9:], y[9:, None])
    np.testing.assert_allclose(parts.coef_, LinearRegression().fit(x, y).coef_)
    with pytest.raises(ValueError, match="y must have 1 column, as it had before"):
        parts.partial_fit(x, x)
