"""Moments with names: sums that merge, and from which any sub-model can be fitted."""

from __future__ import annotations

from functools import cached_property
from numbers import Integral
from typing import IO, TYPE_CHECKING, Any, Self

import numpy as np

from gramfit.design.choosing import check_distinct
from gramfit.design.names import Names, counted, listed
from gramfit.errors import GramfitError, warn
from gramfit.estimators.penalty import checked_penalty
from gramfit.inference.estimation import Problem
from gramfit.inference.record import check_not_empty, no_usable_rows
from gramfit.inference.remarks import cautions_of_model
from gramfit.results.grouped import ByKey, GroupedFit
from gramfit.results.model import Model
from gramfit.sources.arguments import as_names
from gramfit.sums.named import NamedSums, coded
from gramfit.support.frozen import Frozen, read_only

if TYPE_CHECKING:
    import os

    from gramfit.design.terms import Design, Term
    from gramfit.results.descent import Descent
    from gramfit.sources.keys import Key
    from gramfit.sums.groups import GroupedSums
    from gramfit.support.array_types import Floats, Integers


class Summed(Frozen):
    """What `Moments` and `GroupedMoments` share."""

    record: Any

    def __init__(self, record: NamedSums | GroupedSums) -> None:
        self.__dict__["record"] = record

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.record,)

    @property
    def names(self) -> list[str]:
        """The regressors, then the responses."""
        design = self.record.design
        return [column.name for column in design.all_columns] + [y.name for y in design.responses]

    @property
    def n_dropped(self) -> int:
        return self.record.counts.dropped

    @property
    def missing(self) -> dict[str, int]:
        """How many values were missing, for each column that lacked any."""
        return dict(self.record.counts.missing)

    @property
    def notes(self) -> list[str]:
        """What was skipped or dropped."""
        return [*self.record.counts.notes, *self.record.counts.left_out]

    def __add__(self, other: Self) -> Self:
        if type(other) is not type(self):
            return NotImplemented
        return type(self)(self.record + other.record)

    def __radd__(self, other: int) -> Self:
        """Lets the built-in `sum` start from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def save(self, path: str | os.PathLike[str] | IO[Any]) -> None:
        """Write the moments as JSON, from which `gramfit.load` restores them bit for bit."""
        from gramfit.saving.files import save

        save(self.record, path)

    def _sub_design(self, x: Any, y: Any, intercept: bool | None) -> Design:
        whole = self.record.design
        intercept = whole.intercept if intercept is None else bool(intercept)
        if x is y is None and whole.responses:
            is_same = intercept == whole.intercept and not whole.by
            return whole if is_same else whole._replace(keeps_every_cell=False, intercept=intercept)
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
        return whole.with_terms(tuple(terms))._replace(
            keeps_every_cell=False,
            responses=factors,
            intercept=whole.intercept if intercept is None else bool(intercept),
            flat=whole.flat if y is None else isinstance(y, str | Integral),
        )

    def _cautions_of_omitting(self, design: Design) -> tuple[str, ...]:
        if not self.record.counts.missing:
            return ()
        used = {*design.variables, *design.response_variables, design.weights, *design.key_columns}
        if omitted := [name for name in self.record.counts.missing if name not in used]:
            return (
                f"rows were dropped for missing values in {listed(omitted)}, which this model "
                "omits; fit the data again to use them",
            )
        return ()


class Moments(Summed):
    """All that least squares needs from some rows. `a + b` gives the moments of the rows of both.

    Statistics are weighted, and aligned with `names`. A category has a column for every level.
    """

    record: NamedSums

    def __repr__(self) -> str:
        return f"<Moments of {listed(self.names)}: {counted(self.n, 'row')}>"

    @property
    def n(self) -> int:
        """The rows used: those with nothing missing and a weight above zero."""
        return self.record.sums.n

    @cached_property
    def sums(self) -> Floats:
        """The total of each column."""
        return read_only(self.record.sums.total)

    @cached_property
    def mean(self) -> Floats:
        return read_only(self.record.sums.mean if self.n else np.full(len(self.names), np.nan))

    @cached_property
    def std(self) -> Floats:
        return read_only(self.record.sums.std)

    @cached_property
    def cov(self) -> Floats:
        """The sample covariance matrix: the divisor is n - 1, and weights are scaled to mean 1."""
        return read_only(self.record.sums.cov)

    @cached_property
    def corr(self) -> Floats:
        return read_only(self.record.sums.corr)

    def fit(
        self,
        x: Any = None,
        *,
        y: Any = None,
        intercept: bool | None = None,
        ridge: Any = 0.0,
        lasso: float = 0.0,
        positive: bool = False,
        standardize: bool = False,
    ) -> Model:
        """Fit the responses on the terms named in `x`; by default, on all of them.

        `y` names other numeric terms to take as the responses. The rows are always those that
        were summed, including the choice of which to drop. The penalties are `gramfit.fit`'s.
        """
        penalty = checked_penalty(ridge, lasso, positive, standardize)
        design = self._sub_design(x, y, intercept)
        sums = coded(self.record.sums, self.record.design, design) if self.n else self.record.sums
        record = Problem(design, sums, self.record.counts).estimate(penalty, None)
        if cautions := self._cautions_of_omitting(design):
            record = record._replace(cautions=cautions)
        for caution in (*record.cautions, *cautions_of_model(record)):
            warn(caution)
        return Model(record)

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
        from gramfit.results.descent import descend

        design = self._sub_design(x, y, None)
        if len(design.responses) > 1:
            raise GramfitError("gradient descent takes one response; name it with y")
        model = self.fit([term.name for term in design.terms], y=design.responses[0].name)
        return descend(model, step, max_steps, tolerance)


class GroupedMoments(ByKey, Summed):
    """The moments of each group, in the order of `keys`. In `a + b`, groups are matched by key."""

    record: GroupedSums

    def __repr__(self) -> str:
        return f"<GroupedMoments of {listed(self.names)}: {counted(len(self), 'group')}>"

    @property
    def n(self) -> Integers:
        """The rows used in each group."""
        return read_only(self.record.n)

    def __getitem__(self, key: Key) -> Moments:
        at, record = self._position(key), self.record
        design = record.design._replace(by=(), groups=None, keeps_every_cell=False)
        return Moments(
            NamedSums(design, record.stack[at], record.counts_of(at)).without_absent_levels()
        )

    def fit(
        self,
        x: Any = None,
        *,
        y: Any = None,
        intercept: bool | None = None,
        ridge: Any = 0.0,
        lasso: float = 0.0,
        positive: bool = False,
        standardize: bool = False,
    ) -> GroupedFit:
        """`Moments.fit` for every group."""
        penalty = checked_penalty(ridge, lasso, positive, standardize)
        design, sums = self._sub_design(x, y, intercept), self.record
        check_not_empty(design)
        if not self.n.any():
            raise no_usable_rows(design, sums.counts)
        sums = sums._replace(design=design, stack=coded(sums.stack, sums.design, design))
        record = Problem(design, sums, sums.counts).estimate(penalty, None)
        record = record._replace(cautions=self._cautions_of_omitting(design) + record.cautions)
        for caution in record.cautions:
            warn(caution)
        return GroupedFit(record)
