"""Fits with more columns than rows, against the exact solution of the dual equations."""

from fractions import Fraction

import numpy as np
import pytest
from oracle import exact_inverse, root

from gramfit.estimators.dual import Dual, solve_dual
from gramfit.estimators.row_space import fit_in_row_space
from gramfit.sums.dense import BadValue

N, P = 8, 40


def exact_ridge(x, y, weights, intercept, ridge, standardize=False):
    """The slopes, their natural scales sd(y) / sd(x), the intercept and the RSS."""
    as_fractions = np.vectorize(lambda value: Fraction(float(value)), [object])
    z, y, w = map(as_fractions, (x, y, np.ones(len(y)) if weights is None else weights))
    z, y, w = z[w > 0], y[w > 0], w[w > 0]
    x_mean, y_mean = (w @ part / w.sum() * intercept for part in (z, y))
    z, y = z - x_mean, y - y_mean
    variances = w @ z**2 / w.sum()
    shares = np.ones(len(variances), object)
    if standardize:  # rounded, to keep the fractions short
        centred = variances - (w @ z / w.sum()) ** 2
        shares = np.array([v and short_inverse(v) for v in centred])
    matrix = (z * shares) @ z.T + np.diag((Fraction(ridge) or tiny(z)) / w)
    slopes = shares * ((np.array(exact_inverse(matrix.tolist())) @ y) @ z)
    scales = [root(w @ y**2 / w.sum() / v) if v else 0.0 for v in variances]
    rss = w @ (y - z @ slopes) ** 2
    return slopes.astype(float), np.array(scales), float(y_mean - x_mean @ slopes), rss


def short_inverse(value):
    unit = Fraction(2) ** (value.numerator.bit_length() - value.denominator.bit_length())
    return Fraction(float(unit / value)) / unit


def tiny(z):
    least = min(abs(value) for value in z.flat if value)
    return Fraction(2) ** (
        2 * (least.numerator.bit_length() - least.denominator.bit_length()) - 200
    )


def make(kind, rng):
    x = rng.normal(size=(N, P))
    if kind == "offsets":
        x += 10.0 ** rng.integers(0, 13, P)
    elif kind == "common offset":
        x += 25
    elif kind.startswith("one column times"):
        x[:, 5] *= float(kind.split()[-1])
    elif kind == "mixed units":
        x *= 10.0 ** rng.integers(-12, 13, P)
    elif kind == "a few large":
        x[:, :4] *= [1e15, 1e9, 1e9, 1e4]
    elif kind == "duplicate rows":
        x[3], x[7] = x[0], x[2]
    elif kind == "duplicate rows, mixed units":
        x[3], x[7] = x[0], x[2]
        x[:, :2] *= 1e9
    elif kind.startswith("rows apart by"):
        x[4] = x[1] + float(kind.split()[-1]) * x[4]
    elif kind == "low rank":
        x = rng.integers(-9, 9, (N, 3)) @ rng.integers(-9, 9, (3, P))
    elif kind == "constants":
        x[:, ::3] = 1e18
        x[:, 1] = 0
    elif kind == "float32":
        x = np.asfortranarray(x + 3, np.float32)
    elif kind == "booleans":
        x = x > 0
    elif kind.startswith("all times"):
        x *= float(kind.split()[-1])
    return x, rng.normal(size=N) + 100


KINDS = ["plain", "offsets", "common offset", "mixed units", "a few large", "duplicate rows"]
KINDS += ["duplicate rows, mixed units", "low rank", "constants", "float32", "booleans"]
KINDS += [f"one column times {size}" for size in ("1e2", "1e4", "2e5", "1e7", "1e16")]
KINDS += [f"rows apart by {gap}" for gap in ("1e-1", "1e-2", "1e-4", "1e-7")]
KINDS += ["all times 1e-120", "all times 1e120"]


def check(x, y, weights, intercept, ridge, standardize=False):
    slopes, scales, constant, rss = exact_ridge(x, y, weights, intercept, ridge, standardize)
    solution = solve_dual(x, y, weights, intercept, ridge, None, standardize)
    coef = solution.coef[:, 0]
    assert solution.rss[0] == pytest.approx(float(rss), rel=1e-8, abs=1e-20 * solution.tss[0])
    allowed = 1e-11 * np.maximum(np.abs(slopes), scales)
    assert (np.abs(coef[intercept:] - slopes) <= allowed).all()
    if intercept:
        terms = abs(y.mean()) + np.abs(slopes * x.mean(axis=0)).sum()
        assert abs(coef[0] - constant) <= 1e-11 * terms


@pytest.mark.parametrize("ridge", [0.0, 1e-13, 1e-6, 1.0])
@pytest.mark.parametrize("kind", KINDS)
def test_slopes_keep_the_promise(kind, ridge):
    rng = np.random.default_rng(len(kind))
    x, y = make(kind, rng)
    check(x, y, None, True, ridge)
    check(x, y, 2.0 ** rng.integers(-8, 8, N) * 3, bool(len(kind) % 2), ridge)


@pytest.mark.kernel
@pytest.mark.parametrize("ridge", [1e-12, 1.0])
@pytest.mark.parametrize(
    "kind", ["offsets", "mixed units", "duplicate rows", "constants", KINDS[-1]]
)
def test_standardized(kind, ridge):
    rng = np.random.default_rng(1)
    check(*make(kind, rng), rng.integers(0, 4, N), True, ridge, standardize=True)


@pytest.mark.parametrize("kind", ["plain", "common offset"])
def test_standardized_without_an_intercept(kind):
    x, y = make(kind, np.random.default_rng(1))
    check(x, y, None, False, 1.0, standardize=True)
    x[:, 3], x[:, 4] = 4, np.sin(np.pi * np.arange(N))  # no penalty on one, no slope for the other
    without, expected = (solve_dual(x, y, None, has, 1.0, None, True).coef for has in (False, True))
    expected[1 + 3] = expected[0] / 4
    assert without == pytest.approx(expected[1:], rel=1e-11)
    assert without[4] == 0


@pytest.mark.parametrize("kind", ["plain", "duplicate rows, mixed units"])
@pytest.mark.parametrize(
    ("y_unit", "weight", "ridge"),
    [(1e-150, 1, 1.0), (1e140, 1, 0.0), (1, 1e-200, 1e-200), (1, 1e200, 1e200), (1, 1, 1e200)],
)
def test_extreme_sizes(kind, y_unit, weight, ridge):
    x, y = make(kind, np.random.default_rng(5))
    check(x, y * y_unit, weight * np.arange(1.0, 1 + N), True, ridge)


@pytest.mark.parametrize("ridge", [0.0, 1e-3])
def test_weights_of_many_sizes(ridge):
    for kind in ("plain", "duplicate rows"):
        check(*make(kind, np.random.default_rng(6)), 1e3 ** np.arange(-4.0, N - 4), True, ridge)


def test_each_response_has_its_own_ridge():
    rng = np.random.default_rng(2)
    x, y, ridges = (
        make("duplicate rows, mixed units", rng)[0],
        rng.normal(size=(N, 4)),
        [1.0, 0.0, 0.0, 1.0],
    )
    coef = solve_dual(x, y, None, True, ridges).coef
    for at, ridge in enumerate(ridges):
        assert coef[1:, at] == pytest.approx(exact_ridge(x, y[:, at], None, True, ridge)[0], 1e-9)


@pytest.mark.parametrize("ridge", [0.0, 1.0])
def test_nothing_varies(ridge):
    for x, y in [(np.ones((3, P)), np.array([1.0, 2, 6])), (np.arange(P)[None], np.array([3.0]))]:
        assert solve_dual(x, y, None, True, ridge).coef[:, 0].tolist() == [3] + [0] * P


@pytest.mark.parametrize("scale", [1, 1e3, 1e9])
def test_threads_change_no_bit(scale):
    rng = np.random.default_rng(3)
    x, y = rng.normal(size=(190, 9000)), rng.normal(size=(190, 2))
    x[:, 0] *= scale
    one, three = (solve_dual(x, y, None, True, 0.5, threads) for threads in (1, 3))
    assert np.array_equal(one.coef, three.coef)
    residuals = y - one.predict_array(x)
    assert x[:, 1:].T @ residuals == pytest.approx(0.5 * one.coef[2:], abs=1e-10)


@pytest.mark.kernel
@pytest.mark.parametrize("seed", range(12))
def test_refining_agrees_with_the_row_space_on_larger_problems(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(70, 2500)), rng.normal(size=70)
    x += 2.0**seed * rng.normal(size=(70, 2)) @ rng.normal(size=(2, 2500))
    dual = Dual(x, y, rng.uniform(0.1, 9, 70), True, None)
    found, expected = dual.fit(0.01).slopes, fit_in_row_space(dual.problem, 0.01).slopes
    assert not np.array_equal(found, expected)
    scales = np.maximum(np.abs(expected[:, 0]), y.std() / x.std(axis=0))
    assert (np.abs(found - expected)[:, 0] <= 1e-11 * scales).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_is_found(bad):
    x = np.ones((4, 600))
    x[2, 77] = bad
    with pytest.raises(BadValue) as raised:
        solve_dual(x, np.ones(4), None, True, 1.0)
    assert raised.value.row == 2
