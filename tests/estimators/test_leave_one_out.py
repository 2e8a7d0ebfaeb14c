from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from gramfit.estimators.leave_one_out import leave_one_out
from gramfit.sums.dense import accumulate

pytestmark = pytest.mark.kernel

RANDOM = np.random.default_rng(3)
BASE = RANDOM.normal(size=(19, 4)) + 2 * RANDOM.normal(size=(19, 1))
Y = BASE @ [1, -2, 3, 1] + RANDOM.normal(0, 0.1, 19) + 1e6
WEIGHTS = np.append(RANDOM.uniform(0.2, 3, 18), 0)
COLUMNS = {
    "plain": BASE,
    "mixed units": BASE * [1e9, 1, 1e-6, 1e3] + [0, 1.8e9, 0, 0],
    "dependent": np.column_stack([np.eye(3)[np.arange(19) % 3], 1e8 * BASE[:, 0], BASE[:, 1]]),
}


def found(x, y, weights, intercept, penalties, kind=np.asarray):
    y = y.reshape(len(y), -1)
    sums, residuals = accumulate([x, y], weights, y.shape[1]), np.empty((*y.shape, len(penalties)))
    return leave_one_out(kind(x), y, weights, sums, intercept, penalties, residuals), residuals


def refitted_residual(x, y, weights, intercept, penalty, row):
    """By Gauss-Jordan elimination in fractions, on all the other rows."""
    exact = np.vectorize(Fraction, otypes=[object])
    table = exact(np.column_stack([np.ones((len(x), int(intercept))), x, y]))
    weighted = table * exact(np.where(np.arange(len(x)) == row, 0.0, weights))[:, None]
    system = weighted[:, :-1].T @ table
    for at in range(intercept, len(system)):
        system[at, at] += Fraction(penalty)
    for at in range(len(system)):
        pivot = system[at] / system[at, at]
        system -= np.outer(system[:, at], pivot)
        system[at] = pivot
    return float(table[row, -1] - table[row, :-1] @ system[:, -1])


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("intercept", [True, False])
def test_each_residual_is_that_of_an_exact_fit_without_the_row(name, intercept):
    x, penalties = COLUMNS[name], np.array([1.0, 1e-40, 1e-12, 1e-6, 1e3, 1e6, 1e20])
    squares, residuals = found(x, Y, WEIGHTS, intercept, penalties)
    exact = [
        [refitted_residual(x, Y, WEIGHTS, intercept, a, row) for a in penalties]
        for row in range(19)
    ]
    scale = np.abs(exact).max(axis=0)
    assert_allclose(residuals[:, 0] / scale, exact / scale, atol=1e-8, rtol=0)
    assert_allclose(squares[:, 0], WEIGHTS @ np.square(exact), rtol=1e-8)


@pytest.mark.parametrize(("n", "p", "m"), [(70_001, 5, 1), (301, 1, 2), (517, 70, 90)])
@pytest.mark.parametrize("kind", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_many_packs_tasks_and_responses(n, p, m, kind):
    random, penalties = np.random.default_rng(n), np.logspace(-1, 3, 9)
    x, y = random.normal(1, 1, (n, p)), random.normal(size=(n, m))
    squares, residuals = found(x, y, None, True, penalties, kind)
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    for at, penalty in enumerate(penalties):
        solved = np.linalg.solve(x.T @ x + penalty * np.eye(p), x.T)
        expected = (y - x @ (solved @ y)) / (1 - 1 / n - (x * solved.T).sum(axis=1))[:, None]
        assert_allclose(residuals[..., at], expected, atol=1e-11)
        assert_allclose(squares[at], np.square(expected).sum(axis=0), rtol=1e-11)
