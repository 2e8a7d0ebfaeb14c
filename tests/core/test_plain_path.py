"""A search for the worst errors among data that only just pass the test for plain float64 sums."""

from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from importlib import import_module

import numpy as np
import pytest
from oracle import ExactFit, digits, exact_columns, root

import gramfit
from gramfit.estimators.solution import solve
from gramfit.sums.dense import accumulate

pytestmark = pytest.mark.kernel

SLOPE_TOLERANCE = 1e-12  # a tenth of the promise


@dataclass
class Repeated:
    """Data whose row i is row `order[i]` of a small table, which has y in its last column."""

    table: np.ndarray
    order: np.ndarray
    table_weights: np.ndarray | None = None

    def __post_init__(self):
        self.x, self.y = self.table[:, :-1][self.order], self.table[self.order, -1]
        self.weights = None if self.table_weights is None else self.table_weights[self.order]


class Reference:
    """The fit by QR, refined with residuals in exact integers: fractions are too slow when wide."""

    def __init__(self, data, columns=slice(-1), intercept=True, ridge=0):
        x, y = data.table[:, columns], data.table[:, -1]
        counts = np.bincount(data.order, minlength=len(y))
        unit_weights = np.ones(len(y)) if data.table_weights is None else data.table_weights
        weights, first, p = counts * unit_weights, int(intercept), x.shape[1]
        design = np.column_stack([np.ones((len(y), first)), x])
        penalty = np.sqrt(ridge) * np.eye(first + p)[first:]
        inverse = np.linalg.inv(
            np.linalg.qr(np.vstack([design * np.sqrt(weights)[:, None], penalty]), "r")
        )

        (exact, unit), (w, w_unit) = integers(np.column_stack([design, y])), integers(unit_weights)
        w, coef = w * counts.astype(object), np.zeros(first + p)
        for _ in range(3):
            b, b_unit = integers(np.append(-coef, 1))
            residuals = exact @ b
            gradient = (w * residuals) @ exact[:, :-1] / (unit * unit * b_unit * w_unit)
            gradient[first:] -= ridge * coef[first:]
            coef = coef + inverse @ (inverse.T @ gradient.astype(float))
        self.rss = Fraction((w * residuals) @ residuals, (unit * b_unit) ** 2 * w_unit)
        self.slopes, sigma = coef[first:], root(self.rss / (len(data.y) - len(coef)))
        self.stderr = sigma * np.linalg.norm(inverse, axis=1)
        sd = np.sqrt(np.cov(np.column_stack([x, y]).T, aweights=weights, ddof=0).diagonal())
        self.sizes = np.maximum(np.abs(self.slopes), sd[-1] / sd[:-1])

    def slope_error(self, slopes):
        return np.max(np.abs(slopes - self.slopes) / self.sizes)


def integers(values):
    """An array as Python's integers, and their common denominator."""
    [(numerators, denominator)] = exact_columns(values.ravel())
    return np.array(numerators, object).reshape(values.shape), denominator


def row_order(random, n_distinct, n_rows):
    """Long runs, rows in turn, or a shuffle. Two rows may be as common as all the others."""
    counts = np.full(n_distinct, n_rows // n_distinct + 1)
    if n_distinct > 30 or random.random() < 0.2:
        counts = counts // 4 + 1
        counts[:2] = n_rows * 3 // 8
    runs = np.repeat(np.arange(n_distinct), counts)
    in_turn = np.resize(np.arange(n_distinct), n_rows)
    return [runs, runs, runs, in_turn, random.permutation(runs)][random.integers(5)]


def family_of(kind, p, seed):
    """A function from a gap to data, which grow harder as the gap falls from 1."""
    random = np.random.default_rng([p, seed])
    m = p + 3 + random.choice([0, 2, p]) if p < 10 else 4 * p
    basis = np.linalg.qr(np.column_stack([np.ones(m), random.normal(size=(m, p + 2))]))[0]
    shared, noise, own = np.split(basis[:, 1:] * np.sqrt(m), [1, 2], axis=1)
    slopes = np.append([1, -1], random.normal(size=p - 2) * (random.random(p - 2) < 0.7))
    slopes -= slopes.mean()
    units = np.ones(p)
    if kind == "two values" and p >= 10:
        shared, own = 1.0 * (shared > 0), 1.0 * (own > 0)
    elif kind == "two values":
        shared = np.sign(shared)
    elif kind.startswith("two units"):  # in the commonest rows, half of the columns round alike
        own[:2], shared[:2, 0], noise[:2] = 0, (0.9, -0.7), 0
        units[::2] = random.uniform(1, 2)
        slopes = (units == 1) - np.mean(units == 1)
    order = row_order(random, m, 15_000 if p < 5 else 6_000 if p < 64 else 4_000)
    weights = random.uniform(0.5, 2, m) if random.random() < 0.3 else None
    offset, scale = random.choice([0, 0, 3]), random.uniform(1, 2)
    loading, sigma = random.choice([0, 1]), random.choice([0.2, 1])

    def make(gap):
        x, y = shared + gap * own, own @ slopes
        if kind == "one close pair":
            x = np.column_stack([own[:, 1] + gap * own[:, 0], own[:, 1:]])
            y = own[:, 0] + loading * own[:, -1]
        elif kind.endswith("close fit"):
            x = own + loading * shared / 2
            y = x @ (slopes + loading / p)
        y = y / y.std() + noise[:, 0] * (gap**4 if kind.endswith("close fit") else sigma)
        return Repeated((np.column_stack([x * units, y]) + offset) * scale, order, weights)

    return make


def is_plain(data, n_responses=1):
    """Whether the sums show float64's rounding, which compensated sums never do."""
    sum_up = partial(accumulate, [data.x, data.y], data.weights, n_responses=n_responses)
    sums = sum_up()
    if sums.factor is not None:
        return True
    return np.abs((sums.table - sum_up(exact=True).table).sum(axis=0)).max() > 1e-18


def borderline(kind, p, seed, n_responses=1):
    """Data within a few percent of failing the test, then easier data that take longer packs."""
    make, easy, hard = family_of(kind, p, seed), 1.0, 2.0**-6
    if kind.endswith("close fit") and n_responses:  # these never fail, but come to need a pilot fit
        for gap in [0.006, 0.03, *np.geomspace(0.1, 0.3, 8 if p < 64 else 4)]:
            data = make(gap)
            assert is_plain(data)
            yield data
        return
    assert not is_plain(make(hard), n_responses)
    for _ in range(6):
        middle = np.sqrt(easy * hard)
        easy, hard = (middle, hard) if is_plain(make(middle), n_responses) else (easy, middle)
    steps = (1, 1.2, 1.5, 1.9, 2.4) if p < 64 else (1, 1.7, 2.2)
    for step in steps:
        data = make(easy * step)
        if step == 1 or is_plain(data, n_responses):
            assert is_plain(data, n_responses)
            yield data


def assert_margin_kept(model, reference):
    assert reference.slope_error(model.slopes) <= SLOPE_TOLERANCE
    assert digits(model.stderr, reference.stderr) >= 9


KINDS = ["shared factor", "one close pair", "two values", "two units", "close fit"]
KINDS += ["two units, close fit"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("p", "n_seeds"), [(2, 6), (3, 6), (4, 4), (9, 2), (20, 1), (40, 1)])
def test_fits_just_inside_the_limit(kind, p, n_seeds):
    for seed in range(n_seeds):
        for data in borderline(kind, p, seed):
            assert_margin_kept(gramfit.fit(data.x, data.y, weights=data.weights), Reference(data))


@pytest.mark.parametrize(
    ("kind", "p"), [("two values", 200), ("two units", 200), (KINDS[-1], 200), (KINDS[0], 260)]
)
def test_wide_fits_just_inside_the_limit(kind, p):
    for data in borderline(kind, p, 0):
        assert_margin_kept(gramfit.fit(data.x, data.y, weights=data.weights), Reference(data))


@pytest.mark.parametrize("kind", KINDS[:4])
@pytest.mark.parametrize("p", [3, 8, 40])
def test_other_models_from_moments_just_inside_the_limit(kind, p):
    for data in borderline(kind, p, 1, n_responses=0):
        moments = gramfit.moments(data.x, data.y, weights=data.weights)
        fewer = moments.fit([f"x{j}" for j in range(p - 1)])
        assert_margin_kept(fewer, Reference(data, slice(p - 1)))
        assert_margin_kept(moments.fit(intercept=False), Reference(data, intercept=False))
        ridge = Reference(data, ridge=3)
        assert ridge.slope_error(moments.fit(ridge=3).slopes) <= SLOPE_TOLERANCE


@pytest.mark.parametrize("kind", KINDS)
def test_errors_grow_with_neither_rows_nor_merges(kind):
    data = next(borderline(kind, 3, 2))
    long = Repeated(data.table, np.tile(data.order, 40), data.table_weights)
    assert_margin_kept(gramfit.fit(long.x, long.y, weights=long.weights), Reference(long))
    data = next(borderline(kind, 3, 2, n_responses=0))
    part = gramfit.moments(data.x, data.y, weights=data.weights)
    long = Repeated(data.table, np.tile(data.order, 40), data.table_weights)
    assert_margin_kept(sum([part] * 39, part).fit(), Reference(long))


@pytest.mark.parametrize(("n", "p"), [(40_000, 3), (9_000, 40), (3_000, 300)])
def test_a_perfect_fit_is_exact_on_the_plain_path(n, p):
    random = np.random.default_rng(p)
    x, slopes = random.integers(-999, 999, (n, p)) / 8 + 1e6, random.integers(-3, 4, p)
    assert accumulate([x, 7 + x @ slopes]).factor is not None
    model = gramfit.fit(x, 7 + x @ slopes)
    assert model.coef.tolist() == [7, *slopes]
    assert model.sigma == 0


@pytest.mark.parametrize("threads", [1, 3])
def test_columns_that_match_only_in_the_first_rows_stay_on_the_plain_path(threads):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(4_100, 300)), random.normal(size=4_100)
    x[:512, -1] = x[:512, 0]
    y[::7] = np.nan
    sums, exact = accumulate([x, y], threads=threads), accumulate([x, y], exact=True)
    assert sums.factor is not None
    assert sums.counts.tolist() == exact.counts.tolist()
    assert np.abs(solve(sums).coef - solve(exact).coef).max() <= SLOPE_TOLERANCE


def test_close_fits_of_several_responses_whose_slopes_change_late():
    random = np.random.default_rng(0)
    x, slopes = random.normal(size=(400, 8)), random.normal(size=(8, 3))
    y = x @ slopes + 1e-7 * random.normal(size=(400, 3))
    y[200:, 1] += 1e-3 * x[200:, 0]
    order = np.concatenate([random.integers(200, size=9_000), random.integers(200, 400, 9_000)])
    assert accumulate([x[order], y[order]], n_responses=3).factor is not None
    model = gramfit.fit(x[order], y[order])
    for r in range(3):
        reference = Reference(Repeated(np.column_stack([x, y[:, r]]), order))
        assert reference.slope_error(model.slopes[:, r]) <= SLOPE_TOLERANCE
        assert digits(model.stderr[:, r], reference.stderr) >= 9


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"ridge": 1e-3}], ids=str)
@pytest.mark.parametrize("p", [33, 100])
def test_a_float64_solve_of_exact_sums_keeps_the_margin(p, options):
    random = np.random.default_rng(p)
    own, slopes = random.normal(size=(10 * p, p)), random.normal(size=p)
    x = random.normal(size=(10 * p, 1)) + 0.03 * own
    y = x @ (slopes - slopes.mean()) + 0.01 * random.normal(size=len(x))
    solution = solve(accumulate([x, y], exact=True), **options)
    reference = Reference(Repeated(np.column_stack([x, y]), np.arange(len(x))), **options)
    assert len(solution.factor) == 1  # it has no low parts
    assert reference.slope_error(solution.coef[-p:, 0]) <= 1e-15
    assert digits(solution.rss, float(reference.rss)) >= 14


def test_the_reference_agrees_with_exact_fractions():
    data = family_of("shared factor", 4, 0)(0.01)
    exact, reference = ExactFit(data.x, data.y, data.weights), Reference(data)
    assert reference.slope_error(exact.coef[1:]) <= 1e-15
    assert digits(reference.stderr, exact.stderr) >= 12


def known_failures():
    """Data on which a test of conditioning alone lets plain sums break the promise."""
    for seed in range(4):
        random = np.random.default_rng(seed)
        x = random.normal(size=(3000, 1)) + 0.02 * random.normal(size=(3000, 40))
        slopes = random.normal(size=40)
        y = x @ (slopes - slopes.mean()) + 0.02 * random.normal(size=3000)
        yield pytest.param(np.column_stack([x, y]), np.arange(3000), id=f"slopes cancel {seed}")
    table = [[6.5, 6.8, 6.5], [2, 2.2, 1.97], [7.5, 7.7, 7.51], [3.8, 3.9, 3.83]]
    yield pytest.param(np.array(table), np.tile(np.arange(4), 16_384), id="four rows in turn")
    table = [[3.3, 3.5, 3.32], [2, 1.8, 2.05], [7.6, 7.7, 7.62], [4.6, 4.6, 4.64]]
    yield pytest.param(np.array(table), np.repeat(np.arange(4), 16_384), id="four long runs")


@pytest.mark.parametrize(("table", "order"), list(known_failures()))
def test_every_interface_keeps_the_margin(table, order):
    data = Repeated(table, order)
    x, y, reference = data.x, data.y, Reference(data)
    assert_margin_kept(gramfit.fit(x, y), reference)
    assert_margin_kept(gramfit.moments(x, y).fit(), reference)
    groups = gramfit.fit_by(np.tile(x, (2, 1)), np.tile(y, 2), by=np.repeat([0, 1], len(y)))
    assert_margin_kept(groups[1], reference)
    assert reference.slope_error(groups.coef[:, 1:]) <= SLOPE_TOLERANCE
    assert digits(groups.stderr, reference.stderr) >= 9
    coef = gramfit.lstsq(np.column_stack([np.ones(len(y)), x]), y)[0]
    assert reference.slope_error(coef[1:]) <= SLOPE_TOLERANCE
    pytest.importorskip("sklearn")
    estimator = import_module("gramfit.sklearn").LinearRegression().fit(x, y)
    assert reference.slope_error(estimator.coef_) <= SLOPE_TOLERANCE
