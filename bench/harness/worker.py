"""A contender's process: it runs some cases of one suite and writes a line of JSON for each."""

import faulthandler
import gc
import json
import sys
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.cases import Case, Skip, load_suite, numbered_cases
from bench.harness.results import Result
from bench.harness.store import Store
from bench.harness.timing import Effort, Measurement, Trial

# The name of the first process, which generates the data and works out the right answers.
PREPARATION = "preparation"
CASE_LIMIT_SECONDS = 180


def right_answer(case: Case, data: Any) -> np.ndarray:
    return np.ravel(np.asarray(case.expected(data), dtype=float))


def fault_in(answer: Any, expected: np.ndarray, tolerance: float) -> str:
    """What is wrong with an answer, or nothing."""
    found = np.ravel(np.asarray(answer, dtype=float))
    if found.shape != expected.shape:
        return f"{found.size} numbers instead of {expected.size}"
    defined = ~np.isnan(expected)
    if (np.isnan(found) == defined).any():
        return "NaN in other places than the right answer"
    error = np.abs(found - expected)[defined].max() / (np.abs(expected[defined]).max() or 1)
    return "" if error <= tolerance else f"off by {error:.0e} of the largest number"


def best_result(trials: list[Trial], effort: Effort, expected: Any, tolerance: float) -> Result:
    """The fastest way with a right answer; failing that, the fastest."""

    def checked(measured: Measurement) -> Result:
        fault = "" if expected is None else fault_in(measured.answer, expected, tolerance)
        status = "wrong" if fault else "ok"
        return Result(status, measured.value, measured.megabytes, measured.calls, fault)

    results = [checked(trial.measure(effort)) for trial in trials]
    return min(results, key=lambda result: (result.status != "ok", result.value))


def run_case(case: Case, contender: str, store: Store, answer_file: Path, warm: set) -> Result:
    data = case.data(store)
    if contender == PREPARATION:
        if case.expected:
            np.save(answer_file, right_answer(case, data))
        return Result()
    set_up = case.contenders[contender]
    trials = set_up(data)
    gc.freeze()  # the collector need not walk the libraries that were just imported
    is_checked = case.expected and contender not in case.yardsticks
    result = best_result(
        trials if isinstance(trials, list) else [trials],
        Effort(0 if store.quick else case.budget, cold=set_up not in warm),
        np.load(answer_file) if is_checked else None,
        case.tolerance,
    )
    gc.unfreeze()
    warm.add(set_up)
    return result


def main(suite: str, contender: str, numbers: list[int], store: Store, output: Path) -> None:
    warnings.simplefilter("ignore")
    cases = numbered_cases(load_suite(suite))
    warm: set = set()
    for number in numbers:
        faulthandler.dump_traceback_later(CASE_LIMIT_SECONDS, exit=True)
        answer_file = store.path(f"answer-{suite}-{number}.npy")
        try:
            result = run_case(cases[number][1], contender, store, answer_file, warm)
        except (ModuleNotFoundError, Skip) as error:
            status = "skipped" if contender == PREPARATION else "not installed"
            result = Result(status, detail=str(error))
        except Exception as error:
            result = Result("failed", detail=f"{type(error).__name__}: {error}")
        with output.open("a") as lines:
            print(json.dumps(asdict(result)), file=lines)


if __name__ == "__main__":
    suite, contender, numbers, folder, quick, reference, output = json.loads(sys.argv[1])
    main(suite, contender, numbers, Store(Path(folder), quick, Path(reference)), Path(output))
