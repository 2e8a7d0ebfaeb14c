"""Coefficients that exist only because a level of some category was aliased in their place.

A regressor that is constant within each level, and stands before the category, has one: the data
cannot tell its effect from the levels'. So have the other levels, where the reference level has no
rows. Marks are laid out as the coefficients of one response.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.design.terms import Design
    from gramfit.estimators.solution import Solution
    from gramfit.estimators.stacked import StackedSolution
    from gramfit.support.array_types import Floats

    # None if nothing is marked.
    Marks = NDArray[np.bool_] | None

RANK_TOLERANCE = 1e-8


class Contrast(NamedTuple):
    """The columns of a term that compares the levels of one category with its reference."""

    own: list[int]
    # Beside the intercept, those whose span would hold the sum of a column for every level.
    margin: list[int]
    # Those of every term that is measured from the same reference.
    dependants: list[int]


def unidentified_in_one(design: Design, solution: Solution) -> Marks:
    """Those that an aliased level of a larger category depends on, or that lack their reference."""
    if not design.levels or solution.kept.all():
        return None
    (sizes, may_yield), aliased = _precedence(design), np.flatnonzero(~solution.kept)
    multiples = solution.dependence(design.dtypes).multiples[design.intercept :]
    marks = may_yield & ((multiples != 0) & (sizes[:, None] < sizes[aliased])).any(axis=1)
    for own, margin, dependants in _contrasts(design):
        # The reference has no rows if a combination of the aliased levels involves no other term.
        others = np.delete(multiples[:, np.isin(aliased, own) & multiples.any(0)], own + margin, 0)
        others = others[others.any(axis=1)]
        others /= np.abs(others).max(axis=1, keepdims=True, initial=0)
        rank = np.linalg.matrix_rank(others, RANK_TOLERANCE) if others.size else 0
        marks[dependants] |= rank < others.shape[1]
    return _marks(design, marks & solution.kept)


def unidentified_in_stack(
    design: Design,
    solution: StackedSolution,
    solve_in_order: Callable[[list[int]], StackedSolution],
) -> Marks:
    """Those that are aliased once the largest categories stand first, or that lack their reference.

    `solve_in_order` fits only the columns that it is given. Where a reference has no rows, the
    last level that has any is aliased, so reversing the levels changes which one that is.
    """
    if not design.levels:
        return None

    def aliased_in(order: list[int]) -> NDArray[np.bool_]:
        return ~solve_in_order(order).kept[:, np.argsort(order)]

    (sizes, may_yield), kept = _precedence(design), solution.kept
    is_aliased = np.logical_not(kept[solution.df_resid > 0].all(axis=0))
    order, marks = np.argsort(-sizes, kind="stable"), np.zeros_like(kept)
    if (np.diff(order) < 0).any() and is_aliased[sizes > 0].any():
        marks |= aliased_in(order.tolist()) & may_yield
    for own, margin, dependants in _contrasts(design):
        if len(own) > 1 and is_aliased[own].any():
            differs = aliased_in(margin + own) != aliased_in(margin + own[::-1])
            marks[:, dependants] |= differs.any(axis=1, keepdims=True)
    return _marks(design, marks & kept)


def _contrasts(design: Design) -> Iterator[Contrast]:
    columns = [list(range(span.start, span.stop)) for span in design.spans]
    terms = list(zip(design.terms, design.contrasts, columns, strict=True))
    for term, contrasts, own in terms:
        if contrasts and len(term.categories) == 1:
            margin, dependants = [], []
            for other, its_contrasts, its_own in terms:
                if set(other.numeric) == set(term.numeric) and not its_contrasts:
                    margin += its_own
                    dependants += its_own if other.categories else []  # as in y ~ 0 + other + own
                elif contrasts <= its_contrasts:
                    dependants += its_own
            yield Contrast(own, margin, dependants)


def _precedence(design: Design) -> tuple[Floats, NDArray[np.bool_]]:
    """For each column, how many cells its term has, and whether a larger term can void it.

    An interaction beside its margins outranks only numbers: as in R, its empty cells leave the
    margins' errors alone.
    """
    sizes, may_yield = np.zeros(len(design.columns)), np.ones(len(design.columns), bool)
    for term, contrasts, span in zip(design.terms, design.contrasts, design.spans, strict=True):
        if term.categories:
            sizes[span] = 0.5 if len(term) > 1 and contrasts else math.prod(design.shape_of(term))
            may_yield[span] = len(term) == 1
    return sizes, may_yield


def _marks(design: Design, of_columns: NDArray[np.bool_]) -> Marks:
    return np.insert(of_columns, [0] * design.intercept, False, -1) if of_columns.any() else None
