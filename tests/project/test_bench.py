"""The benchmark command runs, and it reports wrong answers and missed targets as such."""

import subprocess
import sys

import numpy as np
import pytest

from bench.harness import AtLeast, AtMost, Call, Command, Faster, Figure, Memory, Within
from bench.harness.cases import load_suite, suite_names
from bench.harness.markdown import sheet_table
from bench.harness.results import Result, Row, Run, Sheet
from bench.harness.runner import CHECKOUT
from bench.harness.timing import Effort
from bench.harness.worker import best_result, fault_in

ONCE = Effort(budget=0, cold=False)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")


def bench(*arguments):
    command = [sys.executable, "-m", "bench", *arguments]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_quick_run_is_checked_saved_shown_again_and_drawn(tmp_path):
    saved, chart = tmp_path / "run.json", tmp_path / "chart.png"
    chosen = [
        "arrays",
        "corr",
        "-k",
        "Fitting arrays|Predicting|Corr",
        "-c",
        "gramfit|lstsq|@|corr",
    ]
    printed = bench(*chosen, "--quick", "--save", saved, "--chart", chart)
    rows = [row for sheet in Run.load([saved]).sheets for row in sheet.rows]
    assert len(rows) > 30
    assert all(row.ratio for row in rows)
    assert chart.read_bytes().startswith(b"\x89PNG")
    assert bench("--load", saved, "--chart", chart) == printed


@pytest.mark.parametrize("suite", suite_names())
def test_case_names_are_unique_in_their_table(suite):
    for table in load_suite(suite):
        assert len({case.name for case in table.cases}) == len(table.cases) > 0


@pytest.mark.parametrize(
    "answer",
    [[1, 2.001, np.nan], [1, np.nan, np.nan], [1, 2, 0], [1, np.inf, np.nan], [1, 2], None],
)
def test_a_wrong_answer_is_found(answer):
    expected = np.array([1, 2, np.nan])
    assert fault_in(answer, expected, 1e-7)
    assert not fault_in([1, 2 + 1e-9, np.nan], expected, 1e-7)


def test_the_fastest_right_way_counts():
    ways = [Figure(3, answer=5), Figure(1, answer=6), Figure(2, answer=5)]
    assert best_result(ways, ONCE, np.array([5.0]), 1e-7) == Result("ok", 2, calls=1)
    assert best_result(ways, ONCE, np.array([7.0]), 1e-7).status == "wrong"


@pytest.fixture
def row():
    results = {
        "gramfit": Result(value=1.0, megabytes=10),
        "slow": Result(value=9.0),
        "quick": Result(value=3.0),
        "careless": Result("wrong", 0.1),
        "absent": Result("not installed"),
        "yardstick": Result(value=0.5),
    }
    return Row("case", ["slow", "quick", "careless", "absent"], "", results)


@pytest.mark.parametrize(
    ("target", "met"),
    [
        (Faster(3), True),
        (Faster(3.1), False),
        (Faster(9, "slow"), True),
        (Faster(1, "absent"), None),
        (Within(2, "yardstick"), True),
        (Within(1.9, "yardstick"), False),
        (AtMost(0.9), False),
        (AtLeast(0.9), True),
        (Memory(9), False),
        (Memory(11), True),
    ],
)
def test_targets_are_judged_against_right_answers_only(row, target, met):
    assert target.judge(row, {"case": row}, "s").met is met


def test_a_case_is_compared_with_another_and_never_with_itself(row):
    rows = {"case": row, "other": Row("other", [], "", {"gramfit": Result(value=1.0)})}
    assert Within(0.9, "other").judge(row, rows, "s").met is False
    with pytest.raises(ValueError, match="itself"):
        Within(0.9, "case").judge(row, rows, "s")


def test_the_table_lists_troubles_and_misses(row):
    row.verdicts = [Faster(4).judge(row, {}, "s")]
    table = sheet_table(Sheet("suite", "Title", "s", memory=False, ranked=False, rows=[row]))
    for text in ["wrong (100 ms)", "not installed", "4× fastest peer (3.00×)", "**no**"]:
        assert text in table


@linux_only
def test_memory_is_that_of_the_job_alone():
    held = np.ones(12_500_000)
    assert 39 < Call(lambda: held[:5_000_000].copy().sum()).measure(ONCE).megabytes < 50
    assert 40 < Command([sys.executable, "-c", "b'x' * 40_000_000"]).measure(ONCE).megabytes < 80
