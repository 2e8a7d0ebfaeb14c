"""Gradient descent from the moments."""

from pathlib import Path

import numpy as np
import pytest

import gramfit

IRIS = Path(__file__).parents[2] / "examples" / "iris.csv"
RANDOM = np.random.default_rng(3)
X = RANDOM.normal(size=(40, 3)) @ RANDOM.normal(size=(3, 3)) * [1, 1e3, 1e-3] + [5, 0, 1]
Y = X @ [1, 1e-3, 1e3] + RANDOM.normal(size=40)


def assert_reaches_the_fit(moments):
    descent = moments.descend()
    assert descent.converged
    np.testing.assert_allclose(descent.coef, moments.fit().coef, rtol=1e-7)
    assert np.all(np.diff(descent.cost) <= 1e-12 * descent.cost[1:])


@pytest.mark.parametrize("x", [["sepal_length"], None, ["petal_length", "species"]])
@pytest.mark.filterwarnings("ignore:left out")
def test_iris(x):
    assert_reaches_the_fit(gramfit.moments(IRIS, "sepal_width", x))


@pytest.mark.parametrize("x", [["size_sqft", "building_age_yrs"], None, ["floor", "neighborhood"]])
@pytest.mark.filterwarnings("ignore:left out")
def test_manhattan(shared, x):
    assert_reaches_the_fit(gramfit.moments(shared / "real/manhattan.csv", "rent", x))


def test_steps_are_those_of_a_descent_over_the_rows():
    descent = gramfit.moments(X, Y).descend(step=0.1)
    z = np.column_stack([np.ones(40), (X - X.mean(axis=0)) / X.std(axis=0)])
    theta = np.zeros(4)
    for coef, cost in zip(descent.path[:20], descent.cost[:20], strict=True):
        np.testing.assert_allclose(coef[0] + X @ coef[1:], z @ theta, atol=1e-8)
        assert cost == pytest.approx(np.mean((Y - z @ theta) ** 2), rel=1e-9)
        theta -= 0.1 * 2 * z.T @ (z @ theta - Y) / 40


@pytest.mark.parametrize("intercept", [True, False])
def test_weights(intercept):
    weights = np.arange(1.0, 41)
    moments = gramfit.moments(X[:, :2], Y, weights=weights, intercept=intercept)
    assert_reaches_the_fit(moments)
    assert moments.descend().cost[0] == pytest.approx(np.mean(weights * Y**2))


@pytest.mark.parametrize(("x", "y"), [(X[:, 0] + 1.8e9, Y), (X, Y + 1e12), (X * 2.0**600, Y)])
def test_units_and_offsets_do_not_matter(x, y):
    assert_reaches_the_fit(gramfit.moments(x, y))


def test_a_constant_response():
    descent = gramfit.moments(X, np.full(40, 0.1)).descend()
    np.testing.assert_allclose(descent.coef, [0.1, 0, 0, 0], atol=1e-10)


def test_an_aliased_term_has_no_coefficient():
    with pytest.warns(gramfit.GramfitWarning, match="aliased"):
        descent = gramfit.moments(X[:, [0, 0, 1]], Y).descend()
    np.testing.assert_allclose(descent.coef[[0, 1, 3]], gramfit.fit(X[:, :2], Y).coef, rtol=1e-7)
    assert np.isnan(descent.coef[2])


@pytest.mark.parametrize("factor", [1.05, 1e300])
def test_the_limit_parts_steps_that_converge_from_those_that_diverge(factor):
    moments = gramfit.moments(X, Y)
    limit = moments.descend().step_limit
    assert moments.descend(step=0.95 * limit).converged
    with pytest.warns(gramfit.GramfitWarning, match=f"diverged.*below {limit:.4g}"):
        descent = moments.descend(step=factor * limit)
    assert descent.status == "diverged"
    assert not descent.cost[-1] <= descent.cost[0]


def test_too_few_steps_are_reported():
    with pytest.warns(gramfit.GramfitWarning, match="not converged after 3 steps"):
        descent = gramfit.moments(X, Y).descend(max_steps=3)
    assert (descent.converged, descent.path.shape) == (False, (4, 4))
    assert "not converged" in str(descent)


@pytest.mark.filterwarnings("ignore:left out")
def test_a_sub_model_and_one_of_several_responses():
    moments = gramfit.moments(IRIS, ["sepal_width", "petal_width"])
    descent = moments.descend(["petal_length"], y="petal_width")
    expected = gramfit.fit(IRIS, "petal_width", ["petal_length"]).coef
    np.testing.assert_allclose(descent.coef, expected, rtol=1e-7)
    with pytest.raises(gramfit.GramfitError, match="one response"):
        moments.descend()


@pytest.mark.parametrize(
    "option", [{"step": 0}, {"step": np.nan}, {"max_steps": 1.5}, {"tolerance": -1}]
)
def test_bad_options(option):
    with pytest.raises(gramfit.GramfitError, match=f"{next(iter(option))} must be"):
        gramfit.moments(X, Y).descend(**option)


def test_the_cost_is_right_in_a_valley_too_flat_for_float64():
    x = np.column_stack([X[:, 0], X[:, 0] + 1e-6 * X[:, 2]])
    with pytest.warns(gramfit.GramfitWarning):
        descent = gramfit.moments(x, Y).descend(max_steps=50)
    errors = Y - descent.path[:, :1] - descent.path[:, 1:] @ x.T
    np.testing.assert_allclose(descent.cost, np.mean(errors**2, axis=1), rtol=1e-5)
