"""Published files, with answers from elsewhere."""

import json
import warnings

import numpy as np
import pytest
from csv_tools import opened, read

import gramfit
from gramfit import GramfitError


@pytest.mark.parametrize("number", range(8))
def test_files_as_people_publish_them(shared, number):
    case = json.loads((shared / "wild_reference.json").read_text("utf-8"))["cases"][number]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gramfit.GramfitWarning)
        source = gramfit.csv(shared / case["file"], **case["options"])
        model = gramfit.fit(source, case["y"], case["x"])
    assert (model.n, model.n_dropped) == (case["n"], case["n_dropped"])
    np.testing.assert_allclose(model.coef, case["coef"], rtol=1e-11)


@pytest.mark.kernel
def test_hard_decimal_strings_have_the_published_bits(shared):
    paths = sorted((shared / "floats").glob("*.txt"))
    lines = [line for path in paths for line in path.read_text().splitlines()]
    assert len(lines) > 10_000
    source = opened("x\n" + "\n".join(line[31:] for line in lines), totals="keep")
    bits = np.array(read(source)["x"]).view(np.uint64).tolist()
    assert bits == [int(line[14:30], 16) for line in lines]


def cells_of(path):
    names = [field.name for field in gramfit.csv(path, header=True).fields]
    table = read(gramfit.csv(path, header=True, text=names), [], names)
    return names, [[cell or "" for cell in row] for row in zip(*table.values(), strict=True)]


@pytest.mark.kernel
def test_csv_spectrum(shared):
    folder = shared / "csv-format" / "csv-spectrum"
    paths = sorted(folder.glob("csvs/*.csv"))
    assert len(paths) == 11
    for path in paths:
        expected = json.loads((folder / "json" / f"{path.stem}.json").read_text("utf-8"))
        rows = [[cell.strip() for cell in row.values()] for row in expected]
        assert cells_of(path) == (list(expected[0]), rows), path.name


@pytest.mark.kernel
def test_rfc_4180_cases(shared):
    folder = shared / "csv-format" / "csv-test-data"
    without_rows = {"all-empty", "empty-one-column", "header-no-rows"}
    answers = sorted(folder.glob("json/*.json"))
    assert len(answers) == 18
    for answer in answers:
        path, expected = (
            folder / "csv" / f"{answer.stem}.csv",
            json.loads(answer.read_text("utf-8")),
        )
        if answer.stem in without_rows or (len(expected) == 1 and isinstance(expected[0], list)):
            with pytest.raises(GramfitError, match=r"is empty|no rows"):
                cells_of(path)
            continue
        if isinstance(expected[0], dict):
            expected = [list(expected[0]), *(list(row.values()) for row in expected)]
        rows = [[cell.strip() for cell in row] for row in expected[1:]]
        assert cells_of(path) == (expected[0], rows), path.name
    with pytest.raises(GramfitError, match="line 2: a quote is opened"):
        cells_of(folder / "csv" / "bad-missing-quote.csv")


@pytest.mark.parametrize(
    ("name", "formula", "options", "n", "slope"),
    [
        ("currency_prefix", "units ~ price", {}, 8, -0.563218391),
        ("accounting", "profit ~ units", {}, 8, 177.779782501),
        ("ticker_header", "Close ~ Open", {}, 5, 0.490147783),
        ("units_row", "ch2 ~ time", {}, 4, 210),
        ("years_header", "`1993` ~ `1990`", {}, 4, 1.102803738),
        ("dot_in_text", "y ~ x + g", {}, 6, 0.936842105),
        ("na_level", "y ~ x + region", {"not_na": "NA"}, 9, 1.105555556),
        ("subtotals", "y ~ x", {"totals": "drop"}, 6, 2),
        ("ditto", "y ~ x", {"quote": ""}, 7, 2),
        ("commented_row", "y ~ x", {"comment": "#"}, 3, 2),
    ],
)
@pytest.mark.filterwarnings("ignore::gramfit.GramfitWarning")
def test_awkward_files_with_known_answers(shared, name, formula, options, n, slope):
    model = gramfit.fit(gramfit.csv(shared / "cases" / f"{name}.csv", **options), formula)
    assert (model.n, model.coef[1]) == (n, pytest.approx(slope, abs=1e-9))
