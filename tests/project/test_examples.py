"""Every script in examples/ runs, says what it should, and draws its pictures."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest
from sklearn.datasets import load_iris

matplotlib.use("agg")

EXAMPLES = Path(__file__).parents[2] / "examples"
EXPECTED = {
    "advertising.py": r"y = 3 \+ 2x.*predicts sales of 11:",
    "iris.py": r"slope -0\.062.*setosa +50 +-0\.569433 +0\.798528",
    "manhattan.py": r"size_sqft +5\.69106.*converged",
    "large_file.py": r"20,000 used.*\nb +-(2\.99|3\.0)",
}


@pytest.mark.parametrize("script", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_example(script, request, tmp_path, monkeypatch, capsys):
    arguments = ["20000"] if script == "large_file.py" else []
    if script == "manhattan.py":
        arguments = [str(request.getfixturevalue("shared") / "real/manhattan.csv")]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [script, *arguments])
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    plt.close("all")
    output = capsys.readouterr().out
    assert re.search(EXPECTED[script], output, re.DOTALL)
    assert sorted(re.findall(r"\w+\.png", output)) == sorted(p.name for p in tmp_path.iterdir())


def test_iris_is_scikit_learns():
    iris = load_iris()
    rows = [line.split(",") for line in (EXAMPLES / "iris.csv").read_text().splitlines()[1:]]
    assert [list(map(float, row[:4])) for row in rows] == iris.data.tolist()
    assert [row[4] for row in rows] == iris.target_names[iris.target].tolist()
