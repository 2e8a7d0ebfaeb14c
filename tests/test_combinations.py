"""Every source, kind of fit, kind of error and option, against the plain fit of rows in memory."""

import io
import itertools
import warnings

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit import GramfitError

pytestmark = pytest.mark.filterwarnings("ignore:dropped")

N_ROWS, WINDOW = 150, 60
CONDITION = "year > 2002 & firm != 'f3'"


def sample(has_missing):
    random = np.random.default_rng(12)
    frame = pd.DataFrame(
        {
            "x": random.normal(5, 2, N_ROWS),
            "w": random.uniform(0.5, 2, N_ROWS),
            "year": random.integers(2000, 2025, N_ROWS),
            "kind": random.choice(["low", "mid", "top"], N_ROWS),
            "firm": [f"f{number}" for number in random.integers(0, 9, N_ROWS)],
            "region": random.choice(["north", "south"], N_ROWS),
        }
    )
    frame["y"] = 2 * frame.x + (frame.kind == "top") + frame.x * random.normal(size=N_ROWS)
    frame.loc[7, "w"] = 0
    if has_missing:
        for name in frame.columns.drop("year"):
            frame.loc[random.choice(np.arange(1, N_ROWS), 3), name] = None
    return frame


FRAMES = {has_missing: sample(has_missing) for has_missing in (False, True)}


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def parts(frame):
    return [frame[:40], frame[40:41], frame[41:]]


def written(frame, write, path):
    write(frame, path, index=False)
    return path


SOURCES = {
    "polars": lambda frame, _: pl.from_pandas(frame),
    "csv": lambda frame, folder: written(frame, pd.DataFrame.to_csv, folder / "t.csv"),
    "parquet": lambda frame, folder: written(frame, pd.DataFrame.to_parquet, folder / "t.parquet"),
    "query": lambda frame, _: duckdb.from_df(frame),
    "list": lambda frame, _: parts(frame),
    "iterator": lambda frame, _: iter(parts(frame)),
    "arrow stream": lambda frame, _: pa.table(frame).to_reader(50),
    "pipe": lambda frame, _: Pipe(frame.to_csv(index=False).encode()),
    "dask": lambda frame, _: dd.from_pandas(frame, 3),
}
ERRORS = {
    "classic": {},
    "ridge": {"ridge": 3.0},
    "lasso": {"lasso": 0.05, "standardize": True},
    "HC1": {"se": "HC1"},
    "HC3": {"se": "HC3"},
    "HAC": {"se": "HAC", "lags": 3},
    "cluster": {"cluster": "firm"},
}
STATISTICS = ["n", "coef", "stderr", "pvalues", "sigma", "adj_r2"]
OF_SUMS = [*STATISTICS, "cov", "fvalue", "f_pvalue", "aic"]


def plain_fit(rows, x, options):
    """By the shortest way: arrays of complete rows, with indicator columns made here."""
    used = rows.dropna(subset=[*x, "y", *filter(None, map(options.get, ["weights", "cluster"]))])
    columns = pd.get_dummies(used[x], drop_first=True).to_numpy(float)
    arrays = {
        name: used[options[name]].to_numpy() for name in ("weights", "cluster") if name in options
    }
    return gramfit.fit(columns, used.y.to_numpy(), **options | arrays)


def assert_same(found, at, expected, statistics):
    for name in statistics:
        value = np.asarray(getattr(found, name))[at]
        assert_allclose(value, getattr(expected, name), rtol=1e-8, atol=1e-12, err_msg=name)
    assert_allclose(found.conf_int(0.9)[at], expected.conf_int(0.9), rtol=1e-8)


def fit_of_moments(data, y, x, ridge=0.0, **options):
    return gramfit.moments(data, y, x, **options).fit(ridge=ridge)


def check_whole(fit, data, rows, x, options, where):
    assert_same(fit(data, "y", x, **options, where=where), (), plain_fit(rows, x, options), OF_SUMS)


def check_groups(fit, data, rows, x, options, where):
    fits = fit(data, "y", x, by="region", **options, where=where)
    assert fits.keys == ["north", "south"]
    for at, (key, own) in enumerate(rows.groupby("region")):
        expected = plain_fit(own, x, options)
        assert_same(fits, at, expected, OF_SUMS)
        assert_same(fits[key], (), expected, OF_SUMS)


def check_windows(fit, data, rows, x, options, where):
    fits = fit(data, "y", x, window=WINDOW, **options, where=where)
    assert_array_equal(fits.table()["row"], rows.index)
    for end in (WINDOW, len(rows)):
        assert_same(fits, end - 1, plain_fit(rows[end - WINDOW : end], x, options), STATISTICS)


FITS = {
    "fit": (gramfit.fit, check_whole),
    "fit_by": (gramfit.fit_by, check_groups),
    "fit_rolling": (gramfit.fit_rolling, check_windows),
    "moments": (fit_of_moments, check_whole),
    "moments by group": (fit_of_moments, check_groups),
}
PAIRS = [
    (kind, errors)
    for kind, errors in itertools.product(FITS, ERRORS)
    if kind in ("fit", "fit_by") or errors in ("classic", "ridge")
]


@pytest.mark.parametrize(("kind", "errors"), PAIRS)
@pytest.mark.parametrize("source", ["pandas", *SOURCES])
def test_every_combination(source, kind, errors, tmp_path):
    fit, check = FITS[kind]
    switches = itertools.product([False, True], repeat=3)
    for number, (weighted, categorical, has_missing) in enumerate(switches):
        frame, where = FRAMES[has_missing], CONDITION if number % 3 == 0 else None
        rows = frame.query(CONDITION).dropna(subset="firm") if where else frame
        data = SOURCES[source](frame, tmp_path) if source in SOURCES else frame
        options = ERRORS[errors] | ({"weights": "w"} if weighted else {})
        with dask.config.set(scheduler="sync"):
            check(fit, data, rows, ["x", "kind"] if categorical else ["x"], options, where)


@pytest.mark.parametrize(
    ("call", "options", "reason"),
    [
        (gramfit.fit, {"ridge": 1, "se": "HC1"}, "penalised fit has no standard errors"),
        (gramfit.fit_by, {"by": "region", "ridge": 1, "cluster": "firm"}, "penalised fit has no"),
        (gramfit.fit_rolling, {"window": 9, "se": "HC1"}, "another residual in each window"),
        (gramfit.fit, {"cluster": "firm", "se": "HAC"}, "do not go with"),
    ],
)
def test_the_pairs_that_are_refused(call, options, reason):
    with pytest.raises(GramfitError, match=reason):
        call(FRAMES[False], "y", "x", **options)


@pytest.mark.parametrize("call", [gramfit.fit_by, gramfit.fit_rolling])
def test_many_fits_take_every_option_of_one(call):
    assert gramfit.fit.__kwdefaults__.items() <= call.__kwdefaults__.items()


@pytest.mark.parametrize("errors", ERRORS)
def test_bits_do_not_depend_on_threads(errors):
    frame = FRAMES[True].sample(300_000, replace=True, random_state=1)
    options = {"by": "year", "weights": "w", "where": "x > 2", **ERRORS[errors]}
    with warnings.catch_warnings(action="ignore"):
        one, many = (gramfit.fit_by(frame, "y ~ x + kind", threads=n, **options) for n in (1, 5))
    assert one.coef.tobytes() == many.coef.tobytes()
    assert one.cov.tobytes() == many.cov.tobytes()
