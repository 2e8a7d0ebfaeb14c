"""The middle of the HC0 and HC1 sandwiches for a model with categories, from level codes.

It is XᵀWX again, with (w e)² for the weights, so the first pass's sums by code serve, and a row
costs the same however many levels there are. The factor of those sums is whitened afterwards.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gramfit.categories import Layout, Part, Total
from gramfit.moment_table import coded
from gramfit.solution import MAX_PLAIN_CANCELLATION, Solution, solve

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.inference.residuals import Residuals, SecondPass
    from gramfit.sums import Sums

    Floats = NDArray[np.float64]


def can_reweight(second: SecondPass) -> bool:
    """Ill-conditioned rows must be whitened before they are summed, one by one."""
    return second.lookup is not None and second.solution.condition <= MAX_PLAIN_CANCELLATION


def reweighted_roots(second: SecondPass, threads: int) -> Floats:
    """For each response, L such that L Lᵀ is the middle."""
    design = replace(second.reader.design, responses=())
    layout = Layout(design)

    def work(residuals: Residuals) -> _Parts:
        rows, parts = residuals.rows, _Parts(layout)
        for scores in residuals.weighted().T:
            rows.weights = np.square(scores)
            parts.first.append(layout.sum_block(rows, refuse_missing=False))
        return parts

    parts = second.total(work, threads, second.reader.request.min_rows, expands=False)
    levels, roots = {name: list(each) for name, each in design.levels.items()}, []
    for total in parts.totals():
        found, sums = total.finish(levels)
        roots.append(_whitened_root(coded(sums, found, design), second.solution))
    return np.array(roots)


def _whitened_root(sums: Sums, solution: Solution) -> Floats:
    """The uncentred sums are those of these few rows: the weighted mean, then the factor's own."""
    factored = solve(sums, n_responses=0, intercept=solution.intercept)
    if not solution.intercept:
        return solution.whiten_combinations(factored.triangle).T
    rows = np.zeros((2, len(sums.exponents), len(sums.exponents)))
    rows[0, 0, 0], rows[0, 1:, 1:] = 1, factored.triangle
    rows[:, 0, 1:] = np.ldexp(sums.table[:, 0, 1:], sums.exponents[1:])
    whitened = solution.whiten_combinations(*rows)
    whitened[0] *= np.sqrt(sums.weight)
    return whitened.T


class _Parts:
    """For each response, the sums of one block, and then of the blocks that follow it too."""

    def __init__(self, layout: Layout) -> None:
        self.first: list[Part] = []
        self._layout = layout
        self._totals: list[Total] = []

    def totals(self) -> list[Total]:
        if not self._totals:
            for part in self.first:
                self._totals.append(Total(self._layout))
                self._totals[-1].add(part)
        return self._totals

    def absorb(self, later: _Parts) -> None:
        for total, part in zip(self.totals(), later.first, strict=True):
            total.add(part)
