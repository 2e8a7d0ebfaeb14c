"""Moments by group: merging by key and by level, sub-models, and saving."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit import GramfitError, GramfitWarning

pytestmark = pytest.mark.filterwarnings("ignore:dropped", "ignore:in . of . groups")

RANDOM = np.random.default_rng(5)
# Sorted, so that each part lacks some keys and some levels.
FRAME = pd.DataFrame(
    {
        "x": RANDOM.normal(1e6, 1, 300),
        "z": RANDOM.normal(size=300),
        "y": RANDOM.normal(size=300),
        "kind": np.sort(RANDOM.choice(["a", "b", "c"], 300))[::-1],
        "year": np.sort(RANDOM.choice([2020, 2021], 300))[::-1],
        "shop": RANDOM.choice(["north", "south"], 300),
    }
)
FRAME.loc[[5, 150, 151], "z"] = np.nan
BY = ["year", "shop"]


@pytest.mark.parametrize("scale", [1, 1e100])  # the second is too large for the lanes
@pytest.mark.parametrize("x", [["x", "z"], ["x", "z", "kind"]])
def test_parts_merge_by_key_and_level(x, scale, tmp_path):
    frame = FRAME.assign(z=FRAME.z * scale)
    cuts = [slice(0), slice(5, 6), slice(5), slice(6, 130), slice(130, 300)]
    parts = [gramfit.moments(frame[rows], "y", x, by=BY) for rows in cuts]
    parts[3] = gramfit.moments(frame[cuts[3]], "y", x[::-1], by=BY)
    parts[4].save(tmp_path / "part.json")
    parts[4] = gramfit.load(tmp_path / "part.json")
    before = pickle.dumps(parts)
    total, whole = sum(parts), gramfit.fit_by(frame, "y", x, by=BY)
    assert [part.n.tolist() for part in parts] == [part.n.tolist() for part in pickle.loads(before)]
    fits = total.fit()
    assert (total.keys, fits.terms, fits.missing) == (whole.keys, whole.terms, {"z": 3})
    assert_array_equal(total.n, whole.n)
    assert_allclose(fits.coef, whole.coef, rtol=1e-10)
    assert [fits[key].missing for key in fits] == [whole[key].missing for key in whole]


def test_a_group_opens_as_moments():
    moments = gramfit.moments(FRAME, x=["x", "y"], by="shop")
    own = FRAME[FRAME.shop == "south"]
    assert_allclose(moments["south"].cov, own[["x", "y"]].cov(), rtol=1e-9)
    assert_allclose(moments.fit(y="y").coef[1], gramfit.fit(own, "y", "x").coef, rtol=1e-12)
    with pytest.raises(KeyError, match="no group 'west'"):
        moments["west"]


def test_a_sub_model_keeps_the_rows_of_the_moments():
    moments = gramfit.moments(FRAME, "y", ["x", "z", "kind"], by="shop")
    with pytest.warns(GramfitWarning, match="'z', which this model omits"):
        fits = moments.fit(["kind"], intercept=False)
    assert_allclose(fits.coef, FRAME.dropna().groupby(["shop", "kind"]).y.mean().unstack())


def test_parts_must_have_the_same_key_columns():
    by_shop, by_year = (gramfit.moments(FRAME, "y", "x", by=name) for name in ("shop", "year"))
    with pytest.raises(GramfitError, match="key columns differ"):
        by_shop + by_year
    with pytest.raises(TypeError):
        by_shop + gramfit.moments(FRAME, "y", "x")
