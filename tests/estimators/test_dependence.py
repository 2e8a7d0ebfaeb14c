"""How aliased columns depend on the others, and which new rows follow that dependence."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gramfit.estimators.solution import solve
from gramfit.sums.dense import accumulate

RNG = np.random.default_rng


def solved(x, weights=None, intercept=True):
    dtypes = [x.dtype] * x.shape[1]
    sums = accumulate([x, RNG(9).normal(size=len(x))], weights)
    return solve(sums, 1, intercept, 0.0, dtypes), dtypes


def sums_of_columns(rng, n, reach):
    x = reach * rng.normal(size=(n, 3)) + 5
    return np.column_stack([x[:, 0], x[:, 1], 0.3 * x[:, 0] - x[:, 1] / 7, x[:, 2]])


def unix_seconds(rng, n, reach):
    start, duration = 1.8e9 + reach * rng.uniform(0, 1e4, n), reach * rng.uniform(0, 9, n)
    return np.column_stack([start, start + duration, duration])


def nearly_dependent(rng, n, reach):
    a, b = rng.normal(size=(2, n))
    b = a + 1e-7 * reach * b
    return np.column_stack([a, b, a / 3 + b / 7])


def of_others(column):
    def make(rng, n, reach):
        x = reach * rng.normal(size=(n, 3))
        x[:, 2] = column(x, reach * np.arange(n))
        return x

    return make


# How to make rows up to `reach` times as far out, and a change in column 2 that must be noticed.
KINDS = {
    "sums": (sums_of_columns, 1e-8),
    "float32": (lambda *given: sums_of_columns(*given).astype("f4"), 0.01),
    "huge": (lambda *given: sums_of_columns(*given) * 1e200, 1e192),
    "tiny": (lambda *given: sums_of_columns(*given) * 1e-200, 1e-208),
    "unix seconds": (unix_seconds, 0.5),
    "nearly dependent": (nearly_dependent, 1e-8),
    "zeros": (of_others(lambda x, t: 0), 1e-5),
    "rounding": (of_others(lambda x, t: np.sin(np.pi * t)), 1e-5),
    "multiple": (of_others(lambda x, t: x[:, 0] / 3), 1e-8),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [12, 3000])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_rows_are_determined_if_they_follow_the_dependence(kind, n, intercept, weighted):
    (make, change), rng = KINDS[kind], RNG(n)
    x, weights = make(rng, n, 1), 10 ** rng.uniform(-40, -36, n) if weighted else None
    solution, dtypes = solved(x, weights, intercept)
    assert np.flatnonzero(~solution.kept).tolist() == [2]
    for rows in (x, make(rng, 50, 1), make(rng, 50, 10_000)):
        assert solution.determines([rows], dtypes).all()
    x[::2, 2] += change
    found = solution.determines([x[:, :2], *x[:, 2:].T], dtypes)
    assert found.tolist() == [False, True] * (n // 2)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n", [1, 2, 30])
def test_with_more_columns_than_rows_only_their_averages_are_determined(dtype, n):
    x = RNG(0).normal(size=(n + 5, 60)).astype(dtype)
    solution, dtypes = solved(x[:n])
    assert solution.determines([x], dtypes).tolist() == [True] * n + [False] * 5
    assert solution.determines([x[:n].mean(axis=0, keepdims=True)], dtypes).all()


def test_a_constant_and_a_full_set_of_dummies():
    x = np.column_stack([np.full(30, 0.1), np.eye(3)[np.arange(30) % 3]])
    solution, _ = solved(x)
    rows = np.array([[0.1, 0, 0, 1], [0.1, 0.5, 0, 0.5], [0.2, 1, 0, 0], [0.1, 0, 0, 0]])
    assert solution.determines([rows]).tolist() == [True, True, False, False]
    assert solution.determines([rows[:0]]).shape == (0,)
    assert_allclose(solution.dependence().multiples.T, [[0.1, 0, 0, 0, 0], [1, 0, -1, -1, 0]])


def test_new_rows_may_be_stored_more_coarsely_than_those_fitted():
    x = sums_of_columns(RNG(0), 50, 1)
    assert solved(x)[0].determines([x.astype("f4")]).all()


def test_a_row_whose_departure_the_fit_took_for_rounding():
    x = sums_of_columns(RNG(0), 10_000, 1)
    x[0, 2] += 4e-12
    solution, _ = solved(x)
    assert solution.rank == 4
    assert solution.determines([x]).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_combination_names_only_the_terms_involved(dtype):
    rng, person = RNG(0), np.arange(60) % 4
    education, other = np.array([12.1, 16.3, 9.7, 11.9])[person], rng.normal(size=(60, 2))
    other[:, 1] = other[:, 0] + 1e-3 * other[:, 1]
    x = np.column_stack([other, education, np.eye(4)[person, 1:]]).astype(dtype)
    solution, dtypes = solved(x)
    right = [60.5, 0, 0, -5, 21, -12, 0]  # the last dummy; a zero is compared exactly
    assert_allclose(solution.dependence(dtypes).multiples[:, 0], right, rtol=1e-4)
