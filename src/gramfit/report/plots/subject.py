"""What a picture shows: a model, or a model for each group, and the rows to draw with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from gramfit.design.names import Names
from gramfit.design.terms import variables_of
from gramfit.errors import GramfitError
from gramfit.report.summary import response_position
from gramfit.sources.arguments import open_with

if TYPE_CHECKING:
    from gramfit.design.terms import Design
    from gramfit.inference.statistics import Statistics
    from gramfit.sources.levels import Level
    from gramfit.sources.protocol import Source

# As many as there are colours that readers can tell apart.
MAX_SERIES = 8


class Series(NamedTuple):
    """A model, and the rows that it is drawn with: those that have these values."""

    model: Statistics
    key: Mapping[str, Level]

    @property
    def label(self) -> str:
        return ", ".join(map(str, self.key.values()))


@dataclass(frozen=True)
class Subject:
    """The arguments of `plot`, with the models to draw."""

    # Gives at most this many series, the largest, out of `n_series`.
    largest: Callable[[int], list[Series]]
    n_series: int
    data: Any
    # The arguments that name or hold further columns: y, weights, and by or cluster.
    given: Mapping[str, Any]
    level: float
    response_name: str | None
    threads: int | None

    @cached_property
    def series(self) -> list[Series]:
        return self.largest(MAX_SERIES)

    @property
    def design(self) -> Design:
        return self.series[0].model.record.design

    @property
    def key_names(self) -> list[str]:
        return list(self.series[0].key)

    @cached_property
    def response(self) -> int:
        return response_position(self.series[0].model, self.response_name)

    @property
    def y_name(self) -> str:
        return self.design.responses[self.response].name

    @cached_property
    def variables(self) -> list[str]:
        """The data columns that the terms read as numbers."""
        return variables_of(factor for term in self.design.terms for factor in term.numeric)

    @cached_property
    def source(self) -> Source:
        if self.data is None:
            raise GramfitError("a model holds no rows, so this picture needs the data: plot(data)")
        return open_with(self.data, self.given)

    @cached_property
    def columns(self) -> Names:
        """The names in the data."""
        return Names([field.name for field in self.source.fields])

    def is_date(self, variable: str) -> bool:
        names = self.columns
        return variable in names and self.source.fields[names.find(variable)].kind == "date"

    def omitted(self, n_shown: int) -> str:
        """What the caption says of groups that are not shown."""
        if n_shown >= self.n_series:
            return ""
        return f"the {n_shown} largest of {self.n_series:,} groups"

    def along_one_variable(self) -> Subject | None:
        """This subject as curves over one variable, one for each level; None if it has more."""
        design = self.design
        if len(self.variables) != 1 or self.variables[0] in design.categories:
            return None
        if not design.categories:
            return self
        levels = [design.levels[name] for name in design.categories]
        if self.key_names or prod(map(len, levels)) > MAX_SERIES:
            return None
        keys = [dict(zip(design.categories, cell, strict=True)) for cell in product(*levels)]
        series = [Series(self.series[0].model, key) for key in keys]
        return replace(self, largest=lambda _: series, n_series=len(series))
