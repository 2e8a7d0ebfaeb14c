"""Runs a suite: one process at a time, one for each contender, and then the verdicts."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from bench.harness.cases import Case, Table, load_suite, numbered_cases
from bench.harness.results import Result, Row, Sheet
from bench.harness.store import Store
from bench.harness.worker import PREPARATION

CHECKOUT = Path(__file__).resolve().parents[2]
REFERENCE_DATA = CHECKOUT.parent / "shared" / "data"

# These would hold some contenders to older instructions or to fewer cores than the rest, or make
# a checkout compile its Python at every start, as an installed package never does.
HANDICAPS = re.compile(
    r"OPENBLAS_CORETYPE|OPENBLAS_L2_SIZE|\w+_(NUM|MAX)_THREADS|PYTHONDONTWRITEBYTECODE"
)


def run_suite(suite: str, store: Store, case_filter: str, contender_filter: str) -> list[Sheet]:
    tables = load_suite(suite)
    cases = {
        number: case
        for number, (table, case) in enumerate(numbered_cases(tables))
        if re.search(case_filter, f"{table.title}: {case.name}")
    }
    rows = {number: Row(case.name, list(case.peers), case.chart) for number, case in cases.items()}
    prepared = dict(_run_process(suite, PREPARATION, list(cases), store, {}))

    processes = defaultdict(list)
    for number, case in cases.items():
        for contender in case.contenders:
            if not re.search(contender_filter, contender):
                continue
            if prepared[number].status == "ok":
                own = number if case.isolated else None
                processes[contender, tuple(case.env.items()), own].append(number)
            else:
                rows[number].results[contender] = prepared[number]
    for (contender, env, _), numbers in processes.items():
        for number, result in _run_process(suite, contender, numbers, store, dict(env)):
            rows[number].results[contender] = result

    owners = [table for table, _ in numbered_cases(tables)]
    sheets = [
        _judge(suite, table, [(cases[n], rows[n]) for n in cases if owners[n] is table])
        for table in tables
    ]
    return [sheet for sheet in sheets if sheet.rows]


def _judge(suite: str, table: Table, measured: list[tuple[Case, Row]]) -> Sheet:
    by_name = {row.case: row for _, row in measured}
    for case, row in measured:
        row.results = {name: row.results[name] for name in case.contenders if name in row.results}
        row.verdicts = [target.judge(row, by_name, table.unit) for target in case.targets]
    rows = [row for _, row in measured]
    return Sheet(suite, table.title, table.unit, table.memory, table.ranked, rows)


def _run_process(
    suite: str, contender: str, numbers: list[int], store: Store, extra_env: Mapping[str, str]
) -> Iterator[tuple[int, Result]]:
    """Each case's result. If the process dies, that case has failed and a new one goes on."""
    env = {name: value for name, value in os.environ.items() if not HANDICAPS.fullmatch(name)}
    while numbers:
        print(f"{suite}: {contender} ({len(numbers)})", file=sys.stderr)
        with tempfile.NamedTemporaryFile("r", dir=store.folder) as output:
            job = [suite, contender, numbers, store.folder, store.quick, store.reference]
            argument = json.dumps([*job, output.name], default=str)
            done = subprocess.run(
                [sys.executable, "-m", "bench.harness.worker", argument],
                cwd=CHECKOUT,
                env={**env, **extra_env},
                stdout=subprocess.DEVNULL,
                check=False,
            )
            results = [Result(**json.loads(line)) for line in output]
        if len(results) < len(numbers):
            detail = f"its process crashed or ran out of time (exit status {done.returncode})"
            results.append(Result("failed", detail=detail))
        yield from zip(numbers, results, strict=False)
        numbers = numbers[len(results) :]
