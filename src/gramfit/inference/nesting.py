"""Whether one model lies within another, on the same rows, judged from their moments alone."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramfit.design.names import listed
from gramfit.design.terms import Design, Term, variables_of
from gramfit.errors import GramfitError
from gramfit.inference.statistics import Statistics

# Two fits of the same rows agree far more closely than this, in standard deviations.
TOLERANCE = 1e-10


def added_coefficients(small: Statistics, large: Statistics) -> NDArray[np.intp] | None:
    """The coefficients that are zero in the smaller model; None if it is nested in another way.

    Columns are matched by their moments, so those of arrays need not be in the same places.
    """
    ours, theirs = _Profile(small), _Profile(large)
    _check_rows(small, large, ours, theirs)
    design = large.record.design
    named = {column.name: at for at, column in enumerate(design.columns)}
    matches: dict[int, int] = {}
    absent = []
    for at in np.flatnonzero(small.record.solution.kept).tolist():
        column = small.record.design.columns[at]
        if alike := ours.matching(at, theirs):
            matches[at] = named[column.name] if named.get(column.name) in alike else alike[0]
        elif column.name in named and design.unnamed_width is None:
            raise _other_rows(f"their values of {column.name!r} differ")
        elif not _lies_within(column.term, design):
            absent.append(column.name)
    if small.record.design.intercept and not design.intercept and not _lies_within(Term(), design):
        absent.insert(0, "Intercept")
    if absent:
        raise GramfitError(
            f"the models are not nested: the larger lacks {listed(absent)}; "
            "compare their aic or bic instead"
        )
    here, there = list(matches), list(matches.values())
    if not _close(ours.corr[np.ix_(here, here)], theirs.corr[np.ix_(there, there)]).all():
        raise _other_rows("their shared regressors differ")
    if np.any(small.record.solution.rss < large.record.solution.rss * (1 - 1e-8)):
        raise GramfitError("the models are not nested: the smaller one fits better")
    if small.rank == large.rank:
        raise GramfitError("the models are the same, so there is nothing to test")

    is_added = ~np.isnan(large.record.solution.coef[:, 0])
    is_added[design.intercept + np.array(there, np.intp)] = False
    if design.intercept and small.record.design.intercept:
        is_added[0] = False
    added = np.flatnonzero(is_added)
    return added if len(added) == large.rank - small.rank else None


class _Profile:
    """The mean and deviation of each column, and the regressors' correlations with them all."""

    def __init__(self, model: Statistics) -> None:
        sums, p = model.record.sums, model.record.solution.n_regressors
        self.mean = sums.mean
        columns = np.arange(len(self.mean))
        std = sums.norms(columns) / np.sqrt(sums.table[0, 0, 0])
        self.std = np.ldexp(std, sums.exponents[1:])
        self.corr = sums.cosines(columns[:p], columns)
        self.with_responses = self.corr[:, p:]

    def is_like(self, at: int | slice, other: _Profile, others: slice) -> NDArray[np.bool_]:
        """Whether these columns have the mean and standard deviation of those."""
        std, mean = self.std[at], self.mean[at]
        alike: NDArray[np.bool_] = _close(std, other.std[others], std)
        alike &= _close(mean, other.mean[others], std + 1e-5 * np.abs(mean))
        return alike

    def matching(self, regressor: int, other: _Profile) -> list[int]:
        """The other's regressors that are like this one, in relation to the responses too."""
        alike = self.is_like(regressor, other, slice(len(other.corr)))
        alike &= _close(self.with_responses[regressor], other.with_responses).all(axis=1)
        return [int(at) for at in np.flatnonzero(alike)]


def _check_rows(small: Statistics, large: Statistics, ours: _Profile, theirs: _Profile) -> None:
    if small.n != large.n:
        raise _other_rows(f"one used {small.n:,} rows and the other {large.n:,}")
    a, b = small.record.sums, large.record.sums
    logs = small.n + abs(a.log_weights)
    if not (_close(a.weight, b.weight, a.weight) and _close(a.log_weights, b.log_weights, logs)):
        raise _other_rows("their weights differ")
    m = len(small.responses)
    responses = slice(-m, None)
    if len(large.responses) != m or not ours.is_like(responses, theirs, responses).all():
        if small.responses == large.responses:
            raise _other_rows(f"their values of {listed(small.responses)} differ")
        raise GramfitError(
            f"the models have different responses: {listed(small.responses)} "
            f"and {listed(large.responses)}"
        )


def _lies_within(term: Term, larger: Design) -> bool:
    """Whether the larger model has the term, perhaps recoded or split by more categories."""
    numeric, categories = {factor.name for factor in term.numeric}, set(term.categories)
    for other in larger.terms:
        splits = other.categories and categories <= set(other.categories)
        if splits and numeric == {factor.name for factor in other.numeric}:
            return True
        # Any function of a column is a combination of that column's levels.
        if not other.numeric and set(variables_of(term)) <= set(other.categories):
            return True
    return False


def _close(a: Any, b: Any, scale: Any = 1.0) -> Any:
    return np.abs(a - b) <= TOLERANCE * scale


def _other_rows(difference: str) -> GramfitError:
    return GramfitError(
        f"the models were not fitted to the same rows: {difference}; if rows were dropped, "
        "fit both from one gramfit.moments(...)"
    )
