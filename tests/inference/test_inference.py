"""Hypothesis tests, ANOVA, nested models and variance inflation: what the moments alone give."""

import json
from fractions import Fraction

import numpy as np
import pytest
from oracle import ExactFit, digits, root
from scipy import stats

import gramfit
from gramfit import GramfitError, GramfitWarning

RANDOM = np.random.default_rng(0)
DATA = dict(zip(["a", "b", "age", "y", "z"], RANDOM.normal(size=(5, 80)), strict=True))
DATA |= {"w": RANDOM.random(80), "k": np.arange(80) % 4, "h": np.array(["u", "v"] * 40)[::-1]}
DATA["c"] = np.array(["p", "q, r", "s=1"])[RANDOM.integers(0, 3, 80)]
DATA["y"] += DATA["a"]
MODEL = gramfit.fit(DATA, "y", ["a", "b", "age", "c"])


def fit(formula, **options):
    return gramfit.fit(DATA, formula, **options)


@pytest.mark.parametrize(
    ("text", "matrix", "values"),
    [
        ("a = b, age = 0", [[0, 1, -1, 0, 0, 0], [0, 0, 0, 1, 0, 0]], 0),
        (["a==b", "age"], [[0, 1, -1, 0, 0, 0], [0, 0, 0, 1, 0, 0]], 0),
        ("a = b = 0.5;", [[0, 1, -1, 0, 0, 0], [0, 0, 1, 0, 0, 0]], [0, 0.5]),
        ("2*a-b/4+1=-age*1e-1", [0, 2, -0.25, 0.1, 0, 0], -1),
        ("(a + `b`) / 2 = 3 * (intercept - 1)", [-3, 0.5, 0.5, 0, 0, 0], -3),
        ("c[T.q, r] = c[T.s=1]", [0, 0, 0, 0, 1, -1], 0),
        ("c = 0", np.eye(6)[4:], 0),
    ],
)
def test_text_and_matrix_give_the_wald_test(text, matrix, values):
    matrix = np.atleast_2d(matrix)
    gaps, cov = matrix @ MODEL.coef - values, matrix @ MODEL.cov @ matrix.T
    fvalue = gaps @ np.linalg.solve(cov, gaps) / len(gaps)
    for result in (MODEL.test(text), MODEL.test(matrix, values)):
        assert (result.df, result.df_resid) == (len(gaps), 74)
        assert digits(result.fvalue, fvalue) >= 11
        assert digits(result.pvalue, stats.f.sf(fvalue, len(gaps), 74)) >= 9
        assert digits(result.estimate, matrix @ MODEL.coef) >= 12
        assert digits(result.stderr, np.sqrt(cov.diagonal())) >= 12
        assert MODEL.test(result.restrictions).restrictions == result.restrictions


@pytest.mark.parametrize(
    "name",
    [
        "Body Mass (g)",
        "J-D",
        "a + b",
        "x = 1, y",
        "2015",
        "면적",
        "a`b",
        "1st",
        "lambda",
        "a*",
        "%",
    ],
)
def test_any_name_can_be_tested(name):
    model = gramfit.fit({name: DATA["age"], **DATA}, "y", ["a", "b", name])
    assert model.test(f"{name} = a").fvalue == pytest.approx(model.test([0, -1, 0, 1]).fvalue)
    assert model.test(name).pvalue == pytest.approx(model.pvalues[3])


def test_names_from_a_formula_and_names_that_are_numbers():
    model = fit("y ~ a * b + I(a ** 2) + log(w)")
    for name, pvalue in zip(model.terms, model.pvalues, strict=True):
        for spelling in (name, name.replace(" ", "").upper()):
            assert model.test(f"{spelling} = 0").pvalue == pytest.approx(pvalue)
    model = gramfit.fit({"1": DATA["a"], "b": DATA["b"], "y": DATA["y"]}, "y")
    with pytest.raises(GramfitError, match=r"write 1\.0 for the number, or `1` for the term"):
        model.test("b = 1")
    assert model.test("b = 1.0").values.tolist() == [1]
    assert model.test("b = `1`").restrictions == ["-1 + b"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["agee = 0"], "no term 'agee'; nearest: 'age'"),
        (["a * b = 0"], "not linear"),
        (["1 / a = 0"], "not linear"),
        (["a > 0"], "cannot read"),
        (["a ="], "cannot read"),
        ([""], "cannot read"),
        (["a = (b, age)"], "cannot read"),
        (["a = a"], "restriction 1 involves no coefficient"),
        (["a / 0 = 1"], "finite"),
        (["a = 0, a = 1"], "repeat or contradict"),
        (["a = b, b = age, a = age"], "repeat or contradict"),
        (["c = a"], "single levels"),
        (["a = 0", 1], "values go with a matrix"),
        ([[1, 0]], "each of the 6 terms"),
        ([np.eye(6), [1, 2]], "each of the 6 rows"),
        ([np.eye(6) * 1j], "real numbers"),
        ([None], "real numbers"),
    ],
)
def test_mistaken_hypotheses(arguments, message):
    with pytest.raises(GramfitError, match=message):
        MODEL.test(*arguments)


@pytest.mark.kernel
def test_a_hypothesis_about_the_fit_at_a_unix_time():
    x, y = 1.8e9 + np.arange(80) / 1024, DATA["y"]
    exact, row = ExactFit(x, y), np.array([1, Fraction(x[30])])
    variance = row @ np.array(exact.inverse) @ row * exact.rss / exact.df_resid
    result = gramfit.fit(x, y).test([1, x[30]], 1)
    assert digits(result.stderr, root(variance)) >= 13
    assert digits(result.fvalue, (row @ exact.fractions - 1) ** 2 / variance) >= 13


def test_aliased_terms():
    with pytest.warns(GramfitWarning, match="aliased"):
        model = fit("y ~ a + I(2 * a) + b")
    plain = fit("y ~ a + b")
    with pytest.raises(GramfitError, match="aliased terms have no coefficient"):
        model.test("I(2 * a) = 0")
    assert model.test("a = b").fvalue == pytest.approx(plain.test("a = b").fvalue)
    assert model.anova().terms == ["a", "b", "Residuals"]
    assert model.compare(fit("y ~ a")).fvalue == pytest.approx(plain.tvalues[2] ** 2)
    np.testing.assert_allclose(model.vif().vif, np.insert(plain.vif().vif, 2, np.nan))


@pytest.mark.parametrize("intercept", [True, False])
def test_anova_is_a_sequence_of_fits(intercept):
    terms = ["a", "c", "b"]
    fits = [
        gramfit.fit(DATA, ["y", "z"], terms[:count], weights="w", intercept=intercept)
        for count in (1, 2, 3)
    ]
    table, rss = fits[-1].anova(), np.array([model.rss for model in fits])
    assert table.df.tolist() == [1, 3 - intercept, 1, 75]
    assert (
        digits(table.sum_sq, [rss[0] / (1 - fits[0].r2) - rss[0], *-np.diff(rss, axis=0), rss[2]])
        > 9
    )
    assert digits(table.fvalue[:-1], table.mean_sq[:-1] / fits[-1].sigma ** 2) >= 13


@pytest.mark.parametrize("name", ["SiRstv", "AtmWtAg", *(f"SmLs0{i}" for i in range(1, 10))])
def test_nist_anova_tables(shared, name):
    """Exact for the float64 data, and so as near the certified table as those allow."""
    path = shared / "nist" / "anova" / f"{name}.dat"
    group, y = np.loadtxt(path, skiprows=60).T
    table = gramfit.fit({"g": group, "y": y}, "y ~ C(g)").anova()
    exact = ExactFit(group[:, None] == np.unique(group)[1:], y)
    between, within = (
        line.split()[2:]
        for line in path.read_text().splitlines()
        if line.startswith(("Between", "Within"))
    )
    assert table.df.tolist() == [int(between[0]), int(within[0])]
    squares = [exact.tss - exact.rss, exact.rss]
    means = [total / int(df) for total, df in zip(squares, table.df, strict=True)]
    found = [*table.sum_sq, *table.mean_sq, table.fvalue[0]]
    best = [*squares, *means, means[0] / means[1]]
    certified = [between[1], within[1], between[2], within[2], between[3]]
    assert digits(found, best) >= 14
    assert digits(found, certified) >= min(digits(best, certified), 14) - 0.1


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("y ~ a", "y ~ b + a + c"),
        ("y ~ 1", "y ~ a"),
        ("y ~ 0 + a", "y ~ a"),
        ("y ~ a", "y ~ 0 + a + c"),
        ("y ~ 0 + c", "y ~ c * a"),
        ("y ~ a", "y ~ a:c"),
        ("y ~ k + a", "y ~ a + C(k)"),
        ("y ~ a:b", "y ~ b * a"),
        ("y + z ~ c", "y + z ~ c * h"),
    ],
)
def test_nested_models(small, large):
    small, large = fit(small, weights="w"), fit(large, weights="w")
    df = large.rank - small.rank
    fvalue = (small.rss - large.rss) / df / large.sigma**2
    for result in (small.compare(large), large.compare(small)):
        assert (result.df, result.df_resid) == (df, large.df_resid)
        assert digits(result.fvalue, fvalue) >= 10
        assert digits(result.sum_sq, small.rss - large.rss) >= 10
        assert digits(result.pvalue, stats.f.sf(fvalue, df, large.df_resid)) >= 9


def test_the_columns_of_arrays_are_matched_by_their_values():
    x, y = np.column_stack([DATA[name] for name in ("a", "b", "age")]), DATA["y"]
    large = gramfit.fit(x, y)
    assert gramfit.fit(x[:, [2, 0]], y).compare(large).pvalue == pytest.approx(large.pvalues[2])
    with pytest.raises(GramfitError, match="not nested"):
        gramfit.fit(DATA["z"], y).compare(large)


def test_models_that_cannot_be_compared():
    large = fit("y ~ a + b + c")
    for other, message in [
        (fit("y ~ age"), "not nested: the larger lacks 'age'"),
        (fit("y ~ a:c"), "not nested"),
        (fit("y ~ 0 + a + b + age + z + w + k"), "lacks 'Intercept'"),
        (fit("y ~ c + b + a"), "nothing to test"),
        (fit("z ~ a"), "different responses"),
        (fit("y ~ a", weights="w"), "weights differ"),
        (gramfit.fit({name: values[1:] for name, values in DATA.items()}, "y ~ a"), "79 rows"),
        (gramfit.fit(DATA | {"y": DATA["y"] + 1e-6}, "y ~ a"), "values of 'y' differ"),
        (gramfit.fit(DATA | {"a": DATA["a"][::-1]}, "y ~ a"), "values of 'a' differ"),
        (fit("y ~ a", ridge=1), "ridge"),
        (DATA, "another Model"),
    ]:
        with pytest.raises(GramfitError, match=message):
            large.compare(other)
    with pytest.raises(GramfitError, match="must be among the larger's"):
        fit("y ~ k").compare(fit("y ~ C(k)", se="HC1"))


@pytest.mark.parametrize("intercept", [True, False])
def test_vif_is_what_the_other_regressors_explain(intercept):
    data = DATA | {"b": 1e9 * intercept + DATA["a"] + 1e-5 * DATA["b"]}
    options, names = {"weights": "w", "intercept": intercept}, ["a", "b", "age"]
    right = []
    for name in names:
        others = np.column_stack([data[other] for other in names if other != name])
        exact = ExactFit(others, data[name], data["w"], intercept)
        right.append(exact.tss / exact.rss)
    for ridge in (0, 5):
        result = gramfit.fit(data, "y", names, ridge=ridge, **options).vif()
        assert digits(result.vif[int(intercept) :], right) >= 12
        assert digits(result.gvif, right) >= 12


@pytest.mark.parametrize("se", ["classic", "HC1"])
@pytest.mark.parametrize("scale", [2.0**600, 2.0**-600])
def test_f_does_not_depend_on_units(se, scale):
    def fvalues(data):
        small, large = (gramfit.fit(data, f, se=se) for f in ("y ~ a", "y ~ a + c"))
        tests = [large, large.test("a = 0"), small.compare(large)]
        recoded = gramfit.fit(data, "y ~ k").compare(gramfit.fit(data, "y ~ C(k)"))
        return [*large.anova().fvalue[:-1], *(test.fvalue for test in [*tests, recoded])]

    assert digits(fvalues(DATA | {"y": DATA["y"] * scale}), fvalues(DATA)) >= 12


def test_ridge_has_no_f_tests():
    model = fit("y ~ a + b", ridge=1)
    for method in (model.anova, lambda: model.test("a = 0")):
        with pytest.raises(GramfitError, match="ridge"):
            method()


@pytest.mark.parametrize("y", ["y", ["y"], ["y", "z"]])
def test_results_print_and_convert(y):
    name = "<b>\x1b[31m"
    data = DATA | {name: DATA["b"]}
    model = gramfit.fit(data, y, ["a", name, "c"])
    named = [model.anova(), model.test(f"{name} = a"), model.vif()]
    for result in [*named, model.compare(gramfit.fit(data, y, "a")), model.diagnose(data)]:
        statistics = json.loads(json.dumps(result.to_dict(), allow_nan=False))
        assert set(statistics) == {key for key in vars(result) if not key.startswith("_")}
        assert ("<b>\\x1b" in str(result)) == (result in named)
        assert "<b>" not in result._repr_html_()
        with pytest.raises(AttributeError):
            result.df = 1
    assert not model.anova().sum_sq.flags.writeable
