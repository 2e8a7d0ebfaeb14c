"""Small inputs on which regression tools are known to go wrong, each with its exact answer."""

import os
from fractions import Fraction as F

import numpy as np
import pandas as pd
import pytest
from oracle import digits

import gramfit
from gramfit import GramfitError, GramfitWarning

pytestmark = pytest.mark.kernel

K = np.arange(8.0)
Y = np.array([3.0, 1, 4, 2, 7, 5, 9, 8])
Z = np.array([1.0, 0, 0, 1, 1, 0, 1, 0])
K_AND_Z = [F(453, 664), F(169, 166), F(209, 166)]


def assert_exact(found, right):
    assert digits(found, [float(value) for value in right]) >= 14


def test_unix_seconds():
    assert_exact(gramfit.fit(1_800_000_000 + K, Y).coef, [F(-149399999881, 84), F(83, 84)])


def test_mixed_units():
    right = [F(453, 664), F(169, 166000000), F(209, 166)]
    assert_exact(gramfit.fit(np.c_[1e6 * K, Z], Y).coef, right)


def test_years_and_their_squares():
    year = 2000 + K
    right = [F(8554049, 24), F(-59939, 168), F(5, 56), F(2777, 168)]
    for model in [
        gramfit.fit(np.c_[year, year**2], Y),
        gramfit.fit({"t": year.astype(np.int16), "y": Y}, "y ~ t + I(t ** 2)"),
    ]:
        assert_exact([*model.coef, model.rss], right)


def test_float32():
    i = np.arange(20000)
    x = np.c_[2000 + i % 25, i % 7].astype(np.float32)
    assert_exact(gramfit.fit(x, 5 + 2 * x[:, 0] - 3 * x[:, 1]).coef, [5, 2, -3])


@pytest.mark.parametrize("power", [600, -600])
def test_extreme_scales(power):
    model = gramfit.fit(np.ldexp(K, power), Y)
    assert_exact(model.coef, [F(17, 12), F(83, 84) / F(2) ** power])
    assert model.pvalues == pytest.approx(gramfit.fit(K, Y).pvalues, rel=1e-12)
    assert model.predict(np.ldexp([2.0], power)) == pytest.approx([17 / 12 + 83 / 42])


def test_one_hot_with_an_intercept():
    with pytest.warns(GramfitWarning, match="aliased.*'x3'"):
        model = gramfit.fit(np.c_[K, K[:, None] % 3 == [0, 1, 2]], Y)
    assert model.aliased == ["x3"]
    assert np.isnan([model.coef[4], model.stderr[4], *model.cov[4], *model.cov[:, 4]]).all()
    assert_exact([model.coef[1], model.rss], [1, F(52, 3)])
    assert model.predict([[1, 0, 0, 1]]) == pytest.approx(model.coef[0] + model.coef[1])


def test_celsius_and_kelvin():
    with pytest.warns(GramfitWarning, match="aliased.*'x1'"):
        model = gramfit.fit(np.c_[K / 10, K / 10 + 273.15], Y)
    assert_exact([model.coef[1], model.rss], [F(415, 42), F(1501, 84)])


def test_float32_copy_of_a_column_is_aliased_in_every_kind_of_fit():
    celsius = (K / 10).astype(np.float32)
    data = {"c": celsius, "k": celsius + np.float32(273.15), "y": Y}
    for attempt in [
        lambda: gramfit.fit(np.c_[data["c"], data["k"]], Y),
        lambda: gramfit.fit(data, "y ~ c + I(2 * k)"),
        lambda: gramfit.moments(data, "y").fit(),
    ]:
        with pytest.warns(GramfitWarning, match="aliased"):
            assert attempt().rank == 2


def test_constant_column():
    with pytest.warns(GramfitWarning, match="aliased.*'x1'"):
        model = gramfit.fit(np.c_[K[:7], np.full(7, 0.1)], Y[:7])
    assert_exact(model.coef[:2], [F(37, 28), F(29, 28)])


def test_constant_response():
    model = gramfit.fit(K**2, np.full(8, 0.1))
    assert model.coef.tolist() == [0.1, 0]
    assert np.isnan([model.r2, model.adj_r2, model.f_pvalue, *model.pvalues]).all()


def test_zero_weights():
    model = gramfit.fit(K, Y, weights=np.array([1, 1, 1, 1, 1, 0, 0, 0]))
    assert (model.n, model.n_dropped, model.df_resid) == (5, 0, 3)
    assert_exact([*model.coef, model.stderr[1] ** 2], [F(8, 5), F(9, 10), F(131, 300)])


def test_masked_value():
    y = np.ma.masked_equal(np.where(K == 3, -9999, Y), -9999)
    with pytest.warns(GramfitWarning, match="dropped 1 row with missing values: 1 in 'y'"):
        model = gramfit.fit(K, y)
    assert_exact(model.coef, [F(547, 292), F(279, 292)])


def unaligned(values):
    return np.frombuffer(b"\0" + values.tobytes(), offset=1).reshape(values.shape)


@pytest.mark.parametrize("threads", [None, 1], ids=["short path", "general path"])
@pytest.mark.parametrize(
    "store",
    [
        np.copy,
        lambda values: values[::-1].copy()[::-1],
        lambda values: values.astype(">f8"),
        unaligned,
        lambda values: values.astype(np.int32),
    ],
)
def test_awkward_arrays(store, threads):
    x, y = store(np.c_[K, Z]), store(Y)
    x.flags.writeable = y.flags.writeable = False
    assert_exact(gramfit.fit(x, y, threads=threads).coef, K_AND_Z)
    assert (x == np.c_[K, Z]).all()
    assert_exact(gramfit.fit({"k": x[:, 0], "z": Z.astype(bool)}, y).coef, K_AND_Z)


def test_predict_matches_by_name():
    model = gramfit.fit({"x": K, "z": Z, "y": Y}, "y")
    assert_exact(model.predict({"z": 1, "x": 10}), [F(8049, 664)])


def test_pandas_indexes_that_differ():
    with pytest.raises(GramfitError, match="index"):
        gramfit.fit(pd.DataFrame({"k": K}), pd.Series(Y).sort_values())


def test_unseen_level():
    model = gramfit.fit({"g": list("abcabcab"), "y": Y}, "y", ["g"])
    with pytest.raises(GramfitError, match="'q'"):
        model.predict({"g": ["q"]})


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fit_after_fork():
    import signal

    x = np.arange(2_000_000.0)
    gramfit.fit(x, 2 * x, threads=2)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(120)
            os._exit(int(gramfit.fit(x, 3 * x, threads=2).coef[1]))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
