"""Sums by group and by cell, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import exact_gram

from gramfit._core import by_code
from gramfit.sums.stacked import SumsStack, products_by_cell, roots_of_products, sum_runs

pytestmark = pytest.mark.kernel


def test_targets_of_a_merge_may_repeat():
    x, targets = np.random.default_rng(0).normal(size=(63, 2)), np.arange(21) // 2 % 3
    runs, total = SumsStack.zeros(3, 21), SumsStack.zeros(3, 3)
    sum_runs([x], None, 3, runs)
    total.merge(targets, runs)
    for at in range(3):
        assert_allclose(total[at].cov, np.cov(x[targets.repeat(3) == at].T), rtol=1e-13)


@pytest.mark.parametrize("k", [1, 3, 6, 11])
def test_products_by_cell_merge_to_twice_the_precision(k):
    rng = np.random.default_rng(k)
    rows, cells = rng.normal(size=(203, k)), rng.integers(-1, 3, 203, np.int32)
    multiplier, total = 10.0 ** rng.uniform(-3, 3, 203), np.zeros((4, 2, k * (k + 1) // 2))
    rows[cells < 0] = np.nan
    halves = slice(100), slice(100, None)
    parts = [products_by_cell(cells[some], 3, rows[some], multiplier[some]) for some in halves]
    by_code.merge_into(total, np.array([0, 1, 2] * 2, np.int32), np.concatenate(parts))
    for at in range(3):
        right = np.array(exact_gram((rows * multiplier[:, None])[cells == at]))[np.tril_indices(k)]
        found = np.array([Fraction(high) + Fraction(low) for high, low in total[at].T])
        assert np.abs(found - right).max() < 1e-28 * right.max()
    assert not total[3].any()


def test_roots_keep_small_directions_and_may_be_singular():
    rows = np.array([[1e9, 1e9, 0], [0, 1, 0], [0, 0, 2], [1, 1, 1], [2, 2, 2]])
    sums = products_by_cell(np.array([0, 0, 0, 1, 1], np.int32), 3, rows, None)
    right = np.zeros((3, 3, 3))
    right[0], right[1, :, 0] = rows[:3].T, 5**0.5
    assert_allclose(roots_of_products(sums, 3), right, rtol=1e-12, atol=2e-13)
