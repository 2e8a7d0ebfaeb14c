"""What a suite is written with. A suite is a file in `bench/suites` that defines `TABLES`."""

from bench.harness.cases import Case, Skip, Table
from bench.harness.store import Store
from bench.harness.targets import AtLeast, AtMost, Faster, Memory, Within
from bench.harness.timing import Call, Command, Figure

__all__ = [
    "AtLeast",
    "AtMost",
    "Call",
    "Case",
    "Command",
    "Faster",
    "Figure",
    "Memory",
    "Skip",
    "Store",
    "Table",
    "Within",
]
