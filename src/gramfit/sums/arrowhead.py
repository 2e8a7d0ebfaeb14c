"""The sums of a model with a category of many levels, without their levels × levels block.

Indicators of different levels never meet in a row. Before centring, the table is therefore an
arrowhead: a diagonal, with a border of all the other columns. The border alone is kept.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core import arrowhead
from gramfit.sums.dense import Sums

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.design.terms import Design, Term
    from gramfit.support.array_types import Floats

# With fewer levels, or fewer for each column of the border, the whole table costs no more.
MIN_LEVELS, MIN_LEVELS_PER_COLUMN = 128, 1


def diagonal_term(design: Design) -> Term | None:
    """The category whose block is worth leaving out, if there is one."""
    widths = {term: math.prod(design.shape_of(term)) for term in design.terms}
    categories = [term for term in widths if len(term) == 1 and term.categories]
    if (term := max(categories, key=widths.__getitem__, default=None)) is None:
        return None
    n_levels = widths.pop(term)
    return (
        term if n_levels >= max(MIN_LEVELS, MIN_LEVELS_PER_COLUMN * sum(widths.values())) else None
    )


class ArrowheadSums(Sums):
    """`Sums` that work out their `table` only when it is asked for.

    `stored` has the border's columns and then every level's, but only the border's rows. `order`
    has the position there of each column, or -1 for a column of zeros.
    """

    def __init__(self, stored: Sums, order: NDArray[np.intp]) -> None:
        self.stored, self.order = stored, order
        self.exponents = np.append(stored.exponents[0], np.append(stored.exponents[1:], 0)[order])
        self.counts = np.append(stored.counts[:2], np.zeros_like(self.exponents))
        self.log_weights, self.factor = stored.log_weights, None
        # The stored position of the first level.
        self.first_level = stored.table.shape[1] - 1

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrowheadSums, (self.stored, self.order)

    @cached_property
    def table(self) -> Floats:  # type: ignore[override]
        return self.blocks(self.order, self.order[:0])[0].table

    @property
    def is_level(self) -> NDArray[np.bool_]:
        return self.order >= self.first_level

    def select(self, columns: Sequence[int] | NDArray[np.integer[Any]]) -> ArrowheadSums:
        return ArrowheadSums(self.stored, np.append(self.order, -1)[columns])

    def blocks(self, columns: NDArray[np.intp], levels: NDArray[np.intp]) -> tuple[Sums, Floats]:
        """The sums of some stored columns, and the columns that other levels would add to them."""
        stored, first, is_level = self.stored, self.first_level, columns >= self.first_level
        square = np.append(np.arange(1 + first), 1 + columns[is_level])
        table = np.zeros((2, len(square), len(square) + len(levels)))
        table[:, : 1 + first] = stored.table[..., np.append(square, 1 + levels)]
        arrowhead.fill_indicator_rows(table, 1 + first)
        positions = np.where(is_level, first + np.cumsum(is_level) - 1, columns)
        of_levels = table[:, np.append(0, 1 + positions), len(square) :]
        of_levels[:, 1:][:, positions < 0] = 0
        table = np.ascontiguousarray(table[..., : len(square)])
        sums = Sums(table, stored.exponents[square], stored.counts, stored.log_weights)
        return sums.select(positions), np.ascontiguousarray(of_levels)

    def diagonal(self) -> Floats:
        """The table's means and squares alone, in two rows. No column may be of zeros."""
        stored, first = self.stored.table, 1 + self.first_level
        table = np.zeros((2, 2, stored.shape[2]))
        table[:, 0], table[:, 1, :first] = stored[:, 0], stored.diagonal(axis1=1, axis2=2)
        shares = stored[:, 0, first:]
        table[0, 1, first:] = stored[0, 0, 0] * shares[0] * (1 - shares[0] - shares[1])
        return table.take(np.append(0, 1 + self.order), axis=2)
