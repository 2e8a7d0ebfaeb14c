"""Coefficients that exist only because a level of some category was aliased in their place.

A regressor that is constant within each level, and stands before the category, has one: the data
cannot tell its effect from the levels'. Marks are laid out as the coefficients of one response.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.design.terms import Design
    from gramfit.estimators.solution import Solution
    from gramfit.estimators.stacked import StackedSolution
    from gramfit.support.array_types import Floats

    # None if nothing is marked.
    Marks = NDArray[np.bool_] | None


def unidentified_in_one(design: Design, solution: Solution) -> Marks:
    """Those that an aliased level of a larger category depends on."""
    if not design.levels or solution.kept.all():
        return None
    sizes = _level_counts(design)
    involved = solution.dependence(design.dtypes).multiples[design.intercept :] != 0
    return _marks(design, (involved & (sizes[:, None] < sizes[~solution.kept])).any(axis=1))


def unidentified_in_stack(
    design: Design,
    solution: StackedSolution,
    solve_in_order: Callable[[list[int]], StackedSolution],
) -> Marks:
    """Those that are aliased once the largest categories stand first."""
    if not design.levels:
        return None
    sizes = _level_counts(design)
    order = np.argsort(-sizes, kind="stable")
    is_aliased = np.isnan(solution.coef[:, design.intercept :, 0])
    if (np.diff(order) > 0).all() or not is_aliased[solution.df_resid > 0][:, sizes > 0].any():
        return None
    reordered = solve_in_order(order.tolist()).coef[:, design.intercept :, 0]
    return _marks(design, np.isnan(reordered)[:, np.argsort(order)] & ~is_aliased & (sizes >= 0))


def _level_counts(design: Design) -> Floats:
    """For each column, those of its category; 0 if it is numeric, NaN in an interaction."""
    counts = np.zeros(len(design.columns))
    for term, span in zip(design.terms, design.spans, strict=True):
        if term.categories:
            counts[span] = design.shape_of(term)[0] if len(term) == 1 else np.nan
    return counts


def _marks(design: Design, of_columns: NDArray[np.bool_]) -> Marks:
    return np.insert(of_columns, [0] * design.intercept, False, -1) if of_columns.any() else None
