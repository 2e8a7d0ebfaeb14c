"""Lasso, elastic-net, non-negative and standardised fits, against exact fractions and peers."""

import io
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact_gram, exact_inverse, root
from scipy.optimize import nnls
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import ElasticNet

import gramfit
from gramfit import GramfitError

pytestmark = pytest.mark.kernel


def assert_optimal(model, x, y, weights=None, rtol=1e-10):
    """Solve for the model's signs in fractions, and check every condition of optimality."""
    intercept, p = "Intercept" in model.terms, x.shape[1]
    first, *raw = exact_gram(np.column_stack([np.ones(len(y)), x, y]), weights)
    total, sums = first[0], first[1:]
    centred = [[row[1 + j] - row[0] * sums[j] / total for j in range(p + 1)] for row in raw]
    gram = centred if intercept else [row[1:] for row in raw]
    variances = [centred[j][j] / total if model.standardize else Fraction(1) for j in range(p)]
    lassos = [Fraction(model.lasso) * total * Fraction(v and root(v)) for v in variances]
    ridges = [Fraction(model.ridge) * v for v in variances]
    support, signs = np.flatnonzero(model.slopes), np.sign(model.slopes).astype(int).tolist()
    inverse = exact_inverse([[gram[i][j] + (i == j) * ridges[i] for j in support] for i in support])
    right = [gram[j][p] - lassos[j] * signs[j] for j in support]
    slopes = [Fraction(0)] * p
    for j, row in zip(support, inverse, strict=True):
        slopes[j] = sum(a * b for a, b in zip(row, right, strict=True))
    assert [(b > 0) - (b < 0) for b in slopes] == signs
    assert not model.positive or min(signs) >= 0
    left = [gram[j][p] - sum(gram[j][k] * slopes[k] for k in support) for j in range(p)]
    for j in set(range(p)) - set(support):  # with room for a tie between rounded copies
        slack = Fraction(1e-13) * Fraction(root(gram[j][j] * gram[p][p]) if gram[j][j] else 0)
        assert (left[j] if model.positive else abs(left[j])) <= lassos[j] + slack
    assert_allclose(model.slopes, [float(b) for b in slopes], rtol=rtol)
    level = (sums[p] - sum(b * s for b, s in zip(slopes, sums, strict=False))) / total
    assert model.intercept == pytest.approx(float(level * intercept), rel=rtol)
    rss = gram[p][p] - sum(b * (gram[j][p] + left[j]) for j, b in enumerate(slopes))
    assert model.rss == pytest.approx(float(rss), rel=1e-8, abs=1e-20 * float(gram[p][p]))


def correlated(seed, n=40, p=7, share=0.9):
    rng = np.random.default_rng(seed)
    x = share**0.5 * rng.normal(size=(n, 1)) + (1 - share) ** 0.5 * rng.normal(size=(n, p))
    return x, x @ (rng.normal(size=p) * (rng.random(p) < 0.6)) + 0.3 * rng.normal(size=n) + 2


@pytest.mark.filterwarnings("ignore:the regressors are nearly dependent")
@pytest.mark.parametrize("seed", range(120))
def test_optimal_in_exact_fractions(seed):
    rng = np.random.default_rng(seed)
    n, p = rng.choice([4, 9, 40]), rng.integers(1, 11)
    x, y = correlated(seed, n, p, rng.choice([0, 0.9, 1 - 1e-6, 1 - 1e-12]))
    x = (x + rng.choice([0, 1e4])) * 10.0 ** rng.integers(-3, 4, p)
    if seed % 3 == 0:
        x[:, rng.integers(p)] = x[:, 0] * rng.choice([1, -1, 2])
    weights = rng.integers(1, 5, n) / 3 if seed % 2 else None
    options = {
        "lasso": 10 ** rng.uniform(-8, 0),
        "ridge": rng.choice([0, 0, 1e-6, 3]),
        "positive": rng.random() < 0.3,
        "standardize": rng.random() < 0.5,
        "intercept": rng.random() < 0.8,
    }
    assert_optimal(gramfit.fit(x, y, weights=weights, **options), x, y, weights, rtol=1e-8)


@pytest.mark.parametrize("options", [{"lasso": 1e-9}, {"positive": True}])
def test_powers_of_one_column(options):
    t = np.linspace(3, 9, 60)
    x = t[:, None] ** np.arange(1, 9)
    y = x @ 10.0 ** -np.arange(8) + np.sin(7 * t) / 1000
    assert_optimal(gramfit.fit(x, y, **options), x, y)


@pytest.mark.filterwarnings("ignore:Objective did not converge")  # to a gap below rounding
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("data", ["diabetes", "wine", "correlated", "wide"])
def test_as_scikit_learn_run_to_convergence(data, l1_ratio):
    x, y = {
        "diabetes": lambda: load_diabetes(return_X_y=True),
        "wine": lambda: load_wine(return_X_y=True),
        "correlated": lambda: correlated(1, 300, 40, 0.95),
        "wide": lambda: correlated(2, 30, 80, 0.5),
    }[data]()
    for alpha in (0.1, 0.003):
        peer = ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-15, max_iter=10**6, precompute=True)
        peer.fit(x, y)
        model = gramfit.fit(x, y, lasso=alpha * l1_ratio, ridge=alpha * (1 - l1_ratio) * len(y))
        assert_allclose(model.slopes, peer.coef_, atol=1e-8 * np.abs(peer.coef_).max())
        assert_array_equal(model.slopes == 0, peer.coef_ == 0)
        assert_allclose(model.predict(x), peer.predict(x), atol=1e-7 * np.abs(y).max())


@pytest.mark.parametrize("repeats", [False, True])
def test_a_support_large_enough_for_the_blocked_factor(repeats):
    x, y = correlated(4, 600, 200, 0.3)
    peer = ElasticNet(1e-3, l1_ratio=1, tol=1e-14, max_iter=10**5, precompute=True).fit(x, y)
    slopes = gramfit.fit(np.hstack([x, x[:, ::20]]) if repeats else x, y, lasso=1e-3).slopes
    assert_allclose(slopes, [*peer.coef_, *[0] * 10 * repeats], atol=1e-9)


@pytest.mark.parametrize("shape", [(200, 60), (30, 60)])
def test_non_negative_as_scipy(shape):
    x, y = correlated(3, *shape)
    model, (_, norm) = gramfit.fit(x, y, positive=True, intercept=False), nnls(x, y)
    assert model.rss == pytest.approx(norm**2, rel=1e-12, abs=1e-20)
    assert_optimal(model, x, y)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("options", [{"lasso": 0.01}, {"positive": True}])
def test_of_equal_columns_the_first_takes_the_slope(seed, options):
    x, y = correlated(seed)
    once = gramfit.fit(x, y, **options)
    twice = gramfit.fit(np.column_stack([x, np.full(len(y), 0.1), x[:, ::-1]]), y, **options)
    assert_allclose(twice.coef[:8], once.coef, rtol=1e-11)
    assert not twice.coef[8:].any()


def test_a_ridge_shares_the_slope_among_equal_columns():
    x, y = correlated(0)
    slopes = gramfit.fit(np.hstack([x, x]), y, lasso=0.01, ridge=0.5).slopes
    assert_allclose(slopes[:7], slopes[7:], rtol=1e-11)


@pytest.mark.parametrize("options", [{"lasso": 0.01}, {"ridge": 2.0}])
def test_standardising_does_not_magnify_rounding(options):
    x, y = correlated(0)
    noise = [np.sin(np.pi * np.arange(40)), (np.arange(40) + 0.1) - np.arange(40)]
    model = gramfit.fit(np.column_stack([x, *noise]), y, standardize=True, **options)
    assert_allclose(model.coef, [*gramfit.fit(x, y, standardize=True, **options).coef, 0, 0])


@pytest.mark.parametrize("options", [{"lasso": 0.02}, {"ridge": 2.0}])
@pytest.mark.parametrize("scale", [1e-200, 1e-3, 1e200])
def test_standardised_fits_do_not_depend_on_units(options, scale):
    x, y = correlated(0)
    plain = gramfit.fit(x / x.std(axis=0), y, **options)
    model = gramfit.fit(x * scale, y, standardize=True, **options)
    assert_allclose(model.slopes * scale * x.std(axis=0), plain.slopes, rtol=1e-11)
    assert model.r2 == pytest.approx(plain.r2)


def test_extreme_units_of_the_response():
    x, y = correlated(0)
    found = gramfit.fit(x * 1e100, y * 1e180, lasso=0.02 * 1e280)
    assert_allclose(found.slopes / 1e80, gramfit.fit(x, y, lasso=0.02).slopes, rtol=1e-11)


@pytest.mark.parametrize("lasso", [0, 0.01])
def test_a_ridge_for_each_response(lasso):
    x, y = correlated(0)
    responses, ridges = np.column_stack([y, -y, y**2, y + 1]), [3.0, 0.0, 0.5, 3.0]
    model = gramfit.fit(x, responses, ridge=ridges, lasso=lasso)
    for at, ridge in enumerate(ridges):
        alone = gramfit.fit(x, responses[:, at], ridge=ridge, lasso=lasso)
        assert_allclose(model.coef[:, at], alone.coef, rtol=1e-11)
        assert model.rss[at] == pytest.approx(alone.rss)
    with pytest.raises(GramfitError, match="4 here, not 2"):
        gramfit.fit(x, responses, ridge=[1, 2])


@pytest.fixture
def frame():
    x, y = correlated(5, 120, 3)
    keys = {"g": np.arange(120) % 3, "kind": np.array(list("abcd"))[np.arange(120) % 4]}
    return pd.DataFrame(x, columns=list("uvw")).assign(y=y + (keys["kind"] == "c"), **keys)


def test_moments_groups_and_effects(frame):
    formula, options = "y ~ u + v + w + kind", {"lasso": 0.02, "standardize": True}
    model = gramfit.fit(frame, formula, **options)
    assert_allclose(gramfit.moments(frame, formula).fit(**options).coef, model.coef)
    fits = gramfit.fit_by(frame, formula, by="g", **options)
    assert_allclose(gramfit.moments(frame, formula, by="g").fit(**options).coef, fits.coef)
    for key, rows in frame.groupby("g"):
        alone = gramfit.fit(rows, formula, **options)
        assert_allclose(fits.coef[key], alone.coef, rtol=1e-11)
        assert_allclose([fits.rss[key], fits[key].rss], alone.rss)
        assert_allclose(fits.predict(rows), alone.predict(rows))
        assert_allclose(fits.residuals(rows), rows.y - alone.predict(rows), atol=1e-12)
    within = frame[list("uvwy")] - frame.groupby("kind")[list("uvwy")].transform("mean")
    absorbed = gramfit.fit(frame, "y ~ u + v + w | kind", **options)
    assert_allclose(absorbed.slopes, gramfit.fit(within, "y", **options).slopes)
    assert np.square(frame.y - absorbed.predict(frame)).sum() == pytest.approx(absorbed.rss)


@pytest.mark.parametrize("by", [None, "g"])
def test_a_penalised_fit_has_no_p_values_and_is_saved_whole(frame, by):
    options = {"lasso": 0.02, "ridge": 1.0, "positive": True, **({"by": by} if by else {})}
    fit = (gramfit.fit_by if by else gramfit.fit)(frame, "y ~ u + v + kind", **options)
    assert np.isnan([*fit.pvalues.ravel(), *fit.cov.ravel(), *np.ravel(fit.fvalue)]).all()
    assert "(lasso 0.02, ridge 1, non-negative)" in str(fit.summary())
    fit.save(file := io.BytesIO())
    for copy in gramfit.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(fit)):
        assert copy.to_dict() == fit.to_dict()
        assert_array_equal(copy.predict(frame), fit.predict(frame))


def test_what_a_lasso_refuses(frame):
    model = gramfit.fit(frame, "y ~ u + v", lasso=0.02)
    for refused in (
        model.anova,
        model.explain,
        lambda: model.diagnose(frame),
        lambda: model.plot(kind="cost"),
        lambda: model.predict(frame, interval="confidence"),
        lambda: gramfit.fit(frame, "y ~ u", lasso=0.1, se="HC1"),
        lambda: gramfit.fit(frame, "y ~ u", lasso=-1),
        lambda: gramfit.fit(frame, "y ~ u", positive="no"),
    ):
        with pytest.raises(GramfitError, match=r"penal|inverse|must be"):
            refused()
    for kind in ("fit", "residuals", "coefficients", "correlation"):
        assert model.plot(frame, kind=kind).axes
    assert_allclose(model.vif().vif, gramfit.fit(frame, "y ~ u + v").vif().vif)
