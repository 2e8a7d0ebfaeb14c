"""The shape of a suite: tables of cases, each a job that several contenders do."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bench import suites
from bench.harness.results import OURS
from bench.harness.store import Store
from bench.harness.targets import Target
from bench.harness.timing import Trial

# A contender imports its library and puts the case's data in its native form, untimed, then returns
# what to time. Of several ways to do the job, the fastest with a right answer counts.
Contender = Callable[[Any], Trial | list[Trial]]


class Skip(Exception):
    """Raised by a case's `data` when this machine lacks what the case needs."""


@dataclass(frozen=True)
class Case:
    """One row of a table."""

    name: str
    data: Callable[[Store], Any]  # runs in every process, so what is costly goes through the store
    ours: Contender
    peers: Mapping[str, Contender] = field(default_factory=dict)
    expected: Callable[[Any], Any] | None = None  # the right answer for the data, as numbers
    targets: Sequence[Target] = ()
    yardsticks: Mapping[str, Contender] = field(default_factory=dict)  # no rivals, and unchecked
    tolerance: float = 1e-7  # relative to the largest number in the right answer
    budget: float = 0.15  # seconds that each contender spends on repeats
    env: Mapping[str, str] = field(default_factory=dict)
    isolated: bool = False  # a process for this case alone, so that no earlier buffer hides memory
    chart: str = ""  # the title of this case's panel in the chart, if it has one

    @property
    def contenders(self) -> dict[str, Contender]:
        return {OURS: self.ours, **self.peers, **self.yardsticks}


@dataclass(frozen=True)
class Table:
    title: str
    cases: Sequence[Case]
    unit: str = "s"  # of the values: anything but seconds comes from a `Figure`
    memory: bool = False  # show every contender's memory beside its time
    ranked: bool = False  # show only the fastest peer, and put our worst ratio first


def suite_names() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(suites.__path__)]


def load_suite(name: str) -> list[Table]:
    return importlib.import_module(f"{suites.__name__}.{name.replace('-', '_')}").TABLES


def numbered_cases(tables: Sequence[Table]) -> list[tuple[Table, Case]]:
    """A suite's cases in order. A position in this list names a case between processes."""
    return [(table, case) for table in tables for case in table.cases]
