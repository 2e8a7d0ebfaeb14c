"""Two-stage least squares, against its definition."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gramfit
from gramfit import GramfitError, GramfitWarning

RANDOM = np.random.default_rng(2)
FRAME = pd.DataFrame(RANDOM.normal(size=(400, 5)), columns=["x", "z1", "z2", "z3", "u"])
FRAME = FRAME.assign(w=RANDOM.uniform(0.5, 2, 400), g=np.arange(400) % 20)
FRAME["p"] = FRAME.z1 + FRAME.z3 + FRAME.u + RANDOM.normal(size=400)
FRAME["q"] = FRAME.z2 - FRAME.x + FRAME.u + RANDOM.normal(size=400)
FRAME["y"] = 3 + FRAME.x + 2 * FRAME.p - FRAME.q + FRAME.u


@pytest.mark.parametrize("options", [{}, {"se": "HC0"}, {"cluster": "g"}])
@pytest.mark.parametrize("constant", [["one"], []])
def test_two_endogenous_regressors(constant, options):
    frame = FRAME.assign(one=1.0)
    formula = f"y ~ {len(constant)} + x | p + q ~ z1 + z2 + z3"
    model = gramfit.fit(frame, formula, weights="w", **options)
    x, z, y = (
        frame[names].to_numpy() * np.sqrt(frame[["w"]].to_numpy())
        for names in ([*constant, "x", "p", "q"], [*constant, "x", "z1", "z2", "z3"], ["y"])
    )
    projected = z @ np.linalg.lstsq(z, x)[0]
    coef, bread = np.linalg.lstsq(projected, y)[0][:, 0], np.linalg.inv(projected.T @ projected)
    residuals, df = y[:, 0] - x @ coef, 400 - len(coef)
    scores = pd.DataFrame(projected * residuals[:, None])
    if "cluster" in options:
        scores = scores.groupby(frame.g).sum() * np.sqrt(20 / 19 * 399 / df)
    cov = bread @ (scores.T @ scores) @ bread if options else bread * (residuals @ residuals) / df
    assert_allclose(model.coef, coef, rtol=1e-11)
    assert_allclose(model.cov, cov, rtol=1e-9)
    assert_allclose(model.residuals(frame[["x", "p", "q", "y"]]) * np.sqrt(frame.w), residuals)
    centred = frame.y - np.average(frame.y, weights=frame.w) * len(constant)
    assert model.r2 == pytest.approx(1 - residuals @ residuals / (frame.w @ centred**2))

    stage = gramfit.fit(frame, f"q ~ {len(constant)} + x + z1 + z2 + z3", weights="w", **options)
    assert_allclose(model.first_stage["q"].cov, stage.cov, rtol=1e-9)
    assert model.iv_tests.first_stage_wald[1] == pytest.approx(stage.test("z1, z2, z3").fvalue)


def test_an_instrument_that_is_a_category_and_an_endogenous_product():
    frame = FRAME.assign(band=pd.cut(FRAME.z1, [-9, -0.5, 0.5, 9]), pw=FRAME.p * FRAME.w)
    coded = frame.join(pd.get_dummies(frame.band, dtype=float).set_axis(list("abc"), axis=1))
    model = gramfit.fit(frame, "y ~ x | p:w ~ band")
    assert_allclose(model.coef, gramfit.fit(coded, "y ~ x | pw ~ b + c").coef)
    assert_allclose(model.predict({"x": 0, "p": 1, "w": 1}), model.coef[0] + model.coef[2])
    assert_allclose(model.first_stage["p:w"].residuals(frame).sum(), 0, atol=1e-9)


def test_a_weak_instrument():
    with pytest.warns(GramfitWarning, match="instruments of 'p' are weak"):
        gramfit.fit(FRAME, "y ~ x | p ~ w")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x | p + q ~ z1", {}, "2 endogenous regressors cannot be identified by 1 instrument"),
        ("y ~ x | p ~ I(2 * x)", {}, "by 0 instruments"),
        ("y ~ x | g | p ~ I(g^2)", {}, "by 0 instruments"),
        ("y ~ x | p ~ x", {}, "too few instruments"),
        ("y ~ x | p + I(2 * p) ~ z1 + z3", {}, "do not move 'I.2 . p.'"),
        ("y ~ x + p | p ~ z1", {}, "asked for twice"),
        ("y ~ x | C(g) ~ z1", {}, "must be numeric"),
        ("y ~ x | p ~ z1", {"ridge": 1}, "a penalty"),
        ("y ~ x | p ~ z1", {"se": "HC2"}, "only for least squares"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(GramfitError, match=message):
        gramfit.fit(FRAME, formula, **options)
