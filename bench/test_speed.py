"""gramfit's side of every timed case, under pytest-benchmark: `pytest bench -k arrays`.

This is for comparing gramfit with itself (--benchmark-autosave, --benchmark-compare). Peers would
disturb each other in one process, so `python -m bench` times those. With --benchmark-disable each
case runs once, on tiny data.
"""

import pytest

from bench.harness import Figure, Skip, Store
from bench.harness.cases import load_suite, numbered_cases, suite_names
from bench.harness.runner import REFERENCE_DATA
from bench.harness.worker import fault_in, right_answer

CASES = [
    pytest.param(table, case, id=f"{suite}: {table.title}: {case.name}".replace("×", "x"))
    for suite in suite_names()
    for table, case in numbered_cases(load_suite(suite))
    if table.unit == "s" and not case.env  # an environment cannot change in a running process
]


@pytest.fixture(scope="session")
def store(tmp_path_factory, pytestconfig):
    quick = pytestconfig.getoption("benchmark_disable")
    return Store(tmp_path_factory.mktemp("data"), quick, REFERENCE_DATA)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("table", "case"), CASES)
def test_speed(benchmark, store, table, case):
    try:
        data = case.data(store)
        expected = case.expected and right_answer(case, data)
    except (ModuleNotFoundError, Skip) as error:
        pytest.skip(str(error))
    trial = case.ours(data)
    if isinstance(trial, Figure):
        pytest.skip("it times itself, in a new process")
    benchmark.group = table.title
    answer = trial.answer(benchmark(trial.run))
    if case.expected:
        assert not fault_in(answer, expected, case.tolerance)
