"""The accuracy promise, against exact fractions and NIST's certified values."""

import json
import re
from fractions import Fraction
from functools import reduce
from itertools import pairwise
from operator import add

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import ExactFit, digits, exact_gram, root

import gramfit

pytestmark = pytest.mark.kernel

NIST_LINEAR = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST_LINEAR += [f"Wampler{i}" for i in range(1, 6)]
NIST_UNIVARIATE = ["Lew", "Lottery", "Mavro", "Michelso", "PiDigits"]
NIST_UNIVARIATE += [f"NumAcc{i}" for i in range(1, 5)]


def spread(values, weights):
    """Each column's weighted standard deviation, without overflow."""
    scale = np.abs(values).max(axis=0)
    variances = np.diag(np.atleast_2d(np.cov((values / scale).T, aweights=weights, ddof=0)))
    return np.sqrt(variances) * scale


def assert_promise_kept(model, x, y, weights=None):
    exact = ExactFit(x, y, weights)
    natural = spread(y, weights) / spread(x, weights)
    sizes = np.maximum(np.abs(exact.coef[1:]), natural)
    level = np.abs(y).mean() + sizes @ np.abs(np.average(x, axis=0, weights=weights))
    assert not model.aliased
    assert np.all(np.abs(model.coef - exact.coef) <= 1e-11 * np.append(level, sizes))
    unit_sigma = exact.sigma / np.sqrt(1 if weights is None else weights.mean())
    if unit_sigma >= 1e-9 * np.max(sizes * spread(x, weights)):
        assert digits(model.stderr, exact.stderr) >= 9


@st.composite
def problems(draw, n_rows):
    """(x, y, weights) over conditioning, offset, scale, closeness of fit and kind of weights."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, p = draw(n_rows), draw(st.integers(1, 6))
    condition = draw(st.sampled_from([1, 10, 40, 80, 300, 1e4, 1e6, 1e7]))
    rotation = np.linalg.qr(random.normal(size=(p, p)))[0]
    latent = random.normal(size=(n, p))
    if draw(st.booleans()):  # few distinct values, whose rounding errors do not cancel
        latent[:, 0] = np.round(latent[:, 0]) * 0.9 + (np.arange(n) % 2) / 10
    x = (latent * np.geomspace(1, 1 / condition, p)) @ rotation
    noise = draw(st.sampled_from([10, 1, 1e-2, 3e-3, 1e-5, 1e-8]))
    y = (latent if draw(st.booleans()) else x) @ random.normal(size=p)
    y = y + noise * random.normal(size=n) + draw(st.sampled_from([0, 7, 1e6]))
    x += draw(st.sampled_from([0, 3, 1e3, 1e11])) / condition * random.normal(size=p)
    x *= 2.0 ** random.integers(-1, 2, p) * draw(st.sampled_from([1, 1e-9, 3e7, 1e-170, 1e170]))
    weights = draw(
        st.sampled_from(
            [None, random.random(n), 10 ** random.uniform(-2, 2, n), (np.arange(n) % 5 > 0) * 1e90]
        )
    )
    return x, y, weights


@settings(max_examples=120)
@given(problems(st.integers(25, 300)))
def test_small_problems(problem):
    x, y, weights = problem
    assert_promise_kept(gramfit.fit(x, y, weights=weights), x, y, weights)


@settings(max_examples=25)
@given(problems(st.integers(5_000, 24_000)))
def test_problems_large_enough_for_plain_arithmetic(problem):
    x, y, weights = problem
    assert_promise_kept(gramfit.fit(x, y, weights=weights), x, y, weights)


@settings(max_examples=25)
@given(problems(st.sampled_from([60, 12_000])), st.randoms(use_true_random=False))
def test_any_cuts_merged_in_any_order(problem, random):
    x, y, weights = problem
    cuts = sorted(random.sample(range(1, len(y)), random.randint(1, 6)))
    parts = [
        gramfit.moments(x[a:b], y[a:b], weights=None if weights is None else weights[a:b])
        for a, b in pairwise([0, *cuts, len(y)])
    ]
    random.shuffle(parts)
    assert_promise_kept(reduce(add, parts).fit(), x, y, weights)


def test_moments_stay_accurate_when_one_response_is_fitted_on_another():
    random = np.random.default_rng(6)
    x, first, noise = random.normal(size=(3, 30_000))
    second = first + 1e-7 * noise
    moments = gramfit.moments({"x": x, "first": first, "second": second}, ["first", "second"])
    assert_promise_kept(moments.fit(["first"], y="second"), first[:, None], second)
    moments = gramfit.moments(x, np.column_stack([first, second]))
    assert_promise_kept(moments.fit(["y0"], y="y1"), first[:, None], second)


def late_changes():
    random = np.random.default_rng(1)
    n, late = 90_000, slice(70_000, None)
    for name in ["collinear", "huge", "tiny after zeros", "far away", "one outlier"]:
        x = random.normal(size=(n, 2))
        if name == "collinear":
            x[late] += 1e6 * random.normal(size=(n - late.start, 1))
        elif name == "huge":
            x[late, 0] *= 2.0**600
        elif name == "tiny after zeros":
            x[:, 0] = np.sign(x[:, 0]) * 2.0**-600 * (np.arange(n) >= late.start)
        elif name == "far away":
            x[late] += 1e7
        else:
            x[:, 0] += 1.8e9
            x[-1, 0] = 0.3
        yield pytest.param(x, x[:, 1] + random.normal(size=n), id=name)


@pytest.mark.parametrize(("x", "y"), list(late_changes()))
def test_data_that_change_late(x, y):
    assert_promise_kept(gramfit.fit(x, y), x, y)


def test_a_stream_that_turns_ill_conditioned_is_read_once():
    random = np.random.default_rng(2)
    x, y = random.normal(size=(80_000, 2)), random.normal(size=80_000)
    x[60_000:] += 1e6 * random.normal(size=(20_000, 1))
    rows = (slice(start, start + 10_000) for start in range(0, len(y), 10_000))
    tables = ({"a": x[at, 0], "b": x[at, 1], "y": y[at]} for at in rows)
    assert_promise_kept(gramfit.fit(tables, "y"), x, y)


def test_rows_that_are_not_used_set_neither_shift_nor_scale():
    random = np.random.default_rng(3)
    x, y = 1.8e9 + random.normal(size=(20_000, 2)), random.normal(size=20_000)
    weights = np.ones(len(y))
    x[:700], weights[:600], y[600:700] = 1e300, 0, np.nan
    with pytest.warns(gramfit.GramfitWarning, match="dropped 100 rows"):
        model = gramfit.fit(x, y, weights=weights)
    assert_promise_kept(model, x[700:], y[700:])


def test_tiny_weights_on_distant_rows():
    random = np.random.default_rng(4)
    x, y = 1e9 + random.normal(size=(200, 2)), random.normal(size=200)
    x[:, 1] = x[:, 0] + 1e-4 * random.normal(size=200)
    weights = np.ones(200)
    x[0], weights[0] = 0.1, 1e-30
    assert_promise_kept(gramfit.fit(x, y, weights=weights), x, y, weights)


def test_a_warning_past_the_promise_does_not_overstate_the_digits():
    random = np.random.default_rng(5)
    x, y = random.normal(size=(400, 3)), random.normal(size=400)
    x[:, 2] = x[:, 0] + x[:, 1] + 1e-11 * x[:, 2]
    with pytest.warns(gramfit.GramfitWarning, match="nearly dependent") as caught:
        model = gramfit.fit(x, y)
    claimed = int(re.search(r"about (\d+) digits", str(caught[0].message))[1])
    assert 3 <= claimed <= digits(model.slopes, ExactFit(x, y).coef[1:])


def assert_near_certified(found, allowed, certified, cap):
    """Within half a digit of what the exact answer for the float64 data gets."""
    certified = np.array(certified, dtype=float)
    assert digits(found, certified) >= min(digits(allowed, certified) - 0.5, cap)


@pytest.mark.filterwarnings("ignore:the regressors are nearly dependent")
@pytest.mark.parametrize("name", NIST_LINEAR)
def test_nist_linear(shared, name):
    folder = shared / "nist" / "linear"
    certified = json.loads((folder / "certified.json").read_text())[name]
    table = np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)
    degree, intercept = certified["model"]["degree"], certified["model"]["intercept"]
    x, y = np.hstack([table[:, 1:] ** power for power in range(1, degree + 1)]), table[:, 0]
    model, exact = gramfit.fit(x, y, intercept=intercept), ExactFit(x, y, intercept=intercept)

    assert model.rank == len(certified["parameters"])
    assert digits(model.coef, exact.coef) >= (10 if name == "Filip" else 14)
    cap = 10 if name == "Filip" else 13
    assert_near_certified(model.coef, exact.coef, certified["estimates"], cap)
    assert_near_certified(model.r2, exact.r2, certified["r_squared"], cap)
    if name in ("Wampler1", "Wampler2"):
        assert model.sigma == 0
        assert not model.stderr.any()
    else:
        assert_near_certified(model.stderr, exact.stderr, certified["standard_deviations"], cap)
        assert_near_certified(model.sigma, exact.sigma, certified["residual_sd"], cap)


@pytest.mark.parametrize("name", NIST_UNIVARIATE)
def test_nist_univariate(shared, name):
    path = shared / "nist" / "univariate" / f"{name}.dat"
    values, text = np.loadtxt(path, skiprows=60), path.read_text()
    (n, total), (_, squares) = exact_gram(np.column_stack([np.ones(len(values)), values]))
    deviation = root((squares - total**2 / n) / Fraction(n - 1))
    moments = gramfit.moments(values)

    assert moments.mean[0] == float(total / n)
    assert digits(np.sqrt(moments.cov[0, 0]), deviation) == 15
    assert_near_certified(moments.mean, float(total / n), re.search(r"ybar: +(\S+)", text)[1], 13)
    assert_near_certified(np.sqrt(moments.cov), deviation, re.search(r" s: +(\S+)", text)[1], 13)


@pytest.mark.kernel
def test_a_wide_solve_keeps_its_digits_near_the_limit_of_conditioning():
    random = np.random.default_rng(0)
    shared = random.integers(-(10**6), 10**6, (600, 1))
    x = (shared + random.integers(-9, 10, (600, 150))).astype(float)
    slopes = random.integers(1, 9, 150)
    # Each row stands twice, with opposite residuals, so these are the exact coefficients.
    y = np.concatenate([5 + x @ slopes + 1000, 5 + x @ slopes - 1000])
    model = gramfit.fit(np.vstack([x, x]), y)
    assert 1e7 < model.record.solution.condition < 1e8
    np.testing.assert_allclose(model.slopes, slopes, rtol=1e-13)
    assert model.rss == pytest.approx(1200 * 1000**2, rel=1e-9)
