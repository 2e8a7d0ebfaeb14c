"""Tables, and the summary of a model."""

import html
import unicodedata

import numpy as np
import pytest

import gramfit
from gramfit.support.tables import Report, TextTable, abridged, number, p_value

Y = [3, 1, 4, 2, 7, 5, 9, 8]
K = list(range(8))
Z = [1, 0, 0, 1, 1, 0, 1, 0]


def cells(text):
    """Terminal cells, by Unicode's own tables."""
    composed = unicodedata.normalize("NFC", text)
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in composed)


def row_of(summary, term):
    [line] = [line for line in str(summary).splitlines() if line.startswith(f"{term}  ")]
    return line[len(term) :].split()


def test_wide_names_line_up():
    names = ["면적", unicodedata.normalize("NFD", "건물 연령"), "面積（㎡）", "size"]
    lines = TextTable(["", "값"], [[name, 10.0**at] for at, name in enumerate(names)]).text()
    assert len({cells(line) for line in lines.splitlines()}) == 1


def test_users_text_stays_text():
    name = "<b>a</b> & [red]$x$\x1b[2J\nb"
    report = Report(name, TextTable([name], [[name]]))
    assert str(report).count("<b>a</b> & [red]$x$\\x1b[2J\\nb") == 3
    assert "<b>" not in report._repr_html_()
    assert html.unescape(report._repr_html_()).count("<b>a</b> & [red]$x$") == 3


@pytest.mark.parametrize(
    ("value", "text"),
    [(3.0, "3"), (-0.0, "0"), (1 / 3, "0.333333"), (2439539.2, "2439539"), (999999.7, "1000000"),
     (1.5e-9, "1.5e-09"), (2.0**600, "4.14952e+180"), (np.nan, "NaN"), (np.inf, "inf")],
)  # fmt: skip
def test_numbers(value, text):
    assert number(value) == text


def test_a_p_value_that_underflows_is_not_shown_as_zero():
    assert (p_value(0.0), p_value(0.012345), p_value(np.nan)) == ("<1e-300", "0.0123", "NaN")


def test_a_long_table_keeps_its_ends():
    assert abridged(100, lambda at: [at], 4) == [[0], [1], ["..."], [98], [99]]


def test_the_summary_shows_the_models_figures():
    model = gramfit.fit({"k": K, "z": Z, "y": Y}, "y")
    summary = model.summary(level=0.9)
    statistics = model.coef, model.stderr, model.tvalues, model.pvalues, *model.conf_int(0.9).T
    for term, *expected in zip(model.terms, *statistics, strict=True):
        assert list(map(float, row_of(summary, term))) == pytest.approx(expected, rel=5e-3)
    assert "Lower 90%" in str(summary)
    assert f"R-squared: {model.r2:.6g}, adjusted: {model.adj_r2:.6g}" in repr(summary)
    assert "<td" in summary._repr_html_()


def test_the_summary_says_what_became_of_the_data():
    data = {"k": [None, *K[1:]], "twice": [2 * k for k in K], "g": [*"abababa", None], "y": Y}
    with pytest.warns(gramfit.GramfitWarning):
        model = gramfit.fit(data, "y", ["k", "twice", "g"])
    text = str(model.summary())
    assert "Rows: 6 used, 2 dropped for missing values (1 in k, 1 in g)" in text
    assert "Reference levels: g = a" in text
    assert "Standard errors: classical" in text
    assert "Aliased: twice" in text
    assert row_of(text, "twice") == ["aliased"]
    assert "Note: 1 term aliased" in text
    assert "Note:" not in str(model.summary(notes=False))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"se": "HC3"}, "HC3"),
        ({"se": "HAC", "lags": 2}, "2 lags"),
        ({"cluster": "g"}, "4 clusters"),
    ],
)
def test_the_summary_names_the_kind_of_standard_error(options, words):
    model = gramfit.fit({"k": K, "g": [*"abcdabcd"], "y": Y}, "y", ["k"], **options)
    [line] = [line for line in str(model.summary()).splitlines() if "Standard errors" in line]
    assert words in line
    assert float(row_of(model.summary(), "k")[1]) == pytest.approx(model.stderr[1], rel=1e-5)


def test_a_ridge_fit_shows_no_tests():
    summary = gramfit.fit(K, Y, ridge=2.0).summary()
    assert len(row_of(summary, "x0")) == 1
    assert "penalty 2" in str(summary)


def test_each_response_has_its_own_table():
    text = str(gramfit.fit({"k": K, "y": Y, "z": Z}, ["y", "z"]).summary())
    for name, values in {"y": Y, "z": Z}.items():
        part = text.split(f"Response: {name}")[1].split("Residual")[0]
        assert float(row_of(part, "k")[0]) == pytest.approx(np.polyfit(K, values, 1)[0], rel=1e-5)


def test_a_fit_with_no_freedom_left_says_so():
    assert "no residual degrees of freedom" in str(gramfit.fit([1, 2], [3, 5]).summary())
