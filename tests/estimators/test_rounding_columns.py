"""A column that is only rounding is aliased; a real one is kept, however small."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import ExactFit

import gramfit
from gramfit.estimators.solution import solve
from gramfit.sums.dense import accumulate

pytestmark = pytest.mark.filterwarnings("ignore:.*aliased:gramfit.GramfitWarning")
RNG = np.random.default_rng


def assert_drops(columns, x, y, weights=None, intercept=True):
    """Every interface gives the exact fit of the other columns."""
    real = np.delete(x, columns, axis=1)
    ys = y.reshape(len(y), -1).T
    right = np.column_stack([ExactFit(real, one, weights, intercept).coef for one in ys])
    places = [at - before + intercept for before, at in enumerate(columns)]
    right = np.insert(right, places, np.nan, axis=0)
    options = {"weights": weights, "intercept": intercept}
    for model in (gramfit.fit(x, y, **options), gramfit.moments(x, y, **options).fit()):
        assert model.aliased == [f"x{at}" for at in columns]
        assert_allclose(model.coef.reshape(right.shape), right, rtol=1e-8, atol=1e-11)
    if weights is None:
        a = np.column_stack([np.ones(len(x), x.dtype), x]) if intercept else x
        found, _, rank, _ = gramfit.lstsq(a, y)
        assert rank == intercept + real.shape[1]
        assert_allclose(found.reshape(right.shape), np.nan_to_num(right), rtol=1e-8, atol=1e-11)


@pytest.mark.kernel
@pytest.mark.parametrize("n_real", [2, 40])  # the second has a plain factorisation
@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_wherever_it_stands(n_real, place, intercept, weighted):
    rng, n = RNG(place), 300 if n_real > 2 else 20
    real = rng.integers(-9, 9, (n, n_real)).astype(float)
    x = np.insert(real, place, np.sin(np.pi * np.arange(n)), axis=1)
    weights = rng.integers(1, 9, n) * 2.0**-80 if weighted else None
    assert_drops([place], x, real[:, 0] + rng.normal(size=n), weights, intercept)


@pytest.mark.parametrize("n", [12, 13, 120, 200_000])
def test_the_last_sine_among_harmonics(n):
    angles = 2 * np.pi * np.outer(np.arange(n), range(1, 7)) / 12
    x = np.hstack([np.sin(angles), np.cos(angles)])
    model = gramfit.fit(x, x[:, 0] + RNG(0).normal(size=n))
    assert model.aliased == ["x5"]


def test_it_does_not_take_the_place_of_a_real_column():
    group = np.repeat(range(6), 7)
    constant = RNG(0).uniform(1, 900, 6)[group]
    within = constant - np.bincount(group, constant)[group] / 7
    assert within.any()
    x = np.column_stack([within, np.eye(6)[group, 1:]])
    assert_drops([0], x, group**2 + RNG(1).normal(size=42))


@pytest.mark.parametrize("n", [4, 5, 8, 30])
@pytest.mark.parametrize("count", [1, 3, 40])
@pytest.mark.parametrize("noise", [0, 1])
def test_few_rows_many_such_columns_and_perfect_fits(n, count, noise):
    rng = RNG(n)
    x = np.hstack([1e-16 * rng.normal(size=(n, count)), rng.normal(size=(n, 2))])
    y = x.sum(axis=1) + noise * rng.normal(size=n)
    model = gramfit.fit(x, y)
    assert model.aliased == [f"x{at}" for at in range(count)]
    assert_allclose(model.coef[-2:], ExactFit(x[:, -2:], y).coef[1:], rtol=1e-11)


def test_float32_has_coarser_rounding():
    x = (RNG(0).normal(size=(50, 3)) * [1, 1e-7, 1e-4]).astype(np.float32)
    y = RNG(1).normal(size=50)
    assert_drops([1], x, y)
    assert_drops([], x.astype(float), y)


@pytest.mark.parametrize("n", [8, 200])
@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("unit", [1e-19, 1e-50])
def test_a_tiny_column_that_explains_any_response_is_kept(n, noise, unit):
    z, errors = RNG(0).normal(size=(n, 4)), RNG(1).normal(size=(n, 2))
    y = np.column_stack([errors[:, 0], z[:, 1] + z[:, 2] + z[:, 3] + noise * errors[:, 1]])
    assert_drops([0], z * [1e-16, unit, 1, unit], y)


def test_of_two_tiny_columns_with_the_same_effect_one_stays():
    z = RNG(0).normal(size=(60, 4))
    x = np.column_stack([z[:, 0], 1e-19 * z[:, 1], 1e-19 * (z[:, 1] + 1e-3 * z[:, 2])])
    model = gramfit.fit(x, z[:, 1] + 0.1 * z[:, 3])
    assert len(model.aliased) == 1
    assert model.r2 > 0.98


@pytest.mark.parametrize("units", [(1e15, 1), (1e-19, 1e-19), (1, 1e-8), (1e200, 1e-3), (1, 1e-99)])
def test_columns_without_effect_are_kept_unless_both_tiny_and_negligible(units):
    x = np.column_stack([RNG(0).normal(size=40), RNG(1).integers(0, 2, 40)]) * units
    y = RNG(2).normal(size=40)
    assert_allclose(gramfit.fit(x, y).coef, ExactFit(x, y).coef, rtol=1e-11)


GROUP = np.repeat(range(12), 10)


def less_group_mean(constant):
    values = constant + 0.1 * GROUP + 0.3
    return values - (values.reshape(12, 10).cumsum(axis=1)[:, -1] / 10)[GROUP]


ROUNDING = [np.sin(np.pi * np.arange(120)), *map(less_group_mean, [0, 1e7, 9e7, 1e9])]


@pytest.mark.kernel
@pytest.mark.parametrize("column", ROUNDING)
@pytest.mark.parametrize("n_real", [0, 1])
@pytest.mark.parametrize("intercept", [True, False])
def test_alone_or_left_by_large_numbers(column, n_real, intercept):
    assert column.any()
    x, y = np.column_stack([column, RNG(0).normal(size=(120, n_real))]), RNG(1).normal(size=120)
    model = gramfit.fit(x, y, intercept=intercept)
    assert model.aliased == ["x0"]
    with pytest.warns(gramfit.GramfitWarning, match="cannot tell apart"):
        fits = gramfit.fit_by(x, y, by=np.arange(120) % 2, intercept=intercept)
        windows = gramfit.fit_rolling(x, y, window=100, intercept=intercept)
    assert np.isnan([*fits.coef[:, +intercept], *windows.coef[:, +intercept]]).all()
    assert np.isfinite([model.predict(x), fits.predict(x, by=np.arange(120) % 2)]).all()


@pytest.mark.kernel
@pytest.mark.parametrize("units", [[1e-7], [1e-9], [1e-12], [1e-19], [1e-9, 1], [1e-8, 1e-12]])
@pytest.mark.parametrize("is_whole", [True, False])
def test_real_columns_in_small_units_stay_without_any_effect(units, is_whole):
    x, y = RNG(0).normal(0, 2, (120, len(units))), RNG(1).normal(size=120)
    x = (x.round() if is_whole else x) * units
    right = ExactFit(x, y).coef
    assert_allclose(gramfit.fit(x, y).coef, right, rtol=1e-10)
    assert_allclose(gramfit.fit_by(x, y, by=np.zeros(120)).coef[0], right, rtol=1e-10)
    assert_allclose(gramfit.fit_rolling(x, y, window=120).coef[-1], right, rtol=1e-10)


def test_numpy_s_second_opinion_does_not_bring_it_back():
    t = np.linspace(0, 1, 200)
    a = np.column_stack([np.vander(t, 30), 1e-11 * RNG(0).normal(size=200)])
    b = np.sin(9 * t) + RNG(1).normal(0, 0.01, 200)
    x, _, rank, _ = gramfit.lstsq(a, b)
    assert (x[-1], rank) == (0, gramfit.lstsq(a[:, :-1], b)[2])
    assert gramfit.lstsq(a[:, -3:], b, 1e-12)[2] == 3  # with rcond, the rule is NumPy's


def test_in_a_formula_with_categories():
    firm = np.repeat(list("abcdef"), 7)
    size = np.repeat(RNG(0).uniform(1, 900, 6), 7)
    within = size - np.repeat(size.reshape(6, 7).cumsum(axis=1)[:, -1] / 7, 7)
    data = {"within": within, "x": RNG(1).normal(size=42), "firm": firm, "y": size}
    model = gramfit.fit(data, "y ~ within + x + firm")
    assert model.aliased == ["within"]
    assert_allclose(np.delete(model.coef, 1), gramfit.fit(data, "y ~ x + firm").coef, atol=1e-10)


def test_a_second_regression_can_keep_the_columns_of_the_first():
    sums = accumulate([RNG(0).normal(size=(30, 4)) * [1, 1e-19, 1, 1]])
    assert solve(sums).kept.tolist() == [True, False, True]
    assert solve(sums, excluded=np.array([False, False, True])).kept.tolist() == [True, True, False]
