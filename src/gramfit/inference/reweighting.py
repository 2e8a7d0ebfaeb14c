"""The middle of the HC0 and HC1 sandwiches when the regressors are well-conditioned.

It is XᵀWX again, with (w e)² for the weights. So the first pass's sums serve, by level code too,
and only their factor needs whitening, not every row.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gramfit.estimators.solution import MAX_PLAIN_CANCELLATION, Solution
from gramfit.inference.residuals import Several
from gramfit.inference.scores import root_of
from gramfit.sums.categories import Layout, Part, Total
from gramfit.sums.dense import Sums, accumulate, plan
from gramfit.sums.named import coded

if TYPE_CHECKING:
    from gramfit.inference.residuals import Residuals, SecondPass
    from gramfit.support.array_types import Floats


def can_reweight(second: SecondPass) -> bool:
    """Otherwise rows must be whitened one by one, before they are summed."""
    has_residuals = second.lookup is not None or not second.reader.design.categories
    return has_residuals and second.solution.condition <= MAX_PLAIN_CANCELLATION


def reweighted_roots(second: SecondPass, threads: int) -> Floats:
    """For each response, L such that L Lᵀ is the middle."""
    summed = _sums_by_code if second.reader.design.categories else _dense_sums
    return np.array([_whitened_root(sums, second.solution) for sums in summed(second, threads)])


def _dense_sums(second: SecondPass, threads: int) -> list[Sums]:
    def work(residuals: Residuals) -> Several[Sums]:
        weights = _new_weights(residuals)
        return Several(accumulate(residuals.x, each, 0, cross_responses=True) for each in weights)

    reader = second.reader
    is_view = reader.is_plain and reader.source.is_view(reader.request)
    width = len(reader.numbers)
    min_rows = max(reader.request.min_rows, 192 * width if is_view else plan(width, None, 1)[0])
    return second.total(work, threads, min_rows)


def _sums_by_code(second: SecondPass, threads: int) -> list[Sums]:
    design = replace(second.reader.design, responses=())
    layout = Layout(design)

    def work(residuals: Residuals) -> Several[_Running]:
        rows, parts = residuals.rows, Several[_Running]()
        for weights in _new_weights(residuals):
            rows.weights = weights
            parts.append(_Running(layout, layout.sum_block(rows, refuse_missing=False)))
        return parts

    levels = {name: list(each) for name, each in design.levels.items()}
    parts = second.total(work, threads, second.reader.request.min_rows, expands=False)
    totals = (running.total.finish(levels) for running in parts)
    return [coded(sums, found, design) for found, sums in totals]


def _new_weights(residuals: Residuals) -> Floats:
    """(w e)², a row for each response."""
    weighted = residuals.weighted().T
    return np.square(weighted, out=weighted)


def _whitened_root(sums: Sums, solution: Solution) -> Floats:
    """The uncentred sums are those of these few rows: the weighted mean, then the factor's own."""
    if not solution.intercept:
        return solution.whiten_combinations(root_of(sums).T).T
    rows = np.zeros((2, len(sums.exponents), len(sums.exponents)))
    rows[:, 0, 1:] = np.ldexp(sums.table[:, 0, 1:], sums.exponents[1:])
    sums.table[:, 0, 1:] = 0
    rows[0, 0, 0], rows[0, 1:, 1:] = 1, root_of(sums).T
    whitened = solution.whiten_combinations(*rows)
    whitened[0] *= np.sqrt(sums.weight)
    return whitened.T


class _Running:
    """One block's sums, which start a total if later blocks are added to them."""

    def __init__(self, layout: Layout, part: Part) -> None:
        self.layout, self.part = layout, part

    @cached_property
    def total(self) -> Total:
        total = Total(self.layout)
        total.add(self.part)
        return total

    def merge(self, later: _Running) -> None:
        self.total.add(later.part)
