"""Groups, windows and stacks drop the columns that `fit` takes for rounding, and no others."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gramfit

pytestmark = [pytest.mark.kernel, pytest.mark.filterwarnings("ignore::gramfit.GramfitWarning")]


def with_tiny_columns(rng, n_rows):
    """Some columns are tiny: noise, or with an effect that may be faint, or copies of others."""
    x = rng.normal(size=(n_rows, 6))
    y = x @ rng.choice([0, 0, 0.7, 1, 30], 6) + rng.normal(size=n_rows)
    x[:, rng.integers(6)] = x[:, rng.integers(6)]
    return x * rng.choice([1, 1, 1e-16, 1e-12], 6), y


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("n_rows", [5, 9, 60])
def test_groups_and_windows_agree_with_fit(n_rows, intercept):
    rng = np.random.default_rng(n_rows)
    problems = [with_tiny_columns(rng, n_rows) for _ in range(150)]
    right = [gramfit.fit(x, y, intercept=intercept).coef for x, y in problems]
    x, y = map(np.concatenate, zip(*problems, strict=True))
    groups = gramfit.fit_by(x, y, by=np.arange(len(y)) // n_rows, intercept=intercept)
    assert_allclose(groups.coef, right, rtol=1e-9)
    windows = gramfit.fit_rolling(x, y, window=n_rows, min_rows=1, intercept=intercept)
    assert_allclose(windows.coef[n_rows - 1 :: n_rows], right, rtol=1e-8)


def test_a_harmonic_that_is_zero_at_every_row_is_dropped_from_each_window_and_problem():
    t = np.arange(1.0, 601)
    x = np.column_stack([np.sin(np.pi * t), np.cos(np.pi * t), np.sin(t)])
    y = x[:, 1] + 2 * x[:, 2] + np.random.default_rng(0).normal(size=600)
    found, right = (gramfit.fit_rolling(some, y, window=50).coef for some in (x, x[:, 1:]))
    assert np.isnan(found[:, 1]).all()
    assert_allclose(found[:, [0, 2, 3]], right, atol=1e-12)
    a, b = x.reshape(12, 50, 3), y.reshape(12, 50)
    solutions, _, ranks, _ = gramfit.lstsq(a, b)
    assert ranks.tolist() == [2] * 12
    assert not solutions[:, 0].any()
    assert_allclose(solutions[:, 1:], gramfit.lstsq(a[..., 1:], b)[0], rtol=1e-12)
