"""Moments with names: sums that merge, and from which any sub-model can be fitted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design import Design, Names, Term
from gramfit.design.choosing import as_names, check_distinct
from gramfit.design.names import counted, listed
from gramfit.design.terms import Column, check_size, coarsest
from gramfit.errors import GramfitError, warn
from gramfit.frozen import Frozen, read_only
from gramfit.model import Model, check_ridge, solved
from gramfit.remarks import describe_dropped

if TYPE_CHECKING:
    import os

    from gramfit.array_types import Floats
    from gramfit.descent import Descent
    from gramfit.sums import Sums


class Moments(Frozen):
    """All that least squares needs from some rows. `a + b` gives the moments of the rows of both.

    Figures are weighted, and aligned with `names`. A category has a column for every level.
    """

    _design: Design
    # Of `_design.all_columns`, then the responses.
    _sums: Sums
    _missing: Mapping[str, int]
    _notes: tuple[str, ...]

    def __init__(
        self, design: Design, sums: Sums, missing: Mapping[str, int], notes: tuple[str, ...]
    ) -> None:
        self.__dict__.update(_design=design, _sums=sums, _missing=missing, _notes=notes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Moments, (self._design, self._sums, self.missing, self._notes)

    def __repr__(self) -> str:
        return f"<Moments of {listed(self.names)}: {counted(self.n, 'row')}>"

    @property
    def names(self) -> list[str]:
        """The regressors, then the responses."""
        return [part.name for part in (*self._design.all_columns, *self._design.responses)]  # type: ignore[attr-defined]

    @property
    def n(self) -> int:
        """The rows used: those with nothing missing and a weight above zero."""
        return self._sums.n

    @property
    def n_dropped(self) -> int:
        return self._sums.n_dropped

    @property
    def missing(self) -> dict[str, int]:
        """How many values were missing, for each column that lacked any."""
        return dict(self._missing)

    @property
    def notes(self) -> list[str]:
        """What was skipped or dropped."""
        dropped = [describe_dropped(self.n_dropped, self._missing)] if self.n_dropped else []
        return [*self._notes, *dropped]

    @cached_property
    def sums(self) -> Floats:
        """The total of each column."""
        return read_only(self._sums.total)

    @cached_property
    def mean(self) -> Floats:
        return read_only(self._sums.mean if self.n else np.full(len(self.names), np.nan))

    @cached_property
    def std(self) -> Floats:
        return read_only(self._sums.std)

    @cached_property
    def cov(self) -> Floats:
        """The sample covariance matrix: the divisor is n - 1, and weights are scaled to mean 1."""
        return read_only(self._sums.cov)

    @cached_property
    def corr(self) -> Floats:
        return read_only(self._sums.corr)

    def __add__(self, other: Moments) -> Moments:
        if not isinstance(other, Moments):
            return NotImplemented
        first, second = (self, other) if self.n or not other.n else (other, self)
        design, ours, theirs = first._design, first._sums, second._sums
        if design != second._design:
            _check_alike(design, second._design, compare_kinds=second.n > 0)
            design = _joined(design, second._design) if second.n else design
            ours = _select(ours, first._design, design, design.all_columns)
            theirs = _select(theirs, second._design, design, design.all_columns)
        missing = dict(self._missing)
        for name, count in other._missing.items():
            missing[name] = missing.get(name, 0) + count
        notes = tuple(dict.fromkeys(self._notes + other._notes))
        return Moments(design, ours + theirs, missing, notes)

    def __radd__(self, other: int) -> Moments:
        """Lets the built-in `sum` start from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def fit(
        self, x: Any = None, *, y: Any = None, intercept: bool | None = None, ridge: float = 0.0
    ) -> Model:
        """Fit the responses on the terms named in `x`; by default, on all of them.

        `y` names other numeric terms to take as the responses. The rows are always those that
        were summed, including the choice of which to drop.
        """
        design = self._sub_design(x, y, intercept)
        sums = coded(self._sums, self._design, design) if self.n else self._sums
        notes = self._notes
        used = {*design.variables, *design.response_variables, design.weights}
        if self.n and (omitted := [name for name in self._missing if name not in used]):
            caution = (
                f"rows were dropped for missing values in {listed(omitted)}, which this model "
                "omits; fit the data again to use them"
            )
            warn(caution)
            notes += (caution,)
        return solved(design, sums, check_ridge(ridge), self._missing, notes)

    def descend(
        self,
        x: Any = None,
        *,
        y: Any = None,
        step: float | None = None,
        max_steps: int = 100_000,
        tolerance: float = 1e-10,
    ) -> Descent:
        """Approach `fit(x, y=y)` by gradient descent, and warn if it is not reached.

        Args:
            step: The step size, on standardised columns; by default one that never overshoots.
            tolerance: Stop this near to the minimum, in standardised coefficients.
        """
        from gramfit.descent import descend

        design = self._sub_design(x, y, None)
        if len(design.responses) > 1:
            raise GramfitError("gradient descent takes one response; name it with y")
        model = self.fit([term.name for term in design.terms], y=design.responses[0].name)
        return descend(model, step, max_steps, tolerance)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the moments as JSON, from which `gramfit.load` restores them bit for bit."""
        from gramfit.saving import save

        save(self, path)

    def _sub_design(self, x: Any, y: Any, intercept: bool | None) -> Design:
        whole = self._design
        if x is y is intercept is None and whole.responses:
            return whole
        available = [*whole.terms, *whole.response_terms]
        names = Names([term.name for term in available], "term")

        def find(given: Any, argument: str) -> list[Term]:
            prefix = "" if whole.unnamed_width is None else "x"
            asked = [n if isinstance(n, str) else f"{prefix}{n}" for n in as_names(given, argument)]
            return [available[names.find(name)] for name in asked]

        responses = whole.response_terms if y is None else find(y, "y")
        if not responses:
            raise GramfitError("these moments have no response; name one with fit(y=...)")
        for term in responses:
            if len(term) > 1 or term.categories:
                raise GramfitError(f"y must be a numeric column, which {term.name!r} is not")
        terms = [t for t in whole.terms if t not in responses] if x is None else find(x, "x")
        factors = tuple(term[0] for term in responses)
        check_distinct(terms, factors)
        categories = {name for term in terms for name in term.categories}
        return replace(
            whole,
            terms=tuple(terms),
            responses=factors,
            intercept=whole.intercept if intercept is None else bool(intercept),
            flat=whole.flat if y is None else isinstance(y, str | Integral),
            levels={name: found for name, found in whole.levels.items() if name in categories},
        )


def coded(sums: Sums, whole: Design, design: Design) -> Sums:
    """From the sums of `whole.all_columns`, those that a fit of `design` solves."""
    if design is whole and not design.categories:
        return sums
    return _select(sums, whole, design, design.columns)


def warn_of_dropped(sums: Sums, missing: Mapping[str, int]) -> None:
    if sums.n_dropped:
        warn(describe_dropped(sums.n_dropped, missing))


def _select(sums: Sums, whole: Design, design: Design, columns: Sequence[Column]) -> Sums:
    """The sums of these columns and the responses of `design`; zeros where `whole` lacks one."""
    position = {key: at for at, key in enumerate(whole.keys(whole.all_columns))}
    wanted = [position.get(key, -1) for key in design.keys(columns)]
    return sums if wanted == list(range(len(position))) else sums.take(wanted)


def _check_alike(first: Design, second: Design, compare_kinds: bool) -> None:
    """In a part with no rows, a column may have had no values to show whether it is text."""

    def refuse(difference: str) -> GramfitError:
        return GramfitError(f"these moments cannot be added: {difference}")

    for role, left, right in [
        ("responses", first.response_terms, second.response_terms),
        ("columns", first.terms, second.terms),
    ]:
        ours, theirs = ({frozenset(f.name for f in t): t for t in side} for side in (left, right))
        if odd := [
            term.name for key, term in (ours | theirs).items() if (key in ours) != (key in theirs)
        ]:
            raise refuse(f"their {role} differ, for only one has {listed(odd)}")
        for key, term in ours.items():
            if compare_kinds and term.key != theirs[key].key:
                raise refuse(f"{term.name!r} holds text in one and numbers in the other")
    if (first.weights is None) != (second.weights is None):
        raise refuse("only one has weights")
    if first.intercept != second.intercept:
        raise refuse("only one has an intercept")


def _joined(first: Design, second: Design) -> Design:
    """The first design, with the levels of both and the coarser type of each factor."""
    theirs = {f.name: f for term in (*second.terms, second.responses) for f in term}

    def joined(factors: Sequence[Any]) -> Term:
        return Term(f._replace(dtype=coarsest([f, theirs[f.name]])) for f in factors)

    levels = {}
    for name, found in first.levels.items():
        from gramfit.categories import distinct_levels

        levels[name] = distinct_levels([*found, *second.levels[name]])
    check_size(first.terms, {name: len(found) for name, found in levels.items()})
    terms, responses = tuple(map(joined, first.terms)), tuple(joined(first.responses))
    return replace(first, terms=terms, responses=responses, levels=levels)
