import json
import pickle

import numpy as np
import pandas as pd
import pytest
from oracle import ExactFit, digits

import gramfit
from gramfit import GramfitError, GramfitWarning
from gramfit.estimators import solution

RNG = np.random.default_rng(0)
X, Y, W = RNG.normal(size=(30, 3)), RNG.normal(size=(30, 2)), RNG.uniform(1, 2, 30)
MODEL = gramfit.fit(X, Y[:, 0])


def test_three_points_give_their_line_exactly():
    model = gramfit.fit([1, 2, 3], [5, 7, 9])
    assert (model.intercept, model.slopes.tolist(), model.r2, model.rss) == (3, [2], 1, 0)
    assert model.predict(4).tolist() == [11]
    assert model.notes == ["perfect fit: the residuals of 'y' are zero"]


@pytest.mark.parametrize("intercept", [True, False])
def test_statistics_against_exact_fractions(intercept):
    model = gramfit.fit(X, Y[:, 0], weights=W, intercept=intercept)
    exact = ExactFit(X, Y[:, 0], W, intercept)
    assert digits(model.cov, np.array(exact.inverse, float) * exact.sigma**2) > 11
    assert digits([model.r2, model.mse], [exact.r2, float(exact.rss / 30)]) > 13
    assert model.adj_r2 == pytest.approx(1 - (1 - exact.r2) * (30 - intercept) / exact.df_resid)
    assert model.fvalue == pytest.approx(exact.r2 / 3 / (1 - exact.r2) * exact.df_resid)
    assert model.intercept == (model.coef[0] if intercept else 0)


def test_each_of_several_responses_is_a_fit_of_its_own():
    both, second = gramfit.fit(X, Y), gramfit.fit(X, Y[:, 1])
    for name in ("coef", "stderr", "pvalues", "cov", "intercept", "r2", "f_pvalue", "aic", "sigma"):
        assert getattr(both, name)[..., 1] == pytest.approx(getattr(second, name), rel=1e-12)
    assert both.conf_int(0.9)[..., 1] == pytest.approx(second.conf_int(0.9))
    assert both.predict(X, "prediction")[..., 1] == pytest.approx(second.predict(X, "prediction"))


def test_ridge_penalises_slopes_alone_and_has_no_tests():
    model = gramfit.fit(X, Y[:, 0], ridge=4)
    x, y = X - X.mean(0), Y[:, 0]
    slopes = np.linalg.solve(x.T @ x + 4 * np.eye(3), x.T @ y)
    assert model.coef == pytest.approx([y.mean() - X.mean(0) @ slopes, *slopes])
    assert model.rss == pytest.approx(np.sum((y - model.predict(X)) ** 2))
    assert np.isnan([*model.pvalues, *model.stderr, model.f_pvalue, model.aic]).all()
    with pytest.raises(GramfitError, match="penalised fit has no intervals"):
        model.predict(X, "confidence")


@pytest.mark.parametrize("n", [1, 2, 4])
def test_no_degrees_of_freedom_gives_a_defined_result(n, recwarn):
    model = gramfit.fit(X[:n], Y[:n, 0])
    assert (model.rank, model.df_resid, len(recwarn)) == (n, 0, n < 4)
    assert model.predict(X[:n]) == pytest.approx(Y[:n, 0])
    assert np.isnan([model.sigma, model.adj_r2, model.fvalue, *model.pvalues]).all()
    assert np.isnan(model.predict(X, "confidence")[:, 1:]).all()
    assert json.loads(json.dumps(model.to_dict(), allow_nan=False))["sigma"] is None


def test_near_dependence_is_warned_of():
    with pytest.warns(GramfitWarning, match=r"condition number .*e\+(09|10).*about \d+ digits"):
        gramfit.fit(np.c_[X[:, 0], X[:, 0] + 1e-9 * X[:, 1]], Y)


def test_a_model_cannot_be_changed():
    for model in (MODEL, pickle.loads(pickle.dumps(MODEL))):
        assert model.to_dict() == MODEL.to_dict()
        with pytest.raises(AttributeError):
            model.coef = 0
        for name in ("coef", "slopes", "stderr", "cov", "pvalues"):
            with pytest.raises(ValueError, match="read-only"):
                getattr(model, name)[0] = 0
        model.terms.clear()
        assert len(model.terms) == 4


def test_a_model_holds_no_rows():
    tall = gramfit.fit(np.tile(X, (100, 1)), np.tile(Y[:, 0], 100))
    assert len(pickle.dumps(tall)) < 4000


def test_predict_takes_any_table(monkeypatch):
    right = MODEL.intercept + X @ MODEL.slopes
    monkeypatch.setattr(solution, "count_tasks", lambda n_values: 4)
    named = {"x2": X[:, 2], "other": ["?"] * 30, "x0": X[:, 0], "x1": X[:, 1]}
    for data in (X, X.tolist(), np.asfortranarray(X), named, dict(zip("abc", X.T, strict=True))):
        assert MODEL.predict(data) == pytest.approx(right)
    assert MODEL.predict(iter([X[:7], X[7:]])) == pytest.approx(right)
    for row in (X[0], X[0].tolist(), pd.DataFrame(named).iloc[0]):
        assert MODEL.predict(row) == pytest.approx(right[:1])
    assert MODEL.predict(X[:0], "confidence").shape == (0, 3)


def test_predict_after_choosing_columns_of_an_array():
    model = gramfit.fit(X, Y[:, 0], [2, 1, 0])
    assert model.predict(X) == pytest.approx(MODEL.predict(X))
    model = gramfit.fit(X, 0)
    assert model.predict(X) == pytest.approx(model.predict(X[:, 1:]))


def test_prediction_intervals_take_weights():
    model = gramfit.fit(X, Y[:, 0], weights=W)
    mean, new = model.predict(X, "confidence"), model.predict(X, "prediction", weights=W)
    t = (model.conf_int()[0, 1] - model.intercept) / model.stderr[0]
    extra = (new[:, 2] - new[:, 0]) ** 2 - (mean[:, 2] - mean[:, 0]) ** 2
    assert extra == pytest.approx((t * model.sigma) ** 2 / W)
    assert model.predict(X, "prediction", weights=2.0) == pytest.approx(
        model.predict(X, "prediction", weights=np.full(30, 2))
    )
    with pytest.raises(GramfitError, match="needs the weight of each new row"):
        model.predict(X, "prediction")
    with pytest.raises(GramfitError, match="row 0: weights cannot be negative"):
        model.predict(X, "prediction", weights=-W)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[:, :2],), "needs 3 columns.*have 2"),
        ((np.c_[X, X],), "needs 3 columns.*have 6"),
        ((np.where(X[4, 1] == X, np.inf, X),), "row 4: column 'x1' is infinite"),
        ((X, "both"), "interval must be"),
        ((X, "confidence", 95), "level must lie between 0 and 1"),
        ((X, None, 0.95, W), "weights apply only"),
    ],
)
def test_predict_errors(arguments, message):
    with pytest.raises(GramfitError, match=message):
        MODEL.predict(*arguments)


def test_a_ridge_fit_with_more_columns_than_rows_has_no_degrees_of_freedom():
    model = gramfit.fit(np.eye(3, 8), [1, 2, 4], ridge=0.01)
    assert model.df_resid == 0
    assert np.isnan(model.adj_r2)


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_a_slope_beyond_float64_does_not_predict(scale):
    x, y = np.arange(4) * scale, np.array([1, 3, 2, 5]) / scale
    model = gramfit.fit(x, y)
    assert model.to_dict()["r2"] == pytest.approx(121 / 175)
    with pytest.raises(gramfit.GramfitError, match="beyond the range of float64"):
        model.predict(x)


def test_errors_that_would_underflow_are_refused():
    x, y, weights = np.arange(4) * 1e200, [1, 3, 2, 5], np.full(4, 1e300)
    model = gramfit.fit(x, y, weights=weights)
    assert model.slopes * 1e200 == pytest.approx([1.1])
    with pytest.raises(gramfit.GramfitError, match="rescale"):
        model.conf_int()
    assert gramfit.moments(x, y, weights=weights).sums.tolist() == [np.inf, pytest.approx(11e300)]


def test_one_row_as_a_dict():
    model = gramfit.fit({"a": [0, 1, 0, 2], "b": [0, 0, 1, 3], "y": [1, 3, 4, 14]}, "y")
    for row in (
        {"b": 2, "a": 0.5},
        {"a": [np.float64(0.5)], "b": [2], "id": "x"},
        {"A": 0.5, "b": 2},
    ):
        assert model.predict(row).tolist() == [8]
    assert model.predict({"a": True, "b": 0, "id": [1, 2]}).tolist() == [3, 3]
    assert np.isnan([model.predict({"a": missing, "b": 1}) for missing in (None, np.nan)]).all()
    for value, message in [("1", "text"), (np.inf, "infinite")]:
        with pytest.raises(gramfit.GramfitError, match=message):
            model.predict({"a": value, "b": 1})
