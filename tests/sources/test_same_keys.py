"""A key, a unit or a declared order means the same from every source."""

import io
from decimal import Decimal

import dask.array as da
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from csv_tools import opened
from numpy.testing import assert_allclose

import gramfit
from gramfit import GramfitError, GramfitWarning

X = np.arange(12.0)
FRAME = pd.DataFrame({"x": X, "y": X**2 % 7})
# Each way for a column to be a key.
FITS = {
    "group": lambda data: gramfit.fit_by(data, "y ~ x", by="k"),
    "level": lambda data: gramfit.fit(data, "y ~ x + C(k)"),
    "absorbed": lambda data: gramfit.fit(data, "y ~ x", absorb="k"),
}
every_role = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)


def keyed(*keys):
    return FRAME.assign(k=np.resize(keys, 12))


def file_of(frame, **options):
    return opened(frame.to_csv(index=False), **options)


def reloaded(model):
    model.save(file := io.BytesIO())
    return gramfit.load(io.BytesIO(file.getvalue()))


@every_role
@pytest.mark.parametrize(
    "keys", [("True", "False"), ("TRUE", "FALSE"), ("01", "02134"), ("2024-01", "2024-02")]
)
def test_a_file_and_a_frame_of_the_same_text(fit, keys):
    frame = keyed(*keys)
    right = fit(frame).predict(frame)
    assert_allclose(fit(file_of(frame)).predict(frame), right)
    assert_allclose(fit(frame).predict(file_of(frame)), right)


@every_role
@pytest.mark.parametrize("keys", [("NA", "EU"), ("NULL", "7")])
def test_a_marker_that_was_fitted_is_a_key(fit, keys):
    frame = keyed(*keys)
    model = reloaded(fit(file_of(frame, text="k", not_na=keys[0])))
    assert_allclose(model.predict(file_of(frame)), fit(frame).predict(frame))
    assert_allclose(model.predict(file_of(frame[::2])), fit(frame).predict(frame[::2]))


@every_role
def test_float32_keys_are_their_decimals(fit):
    frame = keyed(*np.float32([0.1, 0.2]))
    assert_allclose(fit(frame).predict(file_of(frame)), fit(frame).predict(frame))


@pytest.mark.parametrize(
    ("data", "key"),
    [
        (lambda: keyed(False, True), "True"),
        (lambda: keyed("False", "True"), True),
        (lambda: keyed(*np.float32([0.2, 0.1])), 0.1),
        (lambda: file_of(keyed("10001", "02134")), "02134"),
        (lambda: keyed(pd.Period("2024-01"), pd.Period("2024-02")), pd.Period("2024-02")),
    ],
)
def test_finding_a_group(data, key):
    assert_allclose(FITS["group"](data())[key].coef, gramfit.fit(FRAME[1::2], "y ~ x").coef)


@pytest.mark.parametrize(("formula", "by"), [("y ~ x", "k"), ("y ~ x + C(k, ref='True')", None)])
def test_moments_of_booleans_and_of_their_text(formula, by):
    frame = keyed(True, False)
    parts = [frame[:6], frame[6:].astype({"k": str})]
    for order in (parts, parts[::-1]):
        total = sum(gramfit.moments(part, formula, by=by) for part in order)
        assert_allclose(total.fit().coef, gramfit.moments(frame, formula, by=by).fit().coef)


@pytest.mark.parametrize(("formula", "by"), [("y ~ x", "k"), ("y ~ x + C(k)", None)])
def test_moments_of_keys_read_as_text_and_as_numbers(formula, by):
    frame = keyed("007", "008")
    with pytest.raises(GramfitError, match="read it as text in both"):
        sum(gramfit.moments(data, formula, by=by) for data in (frame, file_of(frame)))


@pytest.mark.parametrize(
    "table",
    [
        lambda k: {**FRAME, "k": k},
        lambda k: pa.table({**FRAME, "k": pa.array(map(Decimal, k), pa.decimal128(20, 0))}),
        lambda k: pa.table({**FRAME, "k": pa.array(map(Decimal, k), pa.decimal128(30, 4))}),
        lambda k: duckdb.from_df(FRAME.assign(k=list(map(str, k)))).select("x, y, k::HUGEINT k"),
    ],
)
def test_long_integers_stay_apart(table):
    keys = [5, 2**63, 2**63 + 1]
    assert FITS["group"](table(keys * 4)).keys == keys


def test_long_integers_beside_nan():
    with pytest.warns(GramfitWarning, match="dropped 4 rows"):
        fits = FITS["group"]({**FRAME, "k": [2**53, 2**53 + 1, np.nan] * 4})
    assert fits.keys == [2**53, 2**53 + 1]


def test_a_month_is_not_its_first_day():
    frame = keyed("2024-03", "2024-03-01")
    with pytest.raises(GramfitError, match='text="k"'):
        FITS["group"](file_of(frame))
    assert len(FITS["group"](file_of(frame, text="k"))) == 2


def test_several_keys_beside_a_dask_array():
    by = [np.resize([1, 2], 12), np.repeat(["a", "b"], 6)]
    fits = gramfit.fit_by(da.from_array(X, 5), FRAME.y.to_numpy(), by=by)
    assert fits.keys == [(1, "a"), (1, "b"), (2, "a"), (2, "b")]


def test_declared_orders():
    plain = keyed("low", "mid", "high")
    ordered = plain.astype({"k": pd.CategoricalDtype(["low", "mid", "high"], True)})
    for data in (duckdb.from_df(ordered), [plain, ordered], iter([plain, ordered])):
        assert gramfit.fit(data, "y ~ k").terms == ["Intercept", "k[T.mid]", "k[T.high]"]


@pytest.mark.parametrize("marks", [["%", ""], ["", "%"], ["", "$", "€"], ["$", "", "€"]])
def test_parts_with_different_units(marks):
    def files():
        return [opened(f"x,y\n1{mark},2\n2{mark},5\n3{mark},6\n") for mark in marks]

    for tables in (files(), iter(files())):
        with pytest.raises(GramfitError, match="write both alike"):
            gramfit.fit(tables, "y ~ x")
    with pytest.raises(GramfitError, match="write both alike"):
        sum(gramfit.moments(file, "y ~ x") for file in files())


def test_dates_are_not_numbers():
    dated = FRAME.assign(x=pd.to_datetime(X, unit="D"))
    for fitted, other in [(FRAME, dated), (dated, FRAME), (dated, {"x": 2024})]:
        with pytest.raises(GramfitError, match="were fitted"):
            reloaded(gramfit.fit(fitted, "y ~ x")).predict(other)
    with pytest.raises(GramfitError, match="holds dates in one"):
        gramfit.moments(FRAME, "y ~ x") + gramfit.moments(dated, "y ~ x")


def test_a_response_that_is_among_the_regressors():
    nullable = FRAME.astype("Float64")
    assert gramfit.fit(nullable, nullable.y.values).terms == ["Intercept", "x"]
    for data in (FRAME, FRAME.to_numpy()):
        with pytest.warns(GramfitWarning, match="equals the response"):
            gramfit.fit(data, FRAME.y.to_numpy().copy())


@pytest.mark.filterwarnings("ignore:dropped")
def test_grouped_moments_whose_weights_have_different_names():
    frame = keyed(1, 2).assign(w=[np.nan, *X[1:]], u=[np.nan, *X[1:]])
    total = sum(gramfit.moments(frame, "y ~ x", by="k", weights=name) for name in "wu")
    assert (total.n.tolist(), total[1].missing) == ([10, 12], {"w": 2})
