"""The core's loops at their edges: every dtype and layout, ragged tiles, wide tables."""

from functools import partial

import numpy as np
import pytest

from gramfit.estimators.solution import solve
from gramfit.sums.dense import BadValue, accumulate

pytestmark = pytest.mark.kernel

DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", np.longdouble]


def unaligned(values):
    memory = np.zeros(values.nbytes + 1, np.uint8)
    copy = memory[1:].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "every other column": lambda values: np.repeat(values, 2, axis=1)[:, ::2],
    "some columns": lambda values: np.hstack([values, values])[:, : values.shape[1]],
    "every third row": lambda values: np.asfortranarray(np.repeat(values, 3, axis=0))[::3],
    "backwards": lambda values: values[::-1, ::-1].copy()[::-1, ::-1],
    "rows backwards": lambda values: values[::-1].copy()[::-1],
    "swapped": lambda values: values.astype(values.dtype.newbyteorder()),
    "unaligned": unaligned,
}


def integer_problem(n, p, m=1, seed=0):
    random = np.random.default_rng(seed)
    x = random.integers(-50, 50, (n, p)).astype(float)
    return x, x @ random.integers(-2, 3, (p, m)) + random.integers(-400, 400, (n, m))


def reference(x, y, weights=None):
    """LAPACK's answer, which is accurate on these well-conditioned problems."""
    roots = np.ones((len(x), 1)) if weights is None else np.sqrt(weights)[:, None]
    return np.linalg.lstsq(np.column_stack([np.ones(len(x)), x]) * roots, y * roots, rcond=None)[:2]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_dtype_and_layout_change_no_bit(dtype, layout):
    x, y = integer_problem(2_051, 11)
    x = {"b": x > 0, "u": x + 50, "i": x, "f": x / 4}[np.dtype(dtype).kind].astype(dtype)
    expected = accumulate([x.astype(float), y])
    arranged = LAYOUTS[layout](x)
    arranged.flags.writeable = False
    np.testing.assert_array_equal(accumulate([arranged, y]).table, expected.table)
    solution = solve(expected)
    expected = solution.coef[0] + x.astype(float) @ solution.coef[1:]
    np.testing.assert_allclose(solution.predict([arranged]), expected, rtol=0, atol=1e-11)


def test_every_half_precision_value():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[~np.isinf(halves)]
    identity = solve(accumulate([np.arange(3.0), np.arange(3.0)]))
    with np.errstate(invalid="ignore"):  # on ARM, NumPy warns as it casts a signalling NaN
        expected = halves.astype(float)
    np.testing.assert_array_equal(identity.predict([halves])[:, 0], expected)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("p", [*range(1, 20), 33, 67, 123, 200, 255, 410])
def test_any_number_of_columns(p, exact):
    x, y = integer_problem(30_011 if p < 20 else 1_531, p, seed=p)
    coef, rss = reference(x, y)
    solution = solve(accumulate([x, y], exact=exact, threads=2))
    np.testing.assert_allclose(solution.coef, coef, rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(solution.rss, rss, rtol=1e-10)
    np.testing.assert_allclose(solution.predict([x]), coef[0] + x @ coef[1:], atol=1e-8)
    whitened = solution.whiten([x])
    np.testing.assert_allclose(whitened.T @ whitened, np.eye(p + 1), atol=1e-12)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(("p", "m"), [(1, 2), (3, 3), (4, 17), (12, 5), (2, 300), (270, 4)])
def test_several_responses_with_weights_and_missing_values(p, m, exact):
    x, y = integer_problem(9_001, p, m)
    weights = np.random.default_rng(0).integers(0, 4, len(x)) / 3
    x[7, 0] = y[[7, 4_000], -1] = weights[9_000] = np.nan
    used = ~np.isin(np.arange(len(x)), [7, 4_000, 9_000]) & (weights != 0)
    coef, rss = reference(x[used], y[used], weights[used])

    sums = accumulate([x, y], weights, m, exact=exact)
    solution = solve(sums, m)
    assert (sums.n, sums.n_dropped) == (used.sum(), 3)
    assert sums.missing.tolist() == [1, 1, *[0] * (p + m - 2), 2]
    assert sums.log_weights == pytest.approx(np.log(weights[used]).sum(), rel=1e-12)
    np.testing.assert_allclose(solution.coef, coef, rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(solution.rss, rss, rtol=1e-10)
    np.testing.assert_allclose(weights[used] @ solution.residuals([x, y])[used] ** 2, rss)


@pytest.mark.parametrize("kind", ["plain", "close", "exact"])
@pytest.mark.parametrize(("m", "n_blocks"), [(1, 1), (9, 1), (1, 3)])
def test_threads_that_share_a_table_change_no_bit(kind, m, n_blocks):
    x, y = integer_problem(2_503, 333, m)
    x, weights = x / 7, np.random.default_rng(0).random(len(x))
    y = x[:, -m:] / 3 if kind == "close" else y
    x[1_700, 300] = np.nan
    sum_up = partial(accumulate, [x, y], weights, m, exact=kind == "exact", n_blocks=n_blocks)
    one, *others = (sum_up(threads=count) for count in (1, 2, 7))
    for other in others:
        np.testing.assert_array_equal(other.table, one.table)
        assert other.counts.tolist() == one.counts.tolist()
        assert other.log_weights == one.log_weights


def test_weights_that_decay_to_nothing():
    x, y = integer_problem(30_000, 3)
    weights = 0.5 ** (np.arange(len(x))[::-1] / 10)
    sums, used = accumulate([x, y], weights), weights[weights > 0]
    assert sums.n == len(used)
    assert sums.log_weights == pytest.approx(np.log(used).sum(), rel=1e-13)
    np.testing.assert_allclose(solve(sums).coef, reference(x, y, weights)[0], rtol=1e-11)


def test_a_dependent_column_among_hundreds():
    x, y = integer_problem(2_100, 300)
    x[:, 200] = x[:, 3] / 10 + x[:, 150]
    solution = solve(accumulate([x, y], threads=2))
    assert np.flatnonzero(~solution.kept).tolist() == [200]
    coef, _ = reference(x[:, solution.kept], y)
    np.testing.assert_allclose(np.delete(solution.coef, 201, axis=0), coef, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize(("n", "p"), [(9, 2), (150_000, 2), (3_000, 300)])
@pytest.mark.parametrize(("column", "value"), [(1, np.inf), (0, -np.inf), (-1, -1.0), (-1, np.inf)])
def test_a_bad_value_is_located(n, p, column, value):
    (x, y), weights = integer_problem(n, p), np.ones(n)
    (weights if column < 0 else x[:, column])[n - 2] = value
    with pytest.raises(BadValue) as caught:
        accumulate([x, y], weights)
    assert caught.value.args == (n - 2, column, value)


def test_finite_values_whose_differences_overflow():
    x = np.tile([1.7e308, -1.7e308, 0.0], 20_000)
    assert solve(accumulate([x, x / 2.0**1000])).coef.tolist() == [[0], [2.0**-1000]]


def test_well_conditioned_data_take_the_plain_path_and_others_do_not():
    x, y = integer_problem(10_000, 8)
    x[:, 2], x[:, 3] = 0.1, x[:, 3] + 1.8e9
    assert accumulate([x, y]).factor is not None
    x[:, 1] += 1e4 * x[:, 0]
    assert accumulate([x, y]).factor is None


@pytest.mark.parametrize("n", [3, 8, 2_049, 5_003])
def test_predicting_from_mixed_pieces(n):
    x, y = integer_problem(5_003, 17)
    solution = solve(accumulate([x, y]))
    x = x[:n]
    x[n - 2, 5] = np.nan
    pieces = [x[:, 0].copy(), x[:, 1:4].copy(), np.asfortranarray(x[:, 4:15]), x[:, 15:]]
    expected = solution.coef[0] + x @ solution.coef[1:]
    np.testing.assert_allclose(solution.predict(pieces), expected, rtol=0, atol=1e-11)
    x[n - 1, 16] = np.inf
    with pytest.raises(BadValue) as caught:
        solution.predict(pieces)
    assert caught.value.args == (n - 1, 16, np.inf)
