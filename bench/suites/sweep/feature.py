"""A feature of the sweep, which becomes one case at each size."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from bench.harness import Case, Faster, Store
from bench.harness.cases import Contender
from bench.problems import Problem, coefficients, regression, shape_name

# Rows at seven columns. The large input has ten times the 5 million values at which "tall" begins.
SIZES = {"tiny": 61, "medium": 70_001, "large": 7_000_003}
COLUMNS = 7


@functools.lru_cache(maxsize=1)
def base_problem(store: Store, rows: int, columns: int) -> Problem:
    """Kept between cases, so no feature may write to it."""
    return regression(rows, columns)(store)


@functools.lru_cache(maxsize=1)
def solution(problem: Problem):
    return coefficients(problem)


def answer_of(peer: Contender) -> Callable[[Any], Any]:
    """Takes a peer's answer as the right one, for statistics that have no simpler reference."""

    def expected(data: Any) -> Any:
        trial = peer(data)
        return trial.answer(trial.run())

    return expected


@dataclass(frozen=True)
class Feature:
    name: str
    ours: Contender
    peers: Mapping[str, Contender]
    vary: Callable[[Problem], Any] = lambda problem: problem
    expected: Callable[[Any], Any] | None = solution
    tolerance: float = Case.tolerance
    columns: int = COLUMNS
    thinning: int = 1  # divides the large input's rows, where a peer would take many seconds
    env: Mapping[str, str] = field(default_factory=dict)

    def case(self, size: str) -> Case:
        rows = SIZES[size] * COLUMNS // self.columns
        rows = max(rows // self.thinning if size == "large" else rows, 3 * self.columns)
        return Case(
            f"{self.name}, {shape_name(rows, self.columns)}",
            lambda store: self.vary(base_problem(store, rows, self.columns)),
            self.ours,
            self.peers,
            self.expected,
            [Faster(1)] if self.peers else [],
            tolerance=self.tolerance,
            env=self.env,
            budget=0.05,
        )
