import pickle
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import ExactFit
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_diabetes
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from gramfit import GramfitWarning
from gramfit.sklearn import LinearRegression

RANDOM = np.random.default_rng(6)
X = RANDOM.normal(size=(90, 4))
Y = X @ RANDOM.normal(size=(4, 2)) + RANDOM.normal(size=(90, 2)) + 5
WEIGHTS = RANDOM.uniform(0.5, 2, 90)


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


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_partial_fit_with_and_without_weights_is_one_fit(fit_intercept):
    model = LinearRegression(alpha=3, fit_intercept=fit_intercept).partial_fit(X[:30], Y[:30])
    model.partial_fit(X[30:60], Y[30:60], WEIGHTS[30:60]).partial_fit(X[60:], Y[60:])
    weights = np.concatenate([np.ones(30), WEIGHTS[30:60], np.ones(30)])
    theirs = linear_model.Ridge(3, fit_intercept=fit_intercept).fit(X, Y, weights)
    assert_allclose(model.coef_, theirs.coef_, rtol=1e-11)
    assert model.model_.n == 90
    assert model.fit(X[:30], Y[:30]).model_.n == 30


def test_partial_fit_is_exact_on_unix_seconds():
    seconds, y = 1_800_000_000 + np.arange(8)[:, None], np.array([3, 1, 4, 2, 7, 5, 9, 8])
    model = LinearRegression().partial_fit(seconds[:3], y[:3]).partial_fit(seconds[3:], y[3:])
    assert_allclose([model.intercept_, *model.coef_], [-149399999881 / 84, 83 / 84], rtol=1e-14)


def test_dependent_features_share_their_effect():
    model = LinearRegression().fit(np.eye(3), [0, 10, 110])
    assert model.model_.aliased == ["x2"]
    assert_allclose(model.coef_, [-40, -30, 70])
    assert_allclose(model.predict(np.zeros((1, 3))), [40])


DEPENDENT = {
    "sums": X @ RANDOM.integers(-2, 3, (4, 7)),
    "float32": (X @ RANDOM.normal(size=(4, 7))).astype(np.float32),
    "one-hot": np.hstack([np.eye(3)[np.arange(90) % 3], X, np.eye(4)[np.arange(90) % 4]]),
    "constants": np.hstack([np.zeros((90, 1)), X, np.full((90, 2), 3.0)]),
    "only zeros": np.zeros((90, 2)),
    "wide": RANDOM.normal(size=(90, 200)) + 1,
    "rounding": np.column_stack([np.sin(np.pi * np.arange(90)), X]),
}


@pytest.mark.parametrize("name", DEPENDENT)
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("y", "weights"), [(Y[:, 0], None), (Y, WEIGHTS)])
def test_the_least_norm_fit_is_scikit_learns(name, fit_intercept, y, weights):
    if name == "float32":
        pytest.importorskip("sklearn", minversion="1.9")
    x = DEPENDENT[name]
    theirs = linear_model.LinearRegression(fit_intercept=fit_intercept)
    theirs.fit(x.astype(float), y, weights)
    whole, parts = (LinearRegression(fit_intercept=fit_intercept) for _ in range(2))
    whole.fit(x, y, weights)
    for rows in (slice(0, 1), slice(1, 50), slice(50, 90)):
        parts.partial_fit(x[rows], y[rows], None if weights is None else weights[rows])
    new = np.random.default_rng(0).normal(size=(5, x.shape[1]))
    tolerance = 1e-5 if name == "float32" else 1e-10
    for ours in (whole, parts):
        assert_allclose(ours.coef_, theirs.coef_, atol=tolerance)
        assert_allclose(ours.intercept_, theirs.intercept_, atol=tolerance)
        assert_allclose(ours.predict(new), theirs.predict(new), atol=tolerance)


@pytest.mark.filterwarnings("ignore:the regressors are nearly dependent")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n_rows", [40, 300])
def test_smooth_features_predict_as_well_as_in_scikit_learn(dtype, n_rows):
    pytest.importorskip("sklearn", minversion="1.9")  # earlier ones fit the rounding too
    random = np.random.default_rng(0)
    t = random.uniform(size=n_rows + 100)
    x = np.exp(-100 * (t[:, None] - np.linspace(0, 1, 100)) ** 2).astype(dtype)
    y = np.sin(9 * t) + random.normal(0, 0.01, len(t))
    ours, theirs = (
        kind().fit(x[100:], y[100:]).score(x[:100], y[:100])
        for kind in (LinearRegression, linear_model.LinearRegression)
    )
    assert ours == pytest.approx(theirs, abs=1e-3)


def test_a_principal_component_that_is_only_rounding_does_no_harm():
    x, y = load_diabetes(return_X_y=True)
    ours, theirs = (
        cross_val_score(make_pipeline(PolynomialFeatures(2), PCA(), kind()), x, y)
        for kind in (LinearRegression, linear_model.LinearRegression)
    )
    assert_allclose(ours, theirs)


def test_predictions_keep_their_digits_beside_dependent_features():
    start, duration = 1_800_000_000 + np.arange(90.0), np.round(10 * X[:, 0])
    x = np.column_stack([start, start + duration, duration, 1e-9 * X[:, 1]])
    first, *slopes = ExactFit(x[:, [0, 1, 3]], Y[:, 0]).fractions
    exact = [first + np.dot(slopes, [*map(Fraction, row)]) for row in x[:, [0, 1, 3]]]
    found = LinearRegression().fit(x, Y[:, 0]).predict(x)
    assert_allclose(found, np.array(exact, float), atol=1e-13)


@pytest.mark.parametrize("y", [Y[:, 0], Y])
def test_predict_uses_the_coefficients_that_were_set(y):
    model = LinearRegression().fit(X, y)
    model.coef_[..., 1] = 0
    assert_allclose(model.predict(X), X @ model.coef_.T + model.intercept_)
    model.fit(X, y).intercept_ = 7
    assert_allclose(model.predict(X), X @ model.coef_.T + 7)
    unfitted = LinearRegression()
    unfitted.coef_, unfitted.intercept_ = np.array([1, 0, 0, 2]), 0.5
    assert_allclose(unfitted.predict(X), X[:, 0] + 2 * X[:, 3] + 0.5)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("is_set", [False, True])
def test_predict_refuses_what_is_not_finite_even_in_an_unused_feature(value, is_set):
    x = DEPENDENT["constants"].copy()
    model = LinearRegression().fit(x, Y[:, 0])
    model.intercept_ += is_set
    x[3, 0] = value
    with pytest.raises(ValueError, match="Input X contains"):
        model.predict(x)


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


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_least_norm_does_not_cost_the_fit_where_units_lie_far_apart(fit_intercept):
    # By chance, the rounding of the last column follows the small ones, whose slopes are huge.
    large = 1e9 * X[:, 0]
    near = 1e-6 * (X[:, 2] + 1e-5 * X[:, 3])
    x = np.column_stack([large, 1e-6 * X[:, 2], near, large / 3]).astype(np.float32)
    y = X[:, 0] + X[:, 3]
    model = LinearRegression(fit_intercept=fit_intercept).fit(x, y)
    assert model.score(x, y) > 0.99


def test_plain_arrays_are_refused_as_scikit_learn_would():
    x, y = np.random.default_rng(0).normal(size=(20, 2)), np.arange(20.0)
    estimator = LinearRegression().fit(x, y)
    with pytest.raises(ValueError, match="expecting 2 features"):
        estimator.partial_fit(x[:, :1], y)
    with pytest.raises(ValueError, match="y contains NaN"):
        estimator.partial_fit(x, y * np.nan)
    assert estimator.model_.n == 20


@pytest.mark.parametrize("name", ["one-hot", "wide"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_rank_and_singular_values_are_scikit_learns(name, fit_intercept, weights):
    ours = LinearRegression(fit_intercept=fit_intercept)
    assert ours.fit(X, Y).rank_ == 4  # which must not outlive the next fit
    theirs = linear_model.LinearRegression(fit_intercept=fit_intercept)
    for estimator in (ours, theirs):
        estimator.fit(DEPENDENT[name], Y, weights)
    assert ours.rank_ == theirs.rank_
    assert_allclose(ours.singular_, theirs.singular_, atol=1e-11)


@pytest.mark.parametrize("n_rows", [100, 1000])
def test_an_estimator_that_sheds_its_moments_is_small_and_predicts_the_same(n_rows):
    x = np.random.default_rng(0).normal(size=(n_rows, 300)) + 1e6
    estimator = LinearRegression().fit(x, x[:, :2] ** 2)
    assert estimator.model_.n == n_rows
    expected = estimator.predict(x)
    pickled = pickle.dumps(estimator.shed_moments().shed_moments())
    assert len(pickled) < 50_000
    assert_allclose(pickle.loads(pickled).predict(x), expected, rtol=1e-14)
    assert not hasattr(estimator, "model_")
    with pytest.raises(ValueError, match="no moments to add to"):
        estimator.partial_fit(x, x[:, :2])
    assert estimator.fit(x, x[:, 0] ** 2).moments_.n == n_rows


def test_a_wide_fit_takes_more_rows_but_pickles_none():
    x = DEPENDENT["wide"].copy()
    estimator = LinearRegression().fit(x[:50], Y[:50])
    assert x[7].tobytes()[:16] not in pickle.dumps(estimator)
    x[:50] = 0
    estimator.partial_fit(x[50:], Y[50:])
    assert_allclose(estimator.coef_, LinearRegression().fit(DEPENDENT["wide"], Y).coef_, atol=1e-10)


def test_partial_fit_takes_sparse_and_dense_batches():
    x = DEPENDENT["one-hot"]
    parts = LinearRegression(positive=True).partial_fit(sparse.coo_array(x[:40]), Y[:40])
    parts.partial_fit(x[40:], Y[40:])
    assert_allclose(
        parts.predict(x), linear_model.LinearRegression(positive=True).fit(x, Y).predict(x)
    )


@pytest.mark.parametrize("y", [Y[:, 0], Y[:, :1]])
def test_alpha_holds_where_scikit_learn_does_the_fit(y):
    x = sparse.random(90, 2000, density=0.01, format="csr", random_state=0)
    estimator = LinearRegression(alpha=2).fit(X, y).fit(x, y)
    assert_allclose(
        estimator.predict(x), linear_model.Ridge(2).fit(x, y).predict(x).reshape(y.shape)
    )
    assert not hasattr(estimator, "moments_")


def test_nearly_dependent_features_are_warned_of():
    with pytest.warns(GramfitWarning, match="nearly dependent"):
        LinearRegression().fit(np.column_stack([X, X[:, 0] + 1e-10 * WEIGHTS]), Y)


def test_a_wide_fits_model_is_that_of_the_parameters_at_the_time():
    estimator = LinearRegression(alpha=3).fit(DEPENDENT["wide"], Y[:, 0])
    estimator.set_params(alpha=9, fit_intercept=False)
    assert_allclose(estimator.model_.coef, [estimator.intercept_, *estimator.coef_], atol=1e-12)
