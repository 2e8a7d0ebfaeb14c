"""A search for the worst errors of windows that are only just summed and solved in float64."""

import numpy as np
import pytest
from oracle import ExactFit

from gramfit.estimators.windows import solve_windows

pytestmark = pytest.mark.kernel

SEEDS = 100


def family(seed):
    """A window's length, and problems that get harder as their argument falls from 1 to 0."""
    rng = np.random.default_rng(seed)
    p, window = rng.choice([1, 2, 2, 3, 5, 9]), int(rng.choice([20, 128, 255, 256, 1151]))
    n_rows, n_distinct = window + 130, rng.choice([p + 2, p + 3, 2 * p + 5, 2000])
    run = rng.choice([1, 1, max(window // n_distinct, 1)])
    rows = np.arange(n_rows) // run % n_distinct
    shared, own, noise = (rng.normal(size=(n_distinct, k))[rows] for k in (1, p, 1))
    slopes, offsets = rng.normal(size=p), rng.choice([0, 3, 1e3], p + 1)
    cancels, hard = rng.random() < 0.5, rng.choice(["factor", "factor", "fit", "both"])
    weights = rng.uniform(0.1, 3, n_distinct)[rows] if seed % 4 == 0 else None
    intercept = seed % 5 != 0

    def problem(ease):
        x = shared + (1 if hard == "fit" else ease) * own
        signal = x @ (slopes - cancels * slopes.mean()) if p > 1 else x[:, 0]
        y = signal + (1 if hard == "factor" else ease) * signal.std() * noise[:, 0]
        return x + intercept * offsets[:p], y + intercept * offsets[p], weights, intercept

    return window, problem


def fitted(window, x, y, weights, intercept):
    options = {"window": window, "first_fitted": window - 1, "min_rows": 1, "threads": 1}
    return solve_windows([x, y], weights, 1, intercept, 0.0, None, **options)


def worst_errors(seed):
    """Of a slope and of a standard error, or None if even the easiest problem is not plain."""
    window, problem = family(seed)
    low, high = 1e-6, 1.0
    for _ in range(10):  # only a window solved in double-double has a condition number
        middle = (low * high) ** 0.5
        low, high = (middle, high) if fitted(window, *problem(middle)).condition else (low, middle)
    x, y, weights, intercept = problem(high)
    found = fitted(window, x, y, weights, intercept)
    if found.condition or (found.rank[window:] < len(found.coef[0])).any():
        return None
    errors = []
    for last in (window - 1, window, len(y) - 3):
        own = slice(last + 1 - window, last + 1)
        own_weights = np.ones(window) if weights is None else weights[own]
        exact = ExactFit(x[own], y[own], own_weights, intercept)
        values = np.column_stack([x[own], y[own]])
        values -= intercept * np.average(values, 0, own_weights)
        *sd_x, sd_y = np.sqrt(own_weights @ values**2)
        scale = np.maximum(np.abs(exact.coef[intercept:]), sd_y / sd_x)
        slopes = np.abs(found.coef[last, :, 0] - exact.coef)[intercept:] / scale
        errors.append([slopes.max(), np.abs(found.stderr[last, :, 0] / exact.stderr - 1).max()])
    return np.max(errors, axis=0)


def test_the_hardest_plain_windows_keep_a_tenfold_margin():
    errors = [found for seed in range(SEEDS) if (found := worst_errors(seed)) is not None]
    assert len(errors) > SEEDS / 2
    slopes, stderr = np.max(errors, axis=0)
    assert 1e-14 < slopes < 1e-12  # if less, the search has lost its aim
    assert stderr < 1e-9
