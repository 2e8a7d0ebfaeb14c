"""Absorbed effects, against indicator columns in exact fractions."""

import gc
import io
import pickle
from fractions import Fraction

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact_gram

import gramfit
from gramfit import GramfitError, GramfitWarning
from gramfit.estimators import reduced
from gramfit.sums import effects

pytestmark = pytest.mark.kernel


def panel(seed, n_rows=60, sizes=(12, 5, 3), n_blocks=1, effect_size=1.0):
    """With several blocks, no level of the first two factors is in more than one."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {name: random.integers(0, n, n_rows) for name, n in zip("abc", sizes, strict=False)}
    )
    for name in frame.columns[:2]:
        frame[name] += 100_000 * (np.arange(n_rows) % n_blocks)
    codes = [pd.factorize(frame[name])[0] for name in frame]
    for name in ("x", "z", "y"):
        own = sum(random.normal(size=n_rows)[levels] for levels in codes)
        frame[name] = effect_size * own + random.normal(size=n_rows)
    return frame.assign(y=frame.y + 2 * frame.x - frame.z, w=random.uniform(0.2, 3, n_rows))


def exact_fit(frame, factors, weights=None):
    """The slopes of x and z and the residual sum of squares, by elimination without rounding."""
    indicators = pd.get_dummies(frame[factors].astype(str)).to_numpy(float)
    values = np.column_stack([indicators, frame[["x", "z", "y"]]])
    gram = np.array(exact_gram(values, weights and frame[weights].to_numpy()), object)[
        -values.shape[1] :, -values.shape[1] :
    ]
    for at in range(indicators.shape[1]):
        if gram[at, at]:
            gram = gram - np.outer(gram[:, at], gram[at]) / Fraction(gram[at, at])
    (xx, xz, xy), (_, zz, zy), (_, _, yy) = gram[-3:, -3:]
    slopes = np.array([zz * xy - xz * zy, xx * zy - xz * xy]) / (xx * zz - xz * xz)
    return slopes.astype(float), float(yy - slopes @ [xy, zy])


@pytest.fixture(params=["direct", "diagonal", "graphs"])
def every_solver(request, monkeypatch):
    if request.param != "direct":
        monkeypatch.setattr(reduced, "MAX_DIRECT_LEVELS", 0)
        monkeypatch.setattr(reduced, "MIN_TASK_CELLS", 1)
        monkeypatch.setattr(reduced, "CELLS_PER_LEVEL", 1)
    if request.param == "graphs":
        monkeypatch.setattr(reduced, "FEW_LEVELS", 1)
        monkeypatch.setattr(reduced, "TRIAL_STEPS", 1)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("effect_size", [1, 1e6])
@pytest.mark.filterwarnings("ignore:the fit does not determine")  # singletons
def test_against_exact_fractions(seed, effect_size, every_solver):
    factors, weights = list("abc"[: 1 + seed % 3]), "w" if seed % 2 else None
    frame = panel(seed, sizes=(8, 4, 3), n_blocks=1 + seed // 6, effect_size=effect_size)
    frame["z"] += 1e9 * (seed % 4 == 0)
    model = gramfit.fit(frame, "y", ["x", "z"], absorb=factors, weights=weights)
    slopes, rss = exact_fit(frame, factors, weights)
    assert_allclose(model.coef, slopes, rtol=1e-11)
    assert model.rss == pytest.approx(rss, rel=1e-10)
    squares = np.square(model.residuals(frame)) * (frame.w if weights else 1)
    assert np.nansum(squares) == pytest.approx(rss, rel=1e-7)


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_extreme_units(scale):
    frame = panel(0)
    expected = gramfit.fit(frame, "y ~ x + z | a + b", cluster="c")
    found = gramfit.fit(frame.assign(x=frame.x * scale), "y ~ x + z | a + b", cluster="c")
    assert_allclose(found.coef * [scale, 1], expected.coef, rtol=1e-11)
    assert_allclose(found.stderr * [scale, 1], expected.stderr, rtol=1e-9)
    found = gramfit.fit(frame.assign(y=frame.y * scale**1.5), "y ~ x + z | a + b")
    assert found.r2 == pytest.approx(expected.r2)


def test_levels_are_keys_like_any_others():
    frame = panel(0).assign(c=lambda f: pd.Categorical.from_codes(f.c, ["low", "mid", "Mid."]))
    with pytest.warns(GramfitWarning, match="kept apart: 'Mid.', 'mid'"):
        assert list(gramfit.fit(frame, "y ~ x | a + c").effects["c"]) == ["low", "mid", "Mid."]


def test_everything_agrees_with_categories():
    frame = panel(1, 200)
    absorbed = gramfit.fit(frame, "y + z ~ x | a + b", weights="w", se="HC1")
    coded = gramfit.fit(frame, "y + z ~ x + C(a) + C(b)", weights="w", se="HC1")
    for name in ("n", "df_resid", "rss", "sigma", "r2", "adj_r2", "loglik", "aic", "bic"):
        assert_allclose(getattr(absorbed, name), getattr(coded, name), rtol=1e-10, err_msg=name)
    assert_allclose(absorbed.stderr[0], coded.stderr[1], rtol=1e-9)
    assert_allclose(absorbed.test("x = 1").fvalue, coded.test("x = 1").fvalue, rtol=1e-9)
    assert_allclose(absorbed.predict(frame.drop(columns=["y", "z"])), coded.predict(frame))
    assert absorbed.absorbed == {"a": 12, "b": 5}
    assert_allclose(absorbed.effects["a"][0], coded.coef[0])
    assert_allclose(list(absorbed.effects["b"].values()), [[0, 0], *coded.coef[-4:]], atol=1e-12)


def test_a_chain_of_levels_needs_few_steps(monkeypatch):
    monkeypatch.setattr(reduced, "MAX_STEPS", 60)
    frame = panel(2, 60_000).assign(a=np.arange(60_000) // 3, b=np.arange(60_000) % 4999)
    model = gramfit.fit(frame, "y ~ x + z | a + b", threads=1)
    frame["e"] = model.residuals(frame)
    assert max(frame.groupby(name).e.sum().abs().max() for name in "ab") < 1e-5
    assert abs(frame.e @ frame.x) < 1e-4
    assert_array_equal(gramfit.fit(frame, "y ~ x + z | a + b", threads=3).coef, model.coef)
    monkeypatch.setattr(reduced, "MAX_STEPS", 4)
    with pytest.raises(GramfitError, match="did not converge"):
        gramfit.fit(frame, "y ~ x + z | a + b")


def test_repeated_cells_are_joined_as_they_come(monkeypatch):
    frame = panel(3, 300).sample(200_000, replace=True, random_state=0)
    expected = gramfit.fit(frame, "y ~ x | a + b + c", weights="w")
    monkeypatch.setattr(effects, "MIN_CELLS_TO_JOIN", 100)
    assert_allclose(gramfit.fit(frame, "y ~ x | a + b + c", weights="w").coef, expected.coef, 1e-13)


def test_singletons_are_dropped_until_none_is_left():
    frame = panel(4)
    # The first is alone in a, which leaves the second alone in b, and then the third in a.
    lone = frame[:3].assign(a=[90, 91, 91], b=[80, 80, 0], y=[50.0, -7, 3])
    both = pd.concat([lone, frame], ignore_index=True)
    model, expected = (
        gramfit.fit(f, "y ~ x | a + b", cluster="a", weights="w") for f in (both, frame)
    )
    assert model.n_singletons == expected.n_singletons + 3
    assert f"left out {model.n_singletons} singletons" in model.notes[0]
    for name in ("n", "n_clusters", "coef", "stderr", "r2", "r2_within", "loglik", "df_resid"):
        assert_allclose(getattr(model, name), getattr(expected, name), rtol=1e-9, err_msg=name)
    assert 91 not in model.effects["a"]
    with pytest.warns(GramfitWarning, match="3 rows.*singleton"):
        assert np.isnan(model.predict(lone)).all()
    with pytest.raises(GramfitError, match="every row is a singleton"):
        gramfit.fit(lone, "y ~ x | a + b")


def test_regressors_that_the_effects_explain(every_solver):
    frame = panel(5, 300)
    frame = frame.assign(of_both=np.sqrt(frame.a) + 0.1 * frame.b, shifted=frame.x + frame.b / 3)
    with pytest.warns(GramfitWarning, match="absorbed effects.*'of_both', 'shifted'$"):
        model = gramfit.fit(frame, "y ~ of_both + x + shifted + z | a + b", se="HC1")
    expected = gramfit.fit(frame, "y ~ x + z | a + b", se="HC1")
    assert_allclose(model.stderr[[1, 3]], expected.stderr, rtol=1e-9)
    assert_allclose(model.predict(frame), expected.predict(frame), atol=1e-9)
    for name in ("of_both", "shifted"):
        with pytest.warns(GramfitWarning, match="does not determine"):
            assert np.isnan(model.predict(frame.assign(**{name: frame[name] + 1}))).all()


def test_predictions_across_unconnected_levels(every_solver):
    frame = panel(6, 400, n_blocks=2)
    model = gramfit.fit(frame, "y ~ x | a + b + c")
    new = {"x": 0, "c": 0, "a": [1, 100_001, 1, 77, None], "b": [2, 100_002, 100_002, 2, 2]}
    with pytest.warns(GramfitWarning, match="of 2 rows.*no rows connect"):
        assert np.isnan(model.predict(new)).tolist() == [False, False, True, True, True]


def test_three_factors_of_which_one_is_the_others_difference(every_solver):
    frame = panel(7, 400).eval("c = a - b")
    model = gramfit.fit(frame, "y ~ x | a + b + c")
    with pytest.warns(GramfitWarning, match="of 1 row"):
        assert np.isnan(model.predict({"x": 0, "a": 5, "b": 2, "c": [3, 4]})).tolist() == [0, 1]


@pytest.mark.parametrize("options", [{}, {"se": "HC0"}, {"se": "HAC"}, {"cluster": ["c", "k"]}])
@pytest.mark.parametrize("formula", ["y ~ x + kind | a + b^c", "y ~ kind | a | x ~ z + w"])
@pytest.mark.filterwarnings("ignore::gramfit.GramfitWarning")
def test_every_source_and_groups(formula, options):
    frame = panel(8, 600, sizes=(40, 5, 6))
    frame = frame.assign(a="id" + frame.a.astype(str), g=frame.index % 2, k=frame.index % 7)
    frame = frame.assign(kind=np.where(frame.w > 1, "big", "small"), x=frame.x + frame.z)
    frame.loc[3, "a"], frame.loc[4, "z"], frame.loc[5, "x"], frame.loc[6, "w"] = None, None, None, 0
    options = options | {"weights": "w", "where": "k > 0"}

    def sources():
        pipe = io.BufferedReader(io.BytesIO(frame.to_csv(index=False).encode()))
        yield from (frame, pipe, iter([frame[:250], frame[250:]]), dd.from_pandas(frame, 4))

    def assert_same(found, expected, at=()):
        for name in ("n", "coef", "stderr", "pvalues", "r2", "r2_within", "fvalue"):
            assert_allclose(np.asarray(getattr(found, name))[at], getattr(expected, name), 1e-7)

    whole = gramfit.fit(frame, formula, **options)
    for source in sources():
        assert_same(gramfit.fit(source, formula, **options), whole)
    for source in sources():
        fits = gramfit.fit_by(source, formula, by="g", **options)
        fits.save(file := io.BytesIO())
        fits = pickle.loads(pickle.dumps(gramfit.load(io.BytesIO(file.getvalue()))))
        for key, rows in frame.groupby("g"):
            own = gramfit.fit(rows, formula, **options)
            assert_same(fits, own, key)
            assert_same(fits[key], own)
            assert fits[key].effects["a"] == pytest.approx(own.effects["a"])
            assert_allclose(fits.predict(frame)[rows.index], own.predict(rows), atol=1e-8)
    assert_allclose(whole.residuals(dd.from_pandas(frame, 3)).compute(), whole.residuals(frame))


def test_arrays_and_a_model_of_effects_alone():
    frame = panel(9, 200)
    x, y, levels = (
        frame[["x", "z"]].to_numpy(),
        frame.y.to_numpy(),
        [frame.a.to_numpy(), frame.b.to_numpy()],
    )
    model, expected = gramfit.fit(x, y, absorb=levels), gramfit.fit(frame, "y ~ x + z | a + b")
    assert_allclose(model.coef, expected.coef)
    assert_allclose(model.predict(x, absorb=levels), expected.predict(frame))
    assert gramfit.fit(frame, "y", absorb=["a", "b^c"], weights="w").terms == ["x", "z"]
    means = gramfit.fit(frame, "y ~ 1 | a")
    assert means.effects["a"] == pytest.approx(frame.groupby("a").y.mean().to_dict())
    assert means.r2 == pytest.approx(gramfit.fit(frame, "y ~ C(a)").r2)
    assert "Absorbed: a (12 levels)" in str(means.summary())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: gramfit.fit(f, "y ~ x | a", se="HC3"), "HC3.*C\\(column\\)"),
        (lambda f: gramfit.fit(f, "y ~ x | a").diagnose(f), "diagnose needs"),
        (lambda f: gramfit.fit(f, "y ~ x | a").predict(f, "confidence"), "an interval needs"),
        (
            lambda f: gramfit.fit(f, "y ~ x | a").compare(gramfit.fit(f, "y ~ 1 | b")),
            "same factors",
        ),
        (lambda f: gramfit.fit(f, "y ~ x | a", absorb="b"), "not both"),
        (lambda f: gramfit.fit(f, "y ~ x | a[x]"), "cannot be absorbed"),
        (lambda f: gramfit.fit(f, "y ~ x | a | b"), "in the order"),
        (lambda f: gramfit.fit(f, "y ~ x | nope"), "no column 'nope'"),
        (lambda f: gramfit.fit(f[:0], "y ~ x | a + b"), "no usable rows"),
        (lambda f: gramfit.moments(f, "y ~ x | a"), "need fit or fit_by"),
        (lambda f: gramfit.fit_rolling(f, "y", "x", absorb="a", window=9), "need fit or fit_by"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(GramfitError, match=message):
        call(panel(10))


def test_the_sums_by_level_do_not_wait_for_the_garbage_collector(every_solver):
    frame = panel(11)
    gc.collect()
    gc.disable()
    try:
        gramfit.fit(frame, "y", "x", absorb=["a", "b"])
        assert not [found for found in gc.get_objects() if type(found) is reduced.ReducedSystem]
    finally:
        gc.enable()
