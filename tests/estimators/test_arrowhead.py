"""A category of many levels is eliminated, with the answers of the whole table and of fractions."""

import io
import pickle
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from oracle import ExactFit, digits, root

import gramfit
from gramfit.estimators.arrowhead import ArrowheadSolution
from gramfit.inference.arrowhead import SparseSandwich
from gramfit.sums import arrowhead

pytestmark = pytest.mark.filterwarnings("ignore::gramfit.GramfitWarning")

ERRORS = [{}, {"se": "HC0"}, {"se": "HC1"}, {"cluster": "id"}, {"cluster": "town"}]
ERRORS += [{"cluster": "batch"}, {"se": "HC3"}, {"se": "HAC", "lags": 2}]
FULL_RANK = [
    "y ~ x + z + C(id)",
    "y ~ C(id) + x",
    "y ~ x + C(id) + C(year)",
    "y ~ C(year) + C(id, ref=3) + x:C(year)",
    "y ~ C(id)",
    "y ~ 0 + C(id)",
    "y ~ 0 + x + C(id)",
    "y ~ 0 + C(year) + C(id) + x",
    "y + z ~ seconds + C(id)",
]
ALIASED = [
    "y ~ x + C(id) + born",
    "y ~ x + born + C(id)",
    "y ~ born + female + x + C(id) + age",
    "y ~ C(state) + x + C(id)",
    "y ~ age + C(id) + C(year)",
    "y ~ age + C(year) + C(id)",
    "y ~ x + I(2 * x) + zero + C(id)",
    "y ~ 0 + female + C(id) + x",
    "y ~ rounded + C(id) + x",
]


def panel(n_levels=24, n_years=5, seed=0):
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(rng.permutation(n_levels * n_years), n_years)
    n, effects = len(unit), rng.normal(size=n_levels)
    x, born = rng.normal(size=n) + effects[unit], rng.integers(1950, 2000, n_levels)[unit]
    return {
        "id": unit,
        "year": year,
        "x": x,
        "z": rng.normal(size=n),
        "y": 2 * x + 3 * effects[unit] + rng.normal(size=n) * (1 + unit % 3),
        "w": rng.uniform(0.1, 3, n),
        "seconds": 1.8e9 + rng.integers(0, 100, n),
        "born": born,
        "age": 2020 + year - born,
        "female": (unit % 5 == 1) * 1.0,
        "rounded": (effects[unit] * (1 + 2e-8 * rng.normal(size=n))).astype(np.float32),
        "zero": np.zeros(n),
        "state": unit % 4,
        "town": rng.integers(0, 3, n),
        "batch": rng.integers(0, 3 * n_levels, n),
    }


@pytest.fixture
def both_ways(monkeypatch):
    """Fits with the category eliminated, and then from the whole table."""

    def fit(*arguments, **options):
        for min_levels in (2, 10**6):
            monkeypatch.setattr(arrowhead, "MIN_LEVELS", min_levels)
            yield gramfit.fit(*arguments, **options)

    return fit


def assert_close(found, right, tolerance=1e-9):
    found, right = np.asarray(found, float), np.asarray(right, float)
    scale = np.abs(right[np.isfinite(right)]).clip(max=1).max(initial=0.01)
    np.testing.assert_allclose(found, right, rtol=tolerance, atol=1e-3 * tolerance * scale)


def assert_same_statistics(found, right):
    assert isinstance(found.record.solution, ArrowheadSolution)
    assert not isinstance(right.record.solution, ArrowheadSolution)
    for name in ("terms", "aliased", "unidentified", "notes", "rank", "df_resid", "n_clusters"):
        assert getattr(found, name) == getattr(right, name), name
    for name in ("coef", "stderr", "rss", "r2", "fvalue", "aic"):
        assert_close(getattr(found, name), getattr(right, name))


@pytest.mark.parametrize("errors", ERRORS, ids=str)
@pytest.mark.parametrize("formula", FULL_RANK + ALIASED)
def test_everything_agrees_with_the_whole_table(both_ways, formula, errors):
    data = panel()
    weights = "w" if (len(formula) + len(str(errors))) % 2 else None
    found, right = both_ways(data, formula, weights=weights, **errors)
    tolerance = 1e-6 if "rounded" in formula else 1e-9
    assert_same_statistics(found, right)
    assert_close(found.cov, right.cov, tolerance)
    assert_close(found.anova().sum_sq, right.anova().sum_sq, tolerance)
    assert_close(found.anova().fvalue, right.anova().fvalue, 100 * tolerance)
    assert_close(found.vif().vif, right.vif().vif, tolerance)
    assert_close(found.residuals(data), right.residuals(data), tolerance)
    assert_close(found.diagnose(data).leverage, right.diagnose(data).leverage, tolerance)
    new = data | {"female": np.roll(data["female"], 1), "x": data["z"]}
    assert_close(found.predict(new), right.predict(new), tolerance)
    assert_close(found.predict(new, "confidence"), right.predict(new, "confidence"), tolerance)
    first, second = (term for term in found.terms if term.endswith((".10]", "[10]", "12]")))
    tests = [model.test(f"{first} = 2 * {second} + 1") for model in (found, right)]
    assert_close(*([test.estimate, test.stderr] for test in tests), tolerance)

    found.save(file := io.BytesIO())
    for restored in (gramfit.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(found))):
        assert restored.to_dict() == found.to_dict()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("spread", [1, 1e6])
def test_against_fractions(both_ways, weighted, intercept, spread):
    data = panel(7, 4, seed=1)
    unit, weights = data["id"], data["w"] if weighted else np.ones(28)
    data["y"] = data["y"] + spread * np.sin(unit)
    data["x"] = data["x"] + spread**0.5 * np.cos(unit)
    x = np.column_stack([data["x"], np.eye(7)[unit][:, int(intercept) :], data["z"]])
    exact = ExactFit(x, data["y"], weights, intercept)
    options = {"weights": "w" if weighted else None, "intercept": intercept}
    model = next(both_ways(data, "y ~ x + C(id) + z", **options))
    assert isinstance(model.record.solution, ArrowheadSolution)
    assert digits(model.coef, exact.coef) >= 14
    assert digits(model.stderr, exact.stderr) >= 13
    assert digits([model.sigma, model.r2], [exact.sigma, exact.r2]) >= 14

    fractions = np.vectorize(Fraction, otypes=[object])
    rows = fractions(np.column_stack([np.ones(28), x])[:, 1 - intercept :])
    residuals = fractions(data["y"]) - rows @ np.array(exact.fractions)
    influence = rows @ np.array(exact.inverse) * (fractions(weights) * residuals)[:, None]
    for errors in ({"se": "HC1"}, {"cluster": "id"}, {"cluster": "town"}):
        clusters = data.get(errors.get("cluster"), np.arange(28))
        totals = np.array([influence[clusters == g].sum(axis=0) for g in np.unique(clusters)])
        correction = Fraction(len(totals) * 27, (len(totals) - 1) * exact.df_resid)
        right = [root(variance * correction) for variance in (totals**2).sum(axis=0)]
        model = next(both_ways(data, "y ~ x + C(id) + z", **options, **errors))
        assert digits(model.stderr, right) >= 9


@pytest.mark.parametrize("errors", ERRORS[:6], ids=str)
@pytest.mark.parametrize("single", [[0], [5], [0, 5], [5, 6]], ids=str)
def test_levels_of_one_row(both_ways, single, errors):
    data = panel()
    rows = ~np.isin(data["id"], single) | (data["year"] == 0)
    data = {name: values[rows] for name, values in data.items()}
    for formula in ("y ~ x + C(id)", "y ~ 0 + C(id) + x", "y ~ C(id)"):
        assert_same_statistics(*both_ways(data, formula, **errors))


@pytest.mark.parametrize("cluster", [["town", "batch"], ["id", "year"]], ids=str)
def test_clusters_in_two_dimensions(both_ways, cluster):
    for formula in ("y + z ~ x + C(id)", "y ~ female + C(id) + x"):
        assert_same_statistics(*both_ways(panel(), formula, cluster=cluster))


@pytest.mark.parametrize("seed", [291, 340, 365])
def test_a_meat_of_low_rank_keeps_its_real_columns(both_ways, seed):
    """The levels' scores are only rounding here, and stand before the years'."""
    rng = np.random.default_rng(seed)
    data = panel(int(rng.integers(5, 40)), int(rng.integers(2, 7)), seed)
    arguments, options = (data, "y ~ x + C(id) + C(year)"), {"weights": "w", "cluster": "id"}
    found, whole = both_ways(*arguments, **options)
    assert_close(whole.stderr, found.stderr)
    assert_close(gramfit.fit_by(*arguments, by="zero", **options).stderr[0], found.stderr)


def test_levels_with_a_constant_response_leave_no_overall_test(both_ways):
    data = panel()
    data["y"] = np.where(np.isin(data["id"], [0, 21]), 1, data["y"])
    found, right = both_ways(data, "y ~ C(state) + C(id)", se="HC1")
    assert np.isnan(found.fvalue)
    assert np.isnan(right.fvalue)


def test_a_singular_covariance_in_the_border_leaves_no_overall_test(both_ways):
    data = panel()
    data |= {f"spike{at}": (np.arange(120) == at) * 1.0 for at in range(2)}
    found, right = both_ways(data, "y ~ x + spike0 + spike1 + C(id)", se="HC1")
    assert np.isnan(found.fvalue)
    assert_same_statistics(found, right)


@pytest.mark.parametrize("errors", ERRORS[:4], ids=str)
def test_perfect_fits_and_zeros_are_exact(both_ways, errors):
    data = panel()
    data["y"] = data["id"] % 3 + 2.0 * data["year"]
    found, right = both_ways(data, "y ~ year + x + C(id)", weights="w", **errors)
    assert found.coef.tolist() == [0, 2, 0, *np.arange(1, 24) % 3]
    assert found.rss == 0
    assert_same_statistics(found, right)
    assert_same_statistics(*both_ways(data, "zero ~ x + C(id)", **errors))
    few = {name: values[data["year"] == 0] for name, values in data.items()}
    assert_same_statistics(*both_ways(few, "z ~ C(id)", **errors))


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (lambda d: np.ldexp(d["x"], 600), {}),
        (lambda d: np.sin(np.pi * d["year"]), {"se": "HC1"}),
        (lambda d: d["born"] + 1e-8 * d["x"], {"cluster": "town"}),
        (lambda d: d["x"], {"ridge": 1.0}),
    ],
)
def test_the_whole_table_takes_the_doubtful_cases(both_ways, x, options):
    data = panel()
    found, right = both_ways(data | {"x": x(data)}, "y ~ z + x + C(id)", **options)
    assert (found.aliased, found.notes) == (right.aliased, right.notes)
    assert_close(found.coef, right.coef, 1e-7)
    assert_close(found.stderr, right.stderr, 1e-7)
    found.save(file := io.BytesIO())
    assert gramfit.load(io.BytesIO(file.getvalue())).to_dict() == found.to_dict()


@pytest.mark.parametrize("errors", ERRORS[:6], ids=str)
def test_hundreds_of_levels_agree_with_the_whole_table(both_ways, errors):
    data = panel(400, 8)
    data["x"][::50], data["w"][::70] = np.nan, 0
    found, right = both_ways(data, "y ~ x + female + C(id) + C(year)", weights="w", **errors)
    assert_same_statistics(found, right)
    smaller = both_ways(data, "y ~ x + female + C(id)", weights="w", **errors)
    assert_close(found.compare(next(smaller)).fvalue, right.compare(next(smaller)).fvalue)


def test_many_clusters_get_a_square_root_for_large_requests(both_ways):
    found, right = both_ways(panel(), "y ~ x + C(id)", cluster="batch")
    assert found.n_clusters > 50
    assert_close(found.cov, right.cov)
    assert vars(found.record.covariance)["meat_roots"].shape == (1, 25, 25)


@pytest.mark.parametrize("errors", ERRORS[:6], ids=str)
def test_no_array_has_levels_times_levels_entries(errors):
    data = panel(3000)
    gramfit.fit(panel(200), "y ~ x + C(id)", se="HC1").summary()  # imports are not counted
    tracemalloc.start()
    model = gramfit.fit(data, "y ~ x + female + C(id) + C(year)", **errors)
    str(model.summary())
    model.test("x = 2")
    model.save(io.BytesIO())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000**2 * 8 / 2
    assert isinstance(model.record.covariance, SparseSandwich) == bool(errors)
