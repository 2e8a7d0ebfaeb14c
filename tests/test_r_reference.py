"""Coefficients, classical inference and intervals against R's `lm`, from every kind of table."""

import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gramfit

CASES = [
    *("iris_interaction", "manhattan_size_age", "manhattan_all_numeric", "manhattan_neighborhood"),
    *("manhattan_zero_weights", "advertising_interaction", "auto_missing_horsepower"),
    *("auto_quadratic", "auto_log_response", "penguins_empty_cells", "gistemp_trend"),
]
FIGURES = {
    **{name: name for name in ("coef", "stderr", "sigma", "r2", "adj_r2", "loglik", "aic", "bic")},
    "t": "tvalues",
    "p": "pvalues",
    "f": "fvalue",
    "f_p": "f_pvalue",
    "conf_int": "conf_int",
}
MISSING = ["?", "NA", "***"]


def as_file(path):
    return gramfit.csv(path, na=["***"])


def as_pandas(path):
    return pd.read_csv(path, na_values=MISSING, skiprows=int(path.stem == "gistemp"))


def as_polars(path):
    skipped = int(path.stem == "gistemp")
    return pl.read_csv(path, null_values=MISSING, skip_rows=skipped, infer_schema_length=None)


def assert_close(found, right, name):
    found, right = np.array(found, float), np.array(right, float)
    np.testing.assert_allclose(found, right, rtol=1e-9, atol=1e-300, err_msg=name)


@pytest.mark.parametrize("read", [as_file, as_pandas, as_polars])
@pytest.mark.parametrize("name", CASES)
def test_figures_match_r(shared, name, read):
    cases = json.loads((shared / "r_reference.json").read_text())["cases"]
    [case] = [case for case in cases if case["name"] == name]
    right, data = case["answers"], read(shared / case["file"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = gramfit.fit(
            data, case.get("formula") or case["y"], case.get("x"), weights=case.get("weights")
        )
    assert len(caught) == bool(right["n_dropped"]) + bool(right["aliased"])

    found = json.loads(json.dumps(model.to_dict(), allow_nan=False))
    for key in ("terms", "aliased", "n", "n_dropped", "df_model", "df_resid"):
        assert found[key] == right[key]
    for key, attribute in FIGURES.items():
        assert_close(found[attribute], right[key], key)

    first = right["first_rows"]
    rows = np.array(first["row"]) - 1
    assert_close(model.predict(data)[rows], first["fitted"], "fitted")
    for interval, key in [("confidence", "conf_int"), ("prediction", "pred_int")]:
        expected = np.column_stack([first["fitted"], first[key]])
        assert_close(model.predict(data, interval)[rows], expected, key)
