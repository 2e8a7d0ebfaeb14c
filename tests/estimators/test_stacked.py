"""A stack of fits against the same fits taken one at a time, and against exact fractions."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
from many_fits import hard_problem
from numpy.testing import assert_allclose, assert_array_equal
from oracle import ExactFit

from gramfit.estimators.solution import solve
from gramfit.estimators.stacked import solve_stack
from gramfit.estimators.windows import solve_windows
from gramfit.sums.dense import BadValue, accumulate
from gramfit.sums.stacked import SumsStack, products_by_cell, sum_by_code

pytestmark = pytest.mark.kernel


def stack_of(x, y, weights, groups, count):
    found, part, _ = sum_by_code([x, y], weights, groups, [])
    stack = SumsStack.zeros(part.width, count)
    stack.merge(found, part)
    return stack


def varied_groups(p, weighted):
    """Groups: 0 ordinary, 1 aliased, 2 huge, 3 without rows, 4 of two rows, 5 tiny."""
    rng = np.random.default_rng(p)
    groups = np.repeat(np.arange(11, dtype=np.int32), [p + 20] * 3 + [0, 2] + [p + 20] * 6)
    groups = rng.permutation(groups)
    x, y = rng.normal(3, size=(len(groups), p)), rng.normal(size=(len(groups), 2))
    x[groups == 1, :1] = 0
    for group, scale in [(2, 1e100), (5, 1e-100)]:
        x[groups == group] *= scale
        y[groups == group] *= scale
    return x, y, rng.uniform(1, 2, len(groups)) if weighted else None, groups


def assert_close(found, right):
    size = np.abs(np.nan_to_num(right)).max(initial=0)
    assert_allclose(found, right, rtol=1e-9, atol=1e-11 * size)


@pytest.mark.parametrize("ridge", [0.0, 2.5, 1e-200, 1e200])
@pytest.mark.parametrize(
    ("p", "intercept"), [(0, True), (1, False), (3, True), (9, False), (12, True), (105, True)]
)
def test_a_stack_gives_what_each_solution_gives(p, intercept, ridge):
    x, y, weights, groups = varied_groups(p, weighted=p % 2)
    stack = stack_of(x, y, weights, groups, 11)
    many = pickle.loads(pickle.dumps(solve_stack(stack, 2, intercept, ridge)))
    maps = {"predict": [x], "residuals": [x, y], "whiten": [x]}
    mapped = {name: getattr(many, name)(columns, groups) for name, columns in maps.items()}
    for at in set(range(11)) - {3}:
        one = solve(stack[at], 2, intercept, ridge)
        for name in ["n", "rank", "df_resid", "kept", "response_units"]:
            assert_array_equal(getattr(many, name)[at], getattr(one, name))
        for name in ["coef", "stderr", "sigma", "rss", "squares", "log_rss", "effects", "unwhiten"]:
            assert_close(getattr(many, name)[at], getattr(one, name))
        assert_allclose(many.r2[at], one.r2, atol=1e-13)
        assert many.log_weights[at] == stack[at].log_weights
        for name, columns in maps.items():
            if name != "residuals" or one.df_resid:
                right = getattr(one, name)([piece[groups == at] for piece in columns])
                assert_close(mapped[name][groups == at], right)
    for name in ["coef", "stderr", "r2", "sigma", "rss", "squares", "effects", "unwhiten"]:
        assert np.isnan(getattr(many, name)[3]).all()


@pytest.mark.parametrize("p", [2, 105])
def test_rows_without_a_fit_or_a_value_map_to_nan_and_infinities_are_refused(p):
    x, y, _, groups = varied_groups(p, weighted=False)
    many = solve_stack(stack_of(x, y, None, groups, 11), 2, True)
    new, groups = np.ones((6, p), np.float32), np.array([-1, 3, 0, 2, 0, 2], np.int32)
    new[2:4, -1] = np.nan
    for found in (many.predict([new], groups), many.whiten([new], groups)):
        assert np.isnan(found[:4]).all()
        assert np.isfinite(found[4:]).all()
        assert found.flags.f_contiguous
    new[5, 1] = np.inf
    with pytest.raises(BadValue) as caught:
        many.predict([new], groups)
    assert (caught.value.row, caught.value.column) == (5, 1)


@pytest.mark.parametrize("p", [1, 4, 8])
def test_rows_of_hard_groups_map_as_in_exact_fractions(p):
    problems = [hard_problem(seed, 20, p)[:2] for seed in range(19)]
    x, y = map(np.concatenate, zip(*problems, strict=True))
    groups = np.repeat(np.arange(19, dtype=np.int32), 20)
    many = solve_stack(stack_of(x, y, None, groups, 19), 1, True)
    fitted, residuals = many.predict([x], groups)[:, 0], many.residuals([x, y], groups)[:, 0]
    whitened = many.whiten([x], groups)
    for at, (x, y) in enumerate(problems):
        exact, own = ExactFit(x, y), groups == at
        rows = np.array([[1, *map(Fraction, row)] for row in x.tolist()])
        right = rows @ exact.fractions
        assert_allclose(fitted[own], right.astype(float), rtol=1e-13)
        errors = (np.array([*map(Fraction, y)]) - right).astype(float)
        assert_allclose(residuals[own], errors, rtol=0, atol=1e-10 * exact.sigma)
        assert_allclose(whitened[own].T @ whitened[own], np.eye(1 + p), atol=1e-11)


@pytest.mark.parametrize("ridge", [1e-9, 3.0, 1e12, 1e200])
@pytest.mark.parametrize("intercept", [True, False])
def test_windows_take_a_ridge(ridge, intercept):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(2, size=(400, 3)), rng.uniform(1, 2, 400)
    x[100:200, 1], x[200:300, 2] = 7, x[200:300, 0]
    y = x.sum(axis=1) + rng.normal(size=400)
    many = solve_windows(
        [x, y], weights, 1, intercept, ridge, None, window=30, first_fitted=0, min_rows=2, threads=1
    )
    for row in range(1, 400):
        own = slice(max(row - 29, 0), row + 1)
        one = solve(accumulate([x[own], y[own]], weights[own], exact=True), 1, intercept, ridge)
        assert_close(many.coef[row], one.coef)
        assert_close(many.sigma[row], one.sigma)
        assert_allclose(many.r2[row], one.r2, atol=1e-11)


@pytest.mark.parametrize("power", [0, 0.5, 1])
@pytest.mark.parametrize(("p", "intercept"), [(0, True), (1, False), (5, True), (9, True)])
def test_summed_scores_are_those_of_the_mapped_rows(p, intercept, power):
    rng = np.random.default_rng(p)
    sizes = [*range(25, 40), 64, 65, 700]
    problems = [hard_problem(seed, size, p)[:2] for seed, size in enumerate(sizes)]
    x = np.concatenate([x[:, :p] for x, _ in problems])
    y = np.column_stack([np.concatenate([y for _, y in problems]), rng.normal(size=len(x))])
    groups = np.repeat(np.arange(1, 19, dtype=np.int32), sizes)
    weights = rng.uniform(0.5, 2, len(x))
    groups[::50], y[1::50, 0], weights[2::50] = -1, np.nan, 0
    many = solve_stack(stack_of(x, y, weights, groups, 20), 2, intercept)
    found = many.sum_scores([x, y], weights, groups, [], power)
    assert sorted(found.groups) == list(range(1, 19))
    assert_array_equal(found.counts, many.n[found.groups])
    assert_allclose(found.squares, many.rss[found.groups], rtol=1e-9)
    residuals, whitened = many.residuals([x, y], groups), many.whiten([x], groups)
    cells = np.where(np.isnan(y[:, 0]), np.int32(-1), groups)
    leverage = weights * np.square(whitened).sum(axis=1)
    assert found.max_leverage == pytest.approx(leverage[cells >= 0].max() if power else 0)
    for products, residual in zip(found.products, residuals.T, strict=True):
        with np.errstate(invalid="ignore"):
            multiplier = weights * residual / (1 - leverage) ** power
        right = products_by_cell(cells, 20, whitened, multiplier)[found.groups]
        for ours, theirs in zip(products[:, 0], right[:, 0], strict=True):
            assert_close(ours, theirs)


def test_a_level_that_a_group_lacks_is_not_determined_there():
    levels, groups = np.array([0, 1, 2, 0, 1, 1, 1, 2, 2]), np.repeat(np.int32([0, 1, 2]), 3)
    dummies = np.eye(3, dtype=bool)[:, 1:]
    many = solve_stack(stack_of(dummies[levels], np.arange(9.0), None, groups, 3), 1, True)
    found = many.determines([np.tile(dummies, (3, 1))], groups).reshape(3, 3)
    assert found.tolist() == [[True, True, True], [True, True, False], [False, True, True]]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("p", "dtype"), [(4, float), (4, np.float32), (11, float), (105, float)])
def test_rows_are_determined_as_by_each_solution(p, dtype, intercept):
    rng = np.random.default_rng(p)
    groups = np.repeat(np.arange(12, dtype=np.int32), p + 60)
    x = rng.normal(size=(len(groups), p)) + 1e3 * (groups % 2)[:, None]
    x[:, 2] = np.select(
        [groups % 6 == kind for kind in range(5)],
        [x[:, 0] + x[:, 1], x[:, 0] - x[:, 1], 0, 7, 1e-16 * rng.normal(size=len(x))],
        x[:, 2],
    )
    x[groups == 6] *= 1e100 if dtype is float else 1
    x, weights, dtypes = x.astype(dtype), rng.uniform(1, 9, len(x)), [np.dtype(dtype)] * p
    stack = stack_of(x, rng.normal(size=len(x)), weights, groups, 12)
    new = x * rng.choice([1, 1, 1e4], (len(x), 1))
    new[:, 2] += 10 ** rng.uniform(-17, 2, len(x))
    new[::17, 0] = np.nan
    found = solve_stack(stack, 1, intercept, 0.0, dtypes).determines([new], groups)
    assert 0.1 < found.mean() < 0.9
    for at in range(12):
        one, own = solve(stack[at], 1, intercept, 0.0, dtypes), groups == at
        assert_array_equal(found[own], one.determines([new[own]], dtypes))
