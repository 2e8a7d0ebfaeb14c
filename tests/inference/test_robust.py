"""Robust errors and diagnostics: the second pass, against exact fractions."""

import pickle
import warnings
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from oracle import ExactFit, digits
from scipy import stats

import gramfit
from gramfit import GramfitError, GramfitWarning, pipeline
from gramfit.inference import clusters, scores
from gramfit.passes import reader, run

KINDS = {f"HC{i}": {"se": f"HC{i}"} for i in range(4)}
KINDS |= {"HAC": {"se": "HAC", "lags": 5}, "cluster": {"cluster": "g"}}
every_kind = pytest.mark.parametrize("kind", KINDS)
fractions = np.vectorize(Fraction, otypes=[object])


class Textbook:
    """The sandwiches as they are defined. In fractions, unless `exact` is off."""

    def __init__(self, x, y, weights=None, intercept=True, exact=True):
        weights = np.ones(len(y)) if weights is None else weights
        self.used = (weights > 0) & ~np.isnan(np.column_stack([x, y])).any(axis=1)
        x, y, weights = x[self.used], y[self.used], weights[self.used]
        design = np.column_stack([*[np.ones(len(y))] * intercept, x])
        if exact:
            fit = ExactFit(x, y, weights, intercept)
            design, y, weights = map(fractions, (design, y, weights))
            inverse, self.coef = np.array(fit.inverse), np.array(fit.fractions)
        else:
            inverse = np.linalg.inv(design.T * weights @ design)
            self.coef = inverse @ (design.T @ (weights * y))
        self.n, self.k = design.shape
        self.residuals, pulls = y - design @ self.coef, design @ inverse
        self.leverage = weights * (pulls * design).sum(axis=1)
        self.influence = pulls * (weights * self.residuals)[:, None]
        # Rounding each influence costs 1e-16 of a standard error, and keeps the fractions short.
        self.scale = np.abs(self.influence).max(axis=0)
        self.influence = (self.influence / self.scale).astype(float)

    def scaled_cov(self, kind, groups=None, lags=5):
        rows, n, k = self.influence, self.n, self.k
        if kind == "cluster":
            groups = groups[self.used]
            rows = np.array([rows[groups == g].sum(axis=0) for g in np.unique(groups)])
            return rows.T @ rows * len(rows) / (len(rows) - 1) * (n - 1) / (n - k)
        power = {"HC2": 0.5, "HC3": 1}.get(kind, 0)
        rows = rows / (1 - self.leverage).astype(float)[:, None] ** power
        cov = rows.T @ rows * (n / (n - k) if kind == "HC1" else 1)
        for lag in range(1, lags + 1) if kind == "HAC" else ():
            products = rows[lag:].T @ rows[:-lag]
            cov += (1 - lag / (lags + 1)) * (products + products.T)
        return cov

    def cov(self, *arguments):
        return self.scaled_cov(*arguments) * np.outer(self.scale, self.scale).astype(float)

    def stderr(self, *arguments):
        return np.sqrt(self.scaled_cov(*arguments).diagonal()) * self.scale.astype(float)


def table(n=240, seed=0):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, n))
    data = {"a": a, "b": b + 3, "g": random.integers(0, 25, n), "w": random.random(n) + 0.1}
    data["c"] = np.array(["p", "q", "r"])[random.integers(0, 3, n)]
    data["y"] = 1 + a + (data["c"] == "q") + (1 + np.abs(a)) * random.normal(size=n)
    data["z"] = b + random.normal(size=n)
    return data


@pytest.fixture
def tiny_blocks(monkeypatch):
    for module in (reader, run):
        monkeypatch.setattr(module, "MIN_BLOCK_ROWS", 3)
        monkeypatch.setattr(module, "VALUES_PER_BLOCK", 24)
    monkeypatch.setattr(scores, "SCORES_PER_BLOCK", 1)
    for name in ("VALUES_PER_BLOCK", "TOTALS_PER_STEP"):
        monkeypatch.setattr(clusters, name, 1)


@st.composite
def problems(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, p = draw(st.integers(25, 50)), draw(st.integers(1, 3))
    condition = draw(st.sampled_from([1, 300, 9e3, 1e6, 3e7]))
    latent = random.normal(size=(n, p))
    x = latent * np.geomspace(1, 1 / condition, p) @ np.linalg.qr(random.normal(size=(p, p)))[0]
    noise = draw(st.sampled_from([1, 1e-3, 1e-8])) * np.exp(latent[:, 0]) * random.normal(size=n)
    y = (latent if draw(st.booleans()) else x) @ random.normal(size=p) + noise
    intercept = draw(st.booleans())
    if intercept:
        x += draw(st.sampled_from([0, 3, 1e11])) / condition
        y += draw(st.sampled_from([0, 1e6]))
    x *= draw(st.sampled_from([1, 1e-120, 1e120]))
    y *= draw(st.sampled_from([1, 1e-170, 1e170]))
    choices = [None, 10 ** random.uniform(-2, 2, n), (np.arange(n) % 5 > 0) * 1e90]
    x[random.integers(n), 0] = draw(st.sampled_from([x[0, 0], np.nan]))
    return x, y, draw(st.sampled_from(choices)), intercept


def assert_promise_kept(x, y, weights=None, intercept=True, exact=True):
    right, groups = Textbook(x, y, weights, intercept, exact), np.arange(len(y)) * 7 % 9
    for kind, options in KINDS.items():
        options = {"cluster": groups} if kind == "cluster" else options
        model = gramfit.fit(x, y, weights=weights, intercept=intercept, **options)
        assert digits(model.stderr, right.stderr(kind, groups)) >= 8, kind
    diagnosis = model.diagnose(x, y, weights=weights)
    assert np.array_equal(diagnosis.used, right.used)
    assert digits(diagnosis.leverage[right.used], right.leverage) >= 8
    errors = diagnosis.residuals[right.used] - right.residuals.astype(float)
    assert np.abs(errors).max() <= 1e-8 * np.abs(right.residuals).max()


@pytest.mark.kernel
@pytest.mark.filterwarnings("ignore:dropped", "ignore:the regressors are nearly")
@settings(max_examples=60)
@given(problems())
def test_eight_digits_over_conditioning_scale_and_weights(problem):
    x, y, weights, intercept = problem
    model = gramfit.fit(x, y, weights=weights, intercept=intercept)
    assume(model.record.solution.condition <= 1e8 and model.sigma > 0)  # beyond these, no promise
    assert_promise_kept(*problem)


@pytest.mark.kernel
def test_unix_seconds():
    random, steps = np.random.default_rng(1), np.arange(40.0)
    y = steps / 3 + random.normal(size=40) * steps
    assert_promise_kept(1.8e9 + steps, y)
    assert_promise_kept(np.column_stack([1.8e9 + steps, 1.8e9 + steps**2]), y, 1 + steps)


@pytest.mark.kernel
@pytest.mark.parametrize("far", [1e3, 1e6, 1e8])
def test_outliers_whose_leverage_is_nearly_one(far, tiny_blocks):
    x, y = np.split(np.random.default_rng(4).normal(size=(60, 3)), [2], axis=1)
    x[7, 0], x[41, 1] = far, -far
    assert_promise_kept(x, y[:, 0], 1 + np.arange(60.0) % 3)


@pytest.mark.kernel
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1.8e9, 1), (0, 1e170), (50, 1e-170)])
@pytest.mark.parametrize("formula", ["y ~ a + c", "y ~ a * c", "y ~ c"])
def test_categories_against_exact_fractions(formula, offset, scale, tiny_blocks):
    data = table(50)
    data["a"], data["y"] = data["a"] + offset / (100 if "*" in formula else 1), data["y"] * scale
    a, levels = data["a"][:, None], data["c"][:, None] == ["q", "r"]
    x = np.hstack([*[a] * ("a" in formula), levels, *[a * levels] * ("*" in formula)])
    right = Textbook(x, data["y"], data["w"])
    for kind, options in KINDS.items():
        with warnings.catch_warnings(action="ignore", category=GramfitWarning):
            model = gramfit.fit(data, formula, weights="w", **options)
        assert digits(model.stderr, right.stderr(kind, data["g"])) >= 8, kind


@pytest.mark.kernel
@pytest.mark.parametrize("quiet", [1e-3, 1e-6])
def test_a_group_that_varies_far_less_than_the_rest(quiet):
    """The intercept's error comes from the quiet rows alone, however loud the others."""
    loud = np.arange(30_000) % 2.0
    y = np.random.default_rng(2).normal(size=len(loud)) * np.where(loud, 1, quiet)
    for data in ({"x": loud, "y": y}, {"x": np.where(loud, "b", "a"), "y": y}):
        stderr = gramfit.fit(data, "y", "x", se="HC0").stderr
        assert digits(stderr[0], y[::2].std() / np.sqrt(len(y) / 2)) >= 8


@pytest.mark.kernel
def test_long_data_and_many_columns():
    random = np.random.default_rng(3)
    for n, p in [(150_000, 3), (1500, 270)]:
        x = random.normal(size=(n, p))
        assert_promise_kept(x, x[:, 0] * random.normal(size=n), exact=False)


@every_kind
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_everything_at_once(kind, intercept, offset, tiny_blocks):
    """Categories, an aliased term, weights with zeros, missing values and two responses."""
    data = table()
    data["twice"] = 2 * data["a"]
    data["y"] += offset
    data["w"][::7] = data["w"][100:130] = 0
    data["b"][[0, 50, 239]] = data["w"][8] = data["z"][9] = np.nan
    data["c"] = np.where(np.arange(240) == 11, None, data["c"])
    data["c"][7] = "only at zero weight"
    with pytest.warns(GramfitWarning):
        model = gramfit.fit(
            data, "y + z ~ a + twice + b * c", weights="w", intercept=intercept, **KINDS[kind]
        )
    assert model.aliased == ["twice"]
    kept = np.array(model.terms) != "twice"
    levels = np.column_stack([data["c"] == level for level in "pqr"]).astype(float)
    levels[[9, 11]] = np.nan
    x = [data["a"], data["b"], levels[:, int(intercept) :], levels[:, 1:] * data["b"][:, None]]
    for at, y in enumerate([data["y"] - offset, data["z"]]):
        right = Textbook(np.column_stack(x), y, data["w"], intercept, exact=False)
        assert np.isnan(model.stderr[~kept, at]).all()
        cov = model.cov[..., at][np.ix_(kept, kept)]
        np.testing.assert_allclose(cov, right.cov(kind, data["g"]), rtol=1e-8, atol=1e-11)
        np.testing.assert_allclose(model.stderr[kept, at] ** 2, cov.diagonal(), rtol=1e-12)


@pytest.mark.parametrize("lags", [0, 1, 2, 6, 23, 24, 100, 239])
def test_lags_reach_across_blocks(lags, tiny_blocks):
    data = table()
    model = gramfit.fit(data, "y", "a", se="HAC", lags=lags)
    right = Textbook(data["a"], data["y"], exact=False)
    assert model.lags == lags
    assert digits(model.stderr, right.stderr("HAC", None, lags)) >= 11


def test_default_lags_grow_with_the_rows():
    assert [gramfit.fit(table(n), "y", "a", se="HAC").lags for n in (100, 1000)] == [4, 6]


@every_kind
def test_same_bits_on_any_thread_count(kind, tiny_blocks):
    data = table(1500)
    data["g"] = np.char.add("g", (np.arange(1500) * 31 % 401).astype(str))
    for x in (["a", "b"], ["a", "c"]):
        fits = [gramfit.fit(data, "y", x, threads=t, **KINDS[kind]) for t in (1, 2, 7)]
        assert fits[0].to_dict() == fits[1].to_dict() == fits[2].to_dict()


@every_kind
def test_intervals_and_tests_match_the_errors(kind):
    data = table()
    model = gramfit.fit(data, "y", ["a", "b"], **KINDS[kind])
    df, cov, coef = 24 if kind == "cluster" else 237, model.cov, model.coef
    t = stats.t.ppf(0.975, df)
    np.testing.assert_allclose(model.pvalues, 2 * stats.t.sf(np.abs(coef / model.stderr), df))
    np.testing.assert_allclose(model.conf_int()[:, 1], coef + t * model.stderr)
    assert model.fvalue == pytest.approx(coef[1:] @ np.linalg.solve(cov[1:, 1:], coef[1:]) / 2)
    assert model.f_pvalue == pytest.approx(stats.f.sf(model.fvalue, 2, df))
    smaller = gramfit.fit(data, "y", "a")
    for last in (
        model.test("b = 0").pvalue,
        model.anova().pvalue[1],
        smaller.compare(model).pvalue,
    ):
        assert last == pytest.approx(model.pvalues[2])
    row = np.array([1, 2, 5])
    for interval, extra in [("confidence", 0), ("prediction", model.sigma**2)]:
        [[fit, _, upper]] = model.predict({"a": [2], "b": [5]}, interval)
        assert upper - fit == pytest.approx(t * np.sqrt(row @ cov @ row + extra))
    assert kind in str(model.summary()).split("Standard errors:")[1].splitlines()[0]


@every_kind
def test_saved_and_pickled_models_keep_their_errors(kind, tmp_path):
    data = table()
    model = gramfit.fit(data, "y + z ~ a + c", **KINDS[kind])
    model.save(tmp_path / "model.json")
    for copy in (gramfit.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert copy.se == kind
        assert copy.to_dict() == model.to_dict()
        assert np.array_equal(copy.predict(data, "confidence"), model.predict(data, "confidence"))


def test_rows_without_a_cluster_are_dropped():
    data = table()
    data["g"] = data["g"].astype(float)
    data["g"][[3, 4, 5]] = data["a"][[5, 6]] = np.nan
    data["c"][4] = "x"
    complete = {name: np.delete(values, [3, 4, 5, 6]) for name, values in data.items()}
    for x in (["a", "b"], ["b", "a", "c"]):
        with pytest.warns(GramfitWarning, match="dropped 4 rows.*: 2 in 'a', 3 in 'g'$"):
            model = gramfit.fit(data, "y", x, cluster="g")
        assert digits(model.stderr, gramfit.fit(complete, "y", x, cluster="g").stderr) >= 12
        assert np.flatnonzero(~model.diagnose(data).used).tolist() == [3, 4, 5, 6]
    with pytest.raises(GramfitError, match="row 3: column 'g' has a missing value"):
        gramfit.fit(data, "y", "b", cluster="g", missing="raise")


def test_clusters_as_an_array_a_regressor_or_text():
    data = table()
    x, y, g = np.column_stack([data["a"], data["b"]]), data["y"], data["g"]
    model = gramfit.fit({name: data[name] for name in "abyg"}, "y", cluster="g")
    assert (model.terms, model.cluster, model.n_clusters) == (["Intercept", "a", "b"], "g", 25)
    for labels in (g, g.tolist(), g.astype(str), g / 3):
        assert digits(gramfit.fit(x, y, cluster=labels).stderr, model.stderr) >= 13
    # Each cluster's own coefficient has no variation to measure, so no joint test includes them.
    effects = gramfit.fit(data, "y ~ a + C(g)", cluster="g")
    x = np.column_stack([data["a"], np.eye(25)[g, 1:]])
    assert digits(effects.stderr, Textbook(x, y, exact=False).stderr("cluster", g)) >= 9
    assert np.isnan([effects.fvalue, effects.test("C(g)").fvalue]).all()
    assert effects.test("a").fvalue == pytest.approx(effects.tvalues[1] ** 2)


@every_kind
def test_fits_that_leave_nothing_to_estimate(kind):
    x, g = np.arange(8.0), np.arange(8) % 3
    perfect = gramfit.fit({"x": x, "y": 1 + x / 8, "g": g}, "y", "x", **KINDS[kind])
    assert perfect.stderr.tolist() == [0, 0]
    assert perfect.fvalue == np.inf
    data = {f"x{i}": x**i for i in range(1, 8)} | {"y": x % 3, "g": g}
    saturated = gramfit.fit(data, "y", list(data)[:7], **KINDS[kind])
    assert np.isnan([*saturated.stderr, saturated.fvalue]).all()
    mean = gramfit.fit({"y": x**2, "g": g}, "y ~ 1", **KINDS[kind])
    assert digits(mean.stderr, Textbook(np.empty((8, 0)), x**2).stderr(kind, g)) >= 13


@pytest.mark.parametrize("se", ["HC2", "HC3"])
def test_a_leverage_of_one_is_explained(se):
    data = table()
    data["c"][5] = "s"
    with pytest.warns(GramfitWarning, match="leverage of 1"):
        model = gramfit.fit(data, "y", ["a", "c"], se=se)
    assert np.isnan([*model.stderr, model.fvalue]).all()
    assert "leverage of 1" in model.notes[0]


@every_kind
@pytest.mark.parametrize(("column", "value"), [("y", 0.5), ("a", 0.5), ("a", np.nan), ("w", 2)])
def test_data_that_change_between_passes(kind, column, value, monkeypatch):
    data, finish = table(20_000), pipeline.with_robust_errors

    def change_then_finish(*arguments):
        data[column][777] = value
        return finish(*arguments)

    monkeypatch.setattr(pipeline, "with_robust_errors", change_then_finish)
    with pytest.raises(GramfitError, match="changed between the two passes"):
        gramfit.fit(data, "y", "a", weights="w", **KINDS[kind])


@pytest.mark.parametrize(("old", "new"), [("9,3\n", "8,3\n"), ("9,3\n", "9,3\n5,5\n")])
def test_a_file_that_changes_between_passes(old, new, tmp_path, monkeypatch):
    path, finish = tmp_path / "data.csv", pipeline.with_robust_errors
    path.write_text("y,a\n1,1\n4,2\n16,4\n9,3\n")

    def change_then_finish(*arguments):
        path.write_text(path.read_text().replace(old, new))
        return finish(*arguments)

    monkeypatch.setattr(pipeline, "with_robust_errors", change_then_finish)
    with pytest.raises(GramfitError, match="changed"):
        gramfit.fit(path, "y", "a", se="HC1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"se": "HC4"}, "se must be one of"),
        ({"se": "cluster"}, "need cluster="),
        ({"lags": 2}, "only to se="),
        ({"se": "HAC", "lags": -1}, "whole number"),
        ({"se": "HAC", "lags": 1.5}, "whole number"),
        ({"se": "HAC", "lags": 240}, "below the 240 rows"),
        ({"se": "HC3", "cluster": "g"}, "do not go with"),
        ({"cluster": ["g", "G"]}, "different columns"),
        ({"cluster": "nothing"}, "no column 'nothing'"),
        ({"cluster": np.zeros(240)}, "at least two clusters"),
        ({"se": "HC1", "ridge": 1}, "penalised"),
    ],
)
def test_mistaken_arguments(options, message):
    with pytest.raises(GramfitError, match=message):
        gramfit.fit(table(), "y", "a", **options)


def test_diagnostics_are_what_leaving_each_row_out_shows(tiny_blocks):
    data = table(60)
    data["w"][[0, 20, 21, 22, 23, 24, 25, 26, 27]] = 0
    data["a"][[9, 59]] = np.nan
    with pytest.warns(GramfitWarning):
        model = gramfit.fit(data, ["y", "z"], ["a", "c"], weights="w")
    found = model.diagnose(data)
    used = (data["w"] > 0) & ~np.isnan(data["a"])
    assert np.array_equal(found.used, used)
    for figure in ("fitted", "residuals", "standardized", "studentized", "cooks_distance"):
        assert np.array_equal(np.isnan(getattr(found, figure)), np.column_stack([~used] * 2))
    root_w = np.sqrt(data["w"][used, None])
    plain = np.column_stack([np.ones(60), data["a"], data["c"] == "q", data["c"] == "r"])[used]
    x, y = plain * root_w, np.column_stack([data["y"], data["z"]])[used] * root_w
    for at, row in enumerate(np.flatnonzero(used)):
        rest = np.delete(x, at, 0)
        coef, rss, *_ = np.linalg.lstsq(rest, np.delete(y, at, 0), rcond=None)
        variance = rss / (len(rest) - 4) * (1 + x[at] @ np.linalg.solve(rest.T @ rest, x[at]))
        moved = np.square(x @ (coef - model.coef)).sum(axis=0)
        assert digits(found.studentized[row], (y[at] - x[at] @ coef) / np.sqrt(variance)) >= 9
        assert digits(found.cooks_distance[row], moved / 4 / model.sigma**2) >= 9
    errors = y - x @ model.coef
    watson = np.square(np.diff(errors, axis=0)).sum(axis=0) / model.rss
    assert digits(found.durbin_watson, watson) >= 12
    unexplained = np.linalg.lstsq(plain, errors**2, rcond=None)[1] / (errors**2).var(axis=0)
    assert digits(found.breusch_pagan, model.n - unexplained) >= 11
    worst = np.nanargmax(found.cooks_distance[:, 0])
    assert str(found).split("Cook's distance\n")[1].split()[0] == str(worst)


def test_diagnostics_that_are_undefined():
    x = np.arange(9.0)
    perfect = gramfit.fit(x, x / 8).diagnose(x, x / 8)
    assert np.isnan([*perfect.studentized, perfect.durbin_watson, perfect.breusch_pagan]).all()
    ridge = gramfit.fit(x, x**2, ridge=3).diagnose(x, x**2)
    assert digits(ridge.leverage, 1 / 9 + (x - 4) ** 2 / 63) >= 13
    assert np.isnan([*ridge.cooks_distance, ridge.breusch_pagan]).all()
    assert "NaN" in str(ridge)


def test_diagnosing_a_model_from_moments_skips_the_rows_that_they_dropped():
    data = table()
    data["b"][2] = data["z"][3] = data["a"][3] = data["z"][4] = np.nan
    with pytest.warns(GramfitWarning, match="dropped"):
        model = gramfit.moments(data, "y", ["a", "b", "z"]).fit("a")
    assert np.flatnonzero(~model.diagnose(data).used).tolist() == [2, 3, 4]


def test_diagnose_refuses_other_rows():
    data = table()
    model = gramfit.fit(data, "y", "a")
    for other, message in [(table(100), "100 usable rows"), (table(seed=1), "sum of squares")]:
        with pytest.raises(GramfitError, match=message):
            model.diagnose(other)
    with pytest.raises(GramfitError, match=r"diagnose\(X, y\)"):
        gramfit.fit(data["a"], data["y"]).diagnose(data["a"])
