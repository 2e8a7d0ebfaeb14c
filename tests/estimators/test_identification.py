"""Coefficients that do not mean what their names say have no errors."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit

pytestmark = pytest.mark.filterwarnings("ignore::gramfit.GramfitWarning")
ROWS, RANDOM = np.arange(180), np.random.default_rng(0)
WHOLE = pd.DataFrame(RANDOM.normal(size=(180, 2)), columns=["x", "y"]).assign(
    k=ROWS // 60, c=np.resize(list("abcd"), 180), h=np.resize(list("uvw"), 180), id=ROWS // 10
)
# Group 1 lacks the reference level, and group 2 another.
FRAME = WHOLE.query("~(k == 1 & c == 'a') & ~(k == 2 & c == 'b')")


@pytest.mark.parametrize(
    ("formula", "void"),
    [
        ("y ~ x + c", ["c[T.b]", "c[T.c]"]),
        ("y ~ h + c", ["c[T.b]", "c[T.c]"]),
        ("y ~ 0 + h + c", ["h[u]", "h[v]", "h[w]", "c[T.b]", "c[T.c]"]),
        ("y ~ x * c", ["x", "c[T.b]", "c[T.c]", "x:c[T.b]", "x:c[T.c]"]),
        ("y ~ 0 + c", []),
    ],
)
def test_a_fit_that_lacks_the_reference_level(formula, void):
    with pytest.warns(gramfit.GramfitWarning, match="no rows: .*T.b" if void else "tell apart"):
        fits = gramfit.fit_by(FRAME, formula, by="k")
    fits[1].save(file := io.BytesIO())
    assert gramfit.load(io.BytesIO(file.getvalue())).unidentified == void
    assert [fits[key].unidentified for key in fits] == [[], void, []]
    assert_allclose(fits.pvalues, [fits[key].pvalues for key in fits])
    windows = gramfit.fit_rolling(FRAME, formula, window=45)
    assert_allclose(windows.pvalues[[104, 149]], fits.pvalues[1:])


def test_with_a_regressor_that_the_levels_determine():
    frame = FRAME.assign(educ=FRAME.c.map({"a": 1, "b": 2, "c": 4, "d": 9}))
    fits = gramfit.fit_by(frame, "y ~ educ + c", by="k")
    assert [fits[key].unidentified for key in fits] == [["educ"], ["educ", "c[T.b]"], ["educ"]]
    assert_allclose(fits.stderr, [fits[key].stderr for key in fits])


def test_beside_absorbed_effects():
    fits = gramfit.fit_by(FRAME, "y ~ x + c", by="k", absorb="h")
    assert [fits[key].unidentified for key in fits] == [[], ["c[T.b]", "c[T.c]"], []]
    assert_allclose(fits.stderr, [fits[key].stderr for key in fits])


@pytest.mark.parametrize("formula", ["y ~ x * c", "y ~ x:c + h"])
def test_a_groups_moments_have_only_its_levels(formula):
    moments = gramfit.moments(FRAME, formula, by="k")
    for key, rows in FRAME.groupby("k"):
        found, right = moments[key].fit(), gramfit.fit(rows, formula)
        assert (found.terms, found.reference_levels) == (right.terms, right.reference_levels)
        assert_allclose([found.coef, found.stderr], [right.coef, right.stderr])


def test_a_penalty_does_not_stand_in_for_an_absent_level():
    fits = gramfit.fit_by(FRAME, "y ~ x + c", by="k", ridge=1)
    is_absent = ~WHOLE.index.isin(FRAME.index)
    assert_array_equal(np.isnan(fits.predict(WHOLE)), is_absent)
    for key, rows in WHOLE.groupby("k"):
        assert_allclose(fits[key].predict(rows), fits.predict(rows))
    right = gramfit.fit(FRAME[FRAME.k == 2], "y ~ x + c", ridge=1)
    assert fits.rank[2] == fits[2].rank == right.rank
    assert_allclose([fits.sigma[2], fits[2].sigma], right.sigma)


@pytest.mark.parametrize("formula", ["y ~ educ + C(id):h", "y ~ educ + C(id) * h"])
def test_a_regressor_that_is_constant_in_the_cells_of_an_interaction(formula):
    frame = WHOLE.assign(educ=WHOLE.id * (ROWS % 3) % 5, one=1)
    assert gramfit.fit(frame, formula).unidentified == ["educ"]
    assert gramfit.fit_by(frame, formula, by="one").unidentified == ["educ"]
