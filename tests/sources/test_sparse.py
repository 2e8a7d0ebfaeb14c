"""SciPy's sparse matrices, against exact fractions and against the fit of the same dense array."""

import copy
import subprocess
import sys
import tracemalloc
import warnings
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import ExactFit

import gramfit
from gramfit import GramfitError

pytestmark = pytest.mark.filterwarnings(
    "ignore::gramfit.GramfitWarning", "ignore::scipy.sparse.SparseEfficiencyWarning"
)


def sample(n_rows=400, n_columns=24, density=0.08, seed=0):
    """A dense array that is mostly zeros, a response and weights."""
    random = np.random.default_rng(seed)
    x = random.normal(1, 2, (n_rows, n_columns)) * (random.random((n_rows, n_columns)) < density)
    y = x @ random.normal(size=n_columns) + random.normal(size=n_rows)
    return x, y, random.uniform(0.1, 3, n_rows)


def one_hot(n_rows, n_sets, n_levels, seed=0):
    random = np.random.default_rng(seed)
    columns = random.integers(0, n_levels, (n_rows, n_sets)) + n_levels * np.arange(n_sets)
    starts = n_sets * np.arange(n_rows + 1)
    x = sp.csr_array((np.ones(columns.size), columns.ravel(), starts), (n_rows, n_sets * n_levels))
    return x, x @ random.normal(size=x.shape[1]) + random.normal(size=n_rows)


def assert_same_fit(found, right):
    assert (found.n, found.aliased, found.terms) == (right.n, right.aliased, right.terms)
    for name in ("coef", "stderr", "r2"):
        assert_allclose(getattr(found, name), getattr(right, name), rtol=1e-9, atol=1e-11)


def outcome(call, *arguments, **options):
    """The result or the error's text, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call(*arguments, **options)
        except GramfitError as error:
            result = str(error)
    return result, [str(warning.message) for warning in caught]


def hard_case(name):
    x, y, w = sample(seed=1)
    random = np.random.default_rng(2)
    if name == "whole":
        x = np.rint(x)
        w = np.ceil(w)
    elif name == "whole, but too large to multiply":
        x = np.rint(x * 1e9)
        x[:, 1] = x[:, 0] + np.sign(x[:, 1]) * 1000
        w = np.ceil(w)
    elif name == "large means":
        x[:, 3], x[:, 9] = 1.8e9 + random.random(400), 1e12 + random.integers(0, 9, 400)
        x[7, 9], y = 0, y + 1e10
    elif name == "all the weight in a few rows":
        x[:, 0], w[:40] = 0, 1e18
        x[:40, 0] = 1e7 + random.random(40)
        x[:40, 1:] = random.normal(size=(40, 23))
    elif name == "nearly dependent":
        x[:, 1] = x[:, 0] + 1e-7 * x[:, 1]
    elif name == "close fit":
        y = x @ np.arange(24) + 1e-6 * random.normal(size=400)
    elif name == "extreme scales":
        x[:, 2] = random.normal(size=400)
        x, w = x * np.resize([1e-200, 1, 1e190], 24), w * 1e-80
    elif name == "huge response and weights":
        x, y, w = x * 1e120, y * 1e200, w * 1e100
    return x, y, w


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "plain",
        "whole",
        "whole, but too large to multiply",
        "large means",
        "all the weight in a few rows",
        "nearly dependent",
        "close fit",
        "extreme scales",
        "huge response and weights",
    ],
)
def test_against_exact_fractions(name, is_weighted, intercept):
    x, y, w = hard_case(name)
    x, w = np.column_stack([x[:, :10], np.zeros((400, 20))]), w if is_weighted else None
    if name == "close fit":
        y = x[:, :10] @ np.arange(10) + 1e-6 * np.cos(np.arange(400))
    model = gramfit.fit(sp.csr_array(x), y, weights=w, intercept=intercept)
    exact = ExactFit(x[:, :10], y, w, intercept)
    assert np.isnan(model.coef[-20:]).all()
    assert_allclose(model.coef[:-20], exact.coef, rtol=1e-11)
    assert_allclose(model.stderr[:-20], exact.stderr, rtol=1e-9)


@pytest.mark.parametrize("name", ["plain", "large means", "nearly dependent", "close fit"])
def test_predictions_and_residuals_keep_their_digits(name):
    x, y, _ = hard_case(name)
    model = gramfit.fit(x, y)
    assert_allclose(model.predict(sp.csr_array(x)), model.predict(x), rtol=1e-11)
    right = model.residuals(x, y)
    assert_allclose(model.residuals(sp.csr_array(x), y), right, atol=1e-11 * right.std(), rtol=0)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_every_format(layout, kind):
    x, y, _ = sample(150)
    matrix, right = getattr(sp, f"{layout}_{kind}")(x), gramfit.fit(x, y)
    assert_same_fit(gramfit.fit(matrix, y), right)
    assert_allclose(right.predict(matrix), right.predict(x))
    assert_allclose(right.record.solution.predict_array(matrix)[:, 0], right.predict(x))


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f4", "f8", np.longdouble])
def test_every_type(dtype, index):
    x, y, _ = sample()
    x = np.abs(3 * x).astype(dtype)
    x[:, 5] = x[:, 3] + x[:, 4]  # in float32, only to within its rounding
    matrix = sp.csr_array(x)
    matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    assert_same_fit(gramfit.fit(matrix, y), gramfit.fit(x, y))
    assert_same_fit(gramfit.fit(matrix, y, se="HC1"), gramfit.fit(x, y, se="HC1"))


@pytest.mark.parametrize("dtype", [float, bool])
@pytest.mark.parametrize("layout", [sp.csr_array, sp.csc_array])
def test_unsorted_repeated_and_zero_entries_are_read_as_scipy_does_and_left_alone(layout, dtype):
    random, shape = np.random.default_rng(3), (500, 30)
    n_lines, length = shape if layout is sp.csr_array else shape[::-1]
    starts = np.sort([0, *random.integers(0, 1500, n_lines - 1), 1500])
    values = random.integers(-2, 3, 1500).astype(dtype)
    matrix, y = layout((values, random.integers(0, length, 1500), starts), shape), sample(500)[1]
    before, x = copy.deepcopy(vars(matrix)), matrix.toarray()
    model = gramfit.fit(matrix, y)
    assert_same_fit(model, gramfit.fit(x, y))
    assert_allclose(model.predict(matrix), model.predict(x))
    np.testing.assert_equal(vars(matrix), before)


@pytest.mark.parametrize("value", [1, 0.1])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_full_sets_of_indicators_are_aliased_as_in_a_dense_fit(value, is_weighted):
    x, y = one_hot(120_000, 3, 12)
    x, w = x * value, np.resize([0.3, 0.7, 1.1], len(y)) if is_weighted else None
    model = gramfit.fit(x, y, weights=w)
    assert list(model.aliased) == ["x11", "x23", "x35"]
    assert_same_fit(model, gramfit.fit(x.toarray(), y, weights=w))
    new = x.toarray()
    new[[5, 100_000], :12] = 0
    predicted = model.predict(sp.csr_array(new))
    assert np.flatnonzero(np.isnan(predicted)).tolist() == [5, 100_000]
    assert_allclose(predicted, model.predict(new), atol=1e-12)


def test_the_rounding_of_a_repeated_value_does_not_build_up():
    n_rows = 1 << 21  # with so many columns, these are one block
    x = one_hot(n_rows, 1, 4)[0] / 3
    x.resize(n_rows, 800)
    found = gramfit.moments(x, np.ones(n_rows), weights=np.full(n_rows, 0.7)).record.sums.table
    counts = np.bincount(x.indices).tolist()
    for at, count in enumerate(counts, 1):
        right = Fraction(1 / 3) ** 2 * Fraction(0.7) * count * (1 - Fraction(count, n_rows))
        assert abs(sum(map(Fraction, found[:, at, at])) / right - 1) < 1e-28


def test_a_long_csc_matrix_is_read_in_blocks():
    x, y = one_hot(120_000, 3, 12)
    x.data = np.random.default_rng(5).normal(size=x.nnz)
    model = gramfit.fit(x.tocsc(), y)
    assert_array_equal(model.coef, gramfit.fit(x, y).coef)
    assert_allclose(model.predict(x.tocsc()), model.coef[0] + x @ model.coef[1:], atol=1e-13)


@pytest.mark.parametrize("shape", [(200_000, 4, 10), (5000, 6, 50), (3000, 4, 280)])
def test_threads_change_no_bit(shape):
    x, y = one_hot(*shape)
    x.data = np.random.default_rng(5).normal(size=x.nnz)
    one, *more = (gramfit.moments(x, y, threads=threads) for threads in (1, 2, 7))
    for other in more:
        assert_array_equal(other.cov, one.cov)
        assert_array_equal(other.fit().coef, one.fit().coef)


@pytest.mark.parametrize("missing", ["drop", "raise"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -1.0, 0.0])
@pytest.mark.parametrize("place", ["thin", "full", "y", "weights", "weightless row", "every row"])
def test_missing_and_bad_values_are_treated_as_in_a_dense_fit(place, value, missing):
    x, y, w = sample()
    x[:, 2] += 5
    target = {"y": y, "weights": w, "every row": w, "full": x[:, 2]}.get(place, x[:, 7])
    target[slice(None) if place == "every row" else [17, 300]] = value
    w[17] *= place != "weightless row"
    found, right = (
        outcome(gramfit.fit, data, y, weights=w, missing=missing) for data in (sp.csr_array(x), x)
    )
    assert found[1] == right[1]
    if isinstance(right[0], str):
        assert found[0] == right[0]
    else:
        assert_same_fit(found[0], right[0])
        assert_allclose(found[0].aic, right[0].aic)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("in_y", [False, True])
def test_missing_and_bad_values_in_new_rows(in_y, value):
    x, y, w = sample()
    y = np.column_stack([y, w])
    model = gramfit.fit(x, y)
    (y if in_y else x)[33, 1] = value
    for call, more in [(model.predict, []), (model.residuals, [y])]:
        found, right = (outcome(call, data, *more)[0] for data in (sp.csr_array(x), x))
        if isinstance(right, str):
            assert found == right
        else:
            assert_allclose(found, right, atol=1e-12)


@pytest.mark.parametrize("n_responses", [1, 3, 11, 600])
def test_several_responses(n_responses):
    x, y, w = sample()
    x[:, 4] += 100
    y = y[:, None] + np.random.default_rng(4).normal(size=(400, n_responses))
    matrix, right = sp.csr_array(x), gramfit.fit(x, y, weights=w)
    assert_same_fit(gramfit.fit(matrix, y, weights=w), right)
    assert_same_fit(gramfit.fit(matrix, sp.csr_array(y), weights=w), right)
    assert_allclose(gramfit.moments(matrix, y).cov, np.cov(x.T, y.T), atol=1e-12)
    assert_allclose(right.residuals(matrix, y), right.residuals(x, y), atol=1e-11)


def test_moments_without_a_response():
    x = sample()[0]
    assert_allclose(gramfit.moments(sp.csr_array(x)).corr, np.corrcoef(x.T), atol=1e-14)


@pytest.mark.parametrize(
    "options",
    [
        {"ridge": 2.0},
        {"lasso": 0.05, "standardize": True},
        {"positive": True},
        {"se": "HC3"},
        {"se": "HAC"},
        {"cluster": np.arange(400) % 30},
        {"absorb": np.arange(400) % 7},
        {"where": "x3 <= 0"},
        {"x": ["x9", "x2", "x3", "x20"]},
        {"x": ["x9", "x2"], "where": "x3 <= 0 & x2 < 2"},
        {"x": ["x1", "x2"], "weights": "x0"},
        {"x": ["x0", "x2"], "weights": "x0"},
        {"y": "x5"},
        {"y": ["x23", "x5"]},
        {"y": "x5 ~ x1 * x0 + C(x6)"},
    ],
    ids=lambda options: "+".join(options),
)
def test_options(options):
    x, y, _ = sample()
    x[:, 0], x[:, 6] = 1 + np.abs(x[:, 0]), np.sign(x[:, 6])
    found, right = (gramfit.fit(data, **{"y": y} | options) for data in (sp.csr_array(x), x))
    assert_same_fit(found, right)
    if "absorb" not in options:
        assert_allclose(found.predict(sp.csr_array(x)), right.predict(x), atol=1e-11)


@pytest.mark.parametrize("folds", [4, np.arange(400) % 3], ids=["dealt", "given"])
def test_cross_validation(folds):
    x, y, w = sample()
    x[5, 3] = np.nan
    found, right = (
        gramfit.fit_path(data, y, weights=w, alphas=10, folds=folds)
        for data in (sp.csr_array(x), x)
    )
    assert_allclose(found.coef, right.coef, atol=1e-10)
    assert_allclose(found.cv_mse, right.cv_mse)


@pytest.mark.parametrize("options", [{}, {"ridge": 1.0}, {"lasso": 0.1}], ids=str)
def test_more_columns_than_rows(options):
    x, y, _ = sample(30, 300)
    found, right = (gramfit.fit(data, y, **options) for data in (sp.csr_array(x), x))
    assert_allclose(found.coef, right.coef, atol=1e-9)
    assert_allclose(found.predict(sp.csr_array(x)), right.predict(x), atol=1e-9)


@pytest.mark.parametrize("seed", range(40))
def test_the_moments_of_any_mixture_of_columns(seed):
    random = np.random.default_rng(seed)
    n_rows, n_columns = random.choice([2, 33, 700, 9000]), random.choice([1, 7, 40, 90])
    densities = random.random(n_columns) ** random.choice([0, 1, 6, 30])
    x = random.normal(2, 9, (n_rows, n_columns)) * (random.random((n_rows, n_columns)) < densities)
    x, w = x.round(random.choice([0, 9])), [None, random.integers(1, 4, n_rows)][seed % 2]
    layout = [sp.csr_array, sp.csc_array][seed // 2 % 2]
    found, right = (gramfit.moments(data, weights=w) for data in (layout(x), x))
    assert_allclose(found.mean, right.mean, atol=1e-13)
    assert_allclose(found.cov, right.cov, atol=1e-11)


def test_a_plot_is_that_of_the_dense_rows():
    x, y, _ = sample(n_columns=6, density=0.15)
    model = gramfit.fit(x, y)
    found, right = (model.plot(data, y).axes[0].dataLim.bounds for data in (sp.csr_array(x), x))
    assert_allclose(found, right)


def test_features_that_expand_the_rows():
    x, y, _ = sample(n_columns=6, density=0.15)
    matrix, keys, model = sp.csr_array(x), np.arange(400) % 2, gramfit.fit(x, y)
    found, right = (gramfit.fit_by(data, y, by=keys) for data in (matrix, x))
    assert_allclose(found.coef, right.coef)
    assert_allclose(found.predict(matrix, by=keys), right.predict(x, by=keys))
    assert_allclose(*(gramfit.fit_rolling(data, y, window=200).coef for data in (matrix, x)))
    assert_allclose(model.predict(matrix, "confidence"), model.predict(x, "confidence"))
    assert str(model.diagnose(matrix, y)) == str(model.diagnose(x, y))


@pytest.mark.parametrize("se", ["classic", "HC1"])
@pytest.mark.parametrize("kind", [list, iter])
def test_several_matrices(kind, se):
    x = sample(3000)[0]
    tables = [sp.dok_array(x[:1000]), sp.coo_matrix(x[1000:1010]), x[1010:2000]]
    tables += [sp.csr_array(x[:0]), sp.csc_array(x[2000:])]
    assert_same_fit(gramfit.fit(kind(tables), "x4", se=se), gramfit.fit(x, "x4", se=se))


def test_one_row_of_a_sparse_array_predicts():
    x, y, _ = sample()
    model = gramfit.fit(x, y)
    assert_allclose(model.predict(sp.coo_array(x[3])), model.predict(x[3]))


@pytest.mark.parametrize("se", ["classic", "HC1"])
def test_the_matrix_is_never_dense(se):
    x, y = one_hot(150_000, 2, 100)
    tracemalloc.start()
    model = gramfit.fit(x, y, se=se, threads=2)
    model.residuals(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(x.shape) / 4


@pytest.mark.parametrize("n_columns", [10_001, 10**9])
@pytest.mark.parametrize("call", [gramfit.fit, gramfit.moments])
def test_a_matrix_too_wide_for_its_products_is_refused(call, n_columns):
    with pytest.raises(GramfitError, match=f"{n_columns:,} columns, in a sparse matrix; the limit"):
        call(sp.coo_array((50, n_columns)), np.ones(50))


@pytest.mark.parametrize(
    ("array", "value"), [("indices", 24), ("indices", -1), ("indptr", 10**6), ("indptr", -5)]
)
def test_a_damaged_matrix_is_refused(array, value):
    x, y, _ = sample()
    matrix = sp.csr_array(x)
    getattr(matrix, array)[50] = value
    with pytest.raises(GramfitError, match="damaged"):
        gramfit.fit(matrix, y)


def test_dense_data_do_not_import_scipy():
    code = "import gramfit, sys; gramfit.fit((1, 2, 4), (1, 3, 2)).predict([5]); print(sys.modules)"
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True)
    assert "gramfit.sums.sparse" in found.stdout
    assert "scipy" not in found.stdout
