"""Pictures: what is drawn is checked against the data, and that no text is cut off."""

import io
import subprocess
import sys
import warnings
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.text import Text

import gramfit
from gramfit.cli.arguments import PLOT_KINDS
from gramfit.report.plots import KINDS

matplotlib.use("agg")

IRIS = Path(__file__).parents[2] / "examples" / "iris.csv"
RANDOM = np.random.default_rng(8)
X = RANDOM.normal(size=(60, 3))
Y = X @ [1, -2, 0.5] + RANDOM.normal(size=60)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def words(figure):
    return "\n".join(text.get_text() for text in figure.findobj(Text))


def points(ax, at=0):
    dots = [found for found in ax.collections if type(found).__name__ == "PathCollection"]
    return np.ma.filled(dots[at].get_offsets(), np.nan)


def assert_legible(figure):
    figure.canvas.draw()
    box = figure.get_tightbbox()
    assert min(box.min) >= 0
    assert np.all(box.max <= figure.get_size_inches())
    for ax in figure.axes:
        if ax.name == "3d":  # the box above leaves this name out
            corners = ax.zaxis.label.get_window_extent().corners()
            assert all(figure.bbox.contains(*corner) for corner in corners)


def test_the_command_line_offers_every_kind():
    assert list(PLOT_KINDS) == list(KINDS)


@pytest.mark.parametrize("kind", ["fit", "means", "diagnostics", *PLOT_KINDS[-3:]])
@pytest.mark.parametrize("by", [None, "species"])
def test_nothing_is_cut_off(kind, by):
    x = ["sepal_length"] if by else ["sepal_length", "petal_length"]
    fit = (
        gramfit.fit_by(IRIS, "sepal_width", x, by=by) if by else gramfit.fit(IRIS, "sepal_width", x)
    )
    figure = fit.plot(IRIS, kind=kind)
    assert_legible(figure)
    assert not by or "virginica" in words(figure)


@pytest.mark.parametrize(
    ("kind", "scale"), [("fit", 1e-7), ("fit", 1e4), ("cost", 1e2), ("cost", 1e3)]
)
def test_long_ticks_do_not_crowd_out_the_name_of_z(kind, scale):
    assert_legible(gramfit.fit(X[:, :2], Y * scale).plot(X[:, :2], Y * scale, kind=kind))


def test_the_caption_clears_the_power_of_ten():
    figure = gramfit.fit(X[:, 0], Y * 1e7).plot(X[:, 0], Y * 1e7)
    assert_legible(figure)
    [caption], power = figure.axes[0].texts, figure.axes[0].yaxis.get_offset_text()
    assert power.get_text() == "1e7"
    assert not caption.get_window_extent().overlaps(power.get_window_extent())


def test_points_line_and_band():
    model, (figure, ax) = gramfit.fit(X[:, 0], Y), plt.subplots()
    assert model.plot(X[:, 0], Y, ax=ax, level=0.9) is figure
    np.testing.assert_array_equal(points(ax), np.column_stack([X[:, 0], Y]))
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, np.polyval(np.polyfit(X[:, 0], Y, 1), x), atol=1e-12)
    band = ax.collections[1].get_paths()[0].vertices
    _, lower, upper = model.predict(x[:1], "confidence", 0.9)[0]
    assert {*band[band[:, 0] == x[0], 1].round(9)} == {round(lower, 9), round(upper, 9)}
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x0", "y")


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("width", [1, 2, 3])
def test_the_caption_gives_r2_of_the_rows_shown(width, intercept):
    x, y, weights = X[:, :width], Y + 1, 1.0 + np.arange(60) % 3
    model = gramfit.fit(x, y, weights=weights, intercept=intercept)
    assert f"R² = {model.r2:.3f}" in words(model.plot(x, y, weights=weights))
    x, y = x[:20], y[:20]
    r2 = 1 - np.sum((y - model.predict(x)) ** 2) / np.sum((y - intercept * y.mean()) ** 2)
    assert f"R² = {r2:.3f}".replace("-", "−") in words(model.plot(x, y))


def test_a_formula_of_one_variable_is_a_curve():
    data = {"x": X[:, 0], "y": Y}
    x, y = gramfit.fit(data, "y ~ x + I(x**2)").plot(data).axes[0].lines[0].get_data()
    np.testing.assert_allclose(y, np.polyval(np.polyfit(X[:, 0], Y, 2), x), atol=1e-12)


@pytest.mark.parametrize("grouped", [True, False])
def test_a_line_for_each_group_or_level(grouped):
    data = {"x": X[:, 0], "y": Y, "g": np.array([*"cab"] * 20)}
    fit = gramfit.fit_by(data, "y", ["x"], by="g") if grouped else gramfit.fit(data, "y ~ x * g")
    [ax] = fit.plot(data).axes
    for at, (level, line) in enumerate(zip("abc", ax.lines, strict=True)):
        x, y = X[data["g"] == level, 0], Y[data["g"] == level]
        np.testing.assert_array_equal(points(ax, at), np.column_stack([x, y]))
        np.testing.assert_allclose(
            line.get_ydata(), np.polyval(np.polyfit(x, y, 1), line.get_xdata())
        )


def test_of_many_groups_the_largest_are_drawn():
    keys = np.append(np.arange(40) // 2, np.full(20, 19))
    figure = gramfit.fit_by(X[:, 0], Y, by=keys).plot(X[:, 0], Y, by=keys)
    assert "the 8 largest of 20 groups" in words(figure)
    assert len(points(figure.axes[0], 7)) == 22
    assert len(figure.axes[0].lines) == 20


def test_two_regressors_give_a_plane_and_more_give_observed_against_fitted():
    assert gramfit.fit(X[:, :2], Y).plot(X[:, :2], Y).axes[0].name == "3d"
    model = gramfit.fit(X, Y)
    [ax] = model.plot(X, Y).axes
    np.testing.assert_allclose(points(ax), np.column_stack([model.predict(X), Y]))


def test_diagnostics_agree_with_diagnose():
    data = {"a": np.append(np.nan, X[1:, 0]), "y": Y, "w": np.arange(60) % 4}
    with pytest.warns(gramfit.GramfitWarning):
        model = gramfit.fit(data, "y", ["a"], weights="w")
    found, figure = model.diagnose(data), model.plot(data, kind="diagnostics")
    residuals, qq, scale, leverage = map(points, figure.axes)
    used = found.used
    np.testing.assert_allclose(residuals[:, 1], (found.residuals * data["w"] ** 0.5)[used])
    np.testing.assert_allclose(leverage.T, [found.leverage[used], found.standardized[used]])
    np.testing.assert_allclose(scale.T, [found.fitted[used], abs(found.standardized[used]) ** 0.5])
    np.testing.assert_array_equal(np.argsort(qq[:, 0]), np.argsort(qq[:, 1]))
    assert str(np.nanargmax(found.cooks_distance)) in [t.get_text() for t in figure.axes[3].texts]


def test_means_at_each_value_use_every_row():
    x = np.arange(300_000) % 7 * 0.1
    y, weights = x**2 + np.arange(300_000) % 5, 1.0 + np.arange(300_000) % 3
    figure = gramfit.fit(x, y, weights=weights).plot(x, y, weights=weights, kind="means")
    expected = [[at, np.average(y[x == at], weights=weights[x == at])] for at in np.unique(x)]
    np.testing.assert_allclose(points(figure.axes[0]), expected)
    assert "All 300,000 rows, averaged at each value" in words(figure)


def test_large_data_are_sampled_evenly_or_binned_and_the_picture_says_so():
    x = np.arange(400_000.0)
    y = 2 * x + np.random.default_rng(0).normal(size=len(x))
    y[123_456] += 500
    model = gramfit.fit(x, y)
    one, two = (model.plot(x, y, threads=threads) for threads in (1, 2))
    np.testing.assert_array_equal(points(one.axes[0]), points(two.axes[0]))
    counts, _ = np.histogram(points(one.axes[0])[:, 0], 10, (0, 400_000))
    assert counts.sum() == 5000
    assert counts.min() > 420
    assert "A random 5,000 of 400,000 rows" in words(one)
    assert "123,456" in words(model.plot(x, y, kind="residuals"))
    means = model.plot(x, y, kind="means")
    np.testing.assert_allclose(points(means.axes[0])[:, 0], np.arange(8e3, 4e5, 16e3), atol=800)
    assert "in bins" in words(means)


def test_coefficients_and_correlations():
    model = gramfit.fit(X, Y)
    ax = model.plot(kind="coefficients", level=0.8).axes[0]
    bars = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(bars, model.conf_int(0.8)[1:])
    image = model.plot(kind="correlation").axes[0].images[0].get_array()
    np.testing.assert_allclose(image, np.corrcoef(X, Y, rowvar=False))


@pytest.mark.parametrize("ridge", [0.0, 20.0])
def test_contours_join_points_of_equal_cost(ridge):
    x = X[:, 0] + 3
    model, (figure, ax) = gramfit.fit(x, Y, ridge=ridge), plt.subplots()
    model.plot(kind="cost", ax=ax)
    levels = [float(label.get_text()) for label in figure.axes[1].get_yticklabels()]
    for ring, level in zip(ax.patches, levels[:0:-1], strict=True):
        b0, b1 = ring.get_xy().T
        cost = np.mean((Y[:, None] - b0 - b1 * x[:, None]) ** 2, axis=0) + ridge * b1**2 / 60
        np.testing.assert_allclose(cost, level, rtol=1e-3)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [model.coef])


def test_a_descent_is_drawn_on_the_cost():
    descent = gramfit.moments(X[:, 0] + 3, Y).descend()
    figure = descent.plot()
    np.testing.assert_array_equal(figure.axes[0].lines[1].get_xydata(), descent.path)
    np.testing.assert_array_equal(figure.axes[1].lines[0].get_ydata(), descent.cost)
    assert_legible(figure)


@pytest.mark.parametrize("kind", ["fit", "coefficients", "correlation", "cost"])
def test_names_stay_text(kind):
    name = r"$\nonsense$"  # matplotlib would refuse to typeset it
    data = {name: X[:, 0], "y": Y, "g": ["_a", name] * 30}
    figure = gramfit.fit(data, "y", [name, "g"]).plot(data, kind=kind)
    figure.canvas.draw()
    assert name in words(figure)
    assert kind != "fit" or "_a" in words(figure)


def test_a_name_gets_a_font_with_its_glyphs_or_a_warning(monkeypatch):
    def drawn(name):
        data = {name: X[:, 0], "y": Y}
        figure = gramfit.fit(data, "y").plot(data)
        figure.savefig(io.BytesIO())
        return figure.axes[0].xaxis.label.get_fontfamily()

    with warnings.catch_warnings():
        warnings.simplefilter("error")  # matplotlib warns of each glyph that it cannot find
        assert len(drawn("\N{MATHEMATICAL SCRIPT SMALL A}")) > 1  # only its STIX fonts have this
    fonts = matplotlib.font_manager.fontManager
    monkeypatch.setattr(fonts, "ttflist", [f for f in fonts.ttflist if "DejaVu" in f.name])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        drawn("관리비")
    assert "no font" in str(caught[0].message)


def test_dates_are_shown_as_dates():
    data = {"day": np.datetime64("2020-01-01") + np.timedelta64(30, "D") * np.arange(60), "y": Y}
    figure = gramfit.fit(data, "y", ["day"]).plot(data)
    assert "2022" in [label.get_text() for label in figure.axes[0].get_xticklabels()]


def test_one_of_several_responses():
    data = {"x": X[:, 0], "y": Y, "z": X[:, 1]}
    model = gramfit.fit(data, ["y", "z"])
    np.testing.assert_array_equal(points(model.plot(data, response="z").axes[0]), X[:, :2])
    with pytest.raises(gramfit.GramfitError, match="response="):
        model.plot(data)


def test_mistakes():
    model = gramfit.fit({"a": X[:, 0], "b": X[:, 1], "y": Y}, "y")
    data = {"a": [1, 2], "b": [1, 2], "y": [1, 2]}
    for message, call in {
        "kind must be one of": lambda: model.plot(data, kind="pie"),
        "needs the data": model.plot,
        "without the response": lambda: gramfit.fit(X, Y).plot(X),
        "too large": lambda: gramfit.fit(X, Y * 2.0**600).plot(kind="cost"),
        'projection="3d"': lambda: model.plot(data, ax=plt.subplot()),
        "a list of 4": lambda: model.plot(data, kind="diagnostics", ax=plt.subplot()),
        "no usable rows": lambda: model.plot(data | {"y": [np.nan, np.nan]}),
        "row 1.*'a' is infinite": lambda: model.plot(data | {"a": [np.nan, np.inf]}),
    }.items():
        with pytest.raises(gramfit.GramfitError, match=message):
            call()


@pytest.mark.parametrize("kind", ["fit", "means", "residuals"])
def test_rows_that_the_fit_lost_to_another_column_are_not_drawn(kind):
    firm = np.where(np.arange(60) < 9, np.nan, np.arange(60) % 7)
    data = {"x": X[:, 0], "y": Y, "firm": firm}
    with pytest.warns(gramfit.GramfitWarning):
        named = gramfit.fit(data, "y", "x", cluster="firm")
        passed = gramfit.fit(X[:, 0], Y, cluster=firm)
        smaller = gramfit.moments(data, "y").fit(["x"])
    for figure in (
        named.plot(data, kind=kind),
        passed.plot(X[:, 0], Y, cluster=firm, kind=kind),
        smaller.plot(data, kind=kind),
    ):
        assert len(points(figure.axes[0])) == 51
    assert len(points(named.plot({"x": X[:, 0], "y": Y}, kind=kind).axes[0])) == 60


def test_rows_are_left_out_as_far_as_the_data_have_the_columns_that_decide_it():
    row = np.arange(60)
    data = {"x": X[:, 0], "y": Y, "row": row, "firm": np.where(row < 50, row % 7, np.nan)}
    with pytest.warns(gramfit.GramfitWarning):
        model = gramfit.fit(data, "y", "x", where="row >= 5", cluster="firm")
    for absent, n_drawn in {"": 45, "row": 50, "firm": 55, "row firm": 60}.items():
        others = {name: data[name] for name in data if name not in absent.split()}
        assert len(points(model.plot(others).axes[0])) == n_drawn
    with pytest.raises(gramfit.GramfitError, match="the fit's condition 'row >= 5'"):
        model.plot(data | {"row": -row})


def test_rows_without_a_cluster_are_drawn_in_no_group():
    row = np.arange(60)
    data = {"x": X[:, 0], "y": Y, "g": row // 30, "firm": np.where(row < 50, row % 7, np.nan)}
    with pytest.warns(gramfit.GramfitWarning):
        fits = gramfit.fit_by(data, "y", "x", by="g", cluster="firm")
    [ax] = fits.plot(data).axes
    assert [len(points(ax, at)) for at in (0, 1)] == [30, 20]


def test_without_matplotlib_the_error_says_what_to_install():
    code = "import sys, gramfit; sys.modules['matplotlib'] = None; gramfit.fit([1], [3]).plot()"
    stderr = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert 'pip install "gramfit[plot]"' in stderr.splitlines()[-1]


def test_the_cost_of_a_fit_on_years_is_a_bowl_and_not_a_hairline():
    year = 1990.0 + np.arange(60)
    model = gramfit.fit({"year": year, "y": Y}, "y")
    ax = model.plot(kind="cost", ax=plt.axes()).axes[0]
    assert ax.get_xlabel() == "Fit at the mean of year"
    level, slope = ax.patches[0].get_xy().T
    costs = np.mean((Y - level[:, None] - np.outer(slope, year - year.mean())) ** 2, axis=1)
    np.testing.assert_allclose(costs, model.mse + Y.var())
    assert abs(np.corrcoef(level, slope)[0, 1]) < 0.1


def test_a_valley_of_two_nearly_equal_columns_stays_visible():
    model = gramfit.fit(np.column_stack([X[:, 0], X[:, 0] + 1e-4 * X[:, 1]]), Y)
    rings = model.plot(kind="cost", ax=plt.axes()).axes[0].patches
    assert len(rings) > 1
    assert all(ring.get_edgecolor() == ring.get_facecolor() for ring in rings)


def test_an_equation_in_dates_says_how_they_count():
    data = {"day": np.datetime64("2020-01-01") + np.arange(60).astype("m8[D]"), "y": Y}
    assert "days since 1970" in words(gramfit.fit(data, "y", "day").plot(data))
