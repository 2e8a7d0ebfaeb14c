"""`where`: which rows a condition keeps, and what is refused."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit import GramfitError, GramfitWarning
from gramfit.cli import main

FRAME = pd.DataFrame(
    {
        "y": 2.0 ** np.arange(8),
        "x": [1, 2, 3, 4, 5, np.nan, 7, 8],
        "country": ["KR", "US", "KR", "a&b|c", None, "KR", "it's", "US"],
        "day": pd.date_range("2024-02-27", periods=8),
        "on": [True, False] * 4,
        "id": 2**53 + np.arange(8),
        "body mass": [0.1, 0.2] * 4,
        "seoul": pd.date_range("2024-02-27", periods=8, tz="Asia/Seoul"),
        "path": ["C:\\new", "D:\\"] * 4,
    }
)


@pytest.fixture(params=["pandas", "polars", "csv"])
def data(request, tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    return {"pandas": FRAME, "polars": pl.from_pandas(FRAME), "csv": tmp_path / "t.csv"}[
        request.param
    ]


def kept(data, condition):
    moments = gramfit.moments(data, "y", [], where=condition)
    assert (moments.n_dropped, moments.missing) == (0, {})
    return [row for row in range(8) if round(moments.sums[0]) >> row & 1]


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("x >= 5", [4, 6, 7]),
        ("x != 2", [0, 2, 3, 4, 6, 7]),
        ("~(x < 5)", [4, 6, 7]),
        ("1 < x <= 3", [1, 2]),
        ("x^2 > 2 * y", [2]),
        ("x > 2 & country == 'KR'", [2]),
        ("x > 7 | country == 'KR'", [0, 2, 5, 7]),
        ("x < 2 | x > 3 & x < 5", [0, 3]),
        ("not (x > 1 and country == 'US')", [0, 2, 3, 5, 6]),
        ("country != 'KR'", [1, 3, 6, 7]),
        ("country in ['a&b|c', \"it's\"]", [3, 6]),
        ("country not in ('KR', 'US')", [3, 6]),
        ("x in [1, 8]", [0, 7]),
        ("day >= '2024-03-04'", [6, 7]),
        ("day == '2024-02-29'", [2]),
        ("seoul < '2024-02-29T00:00+09:00'", [0, 1]),
        ("seoul <= '2024-02-27T15:00Z'", [0, 1]),
        ("on != 'False'", [0, 2, 4, 6]),
        ("on == 'TRUE'", [0, 2, 4, 6]),
        ("x in ['1', '2.0']", [0, 1]),
        (r"path == 'C:\new'", [0, 2, 4, 6]),
        (r"path == 'D:\\' & x < 3", [1]),
        (r"country == 'it\'s' | country == 'a&b|c'", [3, 6]),
        ("x is None | country is None", [4, 5]),
        ("x is not None & ~(country is None)", [0, 1, 2, 3, 6, 7]),
        ("id < 1e17", [*range(8)]),
        ("on", [0, 2, 4, 6]),
        ("on == False & x < 3", [1]),
        (f"id == {2**53 + 1}", [1]),
        ("`body mass` == 0.1", [0, 2, 4, 6]),
    ],
)
def test_the_rows_kept(data, condition, rows):
    assert kept(data, condition) == rows


@pytest.mark.parametrize("value", ["'kr'", "1"])
def test_a_value_that_no_row_has_is_a_warning(data, value):
    with pytest.warns(GramfitWarning, match=f"no row has {value} in column 'country'"):
        assert kept(data, f"country not in ['US', {value}]") == [0, 2, 3, 5, 6]


def test_one_partition_with_the_value_is_enough():
    parts = pytest.importorskip("dask.dataframe").from_pandas(FRAME, 4)
    assert kept(parts, "country == 'a&b|c'") == [3]
    with pytest.warns(GramfitWarning, match="no row has 'a&b'"):
        assert kept(parts, "country == 'a&b'") == []


def test_a_marker_of_missing_values_is_named(tmp_path):
    FRAME.assign(k=["NA", "EU", "AS", "AS"] * 2).to_csv(path := tmp_path / "t.csv")
    with pytest.warns(GramfitWarning, match='not_na="NA"'):
        assert kept(path, "k != 'EU'") == [2, 3, 6, 7]
    assert kept(gramfit.csv(path, not_na="NA"), "k != 'EU'") == [0, 2, 3, 4, 6, 7]


@pytest.mark.parametrize(
    ("column", "condition"),
    [
        (["true", "FALSE"] * 4, "k != false"),
        (pd.Categorical(np.float32([0.2, 0.1] * 4)), "k != 0.1"),
        (pd.Categorical([2, 1] * 4), "k > 1"),
    ],
)
def test_values_in_text_and_categories(column, condition):
    assert kept(FRAME.assign(k=column), condition) == [0, 2, 4, 6]


def test_a_stream_whose_first_table_lacks_the_values():
    assert kept(iter([FRAME[:2].assign(country=None), FRAME[2:]]), "country == 'KR'") == [2, 5]


def test_a_float32_column_equals_the_number_that_it_was_made_from():
    assert kept(FRAME.astype({"body mass": "f4"}), "`body mass` <= 0.1") == [0, 2, 4, 6]


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("x = 2", "not a condition"),
        ("country == KR", "KR"),
        ("country > 'K'", "only be compared with"),
        ("day > 2024", "quote the date"),
        ("day > '3/1/2024'", "write the date"),
        ("day <= '20240201'", "write the date"),
        ("day >= 2024-2-1", "quote the date"),
        ("2/1/2024 <= day", "quote the date"),
        ("seoul >= '2024-03-01'", "needs its offset"),
        ("day != ''", "is None"),
        ("x != NA", "is None"),
        ("x != 'one'", "never equals 'one'"),
        ("id != 1.5", "never equals 1.5"),
        ("on != 2", "never equals 2"),
        (f"id > {2**53 + 1}", "exact only"),
        ("id == 2**53 + 1", "exact only"),
        ("x > " + "9" * 400, "exact only"),
        ("1 > 0", "uses no column"),
        ("z > 0", "no column 'z'"),
        ("__import__('os').getpid() > 0", "in the condition"),
        ("x.sum() > 0", "in the condition"),
        ("(" * 5000 + "x" + ")" * 5000, "in the condition"),
        (FRAME.x > 0, "must be a condition in text"),
    ],
)
def test_refusals(condition, message):
    with pytest.raises(GramfitError, match=message):
        gramfit.fit(FRAME, "y", "x", where=condition)


def test_filtered_rows_are_not_missing_and_not_looked_at():
    frame = FRAME.assign(x=[1, 2, 3, 4, 0, np.nan, np.inf, 8])
    model = gramfit.fit(frame, "y ~ log(x)", where="y < 16 | y > 64", missing="raise")
    assert (model.n, model.n_dropped) == (5, 0)
    assert model.notes == ["left out 3 rows that did not meet the condition"]
    with pytest.raises(GramfitError, match="row 6: column 'x' is infinite"):
        gramfit.fit(frame, "y", "x", where="y > 32")
    with pytest.raises(GramfitError, match="no usable rows: left out 8 rows"):
        gramfit.fit(frame, "y", "x", where="y < 0")


def test_diagnostics_follow_the_condition_and_predictions_do_not(tmp_path):
    gramfit.fit(FRAME, "y", "x", where="on").save(tmp_path / "model.json")
    model, expected = gramfit.load(tmp_path / "model.json"), gramfit.fit(FRAME[::2], "y", "x")
    assert_array_equal(model.diagnose(FRAME).used, FRAME.on)
    assert_allclose(model.diagnose(FRAME).leverage[::2], expected.diagnose(FRAME[::2]).leverage)
    assert_allclose(model.residuals(FRAME), FRAME.y - expected.predict(FRAME))


def test_the_command(tmp_path, capsys):
    FRAME.to_csv(path := tmp_path / "t.csv", index=False)
    assert main(["fit", str(path), "-y", "y", "-x", "x", "--where", "x <= 2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["coef"] == [0, 1]
