"""What a fit keeps of its absorbed factors: each level's effect on each column."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit._core.level_rows import subtract_effects
from gramfit.sources.keys import KeyNumbering
from gramfit.sources.protocol import columns_in
from gramfit.sums.effects import packed, row_width
from gramfit.support.memory import aligned_zeros

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.design.terms import Design
    from gramfit.passes.rows import Rows
    from gramfit.sources.levels import Levels
    from gramfit.support.array_types import Codes, Floats, Integers

# The witnesses of a row's levels cancel to within this, if the row's effect is determined.
MAX_WITNESS = 1e-4


class Demeaned(NamedTuple):
    """Rows less their effects. Those with a level that the fit lacks or dropped are NaN."""

    x: Floats
    y: Floats
    # Which rows have only levels of the fit, and which of those a total effect that it determines.
    is_known: NDArray[np.bool_]
    is_determined: NDArray[np.bool_]


class Effects(NamedTuple):
    """Arrays have a first axis for the groups, which has length 1 in a single fit.

    The columns are the regressors and then the responses. In `values` a *witness* follows them: a
    random combination of the directions in which effects can move without changing the fit.
    """

    # For each factor, its levels. With groups, the first key column is the group's position.
    levels: list[KeyNumbering]
    # For each factor, (levels, row width): NaN for a level whose rows were dropped as singletons.
    values: list[Floats]
    # (groups, row width): the columns' means, from which the effects are measured.
    means: Floats
    # (groups, columns): each column's norm about its mean and, if the effects explain it, how far
    # a row may be from them by rounding alone.
    norms: Floats
    noise: Floats
    # (groups, responses): the root of the total sum of squares, without the singletons.
    root_tss: Floats
    n: Integers
    n_singletons: Integers
    # (groups, factors), without the singletons.
    n_levels: Integers

    @property
    def n_parameters(self) -> Integers:
        """As fixest counts them: each factor after the first loses one level."""
        return np.maximum(self.n_levels.sum(axis=1) - self.n_levels.shape[1] + 1, 0)

    def dictionaries(self, design: Design) -> dict[str, Levels]:
        """Those of the factors' columns, by name."""
        return {
            name: levels
            for factor, numbering in zip(design.absorbed, self.levels, strict=True)
            for name, levels in zip(factor, numbering.levels[-len(factor) :], strict=True)
            if levels is not None
        }

    @property
    def is_grouped(self) -> bool:
        return self.levels[0].levels[0] is None

    def groups_of(self, factor: int) -> Codes:
        """The group of each of its levels."""
        return groups_of(self.levels[factor])

    def positions(self, rows: Rows) -> list[Codes]:
        """Each row's level in each factor, or -1."""
        groups = rows.routing if self.is_grouped else ()
        return [
            numbering.find([*groups, *map(rows.fitted_codes, factor)])
            for numbering, factor in zip(self.levels, rows.design.absorbed, strict=True)
        ]

    def demean(self, rows: Rows) -> Demeaned:
        """Rows without responses are taken to have zeros."""
        columns, width = columns_in([*rows.x, *rows.y]), self.norms.shape[1]
        values = packed(columns, rows.n_rows, self.means.shape[1])
        groups = rows.routing[0] if self.is_grouped else np.zeros(rows.n_rows, np.int32)
        for table, levels in zip(
            [self.means, *self.values], [groups, *self.positions(rows)], strict=True
        ):
            subtract_effects(values, table, levels)
        for column in np.flatnonzero(self.noise.any(axis=0)):
            values[np.abs(values[:, column]) <= self.noise[groups, column], column] = 0
        p, witness = width - self.root_tss.shape[1], np.abs(values[:, width])
        return Demeaned(values[:, :p], values[:, p:width], witness >= 0, witness <= MAX_WITNESS)

    def select(self, columns: list[int], root_tss: Floats) -> Effects:
        """For a model of only these columns, whose responses have that `root_tss`."""

        def selected(table: Floats) -> Floats:
            result = aligned_zeros(len(table), row_width(len(columns)))
            result[:, : len(columns) + 1] = table[:, [*columns, self.norms.shape[1]]]
            return result

        return self._replace(
            values=list(map(selected, self.values)),
            means=selected(self.means),
            norms=self.norms[:, columns],
            noise=self.noise[:, columns],
            root_tss=root_tss,
        )

    def of_group(self, at: int) -> Effects:
        own = [np.flatnonzero(numbering.codes[0] == at) for numbering in self.levels]
        levels = [
            KeyNumbering(numbering.levels[1:], numbering.codes[1:, rows])
            for numbering, rows in zip(self.levels, own, strict=True)
        ]
        values = [table[rows] for table, rows in zip(self.values, own, strict=True)]
        by_group: list[Any] = [array[at : at + 1] for array in self[2:]]
        return Effects(levels, values, *by_group)


def groups_of(levels: KeyNumbering) -> Codes:
    return levels.codes[0].copy() if levels.levels[0] is None else np.zeros(len(levels), np.int32)
