import json
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import gramfit
from gramfit import GramfitError
from gramfit.saving import files

KEPT = Path(__file__).parent / "saved"
DATA = {
    "k": np.arange(1.0, 9),
    "y": [3, 1, 4, 2, 7, 5, 9, 8],
    "구": ["가", "나", "나", "가", "가", "나", "가", "나"],
    "w": [1, 2, 1, 2, 1, 2, 1, 0.5],
}
FORMULA = "y ~ I(k ** 2) + 구"


@pytest.fixture
def path(tmp_path):
    gramfit.fit(DATA, FORMULA, weights="w").save(tmp_path / "model.json")
    return tmp_path / "model.json"


def tall(n_responses):
    values = np.random.default_rng(0).normal(size=(5000, 20 + n_responses))
    return values[:, :20], values[:, 20:]


@pytest.mark.filterwarnings("ignore::gramfit.GramfitWarning")
@pytest.mark.parametrize(
    "arguments",
    [
        (DATA, FORMULA),
        (DATA | {"k": np.r_[np.nan, 2:9]}, "y + w ~ log(k) + C(w, ref=2) + 구"),
        (DATA, "y ~ 1"),
        (np.ldexp(DATA["k"], 600), DATA["y"]),
        tall(1),
        tall(3),
    ],
)
def test_round_trips_keep_every_bit(tmp_path, arguments):
    for saved in (gramfit.fit(*arguments), gramfit.moments(*arguments)):
        saved.save(tmp_path / "saved.json")
        loaded = gramfit.load(tmp_path / "saved.json")
        assert loaded.record.design == saved.record.design
        if isinstance(saved, gramfit.Moments):
            assert loaded.cov.tobytes() == saved.cov.tobytes()
            saved, loaded = saved.fit(), loaded.fit()
        assert loaded.to_dict() == saved.to_dict()
        before, after = (model.predict(arguments[0], "confidence") for model in (saved, loaded))
        assert before.tobytes() == after.tobytes()


def test_files_of_version_1_still_load():
    fresh = gramfit.fit(DATA, FORMULA, weights="w")
    kept = gramfit.load(KEPT / "model-1.json"), gramfit.load(KEPT / "moments-1.json").fit()
    for model in kept:
        assert model.terms == ["Intercept", "I(k ** 2)", "구[T.나]"]
        np.testing.assert_allclose(
            model.predict(DATA, "prediction"), fresh.predict(DATA, "prediction"), rtol=1e-13
        )


DATED = DATA | {"day": np.array([3, 1, 1, 3, 2, 2, 1, 3], "M8[D]"), "k": np.r_[1:8, np.nan]}
# What the files of these names were saved from, by the release that brought in their version.
KEPT_FITS = {
    "clustered": lambda: gramfit.fit(DATED, "y ~ k + C(day)", cluster="구", weights="w"),
    "lagged": lambda: gramfit.fit(DATED, "y + w ~ k", se="HAC", lags=2),
    "by-two": lambda: gramfit.fit_by(DATED, "y ~ 1", by=["day", "구"]),
    "by-huge": lambda: gramfit.fit_by(DATED, "y ~ I(k * 1e100)", by="구"),
}
# Its first rows are those of DATED, which every kept fit must predict.
PANEL = {name: np.tile(values, 40) for name, values in DATED.items()}
PANEL |= {"k": np.r_[DATED["k"], np.arange(312) % 130], "y": np.arange(320) ** 2 % 17}
KEPT_SINCE_2 = {
    "many-levels": lambda: gramfit.fit(PANEL, "y ~ w + C(k)", cluster="day"),
    "absorbed": lambda: gramfit.fit(DATED, "y ~ 1 | 구 + day | w ~ k", cluster=["구", "day"]),
    "by-robust": lambda: gramfit.fit_by(DATED, "y", "k", by="구", se="HC1", where="w > 0.5"),
    "by-moments": lambda: gramfit.moments(DATED, "y ~ k + 구", by="day"),
}


@pytest.mark.filterwarnings("ignore::gramfit.GramfitWarning")
@pytest.mark.parametrize(
    ("name", "version"), [*product(KEPT_FITS, [1, 2]), *product(KEPT_SINCE_2, [2])]
)
def test_kept_files_open_whole(name, version):
    kept, fresh = gramfit.load(KEPT / f"{name}-{version}.json"), (KEPT_FITS | KEPT_SINCE_2)[name]()
    if isinstance(kept, gramfit.GroupedMoments):
        kept, fresh = kept.fit(), fresh.fit()
    expected = fresh.to_dict()
    for key, value in kept.to_dict().items():
        if isinstance(getattr(fresh, key), np.ndarray | float):
            np.testing.assert_allclose(getattr(kept, key), getattr(fresh, key), 1e-9, err_msg=key)
        elif key not in ("notes", "conf_int"):
            assert value == expected[key], key
    np.testing.assert_allclose(kept.predict(DATED), fresh.predict(DATED), rtol=1e-12)


def test_a_saved_formula_predicts_without_formulaic(path):
    code = (
        "import sys, gramfit; sys.modules['formulaic'] = None;"
        f"print(gramfit.load(sys.argv[1]).predict({ {'k': 2, '구': '나'}!a})[0])"
    )
    printed = subprocess.run([sys.executable, "-c", code, path], capture_output=True).stdout
    assert float(printed) == gramfit.load(path).predict(DATA)[1]


def test_reformatting_does_no_harm(path):
    before = gramfit.load(path).to_dict()
    text = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True, ensure_ascii=False)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert gramfit.load(path).to_dict() == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-200], "is damaged"),
        (lambda text: text.replace("2.0", "3.0"), "damaged.*checksum"),
        (lambda text: text.replace('"kind": "model"', '"kind": "moments"'), "is damaged"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "version 3.*upgrade"),
        (lambda text: "", "not a file that gramfit saved"),
        (lambda text: "x,y\n1,2\n", "not a file that gramfit saved"),
        (lambda text: '{"coef": [1]}', "not a file that gramfit saved"),
    ],
)
def test_damaged_and_foreign_files_are_refused(path, change, message):
    path.write_text(change(path.read_text()))
    with pytest.raises(GramfitError, match=message):
        gramfit.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"power"', '"print"', "'print' is not a function that formulas allow"),
        ('"power"', '"log"', "a factor is invalid"),
        ('"expression": "y"', '"expression": 1', "a factor is invalid"),
        ('"reference": null', '"reference": []', "a factor is invalid"),
        ('"ridge": 0.0', f'"ridge": {10**400}', "is damaged"),
        ('"levels": {"구": ["가", ', '"levels": {"구": ["가", "다", ', "does not fit the terms"),
    ],
)
def test_a_right_checksum_is_not_trusted(path, old, new, message):
    content = json.dumps(json.loads(path.read_text())["content"], ensure_ascii=False)
    content = json.loads(content.replace(old, new))
    changes = {"content": content, "sha256": files._checksum(content)}
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(GramfitError, match=message):
        gramfit.load(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(GramfitError, match=r"cannot read .*nothing\.json"):
        gramfit.load(tmp_path / "nothing.json")
