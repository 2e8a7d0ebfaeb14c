import pickle

import numpy as np
import pytest
from oracle import ExactFit, digits

import gramfit
from gramfit import GramfitError, GramfitWarning

VALUES = np.random.default_rng(0).normal(size=(50, 4)) + np.array([1e9, 0, 5, 0])
DATA = dict(zip("abcy", VALUES.T, strict=True))


def part(rows, order="abcy"):
    return {name: DATA[name][rows] for name in order}


def test_figures_without_a_response():
    moments = gramfit.moments(DATA)
    centred = VALUES - [1e9, 0, 0, 0]
    assert (moments.names, moments.n) == (list("abcy"), 50)
    assert moments.sums == pytest.approx(VALUES.sum(0), rel=1e-13)
    assert moments.mean == pytest.approx(VALUES.mean(0), rel=1e-13)
    assert moments.std == pytest.approx(centred.std(0, ddof=1), rel=1e-13)
    assert moments.cov == pytest.approx(np.cov(centred.T), rel=1e-12)
    assert moments.corr == pytest.approx(np.corrcoef(centred.T), rel=1e-12)
    with pytest.raises(GramfitError, match=r"fit\(y=...\)"):
        moments.fit()


def test_parts_add_up_by_name():
    first = gramfit.moments(part(slice(1)), "y")
    total = first + pickle.loads(pickle.dumps(gramfit.moments(part(slice(1, 50), "ycab"), "y")))
    assert (first.n, total.n, total.names) == (1, 50, list("abcy"))
    assert digits(total.fit().coef, ExactFit(VALUES[:, :3], DATA["y"]).coef) > 12


def test_any_sub_model():
    moments = gramfit.moments(DATA, "y")
    for model, right in [
        (moments.fit(["C", "a"]), gramfit.fit(DATA, "y", ["c", "a"])),
        (moments.fit("b", intercept=False), gramfit.fit(DATA, "y ~ 0 + b")),
        (moments.fit([]), gramfit.fit(DATA, "y ~ 1")),
        (moments.fit(ridge=2), gramfit.fit(DATA, "y", ridge=2)),
        (moments.fit(["y", "a"], y="b"), gramfit.fit(DATA, "b ~ y + a")),
    ]:
        assert model.terms == right.terms
        assert digits([*model.coef, model.rss], [*right.coef, right.rss]) > 12
        assert model.predict(DATA) == pytest.approx(right.predict(DATA))
    with pytest.raises(GramfitError, match="no term 'd'"):
        moments.fit("d")


def test_a_sub_model_warns_of_rows_lost_to_a_column_it_omits():
    with pytest.warns(GramfitWarning, match="dropped 1 row"):
        moments = gramfit.moments(DATA | {"c": np.r_[np.nan, DATA["c"][1:]]}, "y")
    assert (moments + moments).fit(["c"]).missing == {"c": 2}
    with pytest.warns(GramfitWarning, match="missing values in 'c', which this model omits"):
        assert moments.fit(["a"]).n == 49


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (gramfit.moments(DATA, "y", ["a", "c"]), "columns differ, for only one has 'b', 'c'"),
        (gramfit.moments(DATA, "c", ["a", "b"]), "responses differ"),
        (gramfit.moments(DATA, "y", ["a", "b"], weights="c"), "only one has weights"),
        (gramfit.moments(DATA, "y ~ a + b - 1"), "only one has an intercept"),
        (gramfit.moments(DATA | {"b": ["u"] * 50}, "y ~ a + b"), "'b' holds text in one"),
    ],
)
def test_a_mismatch_is_an_error(other, message):
    with pytest.raises(GramfitError, match=message):
        gramfit.moments(DATA, "y", ["a", "b"]) + other
