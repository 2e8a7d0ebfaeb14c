"""`fit` with a ridge and more columns than rows."""

import io
import pickle

import numpy as np
import pytest

import gramfit
from gramfit import GramfitError, GramfitWarning

N, P = 30, 200


def problem(p=P):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(N, p)) * rng.uniform(0.5, 20, p) + rng.uniform(-50, 50, p)
    return x, rng.normal(size=(N, 2)), rng.integers(0, 4, N)


def columns_of(x, **others):
    return {f"x{j}": column for j, column in enumerate(x.T)} | others


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("ridge", [300.0, (1e3, 50.0)])
def test_the_same_as_from_the_columns_products(ridge, standardize, intercept):
    x, y, weights = problem()
    options = {"ridge": ridge, "standardize": standardize, "intercept": intercept}
    model = gramfit.fit(x, y, weights=weights, **options)
    expected = gramfit.moments(x, y, weights=weights).fit(**options)
    assert model.record.sums.table.shape[1] == 2
    assert (model.n, model.terms, model.df_resid) == (expected.n, expected.terms, 0)
    for name in ("coef", "rss", "r2", "loglik"):
        np.testing.assert_allclose(getattr(model, name), getattr(expected, name), 1e-9, 1e-13)
    np.testing.assert_allclose(model.predict(x + 1), expected.predict(x + 1), 1e-9)
    np.testing.assert_allclose(model.residuals(x, y), expected.residuals(x, y), 1e-7, 1e-12)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames_past_the_limit_of_other_fits(library):
    x, y, weights = problem(10_001)
    frame = pytest.importorskip(library).DataFrame(columns_of(x, y=y[:, 0], w=weights))
    model = gramfit.fit(frame, "y", weights="w", ridge=5.0)
    expected = gramfit.fit(x, y[:, 0], weights=weights, ridge=5.0)
    np.testing.assert_allclose(model.coef, expected.coef, 1e-9, 1e-15)
    np.testing.assert_allclose(model.predict(frame), expected.predict(x), 1e-9)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.filterwarnings("ignore::gramfit.GramfitWarning")
def test_the_short_way_for_frames_is_the_long_way(library):
    frames, (x, y, weights) = pytest.importorskip(library), problem()
    columns = columns_of(x, count=weights)
    plain = frames.DataFrame(columns)
    odd = [{"y": x[:, 0] ** 2}, {"weights": y[:, 1]}, {"Unnamed: 0": y[:, 1]}, {"t": ["a"] * N}]
    odd += [{"day": np.arange(N).astype("M8[D]")}, {"gap": np.r_[np.nan, y[1:, 1]]}]
    calls = [(frames.DataFrame(columns | more), y[:, 0].copy()) for more in odd]
    calls += [(plain, given) for given in ("x3", "count", plain["x5"], plain["x5"] * 2, y)]
    calls += [(plain, frames.Series(y[:, 0])), (plain, plain["x5"].to_numpy())]
    for frame, given in calls:
        for w in (None, weights + 1, plain["count"].to_numpy()):
            short, long = (
                gramfit.fit(frame, given, weights=w, ridge=9.0, where=where)
                for where in (None, "x0 > -1e9")
            )
            assert short.record.design == long.record.design._replace(where=None)
            assert short.notes == long.notes
            np.testing.assert_allclose(short.coef, long.coef, 1e-8, 1e-14)


def test_an_index_that_differs_is_refused():
    pd, (x, y, _) = pytest.importorskip("pandas"), problem()
    with pytest.raises(GramfitError, match="index of y differs"):
        gramfit.fit(pd.DataFrame(x), pd.Series(y[:, 0])[::-1], ridge=1.0)


def test_formulas_and_conditions():
    x, y, _ = problem()
    data = columns_of(x, y=y[:, 0])
    model = gramfit.fit(data, "y ~ . + x0:x1", where="y > -1", ridge=5.0)
    kept = y[:, 0] > -1
    expected = gramfit.fit(np.c_[x, x[:, 0] * x[:, 1]][kept], y[kept, 0], ridge=5.0)
    np.testing.assert_allclose(model.coef, expected.coef, 1e-9, 1e-15)


def test_missing_rows_are_dropped_and_counted():
    x, y, _ = problem()
    x[0, 7] = x[1, 7] = y[2, 1] = np.nan
    with pytest.warns(GramfitWarning, match="dropped 3 rows.*2 in 'x7', 1 in 'y1'"):
        model = gramfit.fit(x, y, ridge=1.0)
    np.testing.assert_allclose(model.coef, gramfit.fit(x[3:], y[3:], ridge=1.0).coef, 1e-9, 1e-15)
    with pytest.raises(GramfitError, match="'x7' has a missing value"):
        gramfit.fit(x, y, ridge=1.0, missing="raise")
    x[:, 3] = np.nan
    with pytest.raises(GramfitError, match="no usable rows: dropped 30"):
        gramfit.fit(x, y, ridge=1.0)


def test_bad_values_are_placed():
    x, y, weights = problem()
    with pytest.raises(GramfitError, match="row 4: weights cannot be negative"):
        gramfit.fit(x, y, weights=np.where(np.arange(N) == 4, -1, weights), ridge=1.0)
    with pytest.raises(GramfitError, match="no usable rows"):
        gramfit.fit(x, y, weights=0 * weights, ridge=1.0)
    x[5, 9] = np.inf
    with pytest.raises(GramfitError, match="row 5: column 'x9' is infinite"):
        gramfit.fit(x, y, ridge=1.0)


def test_a_model_is_kept_in_linear_space():
    x, y, _ = problem(12_000)
    model, file = gramfit.fit(x, y, ridge=2.0), io.BytesIO()
    model.save(file)
    pickled = pickle.dumps(model)
    assert len(pickled) < 200 * 12_000
    assert len(file.getvalue()) < 800 * 12_000
    for copy in (pickle.loads(pickled), gramfit.load(io.BytesIO(file.getvalue()))):
        assert np.array_equal(copy.predict(x), model.predict(x))
        assert np.array_equal(copy.rss, model.rss)
    assert model.to_dict()["cov"] is None
    assert "x11999" in str(model.summary())


def test_what_needs_the_columns_products_is_refused():
    x, y, _ = problem()
    with pytest.raises(GramfitError, match="vif needs the columns' cross-products"):
        gramfit.fit(x, y, ridge=1.0).vif()


@pytest.mark.parametrize(
    "options", [{}, {"lasso": 1.0}, {"ridge": 1.0, "absorb": np.arange(N) % 2}]
)
def test_other_fits_keep_the_limit_and_say_what_works(options):
    x, y, _ = problem(10_001)
    with pytest.raises(GramfitError, match=r"limit is 10,000.*ridge=.*lstsq"):
        gramfit.fit(x, y, **options)
