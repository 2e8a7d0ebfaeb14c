"""`fit_path` against refitting each fold, scikit-learn and exact fractions, from every source."""

import io
import json
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import ExactFit
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.linear_model import ElasticNet, ElasticNetCV, Ridge
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gramfit
from gramfit import GramfitError, GramfitWarning
from gramfit._core.dealing import deal
from gramfit.cli import main
from gramfit.sums import folds as by_fold


def sample(n=300, p=6, seed=0):
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1))) * 10.0 ** rng.integers(-1, 2, p) + 3
    return x, x[:, :3] @ (1 / x[:, :3].std(axis=0)) + 2 * rng.normal(size=n)


@pytest.mark.parametrize("l1_ratio", [1, 0.3])
@pytest.mark.parametrize("positive", [False, True])
def test_as_scikit_learn(l1_ratio, positive):
    x, y = load_diabetes(return_X_y=True)
    folds, same = np.arange(len(y)) % 2, {"l1_ratio": l1_ratio, "positive": positive}
    peer = ElasticNetCV(cv=PredefinedSplit(folds), tol=1e-14, max_iter=10**6, **same).fit(x, y)
    alphas = peer.alphas_ if positive else 100  # older versions start a positive grid too high
    path = gramfit.fit_path(x, y, folds=folds, standardize=False, alphas=alphas, **same)
    assert_allclose(path.alphas, peer.alphas_, rtol=1e-12)
    assert_allclose(path.fold_mse, peer.mse_path_, rtol=1e-8)
    assert path.alpha == pytest.approx(peer.alpha_)
    assert_allclose(path.best.slopes, peer.coef_, rtol=1e-8)
    assert not path.slopes[0].any() and path.slopes[1].any()


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
def test_each_fold_is_scaled_by_its_training_rows(l1_ratio, standardize, intercept):
    x, y = sample()
    rng = np.random.default_rng(1)
    folds, w = rng.integers(0, 3, len(y)), rng.uniform(0.2, 3, len(y))
    options = {"l1_ratio": l1_ratio, "standardize": standardize, "intercept": intercept}
    path = gramfit.fit_path(x, y, weights=w, folds=folds, alphas=6, **options)

    def predictions(alpha, train, test):
        model = ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**6)
        model = model if l1_ratio else Ridge(alpha * w[train].sum())
        scaler = StandardScaler(with_mean=False, with_std=standardize)
        steps = make_pipeline(scaler, model.set_params(fit_intercept=intercept))
        weights = {f"{name}__sample_weight": w[train] for name in steps.named_steps}
        return steps.fit(x[train], y[train], **weights).predict(x[test])

    for at, alpha in enumerate(path.alphas):
        squares = np.empty(len(y))
        for test in folds == np.arange(3)[:, None]:
            squares[test] = np.square(y[test] - predictions(alpha, ~test, test))
        each = np.bincount(folds, w * squares) / (sizes := np.bincount(folds, w))
        mean = np.average(squares, weights=w)
        assert path.cv_mse[at] == pytest.approx(mean, rel=1e-8)
        spread = np.average((each - mean) ** 2, weights=sizes)
        assert path.cv_stderr[at] == pytest.approx(np.sqrt(spread / 2), rel=1e-6)
        fitted = x @ path.slopes[at] + path.coef[at, 0] * intercept
        assert_allclose(fitted, predictions(alpha, folds >= 0, folds >= 0), rtol=1e-7, atol=1e-9)
    best = path.cv_mse.argmin()
    within = np.flatnonzero(path.cv_mse <= path.cv_mse[best] + path.cv_stderr[best])[0]
    assert (path.alpha, path.alpha_1se) == (path.alphas[best], path.alphas[within])
    assert_allclose([path.best.coef, path.best_1se.coef], path.coef[[best, within]], rtol=1e-9)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_errors_of_a_close_fit_far_from_zero(l1_ratio):
    rng = np.random.default_rng(2)
    x = np.column_stack([1.8e9 + rng.uniform(0, 1e4, 40), rng.normal(size=40) * 1e-4])
    y, folds = x @ [2, 5e4] + rng.normal(size=40) * 1e-3, np.arange(40) % 2
    path = gramfit.fit_path(x, y, alphas=[0], folds=folds, l1_ratio=l1_ratio, standardize=False)
    for fold in range(2):
        a, *b = ExactFit(x[folds != fold], y[folds != fold]).fractions
        exact = np.vectorize(type(a), [object])
        errors = exact(y[folds == fold]) - a - exact(x[folds == fold]) @ b
        assert path.fold_mse[0, fold] == pytest.approx(float((errors**2).mean()), rel=1e-8)
    assert_allclose(path.coef[0], ExactFit(x, y).coef, rtol=1e-11)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_extreme_units(l1_ratio):
    x, y = sample()
    plain, scaled = (gramfit.fit_path(x * s, y, l1_ratio=l1_ratio, alphas=9) for s in (1, 1e200))
    assert_allclose(scaled.cv_mse, plain.cv_mse, rtol=1e-10)
    assert_allclose(scaled.coef * [1, *[1e200] * 6], plain.coef, rtol=1e-9)


def test_more_columns_than_rows():
    x, y = sample(30, 90)
    path = gramfit.fit_path(x, y, alphas=20)
    assert path.n_nonzero.max() == 29
    for at in (5, 19):
        alone = gramfit.fit(x, y, lasso=path.alphas[at], standardize=True)
        assert_allclose(path.coef[at], alone.coef, rtol=1e-9)


@pytest.mark.parametrize("n_folds", [2, 5, 7])
def test_folds_are_of_one_size_and_follow_no_cycle(n_folds):
    folds = deal(0, 70_000, n_folds)
    assert set(np.bincount(folds)) == {70_000 // n_folds}
    for period in (2, 5, 7, 12):
        table = pd.crosstab(np.arange(len(folds)) % period, folds, normalize="index")
        assert np.abs(table.to_numpy() - 1 / n_folds).max() < 0.03
    assert_array_equal(deal(1003, 50, n_folds), folds[1003:1053])


def test_as_many_folds_as_rows_leave_one_out():
    x, y = sample(12, 3)
    path = gramfit.fit_path(x, y, folds=12, alphas=[0.0])
    found = gramfit.fit(x, y).diagnose(x, y)
    assert path.cv_mse[0] == pytest.approx(np.mean((found.residuals / (1 - found.leverage)) ** 2))


@pytest.mark.parametrize("folds", [4, "fold"])
@pytest.mark.filterwarnings("ignore:dropped")
def test_every_source_and_thread_count_deals_alike(tmp_path, monkeypatch, folds):
    monkeypatch.setattr(by_fold, "VALUES_PER_FOLD", 1)
    x, y = sample(3001, 3)
    frame = pd.DataFrame(x, columns=list("abc")).assign(y=y, w=1.0 + np.arange(3001) % 3)
    frame = frame.assign(
        g=np.array(list("pqr"))[np.arange(3001) // 1100], fold=list("xyz") * 1000 + [None]
    )
    frame.loc[::97, "a"], frame.loc[5, "g"] = np.nan, "rare"
    frame.to_csv(text := tmp_path / "data.csv", index=False)
    frame.to_parquet(tmp_path / "data.parquet", row_group_size=700)
    options = {"weights": "w", "where": "b > -20", "alphas": 7, "folds": folds}
    arguments = {"y": "y ~ a + log(c**2) + b * g", **options}
    expected = gramfit.fit_path(frame, **arguments, threads=1)
    assert_array_equal(gramfit.fit_path(frame, **arguments, threads=3).cv_mse, expected.cv_mse)
    assert (
        expected.best.missing
        == gramfit.fit_by(
            frame, "y ~ a + b", by="fold" if folds == "fold" else "w", where="b > -20"
        ).missing
    )
    for source in (
        text,
        tmp_path / "data.parquet",
        io.BufferedReader(io.BytesIO(text.read_bytes())),
        pl.from_pandas(frame),
        (frame[start : start + 333] for start in range(0, 3001, 333)),
        [frame[:1001], frame[1001:]],
        dd.from_pandas(frame, npartitions=11),
    ):
        found = gramfit.fit_path(source, **arguments)
        assert found.terms == expected.terms
        assert_allclose(found.fold_mse, expected.fold_mse, rtol=1e-10)
        assert_allclose(found.coef, expected.coef, rtol=1e-9)


def test_arrays_of_every_kind():
    x, y = sample(2000, 40)
    x[np.random.default_rng(0).random(x.shape) < 0.95] = 0
    expected = gramfit.fit_path(x, y, alphas=5).fold_mse
    for data in (
        np.asfortranarray(x),
        x[::-1].copy()[::-1],
        da.from_array(x, (301, 7)),
        sparse.csc_array(x),
    ):
        assert_allclose(gramfit.fit_path(data, y, alphas=5).fold_mse, expected, rtol=1e-10)


@pytest.mark.kernel
@pytest.mark.parametrize("p", [1, 3, 9, 50, 140, 300])
@pytest.mark.parametrize("closeness", [1, 1e-9])
@pytest.mark.filterwarnings("ignore:dropped")
def test_rows_picked_by_the_kernel_or_copied(p, closeness):
    rng = np.random.default_rng(p)
    x, w = rng.normal(size=(9 * p + 1003, p + 2))[:, 1:-1], rng.uniform(size=9 * p + 1003)
    x[:, -1] = x[:, 0] + closeness**0.5 * x[:, -1]
    y, folds = x[:, 0] + closeness * rng.normal(size=len(x)), rng.integers(0, 2, len(x))
    x[::50, 0], w[::70] = np.nan, 0
    options = {"weights": w, "folds": folds, "alphas": [0.0], "l1_ratio": 0}
    for data in (x, np.asfortranarray(x)):
        path = gramfit.fit_path(data, y, **options)
        model = gramfit.fit(x[folds == 1], y[folds == 1], weights=w[folds == 1])
        squares = w * model.residuals(x, y) ** 2
        own = (folds == 0) & ~np.isnan(squares)
        assert path.fold_mse[0, 0] == pytest.approx(squares[own].sum() / w[own].sum(), rel=1e-5)
        assert path.best.n_dropped == len(x[::50])
    x[777, -1] = np.inf
    with pytest.raises(GramfitError, match=r"row 777: .*infinite"):
        gramfit.fit_path(x, y, **options)


def test_dask_computes_each_partition_once():
    x, y = sample()
    seen = []
    frame = dd.from_pandas(pd.DataFrame(x).add_prefix("x").assign(y=y), npartitions=4)
    counted = frame.map_partitions(lambda part: seen.append(len(part)) or part, meta=frame._meta)
    gramfit.fit_path(counted, "y", alphas=2)
    assert sum(seen) == len(y)


def test_a_base_level_of_an_interaction():
    x, y = sample()
    frame = pd.DataFrame({"y": y, "d": x[:, 0], "t": np.arange(len(y)) % 4})
    path = gramfit.fit_path(frame, "y ~ C(t, ref=2):d + I(d + 0)", alphas=4)
    assert len(path.terms) == 5
    assert_allclose(path.coef[path.cv_mse.argmin()], path.best.coef)


def test_warnings_come_once_and_bad_rows_are_placed(tmp_path):
    x, y = sample()
    y[7] = np.nan
    with pytest.warns(GramfitWarning, match="1 row") as caught:
        gramfit.fit_path(x, y)
    assert len(caught) == 1
    with pytest.raises(GramfitError, match=r"row 7: .*missing"):
        gramfit.fit_path(x, y, missing="raise")
    (tmp_path / "bad.csv").write_text("x,y\n1,2\n2,3\n0,4\n4,1\n5,1\n")
    with pytest.raises(GramfitError, match="row 2 of the data"):
        gramfit.fit_path(tmp_path / "bad.csv", "y ~ log(x)")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "2 or more"),
        ({"folds": 2.5}, "2 or more"),
        ({"folds": 301}, "cannot fill"),
        ({"folds": 10**12}, "more than 10,000 folds"),
        ({"folds": np.zeros(300)}, "two folds"),
        ({"folds": np.zeros(3)}, "3 in folds"),
        ({"alphas": 0}, "alphas must"),
        ({"alphas": [1, -1]}, "alphas must"),
        ({"l1_ratio": 2}, "l1_ratio must"),
        ({"where": "x0 > 1e9"}, "no usable rows"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(GramfitError, match=message):
        gramfit.fit_path(*sample(), **options)


def test_table_picture_and_pickle():
    x, y = sample(p=12)
    path = gramfit.fit_path({"alpha": x[:, 0], **{f"${j}": x[:, j] for j in range(1, 12)}}, y)
    table = pd.DataFrame(path.table())
    assert_array_equal(table[["alpha", "alpha_"]].T, [path.alphas, path.coef[:, 1]])
    assert pickle.loads(pickle.dumps(path)).to_dict() == path.to_dict()
    slopes, errors = path.plot().axes
    assert len(slopes.lines) == 12 + 2
    assert_array_equal(errors.lines[0].get_xydata().T, [path.alphas, path.cv_mse])


def test_the_command(tmp_path, capsys):
    x, y = sample()
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
    frame.to_csv(data := str(tmp_path / "data.csv"), index=False)
    out, model, image = (str(tmp_path / name) for name in ("out.csv", "model.json", "path.png"))
    flags = ["--l1-ratio", "0.5", "--alphas", "1,0.1,0.01", "--folds", "3", "--no-standardize"]
    files = ["-o", out, "--save-1se", model, "--plot", image]
    assert main(["path", data, "-y", "y", "--json", *flags, *files]) == 0
    path = gramfit.fit_path(
        frame, "y", l1_ratio=0.5, alphas=[0.01, 1, 0.1], folds=3, standardize=False
    )
    assert_allclose(json.loads(capsys.readouterr().out)["cv_mse"], path.cv_mse)
    assert_allclose(pd.read_csv(out)[path.terms], path.coef)
    assert_allclose(gramfit.load(model).coef, path.best_1se.coef)
    assert main(["fit", data, "-y", "y", "--lasso", "0.1", "--positive", "--standardize"]) == 0
    assert "Lasso fit (penalty 0.1, standardised, non-negative)" in capsys.readouterr().out
