import numpy as np
import pytest
from oracle import digits

import gramfit
from gramfit import GramfitError, GramfitWarning

RNG = np.random.default_rng(0)
DATA = {name: RNG.uniform(1, 3, 90) for name in ("y", "x", "z")} | {
    "a": RNG.choice(["p", "q", "r"], 90),
    "b": RNG.choice(["s", "t"], 90),
}
X, Z = DATA["x"], DATA["z"]

# The columns of R's model.matrix. R does not show which levels are contrasts, so "T." is ours.
CODINGS = {
    "y ~ 1": "Intercept",
    "y ~ a - 1": "a[p] a[q] a[r]",
    "y ~ 0 + x + b + a": "x b[s] b[t] a[T.q] a[T.r]",
    "y ~ 0 + a * b": "a[p] a[q] a[r] b[T.t] a[T.q]:b[T.t] a[T.r]:b[T.t]",
    "y ~ 0 + x * b": "x b[s] b[t] x:b[T.t]",
    "y ~ 0 + x:b + x:a": "x:b[s] x:b[t] x:a[T.q] x:a[T.r]",
    "y ~ x:b": "Intercept x:b[s] x:b[t]",
    "y ~ x + b:x": "Intercept x x:b[T.t]",
    "y ~ b / x": "Intercept b[T.t] b[s]:x b[t]:x",
    "y ~ b + a:b": "Intercept b[T.t] b[s]:a[T.q] b[t]:a[T.q] b[s]:a[T.r] b[t]:a[T.r]",
    "y ~ x:z + z + x": "Intercept z x x:z",
    "y ~ (x + z + b)^2 - x:z": "Intercept x z b[T.t] x:b[T.t] z:b[T.t]",
    "y ~ . - a - z": "Intercept x b[T.t]",
}


@pytest.mark.parametrize(("formula", "names"), CODINGS.items())
def test_columns_are_those_of_r(formula, names):
    assert gramfit.fit(DATA, formula).terms == names.split()


def test_interaction_without_margins_has_its_last_cell_aliased():
    with pytest.warns(GramfitWarning, match="aliased"):
        assert gramfit.fit(DATA, "y ~ a:b").aliased == ["a[r]:b[t]"]


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("log(x)", np.log(X)),
        ("np.sqrt(x + z)", np.sqrt(X + Z)),
        ("I(x**2)", X**2),
        ("I((x + 1)^2 + z)", (X + 1) ** 2 + Z),
        ("I(-x^2 / z)", -(X**2) / Z),
        ("I((x - 2)^3 + (z - 2)^4)", (X - 2) ** 3 + (Z - 2) ** 4),
        ("{1 / x}", 1 / X),
        ("I(x > 2)", X > 2),
        ("maximum(x - 2, 0)", np.maximum(X - 2, 0)),
        ("sin(2 * np.pi * x)", np.sin(2 * np.pi * X)),
        ("log(X):Z", np.log(X) * Z),
    ],
)
def test_arithmetic(term, values):
    assert digits(gramfit.fit(DATA, f"y ~ {term}").coef, gramfit.fit(values, DATA["y"]).coef) > 13


def test_names_of_any_spelling():
    data = {
        "price (₩)": DATA["y"],
        "a b": X,
        "a_b": Z,
        "Sepal.Length": X * Z,
        "x^2~": X**2,
        "키": Z**2,
    }
    formula = "log(`price (₩)`) ~ I(`a b` - `a_b`) + log(Sepal.Length) + `x^2~` + 키 + Q('a b')"
    model = gramfit.fit(data, formula)
    assert model.terms[1:] == ["I(`a b` - a_b)", "log(Sepal.Length)", "x^2~", "키", "a b"]
    assert model.responses == ["log(`price (₩)`)"]
    right = gramfit.fit(np.c_[X - Z, np.log(X * Z), X**2, Z**2, X], np.log(DATA["y"]))
    assert digits(model.coef, right.coef) > 12
    assert gramfit.fit(data, "x^2~", ["키"]).responses == ["x^2~"]
    assert gramfit.fit(data, "키 ~ . - `a b` - Sepal.Length").terms[1:] == [
        "price (₩)",
        "a_b",
        "x^2~",
    ]


@pytest.mark.parametrize("option", ["ref='q'", "Treatment('q')", "contr.treatment(base='q')"])
def test_reference_level(option):
    model = gramfit.fit(DATA, f"y ~ C(a, {option})")
    assert [name[-5:] for name in model.terms[1:]] == ["[T.p]", "[T.r]"]
    assert model.intercept == pytest.approx(DATA["y"][DATA["a"] == "q"].mean())
    assert model.predict(DATA) == pytest.approx(gramfit.fit(DATA, "y ~ a").predict(DATA))


def test_one_column_under_two_names():
    with pytest.warns(GramfitWarning, match=r"aliased.*'I\(x\)'"):
        model = gramfit.fit(DATA, "y ~ x + I(x) + z")
    assert model.predict(DATA) == pytest.approx(gramfit.fit(DATA, "y ~ x + z").predict(DATA))


def test_several_responses():
    model = gramfit.fit(DATA, "y + log(z) ~ x + b")
    assert digits(model.coef[:, 1], gramfit.fit(DATA, "log(z) ~ x + b").coef) > 13
    assert model.predict(DATA).shape == (90, 2)


def test_chunks_change_nothing():
    formula = "log(y) ~ a * I(x - 2) + C(b)"
    order = np.argsort(DATA["a"])[::-1]
    chunks = ({n: v[rows] for n, v in DATA.items()} for rows in np.array_split(order, 13))
    assert digits(gramfit.fit(chunks, formula).coef, gramfit.fit(DATA, formula).coef) > 13


@pytest.mark.parametrize("term", ["I(x > 2)", "I(z + x ** 0)", "x + I(x ** 2)", "x:z"])
def test_missing_values_survive_arithmetic(term):
    data = DATA | {"x": np.where(np.arange(90) < 4, np.nan, X)}
    with pytest.warns(GramfitWarning, match="dropped 4 rows with missing values: 4 in 'x'$"):
        model = gramfit.fit(data, f"y ~ {term}")
    assert np.isnan(model.predict(data)).sum() == 4


def test_a_row_of_weight_zero_need_not_be_defined():
    data = DATA | {"x": np.where(np.arange(90) < 4, 0, X)}
    model = gramfit.fit(data, "y ~ log(x)", weights="x")
    assert (model.n, model.n_dropped) == (86, 0)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x**2", r"write I\(x \*\* 2\)"),
        ("y ~ z + x^3", r"write I\(x \*\* 3\)"),
        ("y ~ (x - 1)^2", r"write I\("),
        ("y ~ log(x)^2", r"write I\(log\(x\) \*\* 2\)"),
        ("y ~ x * x", r"write I\(x \*\* 2\)"),
        ("y ~ x^0.5", r"inside I\(\)"),
        ("y ~ x^z", r"inside I\(\)"),
        ("y ~ 1/x", r"inside I\(\)"),
        ("y ~ 2*x", r"inside I\(\)"),
        ("y ~ x - z", "no term z to remove"),
        ("y - z ~ x", r"I\(y - z\)"),
        ("y ~ I(x - np.mean(x))", r"np.mean\(\) needs the whole column"),
        ("y ~ I(x - x.mean())", r"x.mean\(\) needs the whole column"),
        ("y ~ scale(x)", r"scale\(\) needs the whole column"),
        ("y ~ lag(x)", r"lag\(\) needs the whole column"),
        ("y ~ print(x)", r"print\(\) is not one of the functions"),
        ("y ~ I(x[0])", "not arithmetic"),
        ("y ~ I(a == 'p')", "not arithmetic"),
        ("y ~ I(3)", "uses no column"),
        ("y ~ log(x, 2)", "takes 1 argument"),
        ("y ~ log(a)", "column 'a' holds text"),
        ("y ~ log(x - 2)", r"row \d+: 'log\(x - 2\)' is infinite or undefined where 'x' is 1\."),
        ("y ~ C(a, Sum)", r"form C\(column\)"),
        ("y ~ C(a, ref='k')", "reference level 'k' is not in the rows used"),
        ("y ~ (x + z + a + b)^40", "expands to more than"),
        ("y ~ size sqft", "in the formula"),
        ("y ~ log(size sqft)", "backticks"),
        ("y ~ x +", "in the formula"),
        ("y ~ ", "terms after it"),
        ("y ~ (x - x) / z", "has no terms"),
        ("y ~ (x", "in the formula"),
        ("y ~ `x", "in the formula"),
        ("y ~ (x | a)", "in the formula"),
        ("y ~ x ~ z", "in the formula"),
        ("y ~ xx", "no column 'xx'; nearest: 'x'"),
        ("y ~ y + x", "both a response and a regressor"),
        ("a ~ x", "must hold numbers"),
        ("~ x", "no response"),
        ("y ~ 0", "nothing to fit"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(GramfitError, match=message) as caught:
        gramfit.fit(DATA, formula)
    assert "\x1b" not in str(caught.value)
    assert "_gramfit_" not in str(caught.value)
