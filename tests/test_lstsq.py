from fractions import Fraction

import numpy as np
import pytest
from many_fits import hard_problem
from oracle import ExactFit, exact_gram, exact_inverse

import gramfit

RNG = np.random.default_rng


def assert_like_numpy(a, b, rcond=None, tolerance=1e-10):
    for ours, theirs in zip(gramfit.lstsq(a, b, rcond), np.linalg.lstsq(a, b, rcond), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def assert_stack_like_numpy(a, b, rcond=None):
    x, rss, rank, s = gramfit.lstsq(a, b, rcond)
    for at in np.ndindex(a.shape[:-2]):
        right = np.linalg.lstsq(a[at], b[at], rcond)
        np.testing.assert_allclose(x[at], right[0], 1e-9, 1e-10)
        np.testing.assert_allclose(rss[at], right[1] if len(right[1]) else np.nan, 1e-9)
        assert rank[at] == right[2]
        np.testing.assert_allclose(s[at], right[3], 1e-12, 1e-13)


@pytest.mark.kernel
@pytest.mark.parametrize(
    "shape", [(30, 1), (30, 4), (5, 5), (3, 6), (90, 40), (70_000, 3), (0, 2), (4, 0), (700, 300)]
)
@pytest.mark.parametrize("responses", [(), (1,), (3,), (0,)])
def test_shapes_and_values(shape, responses):
    assert_like_numpy(RNG(0).normal(size=shape), RNG(1).normal(size=(shape[0], *responses)))


@pytest.mark.parametrize("a_type", ["f4", "f8", "i4", "?", ">f8", ">f4", "c8"])
@pytest.mark.parametrize("b_type", ["f4", "i8", "c16"])
def test_dtypes(a_type, b_type):
    a, b = RNG(0).integers(0, 3, (20, 3)), RNG(1).integers(0, 9, 20)
    assert_like_numpy(a.astype(a_type), b.astype(b_type), tolerance=1e-5)
    stacked = gramfit.lstsq(a.astype(a_type)[None], b.astype(b_type))
    alone = np.linalg.lstsq(a.astype(a_type), b.astype(b_type), None)
    assert [part.dtype for part in stacked] == [part.dtype for part in alone]


def deficient_stack():
    a = RNG(2).integers(-5, 6, (12, 15, 4)).astype(float)
    a[1, :, 3] = a[1, :, 0] + 2 * a[1, :, 1]
    a[2, :, 0] = a[3] = 0
    a[4, :, 1] = a[4, :, 0]
    a[5] = a[5, :, :1] * (1, 2, 3, 4)
    return a, RNG(3).normal(size=(12, 15, 2))


@pytest.mark.kernel
@pytest.mark.parametrize("rcond", [None, 1e-8, 0.6, 1e-14, -1, 0, 2])
def test_minimum_norm_and_rcond(rcond):
    a, b = deficient_stack()
    assert_stack_like_numpy(a, b, rcond)
    for problem in zip(a, b, strict=True):
        assert_like_numpy(*problem, rcond)


def test_units_decide_the_rank_only_with_rcond():
    k, z = np.arange(8.0), np.array([1, 0, 0, 1, 1, 0, 1, 0])
    a, b = np.column_stack([np.ones(8), 2.0**70 * k, z]), [3, 1, 4, 2, 7, 5, 9, 8]
    for x, _, rank, _ in (gramfit.lstsq(a, b), gramfit.lstsq(a[None], b)):
        assert rank == 3
        np.testing.assert_allclose(x.ravel(), [453 / 664, 169 / 166 / 2**70, 209 / 166], 1e-15)
    assert gramfit.lstsq(a, b, 1e-15)[2] == 1


@pytest.mark.kernel
@pytest.mark.parametrize("n_columns", [1, 3, 7])
def test_every_problem_keeps_the_promise(n_columns):
    problems = [hard_problem(seed, 70, n_columns)[:2] for seed in range(11)]
    a = np.array([x - x.mean(axis=0) for x, _ in problems])
    b = np.array([y for _, y in problems])
    a[0] *= 2.0**600
    x, rss, rank, s = gramfit.lstsq(a, b)
    assert (rank == n_columns).all()
    np.testing.assert_allclose(s[:, 0], np.linalg.norm(a, 2, axis=(1, 2)), rtol=1e-13)
    for at in range(len(a)):
        exact = ExactFit(a[at], b[at], intercept=False)
        scale = np.maximum(np.abs(exact.coef), np.abs(b[at]).mean() / np.abs(a[at]).mean(axis=0))
        for found in (x[at], gramfit.lstsq(a[at], b[at])[0]):
            assert (np.abs(found - exact.coef) <= 1e-11 * scale).all()
        np.testing.assert_allclose(rss[at], float(exact.rss), rtol=1e-9)


@pytest.mark.kernel
@pytest.mark.parametrize(
    "shape", [(2, 3, 20, 4), (3000, 50, 2), (9, 4, 4), (3, 2, 5), (3, 9000, 3), (9, 50, 30)]
)
def test_stacks(shape):
    a = RNG(0).normal(size=shape)
    assert_stack_like_numpy(a, RNG(1).normal(size=shape[:-1]))


def test_stacks_broadcast():
    a, b = RNG(0).normal(size=(2, 1, 9, 3)), RNG(1).normal(size=(1, 4, 9, 2))
    x, rss, rank, s = gramfit.lstsq(a, b)
    assert [part.shape for part in (x, rss, rank, s)] == [
        (2, 4, 3, 2),
        (2, 4, 2),
        (2, 4),
        (2, 4, 3),
    ]
    np.testing.assert_allclose(x, np.linalg.pinv(a) @ b)
    assert gramfit.lstsq(a[:0], b)[0].shape == (0, 4, 3, 2)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_no_row_is_dropped(value):
    a, b = RNG(0).normal(size=(5, 9, 3)), RNG(1).normal(size=(5, 9))
    a[3, 7, 1] = b[2, 4] = value
    with pytest.raises(np.linalg.LinAlgError, match=rf"a\[3, 7, 1\] is {value}"):
        gramfit.lstsq(a, b)
    with pytest.raises(gramfit.GramfitError, match=rf"b\[4\] is {value}"):
        gramfit.lstsq(a[2], b[2])
    with pytest.raises(gramfit.GramfitError, match="b has masked values"):
        gramfit.lstsq(a[2], np.ma.masked_invalid(b[2]))


@pytest.mark.parametrize(
    "shapes", [((4,), (4,)), ((4, 2), (3,)), ((4, 2), ()), ((2, 4, 2), (3, 4))]
)
def test_wrong_shapes(shapes):
    with pytest.raises(np.linalg.LinAlgError, match=r"shapes are|broadcast"):
        gramfit.lstsq(*map(np.ones, shapes))


def both_ways(a, b, rcond=None):
    """The solution and rank of a problem by itself, then in a stack."""
    alone, stacked = gramfit.lstsq(a, b, rcond), gramfit.lstsq(a[None], b[None], rcond)
    return [(alone[0], alone[2]), (stacked[0][0], stacked[2][0])]


@pytest.mark.parametrize("unit", [1e6, 1e10, 1e14, 1e-20])
def test_the_least_norm_solution_keeps_the_fit_whatever_the_units(unit):
    u, b = RNG(0).normal(size=(20, 3)), RNG(1).normal(size=20)
    a = np.column_stack([u, u[:, 0] + u[:, 1], u[:, 2]]) * [unit, 1, 1 / unit, 1, unit]
    for x, rank in both_ways(a, b):
        assert rank == 3
        np.testing.assert_allclose(a @ x, u @ np.linalg.lstsq(u, b, None)[0], atol=1e-12)


@pytest.mark.parametrize("rcond", [None, 1e-10])
@pytest.mark.parametrize("basis", ["powers", "bumps"])
def test_a_basis_of_slowly_fading_rank_fits_as_well_as_in_numpy(basis, rcond):
    t = np.linspace(0, 1, 200)
    b = np.sin(9 * t) + RNG(0).normal(0, 0.01, 200)
    a = np.vander(t, 30) if basis == "powers" else np.exp(-10 * (t[:, None] - t[::4]) ** 2)
    theirs, _, their_rank, _ = np.linalg.lstsq(a, b, rcond)
    for x, rank in both_ways(a, b, rcond):
        assert rank == their_rank
        assert np.linalg.norm(a @ x - b) < 1.001 * np.linalg.norm(a @ theirs - b)


def test_a_complex_stack_beside_small_integers_has_numpy_s_type():
    a, b = RNG(0).integers(0, 9, (2, 9, 2), "i1"), RNG(1).normal(size=(2, 9)).astype("c8")
    assert gramfit.lstsq(a, b)[0].dtype == np.linalg.lstsq(a[0], b[0], None)[0].dtype


@pytest.mark.parametrize("seed", range(8))
def test_the_norm_is_least_whatever_the_units(seed):
    rng = RNG(seed)
    basis, b = rng.integers(-9, 9, (12, 4)), rng.normal(size=12)
    combined = np.hstack([np.eye(4), rng.integers(-1, 2, (4, 3))]) * 2.0 ** rng.integers(0, 100, 7)
    combined = rng.permutation(combined, axis=1)
    slopes = ExactFit(basis, b, intercept=False).fractions
    multipliers = np.dot(exact_inverse(exact_gram(combined.T)), slopes)
    exact = (np.vectorize(Fraction)(combined.T) @ multipliers).astype(float)
    for x, _ in both_ways(basis @ combined, b):
        assert np.linalg.norm(x - exact) <= 1e-13 * np.linalg.norm(exact)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("shape", [(9, 3), (3, 3), (2, 3)])
@pytest.mark.parametrize("matrices", ["a", "b", "ab"])
def test_matrices_give_numpy_s_types(shape, matrices):
    a, b = RNG(0).normal(size=shape), RNG(1).normal(size=(shape[0], 2))
    a, b = np.matrix(a) if "a" in matrices else a, np.matrix(b) if "b" in matrices else b
    assert_like_numpy(a, b)
    assert [*map(type, gramfit.lstsq(a, b))] == [*map(type, np.linalg.lstsq(a, b, None))]


@pytest.mark.parametrize(
    "bad",
    [[[1, 2], [3]], [["1", "2"], ["3", "x"]], [[1, None], [3, 4]], np.ones((2, 2), "M8[s]"), None],
)
def test_what_is_not_an_array_of_numbers_is_refused(bad):
    for name, arguments in [("a", (bad, [1, 2])), ("b", (np.eye(2), bad))]:
        with pytest.raises(gramfit.GramfitError, match=f"{name} must be (an array|equally long)"):
            gramfit.lstsq(*arguments)
    with pytest.raises(gramfit.GramfitError, match="rcond must be a number"):
        gramfit.lstsq(np.eye(2), [1, 2], "warn")


@pytest.mark.parametrize("dtype", [np.float16, np.longdouble, np.clongdouble])
def test_wide_problems_in_types_that_numpy_refuses(dtype):
    np.testing.assert_allclose(gramfit.lstsq(np.array([[3, 4]], dtype), [25])[0], [3, 4])


@pytest.mark.parametrize("rcond", [None, 1e-9, 0.7])
@pytest.mark.parametrize("rank", [30, 4, 0])
def test_wide_problems(rank, rcond):
    a = RNG(0).normal(size=(30, rank)) @ RNG(1).normal(size=(rank, 200))
    a[7] *= 1e-17  # a row of rounding
    assert_like_numpy(a, RNG(2).normal(size=(30, 2)), rcond)
    assert_like_numpy(a[8:], RNG(2).normal(size=22), rcond)


@pytest.mark.parametrize("n", [3, 2000])
def test_the_rank_of_a_wide_problem_owes_nothing_to_units(n):
    a = np.zeros((2, n))
    a[:, :3] = [1e20, 1, 0], [1e20, 0, 1]
    x, _, rank, _ = gramfit.lstsq(a, [1, 3])
    assert rank == 2
    np.testing.assert_allclose(x[:3], [2e-20, -1, 1], 1e-14)


def test_smooth_wide_rows_fit_as_well_as_in_numpy():
    a, b = np.vander(np.sort(RNG(0).random(40)), 300), RNG(1).normal(size=40)
    ours, theirs = (solve(a, b, None)[0] for solve in (gramfit.lstsq, np.linalg.lstsq))
    assert np.linalg.norm(a @ ours - b) < 1.1 * np.linalg.norm(a @ theirs - b)


def years_and_squares(dtype):
    years = np.arange(2000.0, 2012)
    return np.column_stack([np.ones(12), years, years**2]).astype(dtype)


def test_float32_values_that_are_exact_count_as_float64():
    b = RNG(0).normal(size=12)
    x, _, rank, _ = gramfit.lstsq(years_and_squares("f4"), b)
    assert rank == 3
    assert x.tolist() == gramfit.lstsq(years_and_squares("f8"), b)[0].tolist()


def test_each_problem_of_a_stack_is_judged_by_its_own_rounding():
    rounded = RNG(0).normal(size=(12, 3)).astype("f4")
    rounded[:, 2] = rounded[:, 0] + rounded[:, 1]
    a, b = np.array([years_and_squares("f4"), rounded]), RNG(1).normal(size=12)
    x, _, ranks, _ = gramfit.lstsq(a, b)
    assert ranks.tolist() == [3, 2]
    np.testing.assert_allclose(x, [gramfit.lstsq(one, b)[0] for one in a], 1e-12)


@pytest.mark.parametrize(("m", "rank"), [(130, 130), (150, 130), (130, 129), (130, 20), (200, 64)])
@pytest.mark.parametrize("rcond", [None, 0.01])
def test_large_problems_that_are_nearly_square(m, rank, rcond):
    rng = RNG(m + rank)
    a = np.linalg.qr(rng.normal(size=(m, rank)))[0] @ rng.normal(size=(rank, 130))
    assert_like_numpy(a, rng.normal(size=(m, 2)), rcond, 1e-8)


@pytest.mark.parametrize("m", [130, 140])
@pytest.mark.parametrize("closeness", [1, 2**10, 2**16, 2**22])
@pytest.mark.parametrize("unit", [1, 2.0**70])
def test_nearly_square_problems_keep_the_promise(m, closeness, unit):
    rng = RNG(m)
    a, x = rng.integers(-9, 10, (m, 130)).astype(float), rng.integers(1, 10, 130).astype(float)
    a[:, 0] += closeness * a[:, 1]
    b = a @ x  # whole numbers, so exact
    a[:, 5], x[5] = a[:, 5] * unit, x[5] / unit
    found, _, rank, _ = gramfit.lstsq(a, b)
    assert rank == 130
    scales = np.maximum(x, np.linalg.norm(b) / np.linalg.norm(a, axis=0))
    assert (np.abs(found - x) <= 1e-11 * scales).all()
