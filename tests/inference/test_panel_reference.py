"""Absorbed effects, instruments and several clusters, against fixest's answers."""

import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gramfit
from gramfit.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:2 terms aliased", "ignore:the instruments")


def assert_matches(found, reference):
    terms = found["terms"]
    at = [terms.index(name) if name in terms else n for n, name in enumerate(reference["terms"])]
    for name in ("coef", "stderr", "pvalues"):
        assert_allclose([found[name][i] for i in at], reference[name], rtol=1e-8, err_msg=name)
    found |= found["iv_tests"] or {}
    for name in ("n", "rss", "r2", "r2_within", "first_stage_wald", "wu_hausman", "sargan"):
        if name in reference:
            assert_allclose(found[name], reference[name], rtol=1e-9, err_msg=name)
    assert found["aliased"] == reference.get("aliased", [])


@pytest.mark.parametrize("number", range(13))
def test_models(shared, number, tmp_path, capsys):
    reference = json.loads((shared / "panel_reference.json").read_text())["models"][number]
    path, saved = shared / "panel" / reference["file"], tmp_path / "model.json"
    options = {name: reference[name] for name in ("se", "cluster", "weights") if name in reference}
    model = gramfit.fit(pd.read_csv(path), reference["formula"], **options)
    assert_matches(model.to_dict(), reference)

    flags = [word for name, value in options.items() for word in [f"--{name}", *np.ravel(value)]]
    command = ["fit", str(path), "-f", reference["formula"], "--json", "--save", str(saved)]
    assert main([*command, *map(str, flags)]) == 0
    assert_matches(json.loads(capsys.readouterr().out), reference)
    assert_matches(gramfit.load(saved).to_dict(), reference)
    assert main(["predict", str(saved), str(path), "-o", str(tmp_path / "out.csv")]) == 0
    assert_allclose(pd.read_csv(tmp_path / "out.csv").prediction, model.predict(path), atol=1e-7)


def test_the_absorb_flag(shared, capsys):
    path = str(shared / "panel/wagepan.csv")
    assert main(["fit", path, "-y", "lwage", "-x", "union", "--absorb", "nr", "year^black"]) == 0
    assert "Absorbed: nr (545 levels), year^black (16 levels)" in capsys.readouterr().out


def test_pictures_of_an_event_study(shared):
    path, term = shared / "panel/base_did.csv", "C(period, ref=5):treat"
    model = gramfit.fit(path, f"y ~ x1 + {term} | id + period", cluster="id")
    [ax] = model.plot(kind="coefficients", terms=term).axes
    assert_allclose(ax.lines[1].get_xydata().T, [range(1, 11), np.insert(model.coef[1:], 4, 0)])
    [ax] = model.plot(path).axes
    assert_allclose(ax.collections[0].get_offsets()[:, 0], model.predict(path))
    assert f"R² = {model.r2:.3f}" in ax.texts[0].get_text()
    plt.close("all")
