"""Moments with names: sums that merge, and from which any sub-model can be fitted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design import Design, Names, Term
from gramfit.design.choosing import as_names, check_distinct
from gramfit.design.names import counted, listed
from gramfit.errors import GramfitError, warn
from gramfit.models.model import Model, check_ridge, solved
from gramfit.models.remarks import describe_dropped
from gramfit.sums.named import NamedSums, coded
from gramfit.support.frozen import Frozen, read_only

if TYPE_CHECKING:
    import os

    from gramfit.models.descent import Descent
    from gramfit.sums.dense import Sums
    from gramfit.support.array_types import Floats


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
        total = self._named_sums + other._named_sums
        notes = tuple(dict.fromkeys(self._notes + other._notes))
        return Moments(*total, notes)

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
        from gramfit.models.descent import descend

        design = self._sub_design(x, y, None)
        if len(design.responses) > 1:
            raise GramfitError("gradient descent takes one response; name it with y")
        model = self.fit([term.name for term in design.terms], y=design.responses[0].name)
        return descend(model, step, max_steps, tolerance)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the moments as JSON, from which `gramfit.load` restores them bit for bit."""
        from gramfit.models.saving import save

        save(self, path)

    @property
    def _named_sums(self) -> NamedSums:
        return NamedSums(self._design, self._sums, self._missing)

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


def warn_of_dropped(sums: Sums, missing: Mapping[str, int]) -> None:
    if sums.n_dropped:
        warn(describe_dropped(sums.n_dropped, missing))
