"""Each class beside its namesake, run to convergence."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model, model_selection
from sklearn.datasets import load_diabetes
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.utils import get_tags
from threadpoolctl import threadpool_limits

import gramfit.sklearn

# Earlier releases spell some parameters differently, or give worse answers to compare with.
pytest.importorskip("sklearn", minversion="1.9")

NAMES = gramfit.sklearn.__all__
RANDOM = np.random.default_rng(15)
X = RANDOM.normal(size=(103, 6)) * (RANDOM.random((103, 6)) < 0.6)
Y = X[:, :4] @ RANDOM.normal(size=(4, 3)) + RANDOM.normal(size=(103, 3)) * [0.3, 1, 5] + 2
WEIGHTS = RANDOM.uniform(0.2, 3, 103)
GROUPS = RANDOM.integers(0, 7, 103)
CORRELATED = RANDOM.normal(size=(200, 1)) + 0.05 * RANDOM.normal(size=(200, 12))
DATA = {
    "diabetes": load_diabetes(return_X_y=True, scaled=False),
    "correlated": (CORRELATED, CORRELATED[:, :3] @ [3, -2, 1] + 0.1 * RANDOM.normal(size=200)),
}
ALPHAS = np.logspace(-2, 3, 11)
# What tells of the solver, not of the solution.
SOLVERS_OWN = {"n_iter_", "dual_gap_", "solver_"}


def pair(name, **parameters):
    converged = {"tol": 1e-14, "max_iter": 10**6} if name.startswith(("Lasso", "Elastic")) else {}
    theirs = getattr(linear_model, name)(**parameters, **converged)
    return getattr(gramfit.sklearn, name)(**parameters), theirs


def assert_same_fit(name, parameters, x, y, tolerance=1e-8, **metadata):
    ours, theirs = (each.fit(x, y, **metadata) for each in pair(name, **parameters))
    assert ours._solution is not None, "scikit-learn did the work"
    for attribute in (a for a in vars(theirs) if a.endswith("_") and a != "feature_names_in_"):
        found, expected = (
            np.asarray(getattr(ours, attribute)),
            np.asarray(getattr(theirs, attribute)),
        )
        if attribute not in SOLVERS_OWN:
            assert found.shape == expected.shape, attribute
            assert_allclose(
                found,
                expected,
                atol=tolerance * np.abs(expected).max() + 1e-15,
                rtol=0,
                err_msg=attribute,
            )
        if attribute in ("coef_", "intercept_", "cv_results_", "dual_gap_", "mse_path_"):
            assert found.dtype == expected.dtype, attribute
    found, expected = ours.predict(x), theirs.predict(x)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())
    return ours, theirs


@pytest.mark.parametrize("name", NAMES)
def test_parameters_tags_and_requests_are_scikit_learns(name):
    ours, theirs = getattr(gramfit.sklearn, name)(), getattr(linear_model, name)()
    assert isinstance(ours, type(theirs))
    assert theirs.get_params().items() <= ours.get_params().items()
    assert get_tags(ours) == get_tags(theirs)
    with sklearn.config_context(enable_metadata_routing=True):
        requests = [str(each.get_metadata_routing()) for each in (ours, theirs)]
    assert requests[0] == requests[1] or name == "LinearRegression"  # which has partial_fit too


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_real_and_correlated_data(name, data, fit_intercept):
    few = {"Lasso": {"alpha": 0.01}, "ElasticNet": {"alpha": 0.01}, "LassoCV": {"alphas": 10}}
    few |= {"ElasticNetCV": {"alphas": 10, "l1_ratio": [0.2, 0.9]}, "RidgeCV": {"alphas": ALPHAS}}
    assert_same_fit(name, {"fit_intercept": fit_intercept, **few.get(name, {})}, *DATA[data])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "x",
    [(10 * X).astype(int), X > 0, X.tolist(), np.asfortranarray(X)],
    ids=["int", "bool", "list", "columns"],
)
def test_types_of_input(name, x):
    assert_same_fit(name, {}, x, Y[:, 1], sample_weight=WEIGHTS)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("y_type", ["f4", "f8"])
def test_float32_gives_the_float64_fit_in_scikit_learns_types(name, y_type):
    x, y = X.astype("f4"), Y[:, 1].astype(y_type)
    ours, theirs = (getattr(kind, name)().fit(x, y) for kind in (gramfit.sklearn, linear_model))
    for attribute in {"coef_", "intercept_", "dual_gap_", "mse_path_"} & vars(theirs).keys():
        assert getattr(ours, attribute).dtype == getattr(theirs, attribute).dtype, attribute
    for new in (x, X):
        assert ours.predict(new).dtype == theirs.predict(new).dtype
    assert_allclose(
        ours.coef_, pair(name)[1].fit(x.astype(float), y.astype(float)).coef_, rtol=1e-7
    )


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "RidgeCV", "Lasso", "ElasticNet"])
@pytest.mark.parametrize("y", [Y[:, :1], Y])
def test_several_targets(name, y):
    assert_same_fit(name, {"alpha": 0.1} if name in ("Lasso", "ElasticNet") else {}, X, y)


@pytest.mark.parametrize("name", ["LinearRegression", "Lasso", "ElasticNet", "LassoCV"])
def test_positive(name):
    parameters = {"alpha": 0.01} if name in ("Lasso", "ElasticNet") else {}
    ours, theirs = assert_same_fit(name, {"positive": True, **parameters}, X, Y[:, 0])
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)


@pytest.mark.parametrize("x", [X, RANDOM.normal(size=(103, 700))], ids=["tall", "wide"])
@pytest.mark.parametrize("alpha", [2.0, [0.1, 5, 100]])
def test_ridge_penalties(x, alpha):
    assert_same_fit("Ridge", {"alpha": alpha}, x, Y, sample_weight=WEIGHTS)


@pytest.mark.filterwarnings("ignore:the regressors are nearly dependent")
def test_ridge_without_a_penalty_has_the_least_norm_for_several_targets():
    random = np.random.default_rng(0)
    x = np.exp(-100 * (random.random((300, 1)) - np.linspace(0, 1, 100)) ** 2)
    y = x @ random.normal(size=(100, 3))
    expected = gramfit.sklearn.LinearRegression().fit(x, y).predict(x)
    assert_allclose(gramfit.sklearn.Ridge(0).fit(x, y).predict(x), expected, atol=1e-6)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_input_gives_the_dense_result(name, kind):
    dense, ours = (pair(name)[0].fit(x, Y[:, 0], WEIGHTS) for x in (X, kind(X)))
    assert_allclose(ours.coef_, dense.coef_, atol=1e-12)
    assert_allclose(getattr(ours, "best_score_", 0), getattr(dense, "best_score_", 0), rtol=1e-12)
    assert_allclose(ours.predict(kind(X)), dense.predict(X), atol=1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_sparse_data_too_wide_for_moments_get_scikit_learns_fit(name):
    x = sparse.random(103, 12_000, density=0.001, format="csr", random_state=0)
    parameters = {"alphas": [1.0, 0.1]} if name.endswith("CV") else {}
    ours = getattr(gramfit.sklearn, name)(**parameters).fit(X, Y[:, 0]).fit(x, Y[:, 0])
    assert_array_equal(
        ours.predict(x), getattr(linear_model, name)(**parameters).fit(x, Y[:, 0]).predict(x)
    )


@pytest.mark.parametrize("y", [Y[:, 0], Y[:, :1], Y])
@pytest.mark.parametrize(
    "scoring", [None, "r2", make_scorer(mean_absolute_error, greater_is_better=False)]
)
@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("per_target", [False, True])
def test_leave_one_out(y, scoring, weights, per_target):
    parameters = {"alphas": ALPHAS, "scoring": scoring, "store_cv_results": True}
    parameters["alpha_per_target"] = per_target and y.size > len(y)
    assert_same_fit("RidgeCV", parameters, X, y, sample_weight=weights)


ROWS = np.arange(103)
SPLITTERS = {
    "count": 4,
    "shuffled": model_selection.KFold(3, shuffle=True, random_state=0),
    "many": model_selection.KFold(34),
    "repeated": model_selection.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
    "time series": model_selection.TimeSeriesSplit(3, gap=2),
    "subsets": model_selection.ShuffleSplit(3, train_size=0.5, test_size=0.2, random_state=0),
    "one split": model_selection.PredefinedSplit(np.where(ROWS < 70, -1, 0)),
    "bootstrap": [(RANDOM.integers(0, 103, 103 - len(t)), t) for t in np.array_split(ROWS, 3)],
    "masks": [(group != GROUPS, group == GROUPS) for group in range(7)],
    "from the end": [(list(range(60)), list(range(-43, 0))), (ROWS[60:], ROWS[:60])],
}


@pytest.mark.parametrize("name", ["RidgeCV", "LassoCV", "ElasticNetCV"])
@pytest.mark.parametrize("cv", SPLITTERS)
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_splitters(name, cv, weights):
    parameters = {"cv": SPLITTERS[cv], "alphas": ALPHAS[::2] if name == "RidgeCV" else 12}
    assert_same_fit(name, parameters, X, Y[:, 1], sample_weight=weights)


@pytest.mark.parametrize("name", ["RidgeCV", "LassoCV"])
def test_a_generator_of_splits(name):
    listed, generated = (pair(name, cv=cv)[0] for cv in (3, model_selection.KFold(3).split(X)))
    assert_allclose(generated.fit(X, Y[:, 1]).coef_, listed.fit(X, Y[:, 1]).coef_)


@pytest.mark.parametrize("scoring", [None, "neg_mean_squared_error", "neg_root_mean_squared_error"])
def test_ridge_scores_by_fold(scoring):
    assert_same_fit("RidgeCV", {"alphas": [0, 30, 3], "cv": 5, "scoring": scoring}, X, Y)


def test_other_scorers_by_fold_go_to_scikit_learn():
    ours, theirs = pair("RidgeCV", cv=3, scoring="neg_median_absolute_error")
    assert ours.fit(X, Y).best_score_ == theirs.fit(X, Y).best_score_


@pytest.mark.parametrize("name", ["RidgeCV", "LassoCV", "ElasticNetCV"])
def test_groups_are_routed_to_the_splitter(name):
    parameters = {"cv": model_selection.GroupKFold(3), "alphas": [0.01, 1, 0.1]}
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        pair(name, **parameters)[0].fit(X, Y[:, 1], groups=GROUPS)
    with sklearn.config_context(enable_metadata_routing=True):
        assert_same_fit(name, parameters, X, Y[:, 1], groups=GROUPS, sample_weight=WEIGHTS)


@pytest.mark.parametrize("is_requested", [True, False])
def test_weights_reach_the_scorer_that_asks_for_them(is_requested):
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(mean_absolute_error, greater_is_better=False)
        scorer.set_score_request(sample_weight=is_requested)
        assert_same_fit("RidgeCV", {"scoring": scorer}, X, Y[:, 0], sample_weight=WEIGHTS)


@pytest.mark.parametrize("name", NAMES)
def test_feature_names(name):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    ours, _ = assert_same_fit(name, {}, frame, pd.Series(Y[:, 0]))
    assert list(ours.feature_names_in_) == list("abcdef")
    with pytest.raises(ValueError, match="same order"):
        ours.predict(frame[list("bacdef")])
    assert not hasattr(ours.fit(X, Y[:, 0]), "feature_names_in_")


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"LinearRegression"}))
def test_a_pickle_is_small_and_predicts_the_same(name):
    x = np.random.default_rng(0).normal(size=(600, 200))
    estimator = pair(name)[0].fit(x, 9 * x[:, 0] + x[:, 1] ** 2)
    pickled = pickle.dumps(estimator)
    assert len(pickled) < 30_000
    assert_array_equal(pickle.loads(pickled).predict(x), estimator.predict(x))


@pytest.mark.parametrize("name", ["RidgeCV", "LassoCV"])
def test_bits_do_not_depend_on_threads(name):
    x = np.random.default_rng(0).normal(size=(150_000, 9))
    found = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            estimator = pair(name)[0].fit(x[:, 1:], x[:, 0] + x[:, 1])
        found.append(
            np.append(
                estimator.coef_,
                getattr(estimator, "mse_path_", None)
                if name == "LassoCV"
                else estimator.best_score_,
            )
        )
    assert_array_equal(*found)


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("Ridge", {"alpha": -1}, "alpha == -1"),
        ("Ridge", {"alpha": np.nan}, "alpha must be a number"),
        ("Ridge", {"solver": "guess"}, "'solver' parameter"),
        ("Lasso", {"fit_intercept": "no"}, "fit_intercept"),
        ("ElasticNet", {"l1_ratio": 1.5}, "l1_ratio"),
        ("RidgeCV", {"alphas": []}, "alphas is empty"),
        ("LassoCV", {"alphas": 0}, "alphas == 0"),
        ("LassoCV", {"cv": []}, "no splits"),
        ("LassoCV", {"cv": [(ROWS, [])]}, "no test rows"),
        ("LassoCV", {"cv": 200}, "greater than the number of samples"),
    ],
)
def test_bad_parameters_are_named(name, parameters, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(gramfit.sklearn, name)(**parameters).fit(X, Y[:, 0])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("width", [6, 200])
def test_bad_values_are_refused_even_in_a_row_of_no_weight(name, kind, width):
    x, last = np.resize(X, (103, width)), ROWS == 102
    with pytest.raises(ValueError, match="Input X contains NaN"):
        pair(name)[0].fit(kind(np.where(last[:, None], np.nan, x)), Y[:, 0], 1.0 * ~last)
    with pytest.raises(ValueError, match="Input y contains inf"):
        pair(name)[0].fit(kind(x), np.where(last, np.inf, Y[:, 0]))
    with pytest.raises(ValueError, match=r"(?i)negative"):
        pair(name)[0].fit(kind(x[:, :6]), Y[:, 0], np.where(last, -1, WEIGHTS))


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "RidgeCV"])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_more_targets_than_moments_could_cross(name, kind):
    y = np.random.default_rng(0).normal(size=(103, 12_000))
    ours, theirs = pair(name)
    assert_allclose(ours.fit(kind(X), y).coef_, theirs.fit(X, y).coef_, atol=1e-12)
    assert ours._solution is not None
    assert len(pickle.dumps(ours)) < 10 * ours.coef_.nbytes
    assert getattr(ours, "rank_", 6) == 6


def test_targets_may_be_numbers_in_text():
    assert_same_fit("Ridge", {}, X, Y[:, 0].astype(str))


def test_the_lassos_choice_does_not_depend_on_extreme_units():
    plain = gramfit.sklearn.LassoCV().fit(X, Y[:, 0], WEIGHTS)
    scaled = gramfit.sklearn.LassoCV().fit(1e100 * X, 1e100 * Y[:, 0], 1e-200 * WEIGHTS)
    assert_allclose(scaled.coef_, plain.coef_, rtol=1e-10)
