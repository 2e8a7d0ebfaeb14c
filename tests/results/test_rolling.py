import json
import pickle

import numpy as np
import pytest
from many_fits import assert_promise, hard_problem, same_bits

import gramfit
from gramfit import GramfitError, GramfitWarning


def check_windows(fits, rows, x, y, weights, window, intercept=True):
    for row in rows:
        own = slice(max(0, row + 1 - window) if window else 0, row + 1)
        assert_promise(fits, row, x[own], y[own], weights and weights[0][own], intercept)


@pytest.mark.kernel
@pytest.mark.parametrize("seed", range(36))
def test_every_window_keeps_the_promise(seed):
    window = [24, 61, 128, 129, 250, 391, 777, 1100, None][seed // 4]
    x, y, weights = hard_problem(seed, 1500)
    intercept = seed % 5 > 0
    if not intercept:
        x -= x.mean(axis=0)
    fits = gramfit.fit_rolling(x, y, window=window, weights=weights, intercept=intercept)
    first = window - 1 if window else 30
    rows = [first, 1499, *np.random.default_rng(seed).integers(first, 1500, 4)]
    check_windows(fits, rows, x, y, None if weights is None else [weights], window, intercept)
    assert np.isnan(fits.coef[: window - 1 if window else x.shape[1] - 1]).all()


@pytest.mark.kernel
@pytest.mark.parametrize("window", [1, 2, 7, 127, 255, 257, 515, 1031, 2570, 4999, 5000, None])
def test_every_window_holds_exactly_its_rows(window):
    y = np.random.default_rng(1).integers(0, 1000, 5000).astype(float)
    fits = gramfit.fit_rolling({"y": y}, "y ~ 1", window=window, min_rows=1)
    totals = np.cumsum(y)
    if window:
        totals[window:] = totals[window:] - totals[:-window]
    np.testing.assert_array_equal(fits.n, np.minimum(np.arange(1, 5001), window or 5000))
    np.testing.assert_allclose(fits.coef[:, 0], totals / fits.n, rtol=1e-13, atol=1e-12)


@pytest.mark.kernel
def test_an_outlier_leaves_no_trace():
    x = 3.0 * np.arange(200) % 7
    y = 1 + 2 * x
    x[10] = 1e9 + 0.3
    fits = gramfit.fit_rolling(x, y, window=10)
    assert (fits.coef[20:] == (1, 2)).all()
    assert (fits.rss[20:] == 0).all()


@pytest.mark.kernel
@pytest.mark.parametrize("window", [20, 300])
@pytest.mark.parametrize("outlier", [1e4, 1e15, 2.0**600])
@pytest.mark.parametrize("column", [0, 2])
def test_windows_round_an_outlier(window, outlier, column):
    values = np.random.default_rng(2).normal(size=(1000, 3))
    values[400, column] = outlier
    x, y = values[:, :2], values[:, 2]
    fits = gramfit.fit_rolling(x, y, window=window)
    check_windows(fits, [399, 400, 401, 399 + window, 400 + window, 999], x, y, None, window)


@pytest.mark.kernel
@pytest.mark.parametrize("scale", [2.0**600, 2.0**-600])
def test_extreme_units(scale):
    x, y, _ = hard_problem(1, 420, 2)
    fits = gramfit.fit_rolling(x * (scale, 1), y, window=400)
    check_windows(fits, [399, 419], x * (scale, 1), y, None, 400)


@pytest.mark.kernel
@pytest.mark.parametrize("window", [6, 300, None])
def test_a_column_that_turns_tiny_for_a_while(window):
    values = np.random.default_rng(3).normal(size=(900, 3))
    values[:420, 0] = np.resize([-1, 0, 1], 420) * 2.0**-600  # its mean is often exactly 0
    x, y = values[:, :2], values[:, 2]
    fits = gramfit.fit_rolling(x, y, window=window)
    check_windows(fits, [299, 419, 420, 600, 899], x, y, None, window)


@pytest.mark.kernel
def test_missing_and_weightless_rows_count_towards_the_length():
    x, y, weights = hard_problem(3, 900, 2)
    x[::7, 0] = y[300:640] = np.nan
    weights[::5] = 0
    x[::5, 1] *= 1e20
    with pytest.warns(GramfitWarning, match="dropped 420 rows.*129 in 'x0', 340 in 'y'"):
        fits = gramfit.fit_rolling(x, y, window=300, weights=weights, min_rows=10)
    check_windows(fits, [30, 310, 570, 660, 899], x, y, [weights], 300)
    assert (np.isnan(fits.coef).all(axis=1) == (fits.n < 10)).all()
    assert fits.n[620] == 0
    with pytest.raises(GramfitError, match="row 0: column 'x0' has a missing value"):
        gramfit.fit_rolling(x, y, window=300, missing="raise")


@pytest.mark.kernel
def test_aliasing_is_judged_in_each_window():
    k = np.arange(100.0)
    x = np.column_stack([k / 10, np.where(k < 50, k / 10 + 273.15, np.sin(k)), k >= 80])
    with pytest.warns(GramfitWarning, match="in 82 windows .*row 9.*'x1', 'x2'") as caught:
        fits = gramfit.fit_rolling(x, np.cos(k), window=10)
    assert len(caught) == 1
    assert fits.rank[[8, 49, 50, 80, 89]].tolist() == [0, 2, 3, 4, 3]
    with pytest.warns(GramfitWarning):
        fresh = gramfit.fit(x[40:50], np.cos(k[40:50]))
    np.testing.assert_allclose(fits.stderr[49], fresh.stderr)


@pytest.mark.kernel
@pytest.mark.parametrize(("n_columns", "window"), [(9, 40), (45, 210), (110, 290)])
def test_wide_windows_with_two_responses(n_columns, window):
    values = np.random.default_rng(4).normal(size=(300, n_columns + 2))
    fits = gramfit.fit_rolling(values[:, 2:], values[:, :2], window=window)
    fresh = gramfit.fit(values[-window:, 2:], values[-window:, :2])
    for name in ("coef", "stderr", "tvalues", "pvalues", "r2", "sigma", "rss", "df_resid"):
        np.testing.assert_allclose(getattr(fits, name)[-1], getattr(fresh, name), 1e-9, 1e-12)


def test_same_bits_on_any_threads_and_from_any_source(tmp_path):
    x, y, weights = hard_problem(6, 70_000, 2)
    data = {"a": x[:, 0], "b": x[:, 1], "y": y, "w": weights}
    one = gramfit.fit_rolling(data, "y", weights="w", window=700, threads=1)
    assert same_bits(one, gramfit.fit_rolling(data, "y", weights="w", window=700, threads=3))
    parts = ({name: v[at : at + 999] for name, v in data.items()} for at in range(0, 70_000, 999))
    assert same_bits(one, gramfit.fit_rolling(parts, "y", weights="w", window=700))
    assert same_bits(one, pickle.loads(pickle.dumps(one)))


def test_formula_with_a_category():
    rng = np.random.default_rng(5)
    data = {"x": rng.random(90) + 1, "c": np.resize(["p", "q", "r"], 90), "y": rng.random(90)}
    fits = gramfit.fit_rolling(data, "y ~ log(x) + c", window=30)
    fresh = gramfit.fit({name: v[60:] for name, v in data.items()}, "y ~ log(x) + c")
    assert fits.terms == fresh.terms
    np.testing.assert_allclose(fits.coef[-1], fresh.coef)


def test_table_and_json():
    fits = gramfit.fit_rolling({"n": [1, 2, 3, 4], "y": [5, 7, 9, 14]}, "y", window=3)
    table = fits.table()
    assert list(table)[:4] == ["row", "n", "Intercept", "n_"]
    assert table["n_"][2] == 2
    report = json.loads(json.dumps(fits.to_dict(), allow_nan=False))
    assert report["coef"][1:3] == [[None, None], [3, 2]]
    assert report["n"] == [1, 2, 3, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 0}, "window must be a whole number"),
        ({"window": 2.5}, "window must be a whole number"),
        ({"window": 1}, "cannot determine 2 terms"),
        ({"window": 3, "min_rows": 4}, "cannot exceed"),
        ({"window": 3, "weights": [1, 1, -1, 1]}, "row 2: weights cannot be negative"),
        ({"window": 3, "weights": [0, 0, 0, 0]}, "no usable rows"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(GramfitError, match=message):
        gramfit.fit_rolling(np.arange(4.0), np.arange(4.0), **options)


@pytest.mark.parametrize("window", [5, 500])
def test_infinity_is_located(window):
    x = np.arange(2000.0)
    x[1234] = np.inf
    with pytest.raises(GramfitError, match="row 1234: column 'x0' is infinite"):
        gramfit.fit_rolling(x, np.ones(2000), window=window)


def test_a_window_longer_than_the_data_warns():
    with pytest.warns(GramfitWarning, match="only 4 rows, fewer than the window"):
        fits = gramfit.fit_rolling(np.arange(4.0), np.arange(4.0), window=9)
    assert np.isnan(fits.coef).all()


def test_windows_run_across_the_batches_of_a_table():
    import pyarrow as pa

    x, y = np.random.default_rng(0).normal(size=(2, 600_000))
    batches = pa.Table.from_batches(pa.table({"x": x, "y": y}).to_batches(200_000))
    whole = gramfit.fit_rolling(x, y, window=7)
    np.testing.assert_array_equal(gramfit.fit_rolling(batches, "y", window=7).coef, whole.coef)


def test_no_rows_is_an_error():
    with pytest.raises(gramfit.GramfitError, match="the data have no rows"):
        gramfit.fit_rolling(np.empty(0), np.empty(0), window=3)


@pytest.mark.parametrize("direction", [1, -1], ids=["oldest weighs most", "latest weighs most"])
def test_weights_that_decay_over_many_orders(direction):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, 3_000, 2))
    weights = 0.5 ** (np.arange(3_000)[::direction] / 3)
    weights[1_500:1_503] = 0
    rolling = gramfit.fit_rolling(x, y, window=40, weights=weights, min_rows=30)
    assert np.isnan(rolling.coef[:29]).all()
    for row in range(39, 3_000, 37):
        rows = slice(row - 39, row + 1)
        model = gramfit.fit(x[rows], y[rows], weights=weights[rows])
        for name in ("coef", "stderr", "sigma", "r2"):
            np.testing.assert_allclose(getattr(rolling, name)[row], getattr(model, name), rtol=1e-9)
