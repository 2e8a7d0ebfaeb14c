"""The worked derivation."""

import html
import re

import numpy as np
import pytest

import gramfit

THREE_POINTS = {"spend": [1, 2, 3], "sales": [5, 7, 9]}
RANDOM = np.random.default_rng(5)
DATA = {name: RANDOM.normal(2, 1, 12) for name in ("a", "b", "y")} | {"w": RANDOM.random(12) + 1}


def evaluate(expression, b0, b1):
    """The value of a printed polynomial in β₀ and β₁."""
    text = expression.replace("−", "-").replace("²", "**2").replace("β₀", "*a").replace("β₁", "*b")
    return eval(re.sub(r"(^|[ -])\*", r"\1", text), {"a": b0, "b": b1})


def test_three_points():
    text = str(gramfit.fit(THREE_POINTS, "sales").explain())
    for line in [
        "J(β₀, β₁) = 155 − 42β₀ − 92β₁ + 3β₀² + 12β₀β₁ + 14β₁²",
        "∂J/∂β₀ = −42 + 6β₀ + 12β₁ = 0",
        "∂J/∂β₁ = −92 + 12β₀ + 28β₁ = 0",
        "3β₀ + 6β₁ = 21",
        "6β₀ + 14β₁ = 46",
        "β₁ = cov(x, y) / var(x) = 2 / 1 = 2",
        "y = 3 + 2x",
        "For each increase of 1 in spend, sales is 2 higher, on average.",
    ]:
        assert line in map(str.strip, text.splitlines())


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("ridge", [0.0, 3.0])
def test_the_printed_cost_and_equations_are_true(intercept, weights, ridge):
    model = gramfit.fit(DATA, "y", ["a"], intercept=intercept, weights=weights, ridge=ridge)
    lines = [line.strip().split(" = ") for line in str(model.explain()).splitlines()]
    cost = [line[1] for line in lines if line[0].startswith("J(")][1]
    b0, b1 = 0.7 * intercept, -1.3
    squares = (DATA["y"] - b0 - b1 * DATA["a"]) ** 2 * (DATA["w"] if weights else 1)
    assert evaluate(cost, b0, b1) == pytest.approx(squares.sum() + ridge * b1**2, rel=1e-4)

    derivatives = [line[1] for line in lines if line[0].startswith("∂J")]
    assert len(derivatives) == 1 + intercept
    for derivative in derivatives:
        assert evaluate(derivative, model.intercept, model.slopes[0]) == pytest.approx(0, abs=1e-2)
    [(_, _, ratio, _)] = [line for line in lines if line[0] == "β₁"]
    assert evaluate(ratio, 0, 0) == pytest.approx(model.slopes[0], rel=1e-4)


def test_the_matrix_form_holds_the_cross_products():
    text = str(gramfit.fit(DATA, "y", ["a", "b"]).explain())
    assert "XᵀXθ = Xᵀy" in text
    rows = re.findall(r"\[(.*)\] \[ θ. \] [= ] \[(.*)\]", text.replace("−", "-"))
    x = np.column_stack([np.ones(12), DATA["a"], DATA["b"], DATA["y"]])
    shown = [[float(cell) for cell in " ".join(row).split()] for row in rows]
    np.testing.assert_allclose(shown, (x.T @ x)[:3], rtol=1e-5)


def test_a_large_system_is_abridged():
    x = np.random.default_rng(0).normal(size=(300, 101))
    text = str(gramfit.fit(x[:, :100], x[:, 100]).explain())
    assert "abridged from 101 rows" in text
    assert "θ₁₀₀" in text
    assert len(text.splitlines()) < 60


def test_each_of_several_responses_is_derived_as_if_alone():
    together = str(gramfit.fit(DATA, ["y", "b", "w"], ["a"]).explain())
    alone = [str(gramfit.fit(DATA, name, ["a"]).explain()) for name in ("y", "b", "w")]
    assert together == "\n\n".join(alone)


def test_aliased_terms_are_named_and_left_out():
    with pytest.warns(gramfit.GramfitWarning):
        model = gramfit.fit(THREE_POINTS | {"again": [2, 4, 6]}, "sales")
    text = str(model.explain())
    assert "earlier terms determine them: again" in text
    assert "y = 3 + 2x\n" in text


def test_a_model_of_the_mean_alone():
    assert "β₀ = mean(y) = 7" in str(gramfit.fit(THREE_POINTS, "sales", []).explain())


def test_latex():
    explanation = gramfit.fit(THREE_POINTS, "sales").explain()
    derivative = r"\partialJ/\partial\beta_{0}=-42+6\beta_{0}+12\beta_{1}=0"
    for typeset in (explanation._repr_latex_(), explanation._repr_markdown_()):
        assert derivative in typeset.replace(" ", "")
    large = gramfit.fit(DATA | {"a": DATA["a"] * 1e20}, "y", ["a", "b"]).explain().latex()
    assert large.isascii()
    assert r"\begin{bmatrix}" in large
    assert r"\times 10^{41}" in large


def test_names_are_not_markup():
    name = r"$\input{x}$ <i>*5%_"
    explanation = gramfit.fit({name: [1, 2, 3], "y": [5, 7, 9]}, "y").explain()
    assert r"\texttt{\$\textbackslash{}input\{x\}\$ <i>*5\%\_}" in explanation.latex()
    markdown = explanation._repr_markdown_()
    assert not re.search(r"<i>|\\input|\*", markdown)
    assert f"<code>{name}</code>" in html.unescape(markdown)


@pytest.mark.parametrize("terms", ["a + I(a ** 2)", "a * w"])
def test_a_term_that_cannot_change_alone_is_not_read_as_an_effect(terms):
    text = str(gramfit.fit(DATA, f"y ~ {terms} + b").explain())
    assert re.findall("For each increase of 1 in (.*?),", text) == ["b"]
    assert "Several terms change with a" in text


def test_a_parabola_is_not_called_a_plane():
    assert "plane" not in str(gramfit.fit(DATA, "y ~ a + I(a ** 2)").explain())


def test_long_equations_are_broken_to_fit_a_page():
    latex = gramfit.fit(DATA["a"] + 1.7e9, DATA["y"]).explain().latex()
    cost = latex.split(r"\sum y^2 = ")[1].split(r"\end{aligned}")[0].splitlines()[1:]
    assert len(cost) > 1
    assert all(re.match(r"&\\quad +[-+]", line) for line in cost[1:])
