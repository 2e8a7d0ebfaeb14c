"""What a picture shows: a model, or a model for each group, and the rows to draw with it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gramfit.design.names import Names, listed
from gramfit.design.terms import Design, variables_of
from gramfit.errors import GramfitError
from gramfit.inference.stacked import record_of_group
from gramfit.inference.statistics import Statistics
from gramfit.sources.arguments import open_with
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
    """The arguments of `plot`, with the model or the fits of groups to draw."""

    fit: Statistics
    data: Any
    # The arguments that name or hold further columns: y, weights, and by or cluster.
    given: Mapping[str, Any]
    level: float
    response_name: str | None
    threads: int | None
    terms: Any = None
    # The combinations of levels for each of which one model gets a series.
    cells: tuple[Mapping[str, Level], ...] = ()

    @property
    def design(self) -> Design:
        return self.fit.record.design

    @cached_property
    def n_fits(self) -> int:
        return int(np.count_nonzero(self.fit.n))

    @cached_property
    def series(self) -> list[Series]:
        if self.design.by:
            return self.largest_groups(MAX_SERIES)
        return [Series(self.fit, key) for key in self.cells or [{}]]

    def largest_groups(self, count: int) -> list[Series]:
        """In the order of their keys."""
        assert self.design.groups is not None
        columns = dict(zip(self.design.by, self.design.groups.columns, strict=True))
        series = []
        for at in highest(self.fit.n, min(count, self.n_fits)).tolist():
            key = {name: column[at] for name, column in columns.items()}
            series.append(Series(Statistics(record_of_group(self.fit.record, at)), key))
        return series

    @property
    def key_names(self) -> list[str]:
        return list(self.design.by or self.series[0].key)

    @cached_property
    def response(self) -> int:
        """Its position. It need not be named if there is only one."""
        responses = self.fit.responses
        if self.response_name is not None:
            return Names(responses, "response").find(self.response_name)
        if len(responses) > 1:
            raise GramfitError(f"choose one of {listed(responses)} with response=")
        return 0

    def of_response(self, statistic: Any) -> Any:
        return self.fit.record.of_response(statistic, self.response)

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
        return f"the {n_shown} largest of {self.n_fits:,} groups" if n_shown < self.n_fits else ""

    def along_one_variable(self) -> Self | None:
        """This subject as curves over one variable, one for each level; None if it has more."""
        design = self.design
        if design.absorbed or len(self.variables) != 1 or self.variables[0] in design.categories:
            return None
        if not design.categories:
            return self
        levels = [design.levels[name] for name in design.categories]
        if design.by or prod(map(len, levels)) > MAX_SERIES:
            return None
        cells = tuple(dict(zip(design.categories, cell, strict=True)) for cell in product(*levels))
        return replace(self, cells=cells)


def highest(values: NDArray[Any], count: int) -> NDArray[np.intp]:
    """The positions of the `count` highest values, in their own order. NaN is lowest."""
    return np.sort(np.argsort(-values, kind="stable")[:count])
