"""Categories, summed by level code, against exact fractions on the indicator columns."""

import numpy as np
import pytest
from oracle import ExactFit, digits

import gramfit
from gramfit import GramfitError, GramfitWarning
from gramfit._core import by_code
from gramfit.design import terms
from gramfit.passes import reader


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr(reader, "VALUES_PER_BLOCK", 1)
    monkeypatch.setattr(reader, "MIN_BLOCK_ROWS", 1)


def table(n=300, seed=0):
    rng = np.random.default_rng(seed)
    data = {name: rng.normal(size=n) for name in "xzy"}
    data["w"] = rng.uniform(0.1, 3, n)
    for name, levels in [("a", "pqr"), ("b", "st"), ("c", "uvw")]:
        data[name] = rng.choice(list(levels), n)
    return data


def part(data, rows):
    return {name: values[rows] for name, values in data.items()}


def expanded(data, names):
    """The columns that these coefficients' names describe."""

    def factor(text):
        name, _, level = text.rstrip("]").partition("[")
        return data[name] == level.removeprefix("T.") if level else data[name]

    columns = [name.split(":") for name in names if name != "Intercept"]
    return np.column_stack([np.prod([factor(f) for f in each], axis=0) for each in columns])


@pytest.mark.kernel
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "formula",
    ["y ~ a", "y ~ x + a + b + c", "y ~ x * a + z * b", "y ~ a * b + x:c + z", "y ~ 0 + a:b + x"],
)
def test_fit_is_exact(short_blocks, formula, weights):
    data = table()
    model = gramfit.fit(data, formula, weights=weights)
    x = expanded(data, model.terms)
    exact = ExactFit(x, data["y"], data.get(weights), "Intercept" in model.terms)
    assert digits(model.coef, exact.coef) > 12.5
    assert digits(model.stderr, exact.stderr) > 13
    dense = gramfit.fit(x, data["y"], weights=data.get(weights), intercept="0 +" not in formula)
    np.testing.assert_allclose(model.predict(data), dense.predict(x), atol=1e-13)
    np.testing.assert_allclose(model.predict(data, "confidence"), dense.predict(x, "confidence"))


@pytest.mark.kernel
def test_more_numeric_columns_than_a_vector_holds():
    rng = np.random.default_rng(1)
    data = table(61) | {f"v{i}": rng.normal(size=61) for i in range(17)}
    model = gramfit.fit(data, "y", [*(f"v{i}" for i in range(17)), "a"], weights="w")
    assert digits(model.coef, ExactFit(expanded(data, model.terms), data["y"], data["w"]).coef) > 12


@pytest.mark.kernel
@pytest.mark.parametrize("weights", [None, "w"])
def test_unix_seconds_times_a_category(short_blocks, weights):
    data = table()
    data["x"] = 1.8e9 + 100 * np.arange(300.0) + data["x"]
    model = gramfit.fit(data, "y ~ x * a", weights=weights)
    x = expanded(data, model.terms)
    exact = ExactFit(x, data["y"], data.get(weights))
    assert digits(model.coef, exact.coef) > 12
    assert digits(model.stderr, exact.stderr) > 10
    residuals = data["y"] - model.predict(data)
    assert np.sum(data.get(weights, 1) * residuals**2) == pytest.approx(float(exact.rss), rel=1e-9)


@pytest.mark.kernel
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", ["y ~ x + a", "y ~ x + a + b + z:b"])
def test_close_fit_on_a_column_far_from_zero(short_blocks, formula, weights):
    data = table()
    data["y"] = np.arange(300) / 100 + (data["a"] == "q") + 2e-9 * data["y"]
    data["x"] = 1.8e9 + np.arange(300.0)
    model = gramfit.fit(data, formula, weights=weights)
    exact = ExactFit(expanded(data, model.terms), data["y"], data.get(weights))
    assert digits(model.stderr, exact.stderr) > 10
    assert digits(model.coef[:2], exact.coef[:2]) > 14
    assert digits(gramfit.moments(data, formula).mean[0], data["x"].mean()) == 15


@pytest.mark.kernel
@pytest.mark.parametrize("power", [600, -600])
def test_extreme_and_changing_scales(short_blocks, power):
    data = table()
    data["x"][150:] *= 8
    plain = gramfit.fit(data, "y ~ x * a", weights="w")
    data["x"], data["w"] = np.ldexp(data["x"], power), np.ldexp(data["w"], power)
    scaled = gramfit.fit(data, "y ~ x * a", weights="w")
    units = [power * name.startswith("x") for name in plain.terms]
    assert digits(np.ldexp(scaled.coef, units), plain.coef) > 13


@pytest.mark.kernel
@pytest.mark.parametrize("name", ["SiRstv", "AtmWtAg", *(f"SmLs0{i}" for i in range(1, 10))])
def test_nist_anova_sets(shared, name):
    group, y = np.loadtxt(shared / "nist" / "anova" / f"{name}.dat", skiprows=60).T
    model = gramfit.fit({"g": group, "y": y}, "y ~ C(g)")
    exact = ExactFit(group[:, None] == np.unique(group)[1:], y)
    f = (exact.tss - exact.rss) / model.df_model / (exact.rss / exact.df_resid)
    assert digits([model.fvalue, model.sigma, model.r2], [float(f), exact.sigma, exact.r2]) > 14


@pytest.mark.kernel
@pytest.mark.parametrize("n_levels", [(3, 4), (3000, 3000)], ids=["direct", "hashed"])
def test_cells_are_numbered_as_they_appear(n_levels):
    rng = np.random.default_rng(2)
    codes = [np.tile(rng.integers(-1, n, 250, dtype=np.int32), 2) for n in n_levels]
    seen = {}
    pairs = list(zip(*codes, strict=True))
    expected = [-1 if -1 in pair else seen.setdefault(pair, len(seen)) for pair in pairs]
    cells, firsts = by_code.number_cells(codes)
    assert cells.tolist() == expected
    assert [pairs[row] for row in firsts] == list(seen)


def test_bits_do_not_depend_on_threads(short_blocks):
    data = table(6000)
    data["a"] = np.random.default_rng(3).integers(0, 40, 6000)
    fits = [gramfit.fit(data, "y ~ x * C(a) + b", weights="w", threads=t) for t in (1, 2, 7)]
    assert len({model.record.sums.table.tobytes() for model in fits}) == 1


def test_a_level_in_the_last_row_can_be_the_reference(short_blocks):
    data = table()
    data["a"][-1] = "a"
    model = gramfit.fit(data, "y", ["a"])
    assert model.terms == ["Intercept", "a[T.p]", "a[T.q]", "a[T.r]"]
    assert model.reference_levels == {"a": "a"}
    assert model.intercept == pytest.approx(data["y"][-1], rel=1e-14)


def test_numeric_levels_sort_by_value_and_match_by_name():
    model = gramfit.fit({"g": [10, 2, 2.0, 10, 9], "y": [5, 1, 2, 6, 0]}, "y ~ C(g)")
    assert model.terms == ["Intercept", "C(g)[T.9]", "C(g)[T.10]"]
    assert model.predict({"g": ["10", "2"]}) == pytest.approx([5.5, 1.5])


def test_booleans_are_the_levels_0_and_1_from_any_source():
    parts = [{"g": g, "y": [1, 2, 4]} for g in ([True, False, True], [1, 0, 1])]
    model = sum(gramfit.moments(data, "y ~ C(g)") for data in parts).fit()
    assert model.terms == ["Intercept", "C(g)[T.1]"]
    assert model.predict(parts[0]).tolist() == model.predict(parts[1]).tolist() == [2.5, 2, 2.5]


def test_levels_of_unused_rows_are_pruned(short_blocks):
    data = table()
    data["a"] = data["a"].astype(object)
    data["a"][:3], data["y"][0], data["w"][1] = ["dropped", "weightless", None], np.nan, 0
    with pytest.warns(GramfitWarning, match="dropped 2 rows.*1 in 'y', 1 in 'a'"):
        model = gramfit.fit(data, "y ~ x + a", weights="w")
    clean = gramfit.fit(part(data, slice(3, None)), "y ~ x + a", weights="w")
    assert (model.terms, model.n) == (clean.terms, 297)
    assert digits(model.coef, clean.coef) > 13
    with pytest.raises(GramfitError, match=r"row 2: column 'a' has a missing value"):
        gramfit.fit(data, "z ~ a", missing="raise")


@pytest.mark.parametrize("interval", [None, "confidence"])
def test_predict_for_missing_and_unseen_levels(interval):
    model = gramfit.fit(table(), "y ~ x:a + b")
    new = {"x": [1, np.nan, 1, 1], "a": ["p", "p", None, "q"], "b": ["s", "s", "s", None]}
    assert np.isnan(model.predict(new, interval)).reshape(4, -1).all(1).tolist() == [0, 1, 1, 1]
    with pytest.raises(GramfitError, match="row 1: column 'b' has the level 'q'"):
        model.predict({"x": 1, "a": "p", "b": ["s", "q"]}, interval)
    with pytest.raises(GramfitError, match="row 0: column 'x' is infinite"):
        model.predict({"x": np.inf, "a": "p", "b": "s"}, interval)


def test_moments_match_levels_by_name():
    data = table()
    parts = [data["a"] == level for level in "rpq"]
    formulas = ["y ~ x * a + b", "y ~ b + a * x", "y ~ x * a + b"]
    total = sum(gramfit.moments(part(data, r), f) for r, f in zip(parts, formulas, strict=True))
    assert total.names[:4] == ["x", "a[p]", "a[q]", "a[r]"]
    assert total.sums[1] == np.count_nonzero(data["a"] == "p")
    for x, formula in [(None, formulas[0]), (["b", "x:a"], "y ~ b + x:a")]:
        model, whole = total.fit(x), gramfit.fit(data, formula)
        assert model.terms == whole.terms
        assert digits(model.coef, whole.coef) > 13


def test_moments_of_categories_alone_and_of_no_rows():
    data = table()
    assert gramfit.moments(data, x=["b"]).corr == pytest.approx(np.array([[1, -1], [-1, 1]]))
    empty = gramfit.moments({"a": [], "y": []}, "y", ["a"])
    assert (empty + gramfit.moments(data, "y", ["a"])).fit().n == 300
    with pytest.raises(GramfitError, match="no usable rows"):
        gramfit.fit(part(data, slice(0)), "y ~ C(a)")


def test_one_level_and_levels_alike_are_warned_of():
    data = table() | {"one": ["only"] * 300}
    with pytest.warns(GramfitWarning, match="'one' has only the level 'only'"):
        model = gramfit.fit(data, "y ~ x + one", weights="w")
    assert model.terms == ["Intercept", "x"]
    assert gramfit.moments(data, "y", ["one"], weights="w").cov[0].tolist() == [0, 0]
    with pytest.warns(GramfitWarning, match="differ only in case.*'A', 'a'"):
        gramfit.fit({"g": ["a", "A", "b", "b"], "y": [1, 2, 3, 5]}, "y", "g")


def test_empty_cells_are_aliased_with_weights_too(short_blocks):
    data = table()
    data["b"][data["a"] == "r"] = "t"
    with pytest.warns(GramfitWarning, match="aliased"):
        assert gramfit.fit(data, "y ~ a * b", weights="w").aliased == ["a[T.r]:b[T.t]"]


def test_limits_name_the_cause():
    n = terms.MAX_LEVELS + 1
    data = {"id": np.arange(n), "g": np.arange(n) % 200, "h": np.arange(n) % 199, "y": np.ones(n)}
    with pytest.raises(GramfitError, match="'id' has more than 5,000"):
        gramfit.fit(data, "y ~ C(id)")
    with pytest.raises(GramfitError, match=r"39,800 of them from 'C\(g\):C\(h\)'"):
        gramfit.fit(data, "y ~ C(g) * C(h)")
    with pytest.raises(GramfitError, match="10,001 columns; the limit is 10,000"):
        gramfit.fit(np.zeros((2, 10_001)), np.zeros(2))


def test_an_identifier_is_refused_before_the_rest_is_read():
    def tables():
        for start in range(0, 10**9, 1000):
            assert start < 1_000_000
            yield {"id": np.arange(start, start + 1000), "y": np.ones(1000)}

    with pytest.raises(GramfitError, match="'id' has more than"):
        gramfit.fit(tables(), "y ~ C(id)")


def test_a_level_may_outweigh_the_others_only_while_the_answer_is_right():
    x, level = np.arange(8) / 7, np.arange(8) % 2
    data = {"x": x, "g": np.array(["a", "b"])[level], "y": np.sin(9 * x)}
    weights = np.r_[1e20 / 3, np.ones(7)]
    dense = gramfit.fit(np.c_[x, level], data["y"], weights=weights)
    model = gramfit.fit(data, "y", ["x", "g"], weights=weights)
    assert model.coef == pytest.approx(dense.coef, rel=1e-11, abs=1e-11)
    with pytest.raises(gramfit.GramfitError, match=r"'g\[a\]' outweigh all the others"):
        gramfit.fit(data, "y", ["x", "g"], weights=weights**1.5)
