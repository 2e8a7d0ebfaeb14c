"""Choosing columns, and what is said about bad input."""

import subprocess
import sys
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gramfit
from gramfit import GramfitError, GramfitWarning

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(20, 3)), RNG.normal(size=20)
DATA = {
    "Size sqft": X[:, 0],
    "층": X[:, 1],
    "rent": Y,
    "w": np.abs(X[:, 2]),
    "city": ["a", "b"] * 10,
}


def ones(width):
    return np.broadcast_to(1.0, (len(Y), width))


def changed(values, row, value):
    values = np.array(values)
    values[row] = value
    return values


def test_import_loads_nothing_else():
    code = (
        "import sys, numpy; before = set(sys.modules); import gramfit;"
        "print(*sorted(set(sys.modules) - before))"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert loaded.split() == ["gramfit", "gramfit.errors"]
    assert all(getattr(gramfit, name) for name in gramfit.__all__)


def test_names_match_despite_case_spacing_and_normal_form():
    model = gramfit.fit(DATA, " RENT", ["size  SQFT", unicodedata.normalize("NFD", "층")])
    assert model.terms == ["Intercept", "Size sqft", "층"]
    assert model.predict({"층": 1, "sizesqft": 2}) == pytest.approx(model.coef @ [1, 2, 1])


def test_one_column_cannot_stand_for_two():
    model = gramfit.fit({"x": X[:, 0], "X": X[:, 1], "y": Y}, "y")
    with pytest.raises(GramfitError, match="needs the columns 'x', 'X'"):
        model.predict({"x": 1})


def test_x_omitted_takes_named_numeric_columns_with_values():
    days = np.arange(20).astype("datetime64[D]")
    data = DATA | {"": np.arange(20), "blank": np.full(20, np.nan), "day": days}
    with pytest.warns(GramfitWarning, match="left out .text.: 'city'"):
        model = gramfit.fit(data, "rent", weights="w")
    assert model.terms == ["Intercept", "Size sqft", "층"]
    assert model.notes == [
        "left out (text): 'city'; to use text as a category, name the regressors",
        "left out (no name): ''",
        "left out (no values): 'blank'",
        "left out (dates): 'day'",
    ]


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frames_own_column_as_y_is_not_a_regressor(library):
    frame = library.DataFrame({"x": X[:, 0], "y": Y})
    assert gramfit.fit(frame, frame["y"]).terms == ["Intercept", "x"]
    assert gramfit.fit(frame, frame["y"] ** 2).terms == ["Intercept", "x", "y"]
    assert gramfit.fit(frame, frame[["y"]]).coef.shape == (2, 1)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("y", ["y", "y ~ ."])
def test_a_frames_own_weights_and_clusters_are_not_regressors(library, y):
    frame = library.DataFrame({"x": X[:, 0], "w": DATA["w"], "firm": np.arange(20) % 4, "y": Y})
    named = gramfit.fit(frame, y, weights="w", cluster="firm")
    given = gramfit.fit(frame, y, weights=frame["w"], cluster=frame["firm"])
    assert given.terms == ["Intercept", "x"]
    assert given.stderr == pytest.approx(named.stderr)


@pytest.mark.parametrize("container", [list, tuple, pd.Index])
def test_clusters_may_be_a_list_of_text(container):
    assert gramfit.fit(X, Y, cluster=container(DATA["city"])).n_clusters == 2


def test_a_numpy_integer_names_one_response():
    assert gramfit.moments(X).fit(y=np.int64(0)).coef.shape == (3,)


def test_odd_arguments_of_predict():
    model = gramfit.fit(X, Y)
    assert np.isnan(model.predict([None, 1, 2])).tolist() == [True]
    for weights, message in [("", "no column ''"), (["x0", "x1"], "must be one column")]:
        with pytest.raises(GramfitError, match=message):
            model.predict(X, "prediction", weights=weights)


def test_series_that_share_a_name_stay_apart():
    y = pd.Series(Y, name="a")
    model = gramfit.fit(pd.DataFrame(X, columns=list("bcd")), y, weights=1 / y**2)
    assert model.coef == pytest.approx(gramfit.fit(X, Y, weights=1 / Y**2).coef)
    assert (model.responses, model.weights) == (["a"], "weights")


def test_values_and_names_mix():
    frame = pd.DataFrame(DATA)
    right = gramfit.fit(frame, "rent", ["층", "w"], weights="w").coef
    for y in ("rent", frame.rent, Y.tolist(), frame.rent.rename("층")):
        for weights in ("w", frame.w, DATA["w"]):
            assert gramfit.fit(
                frame, y, frame.columns[[1, 3]], weights=weights
            ).coef == pytest.approx(right)
    assert gramfit.fit(np.c_[X, Y], 3, [0, 2]).coef == pytest.approx(gramfit.fit(X[:, ::2], Y).coef)


@pytest.mark.parametrize("y", [Y, Y[:, None], np.c_[Y, Y**2]])
@pytest.mark.parametrize("weights", [None, DATA["w"]])
def test_small_arrays_get_the_result_of_the_general_path(y, weights):
    short, general = (gramfit.fit(x, y, weights=weights) for x in (X, X.tolist()))
    assert short.record.design == general.record.design
    assert short.to_dict() == general.to_dict()
    assert short.coef.shape == (4, *y.shape[1:])
    for given in (y, None):
        short, general = (gramfit.moments(x, given, weights=weights) for x in (X, X.tolist()))
        assert short.record.design == general.record.design
        assert (short.cov == general.cov).all()


def test_missing_rows_are_counted_by_column():
    x, weights = changed(X, (slice(2, 5), 1), np.nan), changed(DATA["w"], [4, 9], np.nan)
    with pytest.warns(GramfitWarning, match="dropped 4 rows.*3 in 'x1', 2 in 'weights'") as caught:
        model = gramfit.fit(x, Y, weights=weights)
    assert caught[0].filename == __file__
    assert (model.n, model.missing) == (16, {"x1": 3, "weights": 2})
    assert np.flatnonzero(np.isnan(model.predict(x))).tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X, Y[1:]), {}, "19 in y but 20"),
        ((X[None], Y), {}, r"shape \(1, 20, 3\)"),
        ((X[:0], Y[:0]), {}, "no usable rows: the data have no rows"),
        (([], []), {}, "no usable rows"),
        ((X, Y * np.nan), {}, "no usable rows: dropped 20 rows.*'y'"),
        ((X, Y), {"weights": 0 * Y}, "no usable rows.*weight"),
        ((changed(X, (7, 2), -np.inf), Y), {}, "row 7: column 'x2' is infinite"),
        ((X, changed(Y, 3, np.inf)), {}, "row 3: column 'y' is infinite"),
        ((X, Y), {"weights": changed(DATA["w"], 5, -2)}, "row 5: weights cannot be negative"),
        ((X, Y), {"weights": X}, "weights must be one column"),
        ((X, changed(Y, 3, np.nan)), {"missing": "raise"}, "row 3: column 'y' has a missing"),
        ((X * 1j, Y), {}, "real numbers|complex"),
        ((X, Y * 1j), {}, "real numbers|complex"),
        (([[1, 2], [3, "four"]], [1, 2]), {}, "row 1.*four"),
        ((X, Y), {"weights": 1}, "weights=1 is one number"),
        ((X, DATA["city"]), {}, "y must hold numbers"),
        (("rent ~ w", DATA), {}, "the data come first"),
        ((ones(10**10), Y), {}, "10,000,000,000 columns in the data.*transpose"),
        ((X, ones(10**10)), {}, "10,000,000,000 columns in y"),
        ((ones(10_001), Y), {}, "10,001 columns; the limit is 10,000"),
        ((ones(10_000), ones(10_001)), {}, "fit the responses in several parts"),
        ((np.arange(20).astype("M8[ps]"), Y), {}, r"datetime64\[ps\].*convert it"),
        ((X, None), {}, "y is needed"),
        ((X, Y), {"ridge": -1.0}, "ridge must be"),
        ((X, Y), {"ridge": np.nan}, "ridge must be"),
        ((X, Y), {"missing": "skip"}, "missing must be"),
        ((X, Y), {"threads": 0}, "threads must be"),
        ((DATA, "rnt"), {}, "no column 'rnt'; nearest: 'rent'"),
        ((DATA, "rent", ["zzz"]), {}, "no column 'zzz'; the columns are 'Size sqft'"),
        ((DATA, "city"), {}, "y must hold numbers"),
        ((DATA, "rent", ["w", "W"]), {}, "'w' is asked for twice"),
        ((DATA, "rent", ["rent"]), {}, "both a response and a regressor"),
        ((DATA, "rent", X), {}, "x must be a column's name or a list of names"),
        ((DATA, "rent ~ w", ["w"]), {}, "a formula or x, not both"),
        (({"city": DATA["city"], "y": Y}, "y"), {}, "no numeric column.*'city'"),
        (({"Ab": Y, "aB": Y, "y": Y}, "y", "ab"), {}, "could mean any of 'Ab', 'aB'"),
        ((pd.DataFrame(X, columns=["a", "a", "y"]), "y"), {}, "2 columns are named 'a'"),
    ],
)
def test_errors_say_what_and_where(arguments, options, message):
    with pytest.raises(GramfitError, match=message):
        gramfit.fit(*arguments, **options)


@pytest.mark.parametrize("x", [[2, 0, 1], [1]])
def test_a_frame_as_wide_as_the_fitted_array_is_read_like_it(x):
    model = gramfit.fit(X, Y, x)
    assert model.predict(pd.DataFrame(X, columns=list("abc"))) == pytest.approx(model.predict(X))


@pytest.mark.parametrize("x", [[1, 2.5, 4, 2**60], [[1, 0], [2, 7], [4, 1.5], [8, 2]]])
def test_short_lists_give_the_fit_of_the_general_way(x):
    y = [5, 7, 9.5, 3]
    assert gramfit.fit(x, y).to_dict() == gramfit.fit(tuple(x), tuple(y)).to_dict()
