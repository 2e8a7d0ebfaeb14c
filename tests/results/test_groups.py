import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from many_fits import assert_promise, hard_problem, same_bits
from oracle import ExactFit, digits

import gramfit
from gramfit import GramfitError, GramfitWarning
from gramfit.sums import groups
from gramfit.sums import stacked as stack


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr(groups, "MAX_BLOCK_ROWS", 500)


def shuffled_groups(seed, sizes, n_columns):
    """Each group is a hard problem of its own."""
    parts = [hard_problem(seed + 3 * at, size, n_columns) for at, size in enumerate(sizes)]
    order = np.random.default_rng(seed).permutation(sum(sizes))
    x, y, weights = (
        None if part[0] is None else np.concatenate(part)[order]
        for part in zip(*parts, strict=True)
    )
    return x, y, weights, np.repeat(np.arange(len(sizes)), sizes)[order]


def check_groups(fits, x, y, weights, keys):
    for at, key in enumerate(fits.keys):
        own = keys == key
        assert_promise(fits, at, x[own], y[own], None if weights is None else weights[own])


@pytest.mark.kernel
@pytest.mark.parametrize("seed", range(9))
@pytest.mark.parametrize("cut", [False, True])
def test_every_group_keeps_the_promise(seed, cut, request):
    if cut:
        request.getfixturevalue("short_blocks")
    sizes = [20, 21, 25, 30, 63, 64, 65, 129, 300, 40, 40]
    x, y, weights, keys = shuffled_groups(seed, sizes, 1 + seed)
    check_groups(gramfit.fit_by(x, y, by=keys, weights=weights), x, y, weights, keys)


@pytest.mark.kernel
@pytest.mark.parametrize("seed", [0, 1])
def test_large_groups_beside_small(seed):
    x, y, weights, keys = shuffled_groups(seed, [9000, 12, 8000], 2)
    y[::50] = np.nan
    with pytest.warns(GramfitWarning, match="dropped 341 rows"):
        fits = gramfit.fit_by(x, y, by=keys, weights=weights)
    check_groups(fits, x, y, weights, keys)


@pytest.mark.kernel
def test_each_group_has_its_own_scale(short_blocks, tmp_path):
    x, y, weights, keys = shuffled_groups(0, [400] * 5, 2)
    x[keys == 0, 0] *= 2.0**600
    x[keys == 1, 1] *= 2.0**-600
    x[np.flatnonzero(keys == 4)[::2], 1] *= 2.0**-900
    weights[keys == 2] *= 2.0**400
    x[np.flatnonzero(keys == 3)[-1], 0] = 1e100
    fits = gramfit.fit_by(x, y, by=keys, weights=weights)
    check_groups(fits, x, y, weights, keys)
    fits.save(tmp_path / "fits.json")
    loaded = gramfit.load(tmp_path / "fits.json")
    np.testing.assert_allclose(loaded[3].coef, fits.coef[3], rtol=1e-12)
    own = keys == 0
    np.testing.assert_allclose(loaded.predict(x, by=keys)[own], fits[0].predict(x[own]))


@pytest.mark.kernel
@pytest.mark.parametrize("n_columns", [3, 40, 110])
@pytest.mark.parametrize("intercept", [True, False])
def test_groups_agree_with_fresh_fits(n_columns, intercept):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(600, n_columns)), rng.normal(size=(600, 2))
    keys, weights = rng.integers(0, 3, 600), rng.random(600)
    fits = gramfit.fit_by(x, y, by=keys, weights=weights, intercept=intercept)
    own = keys == 1
    fresh = gramfit.fit(x[own], y[own], weights=weights[own], intercept=intercept)
    for name in ("coef", "stderr", "tvalues", "pvalues", "r2", "sigma", "rss", "df_resid"):
        np.testing.assert_allclose(getattr(fits, name)[1], getattr(fresh, name), 1e-9, 1e-12)
    np.testing.assert_allclose(fits[1].aic, fresh.aic)
    np.testing.assert_allclose(fits[1].cov, fresh.cov, atol=1e-12)
    np.testing.assert_allclose(fits.predict(x, by=keys)[own], fresh.predict(x[own]), atol=1e-11)


@pytest.mark.kernel
def test_small_and_collinear_groups_get_one_warning():
    k = np.arange(8.0)
    data = {
        "g": ["fine"] * 8 + ["kelvin"] * 8 + ["flat"] * 8 + ["one", "none"],
        "a": [*k, *k / 10, *k, 1, 1],
        "b": [1, 0, 0, 1, 1, 0, 1, 0, *k / 10 + 273.15, *k**2, 1, 1],
        "y": [3, 1, 4, 2, 7, 5, 9, 8] * 2 + [0.1] * 8 + [6, 6],
        "w": [1] * 25 + [0],
    }
    with pytest.warns(GramfitWarning, match="3 of 5 groups .'kelvin', 'none', 'one'") as caught:
        fits = gramfit.fit_by(data, "y", by="g", weights="w")
    assert len(caught) == 1
    nan = np.nan
    right = [[453 / 664, 169 / 166, 209 / 166], [0.1, 0, 0], [17 / 12, 415 / 42, nan]]
    np.testing.assert_allclose(fits.coef, [*right, [nan] * 3, [6, nan, nan]], rtol=1e-13)
    assert np.isnan(fits.r2[1]) and np.isnan(fits.pvalues[1]).all() and np.isnan(fits.sigma[4])
    assert fits["kelvin"].aliased == ["b"]
    assert np.isnan(fits.predict(data)).nonzero()[0].tolist() == [25]
    with pytest.raises(GramfitError, match="no usable rows"):
        fits["none"]


@pytest.mark.kernel
@pytest.mark.filterwarnings("ignore:.*nearly dependent")
@pytest.mark.parametrize(("name", "degree", "least"), [("Wampler5", 5, 14), ("Filip", 10, 10)])
def test_nist_sets_in_every_kind_of_lane(shared, name, degree, least):
    y, x = np.loadtxt(shared / f"nist/linear/{name}.csv", delimiter=",", skiprows=1).T
    powers = x[:, None] ** np.arange(degree + 1)
    x, right = powers[:, 1:], ExactFit(powers[:, 1:], y).coef
    assert digits(gramfit.fit_by(x, y, by=np.zeros(len(y))).coef[0], right) >= least
    assert digits(gramfit.fit_rolling(x, y, window=len(y)).coef[-1], right) >= least
    assert digits(gramfit.lstsq(powers[None], y)[0][0], right) >= least


def test_nearly_dependent_groups_warn():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 1)) + 1e-10 * rng.normal(size=(40, 2))
    with pytest.warns(GramfitWarning, match="in at least one group.*nearly dependent"):
        gramfit.fit_by(x, rng.normal(size=40), by=np.arange(40) % 2)


@pytest.mark.kernel
def test_same_bits_on_any_threads_and_however_keys_are_numbered(short_blocks):
    sizes = np.random.default_rng(0).integers(20, 900, 40).tolist()
    x, y, weights, keys = shuffled_groups(3, sizes, 2)
    one = gramfit.fit_by(x, y, by=keys, weights=weights, threads=1)
    assert same_bits(one, gramfit.fit_by(x, y, by=keys, weights=weights, threads=4))
    own = keys >= 20  # other neighbours and other codes, in the same blocks
    some = gramfit.fit_by(x, y, by=np.where(own, keys, -1), weights=weights)
    assert (
        some.record.sums.stack.records[1:].tobytes() == one.record.sums.stack.records[20:].tobytes()
    )


@pytest.mark.parametrize("threads", [4, 7, 16, 64])
def test_threads_that_share_a_merge_change_no_bit(threads, short_blocks, monkeypatch):
    monkeypatch.setattr("gramfit.sums.stacked.SHARE_VALUES", 16)
    x, y, weights, keys = shuffled_groups(5, list(range(20, 120)), 2)
    x[keys == 7] *= 1e200  # sums that need scaling are merged apart
    one, many = (gramfit.fit_by(x, y, by=keys, weights=weights, threads=t) for t in (1, threads))
    assert same_bits(one, many)


@pytest.mark.parametrize("n_groups", [30, 3000])
def test_a_long_file_agrees_with_its_columns(n_groups, tmp_path):
    rng = np.random.default_rng(0)
    data = {"g": rng.permutation(90_000) % n_groups, "x": rng.integers(0, 9999, 90_000)}
    data["y"] = data["g"] * data["x"] + 7
    lines = map("{},{},{}\n".format, *(values.tolist() for values in data.values()))
    (tmp_path / "long.csv").write_text("g,x,y\n" + "".join(lines))
    for source in (data, tmp_path / "long.csv"):
        fits = gramfit.fit_by(source, "y", by="g")
        assert fits.keys == list(range(n_groups))
        assert fits.coef.tolist() == [[7, key] for key in fits.keys]


def test_iris_by_species_agrees_with_r(shared):
    cases = json.loads((shared / "r_reference.json").read_text())["cases"]
    [case] = [case for case in cases if case["name"] == "iris_by_species"]
    fits = gramfit.fit_by(shared / "real/iris.csv", "sepal_width", "sepal_length", by="species")
    assert fits.keys == ["setosa", "versicolor", "virginica"]
    for at, key in enumerate(fits):
        right, model = case["groups"][key], fits[key]
        names = {"t": "tvalues", "p": "pvalues"}
        for name in ("coef", "stderr", "t", "p", "n", "df_resid", "sigma", "r2"):
            np.testing.assert_allclose(getattr(fits, names.get(name, name))[at], right[name], 1e-9)
        names |= {"f": "fvalue", "f_p": "f_pvalue"}
        for name in ("coef", "p", "adj_r2", "f", "f_p", "loglik"):
            np.testing.assert_allclose(getattr(model, names.get(name, name)), right[name], 1e-9)


@pytest.fixture
def sales():
    rng = np.random.default_rng(2)
    data = {
        "shop": rng.choice(["north", "south"], 300),
        "year": rng.choice([9, 10, 2024], 300),
        "kind": rng.choice(["p", "q"], 300),
        "price": rng.random(300) + 1,
    }
    return data | {"sold": rng.normal(size=300)}


def rows_of(data, rows):
    return {name: values[rows] for name, values in data.items()}


def test_several_keys_and_a_formula(sales):
    formula = "sold ~ log(price) * kind"
    fits = gramfit.fit_by(sales, formula, by=["shop", "year"])
    assert list(fits) == [(shop, year) for shop in ("north", "south") for year in (9, 10, 2024)]
    own = (sales["shop"] == "south") & (sales["year"] == 10)
    fresh = gramfit.fit(rows_of(sales, own), formula)
    assert fits.terms == fresh.terms
    np.testing.assert_allclose(fits.coef[4], fresh.coef)
    np.testing.assert_allclose(fits["south", 10.0].conf_int(), fresh.conf_int())
    np.testing.assert_allclose(fits.predict(sales)[own], fresh.predict(rows_of(sales, own)))
    assert list(fits.table())[:4] == ["shop", "year", "n", "Intercept"]
    assert json.loads(json.dumps(fits.to_dict(), allow_nan=False))["keys"][0] == ["north", 9]
    assert ("west", 9) not in fits
    with pytest.raises(KeyError, match="no group"):
        fits["west", 9]


def test_missing_values_and_keys(sales):
    sales["year"] = np.where(np.arange(300) < 5, np.nan, sales["year"])
    sales["price"][4:10] = np.nan
    with pytest.warns(GramfitWarning, match="dropped 10 rows.*6 in 'price', 5 in 'year'"):
        fits = gramfit.fit_by(sales, "sold", "price", by=["shop", "year"])
    assert fits.n.sum() == 290
    assert sum(fits[key].n_dropped for key in fits) == 5
    assert sum(fits[key].missing.get("price", 0) for key in fits) == 5
    assert np.isnan(fits.predict(sales)).nonzero()[0].tolist() == list(range(10))
    with pytest.raises(GramfitError, match="row 0: column 'year' has a missing value"):
        gramfit.fit_by(sales, "sold", "price", by="year", missing="raise")


def test_prediction_keeps_its_digits_and_refuses_unknown_keys():
    data = {"t": 1_800_000_000.1 + np.arange(8.0), "y": [3, 1, 4, 2, 7, 5, 9, 8], "g": [1] * 8}
    fits = gramfit.fit_by(data, "y", by="g")
    np.testing.assert_allclose(fits.predict(data), 17 / 12 + 83 / 84 * np.arange(8), rtol=1e-14)
    with pytest.raises(GramfitError, match="row 1: no group was fitted for the key 2"):
        fits.predict({"t": [0, 0], "g": [1, 2]})
    with pytest.raises(GramfitError, match="pass by="):
        fits.predict({"t": [0, 0]})


def test_save_and_pickle(sales, tmp_path):
    sales["year"] = np.where(sales["year"] == 9, np.inf, sales["year"])
    sales["price"][0] = np.nan
    with pytest.warns(GramfitWarning, match="dropped"):
        fits = gramfit.fit_by(sales, "sold ~ price + kind", by=["shop", "year"])
    fits.save(tmp_path / "fits.json")
    for copy in (gramfit.load(tmp_path / "fits.json"), pickle.loads(pickle.dumps(fits))):
        assert same_bits(copy, fits)
        assert copy.keys == fits.keys
        assert copy.to_dict() == fits.to_dict()
        assert [copy[key].to_dict() for key in copy] == [fits[key].to_dict() for key in fits]
        np.testing.assert_array_equal(copy.predict(sales), fits.predict(sales))


def test_a_file_of_version_1_still_loads():
    fits = gramfit.load(Path(__file__).parent / "saved" / "groups-1.json")
    assert fits.coef.tolist() == [fits["a"].coef.tolist(), [0, -1]] == [[3, 2], [0, -1]]
    assert fits.predict({"x": [4, 4], "g": ["b", "a"]}).tolist() == [-4, 11]


def test_keys_match_by_spelling():
    data = {"g": np.array([2, "2", 2, "a", "A "], object), "y": [1, 2, 6, 4, 5]}
    with pytest.warns(GramfitWarning, match="differ only in case.*'A', 'a'"):
        fits = gramfit.fit_by(data, "y ~ 1", by="g")
    assert fits.keys == [2, "A", "a"]
    assert fits.coef[0] == fits["2"].coef == 3


def test_keys_as_a_list_of_text():
    fits = gramfit.fit_by([1, 2, 1, 2], [5, 7, 0, 1], by=["a", "a", "b", "b"])
    assert fits.predict([3, 3], by=["b", "b"]).tolist() == [2, 2]


def test_refusals(sales, monkeypatch):
    with pytest.raises(GramfitError, match="by must name"):
        gramfit.fit_by(sales, "sold", by=None)
    with pytest.raises(GramfitError, match="no column 'store'"):
        gramfit.fit_by(sales, "sold", by="store")
    with pytest.raises(GramfitError, match="no usable rows"):
        gramfit.fit_by(rows_of(sales, slice(0)), "sold", "price", by="shop")
    monkeypatch.setattr(groups, "MAX_GROUPS", 100)
    with pytest.raises(GramfitError, match="more than 100 groups"):
        gramfit.fit_by(sales, "sold", "year", by="price")
    sales["price"][77] = np.inf
    with pytest.raises(GramfitError, match="row 77: column 'price' is infinite"):
        gramfit.fit_by(sales, "sold", by="shop")


@pytest.mark.parametrize("unit", [1, 1e-100])
def test_a_block_of_many_wide_groups_can_be_stopped_midway(monkeypatch, unit):
    x = unit * np.random.default_rng(0).normal(size=(1000 if unit == 1 else 8, 100))
    calls = iter([None])

    def interrupt_at_the_second_call():
        if next(calls, "interrupt"):
            raise KeyboardInterrupt

    monkeypatch.setattr(stack, "checkpoint", interrupt_at_the_second_call)
    with pytest.raises(KeyboardInterrupt):
        gramfit.fit_by(x, x[:, 0], by=np.arange(len(x)), threads=1)


def test_records_are_copied_and_merged_alike_in_short_runs(monkeypatch, short_blocks):
    x, y = np.random.default_rng(0).normal(size=(2, 3000))
    keys = np.arange(3000) * 7 % 100 + np.arange(3000) // 1000 * 60
    whole = gramfit.fit_by(x, y, by=keys)
    monkeypatch.setattr(stack, "RUN_VALUES", 50)
    assert gramfit.fit_by(x, y, by=keys).to_dict() == whole.to_dict()


@pytest.fixture
def keyed_frame():
    import pandas as pd

    x, y = np.random.default_rng(0).normal(size=(2, 60))
    return pd.DataFrame({"x": x, "y": y, "a": np.arange(60) % 2, "b": list("pqr") * 20})


def test_keys_may_be_a_list_of_columns(keyed_frame):
    frame, a, b = keyed_frame, keyed_frame.a, keyed_frame.b
    named = gramfit.fit_by(frame, "y", "x", by=["a", "b"])
    for by in [a, b], ["a", b], [a, b.str.lower().to_numpy()], (a.to_numpy(), b.to_numpy()):
        fits = gramfit.fit_by(frame, "y", "x", by=by)
        assert (fits.keys, fits.coef.tolist()) == (named.keys, named.coef.tolist())
        assert fits.predict(frame, by=by).tolist() == named.predict(frame).tolist()
    with pytest.raises(GramfitError, match="not a mixture"):
        gramfit.fit_by(frame, "y", "x", by=["b", a + 1])
    with pytest.raises(GramfitError, match="index"):
        gramfit.fit_by(frame, "y", "x", by=[a[::-1], b[::-1]])


def test_keys_computed_from_a_column_are_not_mistaken_for_it(keyed_frame):
    frame = keyed_frame
    flipped = gramfit.fit_by(frame, "y", "x", by=1 - frame.a)
    with pytest.raises(GramfitError, match="pass by="):
        flipped.predict(frame)
    own = gramfit.fit_by(frame.drop(columns="b"), "y", by=frame.a)
    assert (own.by, own.terms) == (["a"], ["Intercept", "x"])
    np.testing.assert_allclose(flipped.predict(frame, by=1 - frame.a), own.predict(frame))


@pytest.mark.parametrize("count", [np.nan, -1, 1e300])
def test_a_saved_count_is_not_trusted(keyed_frame, tmp_path, count):
    fits = gramfit.fit_by(keyed_frame, "y", "x", by="a")
    fits.record.sums.stack.records[0, stack.N_USED] = count
    fits.save(tmp_path / "fits.json")
    with pytest.raises(GramfitError, match="damaged"):
        gramfit.load(tmp_path / "fits.json")


@pytest.mark.parametrize("n_keys", [1, 2])
@pytest.mark.parametrize("n_columns", [3, 110])
def test_groups_too_many_to_sum_at_once(monkeypatch, n_keys, n_columns):
    rng, n_groups = np.random.default_rng(0), 600 // n_columns
    n_rows = 8 * n_groups * n_columns
    x, y, weights = (
        rng.normal(size=(n_rows, n_columns)),
        rng.normal(size=n_rows),
        rng.random(n_rows),
    )
    keys = rng.permutation(n_rows) % n_groups * 1.0
    x[5, 1] = weights[6] = keys[7] = np.nan
    options = {"by": [keys // 2, keys % 2] if n_keys == 2 else keys, "weights": weights}

    def fitted(threads):
        with pytest.warns(gramfit.GramfitWarning, match="dropped 3 rows"):
            return gramfit.fit_by(x, y, threads=threads, **options)

    usual = fitted(1)
    for name, value in [("MAX_PART_BYTES", 5000), ("RUN_BYTES", 3000), ("MAX_BLOCK_ROWS", 500)]:
        monkeypatch.setattr(f"gramfit.sums.groups.{name}", value)
    monkeypatch.setattr("gramfit.sums.stacked.LARGE_VALUES", 16)
    held = fitted(1)
    assert (held.keys, held.n.tolist(), held.missing) == (
        usual.keys,
        usual.n.tolist(),
        usual.missing,
    )
    np.testing.assert_allclose(held.coef, usual.coef, 1e-9)
    np.testing.assert_array_equal(held.coef, fitted(3).coef)
    x[900, 2] = np.inf
    with pytest.raises(gramfit.GramfitError, match=r"row 900.*x2"):
        gramfit.fit_by(x, y, **options)


def test_too_many_wide_groups_are_refused_before_any_is_summed(monkeypatch):
    monkeypatch.delattr("gramfit.sums.groups.sum_by_code")
    x = np.broadcast_to(np.arange(100.0), (200_000, 100))
    with pytest.raises(gramfit.GramfitError, match=r"more than 102,\d+ groups"):
        gramfit.fit_by(x, x[:, 0], by=np.arange(200_000))
