"""Which cells are one key, which terms are real, and which predictions the data support."""

import datetime
import io
import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit import GramfitError, GramfitWarning
from gramfit.cli import main
from gramfit.sklearn import LinearRegression

RANDOM = np.random.default_rng(11)


def last(fits):
    return fits.coef[-1]


# Each way to fit all the rows, giving the coefficients.
WAYS = {
    "fit": lambda data, *model: gramfit.fit(data, *model).coef,
    "moments": lambda data, *model: gramfit.moments(data, *model).fit().coef,
    "fit_by": lambda data, *model: last(gramfit.fit_by(data.assign(one=1), *model, by="one")),
    "fit_rolling": lambda data, *model: last(gramfit.fit_rolling(data, *model, window=len(data))),
}
every_way = pytest.mark.parametrize("coef", WAYS.values(), ids=WAYS)


@pytest.fixture
def cases(shared):
    return shared / "cases"


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: (main(list(map(str, words))), *capfd.readouterr())


# Numbers


@every_way
def test_whole_float32_years_are_exact(coef):
    frame = pd.DataFrame({"year": np.tile(np.arange(1990.0, 2025), 3)})
    frame["y"] = ((frame.year - 2007) / 9) ** 3 + RANDOM.normal(0, 0.1, len(frame))
    formula = "y ~ year + I(year^2) + I(year^3)"
    assert_allclose(coef(frame.astype({"year": "f4"}), formula), coef(frame, formula), rtol=1e-9)


@pytest.mark.parametrize(
    "coef",
    [
        lambda x, y: gramfit.fit(x, y).slopes,
        lambda x, y: gramfit.moments(x, y).fit().slopes,
        lambda x, y: gramfit.fit_by(x, y, by=np.ones(len(y))).slopes[0],
        lambda x, y: gramfit.fit_rolling(x, y, window=len(y)).slopes[-1],
        lambda x, y: LinearRegression().fit(x, y).coef_,
    ],
)
def test_whole_float32_years_and_their_squares_are_exact(coef):
    year = np.tile([2022.0, 2023, 2024], 20)
    x, y = np.column_stack([year, year**2]), (year - 2023) ** 2 + RANDOM.normal(0, 0.01, 60)
    assert_allclose(coef(x.astype("f4"), y), coef(x, y), rtol=1e-6)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("holder", [list, iter])
@pytest.mark.parametrize("n_rows", [50, 20_000])
def test_one_float32_table_among_others_sets_the_precision(holder, order, n_rows):
    def tables():
        for dtype in ["f8", "f4"][::order]:
            a, b, y = RANDOM.normal(size=(3, n_rows)).astype(dtype)
            yield {"a": a, "b": b, "c": a + b, "y": y, "one": 1}

    x = ["a", "b", "c"]
    for fit in (
        lambda data: gramfit.fit(data, "y", x).coef,
        lambda data: gramfit.moments(data, "y", x).fit().coef,
        lambda data: last(gramfit.fit_by(data, "y", x, by="one")),
        lambda data: last(gramfit.fit_rolling(data, "y", x, window=2 * n_rows)),
    ):
        with pytest.warns(GramfitWarning, match="without a coefficient.*'c'"):
            assert np.isnan(fit(holder(tables()))).tolist() == [False, False, False, True]


# Predictions


@pytest.mark.parametrize("formula", ["y ~ a*b", "y ~ C(a, ref='r')*b", "y ~ 0 + a:b"])
@pytest.mark.filterwarnings("ignore:1 term aliased")
def test_an_empty_cell_has_no_prediction(cases, formula, command):
    rows = {"a": ["r", "q", "r"], "b": ["v", "v", "u"]}
    path = cases / "empty_cell.csv"
    for model in (gramfit.fit(path, formula), gramfit.moments(path, formula).fit()):
        with pytest.warns(GramfitWarning, match="does not determine the value of 1 row") as caught:
            found = model.predict(rows, "confidence")
        assert len(caught) == 1
        assert np.isnan(found[0]).all()
        assert_allclose(found[1:, 0], [13, 8])
    pd.DataFrame(rows).to_csv("new.csv", index=False)
    command("fit", path, "-f", formula, "--save", "model.json")
    _, out, err = command("predict", "model.json", "new.csv")
    assert out.splitlines()[1:] == ["r,v,", "q,v,13", "r,u,8"]
    assert err.count("does not determine") == 1


@pytest.mark.parametrize("absent", ["a", "c"])
def test_a_level_that_a_group_lacks_has_no_prediction(absent):
    frame = pd.DataFrame({"k": list("abc") * 4, "g": [1] * 6 + [2] * 6, "y": np.arange(12.0)})
    with pytest.warns(GramfitWarning, match="1 of 2 groups"):
        fits = gramfit.fit_by(frame.query("g == 1 or k != @absent"), "y", "k", by="g")
    with pytest.warns(GramfitWarning, match="does not determine"):
        assert_allclose(fits.predict({"k": [absent, "b"], "g": 2}), [np.nan, 8.5])


def test_a_picture_describes_the_rows_that_it_shows():
    model = gramfit.fit([0, 2, 4, 6], [0, 1, 2, 3])
    figure = model.plot([0, 2, 4], [1, 0, 2])  # 2 of the 2 in squares about the mean are left
    [caption] = figure.axes[0].texts
    plt.close(figure)
    assert "3 rows" in caption.get_text()
    assert "R² = 0" in caption.get_text().replace("-", "")


@pytest.mark.parametrize(("fitted", "new"), [("%", ""), ("", "%"), ("€", "$")])
def test_a_mark_that_changes_between_fit_and_prediction(fitted, new, command):
    with open("old.csv", "w") as old, open("new.csv", "w") as later:
        old.write(f"x,y\n10{fitted},1\n20{fitted},2\n30{fitted},4\n")
        later.write(f"x\n0.2{new}\n")
    with pytest.raises(GramfitError, match=fitted or new):
        gramfit.fit("old.csv", "y").predict("new.csv")
    with pytest.raises(GramfitError, match=fitted or new):
        gramfit.moments("old.csv", x="x") + gramfit.moments("new.csv")
    command("fit", "old.csv", "-y", "y", "--save", "model.json")
    status, _, err = command("predict", "model.json", "new.csv")
    assert (status, (fitted or new) in err) == (2, True)


def test_predictions_keep_the_decimal_comma_of_the_fitted_file(command):
    with open("old.csv", "w") as old, open("new.csv", "w") as new:
        old.write("x;y\n1;0,5\n2;1,0\n4;2,0\n")
        new.write("id;x\n1;3\n")
    command("fit", "old.csv", "-y", "y", "--save", "model.json")
    assert command("predict", "model.json", "new.csv")[1].splitlines()[1] == "1;3;1,5"


# Keys and levels


@pytest.mark.parametrize("name", ["ids_merge.csv", "ids_exponent.csv"])
def test_keys_that_numbers_would_merge(cases, name, command):
    path = cases / name
    for call in (
        lambda data: gramfit.fit(data, "y", "x", cluster="plot"),
        lambda data: gramfit.fit_by(data, "y", "x", by="plot"),
        lambda data: gramfit.moments(data, "y ~ x + C(plot)"),
        lambda data: gramfit.fit_rolling(data, "y ~ x + C(plot)", window=12),
    ):
        with pytest.raises(GramfitError, match=r"text=.*numeric="):
            call(path)
    model = gramfit.fit(gramfit.csv(path, text=["plot"]), "y", "x", cluster="plot")
    assert (model.n_clusters, model.stderr[1]) == (6, pytest.approx(0.105270856))
    flags = "fit", path, "-y", "y", "-x", "x", "--cluster", "plot", "--json"
    assert command(*flags)[0] == 2
    assert json.loads(command(*flags, "--text", "plot")[1])["n_clusters"] == 6


@pytest.mark.filterwarnings("ignore:column 'plot' has levels")
def test_a_model_knows_that_its_keys_are_text(cases, tmp_path):
    path, frame = cases / "ids_merge.csv", pd.read_csv(cases / "ids_merge.csv")
    as_text = gramfit.csv(path, text=["plot"])
    gramfit.fit_by(as_text, "y", "x", by="plot").save(tmp_path / "fits.json")
    fits, model = gramfit.load(tmp_path / "fits.json"), gramfit.fit(as_text, "y", ["plot"])
    assert_allclose(fits.predict(path), frame.y)  # two rows to a group
    assert_allclose(model.predict(path), model.predict(as_text))
    with pytest.raises(GramfitError, match=r"'1\.10', which a number cannot spell"):
        fits.predict(frame)


KEYS = {
    "booleans": [False, True],
    "integers": [7, 2**53 + 1],
    "floats": [0.5, 2.0],
    "dates": [datetime.date(2024, 2, 29), datetime.date(2024, 3, 1)],
    "times": [datetime.datetime(2024, 2, 29), datetime.datetime(2024, 2, 29, 9, 30)],
    "text": ["a", "서울"],
}


@pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)
def test_a_key_is_the_same_from_any_source(keys, tmp_path):
    frame = pd.DataFrame({"k": keys * 2, "y": [1.0, 5, 3, 7]})
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    sources = [frame, pl.from_pandas(frame), pa.table(frame), frame.to_dict("list")]
    sources += [tmp_path / "t.csv", tmp_path / "t.parquet"]
    for fitted in sources:
        gramfit.fit_by(fitted, "y ~ 1", by="k").save(tmp_path / "fits.json")
        fits, model = gramfit.load(tmp_path / "fits.json"), gramfit.fit(fitted, "y ~ C(k)")
        assert fits.keys == keys
        assert type(fits.keys[0]) is type(keys[0])
        for new in sources:
            assert_allclose([fits.predict(new), model.predict(new)], [[2, 6, 2, 6]] * 2)


@every_way
def test_a_boolean_has_two_levels_where_r_keeps_both(cases, coef):
    frame, expected = pd.read_csv(cases / "flag.csv"), [-0.175, 2.048333333, 4.521666667]
    assert_allclose(coef(frame, "y ~ x:treated"), expected)
    assert_allclose(gramfit.fit(cases / "flag.csv", "y ~ x:treated").coef, expected)
    assert_allclose(coef(frame, "y ~ 0 + treated"), frame.groupby("treated").y.mean())


@every_way
def test_a_declared_order_gives_the_reference(coef):
    order = ["low", "mid", "high"]
    frame = pd.DataFrame({"k": pd.Categorical(order[::-1] * 2, order), "y": [9, 5, 1, 9, 5, 1.0]})
    assert_allclose(coef(frame, "y", ["k"]), [1, 4, 8])
    assert_allclose(coef(frame.assign(k=pd.cut(frame.y, [0, 2, 5, 10])), "y ~ k"), [1, 4, 8])


def test_a_declared_order_reaches_groups_and_merged_moments():
    order = ["low", "mid", "high"]
    frame = pl.DataFrame({"k": pl.Series(order[::-1] * 2, dtype=pl.Enum(order)), "y": range(6)})
    assert gramfit.fit_by(frame, "y ~ 1", by="k").keys == order
    total = gramfit.moments(frame[:1], "y ~ k") + gramfit.moments(frame[1:], "y ~ k")
    assert total.fit().terms[1:] == ["k[T.mid]", "k[T.high]"]


@pytest.mark.parametrize(
    "fit",
    [
        gramfit.fit,
        lambda *given: gramfit.fit(*given, cluster="id"),
        lambda *given: gramfit.moments(*given).fit(),
        lambda *given: gramfit.fit_by(*given, by="half"),
        lambda *given: gramfit.fit_rolling(*given, window=60),
    ],
)
def test_a_regressor_that_is_constant_within_each_level(fit):
    frame = pd.DataFrame({"id": np.arange(120) % 10, "x": RANDOM.normal(size=120)})
    frame = frame.assign(educ=frame.id**2 % 7, half=frame.index // 60)
    frame["y"] = frame.educ + frame.x + RANDOM.normal(0, 0.1, 120)
    with pytest.warns(GramfitWarning, match="not identified.*: 'educ'$"):
        found = fit(frame, "y ~ educ + x + C(id)")
    assert found.unidentified == ["educ"]
    assert_array_equal(np.isnan(np.atleast_2d(found.pvalues)[-1, 1:3]), [True, False])
    if isinstance(found, gramfit.Model):
        assert "not identified" in str(found.summary())
    if hasattr(found, "save"):
        found.save(file := io.BytesIO())
        assert gramfit.load(io.BytesIO(file.getvalue())).unidentified == ["educ"]


def test_a_level_that_is_only_absent_leaves_the_others_identified():
    k = np.arange(60) // 10 * (np.arange(60) % 2)  # the reference is in every other row
    frame = pd.DataFrame({"k": k, "x": RANDOM.normal(size=60), "y": range(60)})
    with pytest.warns(GramfitWarning, match="without a coefficient"):
        assert gramfit.fit_by(frame, "y ~ x + C(k)", by=np.arange(60) // 30).unidentified == []
        assert gramfit.fit_rolling(frame, "y ~ x + C(k)", window=30).unidentified == []


@pytest.mark.parametrize("formula", ["y ~ x %in% g", "y ~ (x+1):g", "y ~ (0+x)*g"])
def test_notation_that_r_reads_in_its_own_way_is_refused(formula):
    with pytest.raises(GramfitError, match="write"):
        gramfit.fit({"y": [1, 2, 3], "x": [1, 2, 4], "g": list("aab")}, formula)


@every_way
@pytest.mark.parametrize(
    ("levels", "message"),
    [(["North", "North."] * 5, "'North', 'North.'"), ([*"abcdefg", *"abc"], "for most rows")],
)
def test_doubtful_levels_get_a_warning(coef, levels, message):
    frame = pd.DataFrame({"k": levels, "y": np.arange(10.0)})
    with pytest.warns(GramfitWarning, match=message):
        coef(frame, "y ~ k")


@every_way
def test_text_that_is_left_out_gets_a_warning(coef):
    with pytest.warns(GramfitWarning, match="left out .text.: 'k'"):
        coef(pd.DataFrame({"k": list("aab"), "x": [1, 2, 4], "y": [1, 3, 2]}), "y")


def test_two_cluster_columns_are_not_joined_or_dropped(shared, command):
    path = shared / "panel/petersen.csv"
    flags = "--cluster", "firm", "--cluster", "year", "--json"
    stderr = json.loads(command("fit", path, "-y", "y", "-x", "x", *flags)[1])["stderr"]
    assert stderr == gramfit.fit(path, "y", "x", cluster=["firm", "year"]).stderr.tolist()
    assert stderr[1] == pytest.approx(0.0553, rel=1e-3)


@every_way
@pytest.mark.filterwarnings("ignore:.*without a coefficient")
def test_the_base_of_an_event_study(shared, coef):
    frame = pd.read_csv(shared / "panel/base_did.csv")
    absorbed = gramfit.fit(frame, "y ~ C(period, ref=5):treat | id + period")
    found = coef(frame, "y ~ C(period, ref=5):treat + C(period) + C(id)")
    assert absorbed.reference_levels == {"C(period, ref=5)": 5}
    assert_allclose(found[-9:], absorbed.coef, rtol=1e-9)


def test_a_reference_stays_in_an_interaction_that_needs_it():
    data = {"g": list("aabb"), "x": [1, 2, 1, 2], "y": [1, 3, 0, 5]}
    assert_allclose(gramfit.fit(data, "y ~ C(g, ref='b') / x").coef, [-5, 4, 2, 5])


def test_load_needs_a_file():
    with pytest.raises(GramfitError, match="path or an open file"):
        gramfit.load(None)
