"""`where`: which rows a condition keeps, and what is refused."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit import GramfitError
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
        ("country == 'nowhere'", []),
        ("x in [1, 8]", [0, 7]),
        ("day >= '2024-03-04'", [6, 7]),
        ("day == '2024-02-29'", [2]),
        ("on", [0, 2, 4, 6]),
        ("on == False & x < 3", [1]),
        (f"id == {2**53 + 1}", [1]),
        ("`body mass` == 0.1", [0, 2, 4, 6]),
    ],
)
def test_the_rows_kept(data, condition, rows):
    assert kept(data, condition) == rows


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
