"""Hundreds of responses, which take a lane each."""

import pickle
import tracemalloc

import numpy as np
import pytest
from many_fits import hard_problem
from numpy.testing import assert_allclose, assert_array_equal
from oracle import ExactFit
from scipy.special import betainc

import gramfit
from gramfit import GramfitError, GramfitWarning

RNG = np.random.default_rng


def many(n_rows=40, n_responses=531, seed=0):
    rng = RNG(seed)
    x = rng.normal(size=(n_rows, 3))
    return x, x @ rng.normal(size=(3, n_responses)) + rng.normal(size=(n_rows, n_responses))


def assert_as_alone(model, x, y, responses, **options):
    for at in responses:
        alone = gramfit.fit(x, y[:, at], **options)
        for name in "coef", "stderr", "pvalues", "sigma", "r2", "fvalue", "loglik":
            assert_allclose(getattr(model, name)[..., at], getattr(alone, name), 1e-9, err_msg=name)
        assert_allclose(model.predict(x)[:, at], alone.predict(x), 1e-9)


@pytest.mark.kernel
@pytest.mark.parametrize("seed", range(24))
def test_every_response_keeps_the_promise(seed):
    x, first, weights = hard_problem(seed, [12, 40, 67, 250][seed % 4], 1 + seed % 5)
    intercept, rng = seed % 3 > 0, RNG(seed)
    if not intercept:
        x -= x.mean(axis=0)
    noise = rng.normal(size=(len(x), 590)) * first.std() * np.logspace(-8, 3, 590)
    y = np.array(first[:, None] + noise + 1e6 * first.std() * (seed % 2), order="CF"[seed // 12])
    model = gramfit.fit(x, y, weights=weights, intercept=intercept)
    for at in 0, 65, 589:
        exact = ExactFit(x, y[:, at], weights, intercept)
        assert_allclose(model.coef[:, at], exact.coef, 1e-11)
        assert_allclose(model.stderr[:, at], exact.stderr, 1e-8)
        assert_allclose(model.r2[at], exact.r2, 1e-11)


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", ["f8", "f4", ">f8", "i2"])
@pytest.mark.parametrize("options", [{}, {"ridge": 2.5}, {"intercept": False}, {"se": "HC1"}])
def test_each_is_fitted_as_it_would_be_alone(dtype, options):
    x, y = many()
    y = (100 * y).astype(dtype)
    assert_as_alone(gramfit.fit(x, y, **options), x, y, [0, 7, 530], **options)


@pytest.mark.kernel
def test_constant_and_perfect_responses():
    x, y = many()
    x = np.round(8 * x)
    y[:, 0], y[:, 1], y[:, 2] = 0, 0.1, 3 + 2 * x[:, 0]
    model = gramfit.fit(x, y, weights=RNG(1).random(40))
    assert model.coef[:, :3].T.tolist() == [[0, 0, 0, 0], [0.1, 0, 0, 0], [3, 2, 0, 0]]
    assert_array_equal(model.sigma[:3], 0)
    assert_array_equal(model.r2[:3], [np.nan, np.nan, 1])


@pytest.mark.kernel
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1e200), (1, 1e-200), (1e100, 1)])
def test_extreme_units(x_unit, y_unit):
    x, y = many()
    y[:, 100] *= y_unit
    assert_as_alone(gramfit.fit(x * x_unit, y), x * x_unit, y, [0, 100])


def test_aliased_columns_and_those_of_rounding():
    x, y = many()
    for extra in x[:, 0] + x[:, 1], np.sin(np.pi * np.arange(40)):
        with pytest.warns(GramfitWarning, match="aliased"):
            model = gramfit.fit(np.column_stack([x, extra]), y)
        assert np.isnan(model.coef[4]).all()
        assert_allclose(model.coef[:4], gramfit.fit(x, y).coef, 1e-12)


def test_rows_that_are_missing_or_weigh_nothing():
    (x, y), weights = many(), np.ones(40)
    x[1, 2] = y[2, 300] = y[3, 300] = weights[4] = np.nan
    weights[5], y[5] = 0, 1e300
    with pytest.warns(GramfitWarning, match="dropped 4 rows"):
        model = gramfit.fit(x, y, weights=weights)
    assert (model.n, model.missing) == (35, {"x2": 1, "y300": 2, "weights": 1})
    kept = [0, *range(6, 40)]
    assert_allclose(model.coef, gramfit.fit(x[kept], y[kept]).coef, 1e-12)
    assert_array_equal(np.isnan(model.residuals(x, y)[:, 0]), np.isin(range(40), [1, 2, 3]))
    with pytest.raises(GramfitError, match="no usable rows"):
        gramfit.fit(x[:4], y[:4] * np.nan)


def test_an_infinity_is_placed():
    x, y = many()
    y[17, 299] = np.inf
    with pytest.raises(GramfitError, match=r"row 17.*y299"):
        gramfit.fit(x, y)
    with pytest.raises(np.linalg.LinAlgError, match=r"b\[17, 299\]"):
        gramfit.lstsq(np.tile(x, (30, 1)), np.tile(y, (30, 1)))


def test_a_million_responses_on_any_number_of_threads():
    x, y = many(6, 1_000_000)
    model = gramfit.fit(x, y, threads=1)
    assert_array_equal(model.coef, gramfit.fit(x, y, threads=3).coef)
    assert_allclose(gramfit.lstsq(np.column_stack([np.ones(6), x]), y)[0], model.coef, 0, 1e-12)
    assert_as_alone(model, x, y, [0, 999_999])
    assert "'y11' and 999,988 more" in repr(model)


def test_a_model_of_unlisted_responses_is_saved_whole(tmp_path):
    model = gramfit.fit(*many(8, 1500))
    model.save(tmp_path / "model.json")
    for copy in gramfit.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert copy.responses == model.responses == [f"y{at}" for at in range(1500)]
        assert_array_equal(copy.pvalues, model.pvalues)


@pytest.mark.kernel
@pytest.mark.parametrize("df", [1, 2, 5, 36, 501, 2048])
def test_p_values(df):
    rng = RNG(df)
    x = rng.normal(size=df + 2)
    model = gramfit.fit(x, np.outer(x, np.logspace(-4, 3, 999)) + rng.normal(size=(df + 2, 999)))
    squares = model.tvalues**2
    near = 1 - betainc(0.5, df / 2, squares / (df + squares))
    right = np.where(squares < 1, near, betainc(df / 2, 0.5, df / (df + squares)))
    assert_allclose(model.pvalues, right, 2e-11, 1e-290)


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "job",
    [
        lambda x, y: gramfit.fit(x, y, se="HC1", threads=2),
        lambda x, y: gramfit.fit_rolling(x, y, window=10, threads=2),
        lambda x, y: gramfit.fit_by(x, y, by=np.arange(24) % 2, threads=2),
        lambda x, y: gramfit.fit_by(x, y, by=np.arange(24) % 2, se="HC3", threads=2),
    ],
)
def test_memory_does_not_grow_with_the_square_of_the_responses(job):
    x, y = many(24, 3000)
    assert peak_bytes(lambda: job(x, y)) < 8 * 3000**2


@pytest.mark.kernel
@pytest.mark.parametrize("window", [20, None])
@pytest.mark.parametrize("weighted", [False, True])
def test_windows_leave_out_the_rows_that_any_response_lacks(window, weighted):
    x, y = many(300, 70)
    weights = RNG(1).random(300) if weighted else None
    y[[50, 290], [0, 69]] = np.nan
    with pytest.warns(GramfitWarning, match="dropped 2 rows"):
        fits = gramfit.fit_rolling(x, y, window=window, weights=weights)
    for end in 30, 55, 299:
        rows = np.setdiff1d(np.arange(end + 1)[-(window or 300) :], [50, 290])
        one = gramfit.fit(x[rows], y[rows], weights=weights[rows] if weighted else None)
        assert fits.n[end] == one.n
        for name in "coef", "stderr", "r2", "sigma":
            assert_allclose(getattr(fits, name)[end], getattr(one, name), 1e-8)
    y[[7, 9], [69, 0]] = np.inf
    with pytest.raises(GramfitError, match=r"row 7.*y69"):
        gramfit.fit_rolling(x, y, window=window, weights=weights)


def test_windows_keep_a_tiny_column_that_explains_one_response():
    x, y = many(60, 70)
    tiny = RNG(1).normal(size=60)
    y[:, 69] += 1000 * tiny
    x = np.column_stack([x, 1e-13 * tiny])
    fits = gramfit.fit_rolling(x, y, window=40)
    assert_allclose(fits.coef[-1], gramfit.fit(x[-40:], y[-40:]).coef, 1e-9)


def test_groups_are_fitted_and_saved(tmp_path):
    (x, y), keys = many(), np.arange(40) % 2
    fits = gramfit.fit_by(x, y, by=keys, se="HC1")
    fits.save(tmp_path / "fits.json")
    one = gramfit.fit(x[1::2], y[1::2], se="HC1")
    for copy in fits, gramfit.load(tmp_path / "fits.json"):
        assert_allclose(copy.stderr[1], one.stderr, 1e-9)
        assert_allclose(copy[1].coef, one.coef, 1e-9)


@pytest.mark.parametrize(("n_rows", "n_regressors", "n_responses"), [(60, 50, 600), (700, 2, 9000)])
def test_wider_and_longer_data(n_rows, n_regressors, n_responses):
    x, y = RNG(0).normal(size=(n_rows, n_regressors)), RNG(1).normal(size=(n_rows, n_responses))
    assert_as_alone(gramfit.fit(x, y), x, y, [0, n_responses - 1])
