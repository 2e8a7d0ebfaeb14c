"""Every figure in R's reference answers, to 9 digits, from every kind of table."""

import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gramfit

CASES = [
    *("iris_by_species", "iris_interaction", "manhattan_size_age", "manhattan_all_numeric"),
    *("manhattan_neighborhood", "manhattan_clustered", "manhattan_zero_weights"),
    *("advertising_interaction", "auto_missing_horsepower", "auto_quadratic", "auto_log_response"),
    *("penguins_empty_cells", "gistemp_trend"),
]
# The keys of a case that say what to fit.
SETTINGS = {"name", "note", "file", "y", "x", "formula", "by", "weights", "cluster"}
SETTINGS |= {"newey_west_lag"}
MISSING = ["?", "NA", "***"]


def as_file(path):
    return gramfit.csv(path, na=["***"])


def as_pandas(path):
    return pd.read_csv(path, na_values=MISSING, skiprows=int(path.stem == "gistemp"))


def as_polars(path):
    skipped = int(path.stem == "gistemp")
    return pl.read_csv(path, null_values=MISSING, skip_rows=skipped, infer_schema_length=None)


def assert_matches(found, right, path=""):
    """Walks R's answers, so that a key with no figure of ours beside it fails."""
    if isinstance(right, dict):
        for key, value in right.items():
            assert key in found, f"{path}/{key} is not checked"
            assert_matches(found[key], value, f"{path}/{key}")
    elif right is None:
        assert np.isnan(found).all(), path
    elif isinstance(right, list) and all(isinstance(item, str) for item in right):
        assert found == right, path
    else:
        assert np.shape(found) == np.shape(right), path
        found, right = np.array(found, float), np.array(right, float)
        np.testing.assert_allclose(found, right, rtol=1e-9, atol=1e-300, err_msg=path)


def fit(case, data, **errors):
    y = case.get("formula") or case["y"]
    return gramfit.fit(data, y, case.get("x"), weights=case.get("weights"), **errors)


def figures(case, model, data, row_numbers=None):
    """Our figures under R's names. `row_numbers` place the rows of `data` in their file."""
    found = json.loads(json.dumps(model.to_dict(), allow_nan=False))
    found |= {"t": model.tvalues, "p": model.pvalues, "f": model.fvalue, "f_p": model.f_pvalue}

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gramfit.GramfitWarning)
        for kind in range(4):
            found[f"hc{kind}_stderr"] = fit(case, data, se=f"HC{kind}").stderr
        if "cluster" in case:
            clustered = fit(case, data, cluster=case["cluster"])
            found |= {"cluster_stderr": clustered.stderr, "cluster_p": clustered.pvalues}
            found["n_clusters"] = clustered.n_clusters
        if lags := case.get("newey_west_lag"):
            found["newey_west_stderr"] = fit(case, data, se="HAC", lags=lags).stderr

    anova, inflation, diagnosis = model.anova(), model.vif(), model.diagnose(data)
    found["anova"] = anova.to_dict() | {"f": anova.fvalue, "p": anova.pvalue}
    found["vif"] = inflation.vif
    found["gvif"] = {"terms": inflation.groups, "gvif": inflation.gvif, "df": inflation.df}
    found["n_zero_weight"] = len(diagnosis.used) - model.n - model.n_dropped
    found["durbin_watson"] = diagnosis.durbin_watson
    found["breusch_pagan"] = {
        "statistic": diagnosis.breusch_pagan,
        "df": diagnosis.breusch_pagan_df,
        "p": diagnosis.breusch_pagan_pvalue,
    }
    rows = np.flatnonzero(diagnosis.used)[:5]
    fitted = model.predict(data)[rows]
    confidence, prediction = (model.predict(data, k)[rows] for k in ("confidence", "prediction"))
    for same in (diagnosis.fitted[rows], confidence[:, 0], prediction[:, 0]):
        np.testing.assert_allclose(same, fitted, rtol=1e-12)
    found["first_rows"] = {
        "row": 1 + (rows if row_numbers is None else row_numbers[rows]),
        "fitted": fitted,
        "conf_int": confidence[:, 1:],
        "pred_int": prediction[:, 1:],
        "leverage": diagnosis.leverage[rows],
        "cooks_distance": diagnosis.cooks_distance[rows],
        "resid_standardized": diagnosis.standardized[rows],
        "resid_studentized": diagnosis.studentized[rows],
    }
    return found


def figures_by_group(case, path, read, folder):
    """Each group's model comes from `fit_by`, and its second passes read a file of its own rows."""
    fits = gramfit.fit_by(read(path), case["y"], case["x"], by=case["by"])
    found = {}
    for key, rows in pd.read_csv(path).groupby(case["by"]):
        rows.to_csv(folder / "group.csv", index=False)
        found[key] = figures(case, fits[key], read(folder / "group.csv"), rows.index.to_numpy())
    return found


@pytest.fixture(scope="module")
def cases(shared):
    cases = json.loads((shared / "r_reference.json").read_text())["cases"]
    assert [case["name"] for case in cases] == CASES
    return dict(zip(CASES, cases, strict=True))


@pytest.mark.parametrize("read", [as_file, as_pandas, as_polars])
@pytest.mark.parametrize("name", CASES)
def test_figures_match_r(shared, cases, tmp_path, name, read):
    case = cases[name]
    path = shared / case["file"]
    if "by" in case:
        found = {"groups": figures_by_group(case, path, read, tmp_path)}
    else:
        data = read(path)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = fit(case, data)
        assert len(caught) == bool(model.n_dropped) + bool(model.aliased)
        found = {"answers": figures(case, model, data)}
    assert_matches(found, {key: case[key] for key in case.keys() - SETTINGS})
