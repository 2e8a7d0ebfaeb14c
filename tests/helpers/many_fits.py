"""Hard problems, and the accuracy promise, for the tests of groups, windows and stacks."""

import numpy as np
from oracle import ExactFit


def hard_problem(seed, n_rows, n_columns=None):
    """x, y and weights (or None) of random scale, offset, conditioning and noise."""
    rng = np.random.default_rng(seed)
    p = n_columns or int(rng.integers(1, 9))
    x = rng.normal(size=(n_rows, p))
    closeness = rng.choice([1, 1, 1e-1, 1e-2, 1e-6])
    x[:, 1:] = x[:, :1] + closeness * x[:, 1:]
    y = x @ rng.normal(size=p) + rng.choice([1, 1, 1e-2, 1e-6]) * rng.normal(size=n_rows)
    x += rng.choice([0, 3, 1e3 if closeness < 1e-3 else 1e9], p)
    y += rng.choice([0, 1e6])
    x *= 10.0 ** rng.integers(-9, 15, p)  # anything smaller might be taken for rounding
    weights = 10.0 ** rng.uniform(-2, 2, n_rows) if seed % 3 == 0 else None
    return x, y * 10.0 ** rng.integers(-9, 9), weights


def spread(values, weights, intercept):
    centre = np.average(values, axis=0, weights=weights) if intercept else 0 * values[0]
    size = np.abs(values - centre).max(axis=0)
    return size * np.sqrt(np.average(((values - centre) / size) ** 2, 0, weights)), centre


def assert_promise(fits, at, x, y, weights=None, intercept=True):
    """Fit `at` is within the promised distance of the exact fit of these rows' complete ones."""
    used = ~np.isnan(x).any(axis=1) & ~np.isnan(y)
    x, y, weights = x[used], y[used], None if weights is None else weights[used]
    exact = ExactFit(x, y, weights, intercept)
    (sd_x, centre), (sd_y, level) = spread(x, weights, intercept), spread(y, weights, intercept)
    scale = np.maximum(np.abs(exact.coef[intercept:]), sd_y / sd_x)
    if intercept:
        scale = np.array([abs(level) + sd_y + scale @ np.abs(centre), *scale])
    assert fits.n[at] == exact.n
    assert (np.abs(fits.coef[at] - exact.coef) <= 1e-11 * scale).all()
    np.testing.assert_allclose(fits.r2[at], exact.r2, atol=1e-11)
    unit = 1 if weights is None else np.sqrt(weights.mean())
    if exact.sigma >= 1e-9 * unit * np.max(np.abs(exact.coef[intercept:]) * sd_x):
        np.testing.assert_allclose(fits.stderr[at], exact.stderr, rtol=1e-9)
        np.testing.assert_allclose(fits.sigma[at], exact.sigma, rtol=1e-9)


def same_bits(first, second):
    names = ("coef", "stderr", "r2", "sigma", "n")
    return all(getattr(first, name).tobytes() == getattr(second, name).tobytes() for name in names)
