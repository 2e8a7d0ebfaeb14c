"""Sums for a design with categories, taken from level codes instead of indicator columns.

Every column is a value (a product of numeric factors, or 1) in one cell and zero elsewhere. So the
cross-product of two columns is the sum of their values' product over the rows in both cells. The
values go through `accumulate` as usual; the rest is summed by cell, and laid out as ordinary
`Sums` once every level is known.

A value far from zero, such as Unix seconds, is summed about an origin near its mean. Otherwise the
rounding of that mean, harmless while all products share it, would differ between the two kinds of
sum and swamp the residuals of a close fit.
"""

from __future__ import annotations

import math
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit._core import by_code
from gramfit.design.terms import MAX_LEVELS, Design, Term, check_size
from gramfit.errors import GramfitError
from gramfit.passes.counts import RowCounts
from gramfit.passes.reader import Needs, Reader
from gramfit.passes.run import BlockPlan, Reduction
from gramfit.sources.levels import Levels, sorted_order
from gramfit.sums.arrowhead import ArrowheadSums, diagonal_term
from gramfit.sums.dense import Sums, accumulate, block_rows, times_power_of_two
from gramfit.sums.keyed import Keyed, Totals, as_doubles

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.passes.rows import Rows
    from gramfit.support.array_types import Floats, Integers


ONE = Term()
# A value gets an origin when its mean is this many standard deviations from zero.
FAR = 1000
# Cells are centred after they are summed, which cancels as much as one outweighs the others.
MAX_WEIGHT_RATIO = 1e20


class Tabulation(NamedTuple):
    """Sums, in each cell of `categories`, of the value at `multiplier` times some other values."""

    categories: tuple[str, ...]
    multiplier: int


class Value(NamedTuple):
    """One of those other values: its position, and whether it is taken about its origin."""

    position: int
    shifted: bool = False


class LevelSums(NamedTuple):
    """The sums of some rows. Those by cell are in the units that `dense` has."""

    dense: Sums
    origins: Floats
    cells: dict[Tabulation, Keyed[Totals]]


class SumByLevel(Reduction[LevelSums]):
    needs = Needs(expands=False, counts=True)

    def __init__(self, design: Design) -> None:
        self.design = design
        terms = [*design.terms, *design.response_terms]
        self.categorical = [term for term in terms if term.categories]
        # Positions here are positions in the dense sums' table, whose column 0 is the ones.
        self.values = list(dict.fromkeys([ONE, *(Term(term.numeric) for term in terms)]))
        self.position = {value: at for at, value in enumerate(self.values)}
        self.columns: dict[Tabulation, list[Value]] = {}
        # Every pair of terms, with the tabulation and its column that give their cross-products.
        self.pairs: list[tuple[Term, Term, Tabulation, int]] = []
        for count, term in enumerate(self.categorical, 1):
            for other in (*self.values, *self.categorical[:count]):
                categories = tuple(sorted({*term.categories, *other.categories}))
                tabulation = Tabulation(categories, self.value_of(term))
                columns = self.columns.setdefault(tabulation, [])
                value = Value(self.value_of(other), other != ONE and not other.categories)
                if value not in columns:
                    columns.append(value)
                self.pairs.append((other, term, tabulation, columns.index(value)))

    def value_of(self, term: Term) -> int:
        return self.position[Term(term.numeric)]

    def plan(self, reader: Reader) -> BlockPlan:
        return BlockPlan(max(reader.request.min_rows, block_rows(len(self.values))))

    def of_rows(self, rows: Rows) -> LevelSums:
        values = [as_doubles(rows.product(value)) for value in self.values[1:]]
        dense = _dense_sums(rows, values)
        rows.counted = None if dense.n_dropped else RowCounts()
        used = rows.used if dense.n < rows.n_rows else True
        origins, shifted = _origins(dense, values, used), values
        if not dense.n:
            return LevelSums(dense, origins, {})
        if origins.any():
            shifted = [v - at if at else v for v, at in zip(values, origins[1:], strict=True)]
            dense = _dense_sums(rows, shifted)

        codes = rows.codes
        if dense.n < rows.n_rows:
            codes = {name: np.where(used, column, np.int32(-1)) for name, column in codes.items()}
        weights = None
        if rows.weights is not None:
            weights = _scaled(as_doubles(rows.weights), 2 * dense.exponents[0])
        scaled = [[None, *map(_scaled, each, dense.exponents[1:])] for each in (values, shifted)]
        cells = {}
        for table, columns in self.columns.items():
            others = [scaled[value.shifted][value.position] for value in columns]
            multiplier = scaled[False][table.multiplier]
            cells[table] = Keyed.summed(
                [rows.reader.levels[name] for name in table.categories],
                [codes[name] for name in table.categories],
                partial(
                    by_code.sum_by_cell, columns=others, multiplier=multiplier, weights=weights
                ),
            )
        return LevelSums(dense, origins, cells)

    def merge(self, earlier: LevelSums, later: LevelSums) -> LevelSums:
        if not earlier.dense.n or not later.dense.n:
            return earlier if earlier.dense.n else later
        if (later.origins != earlier.origins).any():
            self._move_origins(later, earlier.origins)
        before = earlier.dense.exponents.copy()
        earlier.dense.merge(later.dense)
        for part, exponents in [(earlier, before), (later, later.dense.exponents)]:
            if (change := earlier.dense.exponents - exponents).any():
                for table, keyed in part.cells.items():
                    keyed.stack.sums = _scaled(keyed.stack.sums, self._units(table, change))
        for table, keyed in earlier.cells.items():
            keyed.merge(later.cells[table])
        if sum(map(len, earlier.cells.values())) > MAX_LEVELS:  # refuse identifiers early
            try:
                self._check_size({name: levels for name, (levels, _) in _columns(earlier).items()})
            except GramfitError:  # a dictionary also holds the levels of rows that are not used
                self._check_size({n: np.unique(c) for n, (_, c) in _columns(earlier, True).items()})
        return earlier

    def finish(
        self, total: LevelSums, design: Design, is_whole: bool = False
    ) -> tuple[Design, Sums]:
        """The design with the levels that the rows in use had, and its sums.

        `is_whole` asks for the whole table, however many levels there are.
        """
        levels: dict[str, Any] = dict.fromkeys(self.design.categories, ())
        ranks = {}
        for name, (known, codes) in _columns(total, True).items():
            used = np.flatnonzero(np.bincount(codes))
            used = used[sorted_order(known.values_of(used), design.orders.get(name, ()))]
            levels[name], ranks[name] = tuple(known.values_of(used)), np.zeros(len(known), np.intp)
            ranks[name][used] = np.arange(len(used))
        self._check_size(levels)
        design = design._replace(levels=levels)
        # A second pass may meet fewer levels, but must choose as the first did.
        diagonal = (
            None if is_whole else diagonal_term(self.design if self.design.levels else design)
        )
        if diagonal and design.shape_of(diagonal)[0] < 2:
            diagonal = None
        sums = _expand(self, design, total, ranks, diagonal)
        if design.weights is not None and self.design.responses:
            _check_weights(design, sums)
        return design, sums

    def _check_size(self, levels: dict[str, Any]) -> None:
        check_size(self.design.terms, {name: len(found) for name, found in levels.items()})

    def _units(self, table: Tabulation, exponents: Integers) -> Integers:
        """The exponents of a tabulation's sums, from those of the dense sums."""
        of_values = np.concatenate([[0], exponents[1:]])
        positions = [value.position for value in self.columns[table]]
        return 2 * exponents[0] + of_values[table.multiplier] + of_values[positions]

    def _move_origins(self, part: LevelSums, origins: Floats) -> None:
        """Restate some sums about other origins."""
        old, new = (_scaled(each, part.dense.exponents) for each in (part.origins, origins))
        _move_means(part.dense.table, old, new)
        for table, keyed in part.cells.items():
            columns = self.columns[table]
            if any(value.shifted for value in columns):
                at = [value.position if value.shifted else 0 for value in columns]
                by_code.move_origin(keyed.stack.sums, columns.index(Value(0)), old[at], new[at])


def _columns(total: LevelSums, with_codes: bool = False) -> dict[str, tuple[Levels, Any]]:
    """For each category, its dictionary and perhaps the codes that rows in use had."""
    return {
        name: (levels, keyed.codes[at] if with_codes else None)
        for table, keyed in total.cells.items()
        for at, (name, levels) in enumerate(zip(table.categories, keyed.levels, strict=True))
        if levels is not None
    }


def _dense_sums(rows: Rows, values: list[Floats]) -> Sums:
    """The sums of the values, over the rows that have every level too."""
    first, *rest = values or [np.zeros(rows.n_rows)]
    for codes in rows.codes.values():
        if codes.min(initial=0) < 0:
            first = np.where(codes < 0, np.nan, first)
    return accumulate([first, *rest], rows.weights, exact=True)


def _check_weights(design: Design, sums: Sums) -> None:
    table = sums.diagonal()[0] if isinstance(sums, ArrowheadSums) else sums.table[0]
    weight, means = table[0, 0], table[0, 1:]
    squares = table[1, 1:] if len(table) == 2 else table.diagonal()[1:]
    cancels = weight * means**2 > MAX_WEIGHT_RATIO * squares
    for column in compress(design.all_columns, cancels):
        if math.prod(design.shape_of(column.term)) > 1:
            raise GramfitError(
                f"the rows of {column.name!r} outweigh all the others by more than "
                f"{MAX_WEIGHT_RATIO:.0e}, the limit for a category; use less extreme weights"
            )


def _origins(dense: Sums, values: list[Floats], used: Any) -> Floats:
    """For each column of the dense table, a number that it can lose exactly, or else zero."""
    origins = np.zeros(len(dense.exponents))
    weight, means, squares = dense.table[0, 0, 0], dense.table[0, 0], dense.table[0].diagonal()
    for at in np.flatnonzero(weight * means[1:] ** 2 > FAR**2 * squares[1:]) + 1:
        # Just short of the mean, so that a constant does not become a column of zeros, and far
        # from the sizes at which sums are scaled.
        origin, column = means[at] * (1 - 2.0**-50), values[at - 1]
        if dense.exponents[at] == 0 and abs(origin) > 2.0**-40:
            reach = np.abs(column - origin).max(where=used, initial=0)
            origins[at] = origin if reach < abs(origin) / 2 else 0  # Sterbenz's lemma
    return origins


def _move_means(table: Floats, old: Floats, new: Floats) -> None:
    """`move_origin` for the first `len(old)` means of a table of `Sums`."""
    means = table[None, :, 0, : len(old)].copy()
    means[0, :, 0] = 1, 0
    by_code.move_origin(means, 0, old, new)
    table[:, 0, 1 : len(old)] = means[0, :, 1:]


def _expand(
    layout: SumByLevel,
    design: Design,
    total: LevelSums,
    ranks: dict[str, NDArray[np.intp]],
    diagonal: Term | None,
) -> Sums:
    """The sums of `design.all_columns` and the responses. `ranks` gives each code's level.

    The `diagonal` term, if there is one, gets no rows in the table.
    """
    dense, origins, cells = total
    # The table first holds the values, then the cells of each term with categories.
    starts, width = {value: at for at, value in enumerate(layout.values)}, len(layout.values)
    exponents = dense.exponents[:width].tolist()
    for term in sorted(layout.categorical, key=lambda term: term == diagonal):
        starts[term], n_cells = width, math.prod(design.shape_of(term))
        exponents += [exponents[layout.value_of(term)] if term.numeric else 0] * n_cells
        width += n_cells
    n_dense = len(layout.values)
    table = np.zeros((2, starts[diagonal] if diagonal else width, width))
    table[:, :n_dense, :n_dense] = dense.table[:, :n_dense, :n_dense]

    def columns_of(term: Term, tabulation: Tabulation) -> Any:
        if not term.categories:
            return np.full(len(cells[tabulation]), starts[term])
        codes = dict(zip(tabulation.categories, cells[tabulation].codes, strict=True))
        cell = tuple(ranks[name][codes[name]] for name in term.categories)
        return starts[term] + np.ravel_multi_index(cell, design.shape_of(term), order="F")

    if dense.n:
        for left, right, tabulation, column in layout.pairs:
            if left == diagonal == right:
                continue
            left, right = sorted((left, right), key=starts.__getitem__)
            products = cells[tabulation].stack.sums[: len(cells[tabulation]), :, column]
            table[:, columns_of(left, tabulation), columns_of(right, tabulation)] = products.T
        by_code.centre_from(table, n_dense)
        _move_means(table, _scaled(origins, dense.exponents)[:n_dense], np.zeros(n_dense))

    order: list[int] = []
    for term in (*design.terms, *design.response_terms):
        start, n_cells = starts[term], math.prod(design.shape_of(term))
        if term.categories and n_cells == 1:
            # One cell covers every row, so centring just left rounding where zeros belong.
            if term.numeric:
                start = layout.value_of(term)
            else:
                table[:, 1:, start] = table[:, start] = 0
                table[:, 0, start] = 1, 0
        order += range(start - 1, start - 1 + n_cells)
    counts = np.concatenate([dense.counts[:2], np.zeros(width, np.int64)])
    sums = Sums(table, np.array(exponents, np.int64), counts, dense.log_weights)
    return ArrowheadSums(sums, np.array(order)) if diagonal else sums.select(order)


def _scaled(values: Floats, exponents: Any) -> Floats:
    """In units of 2 ** exponents. Only rows that are not used can overflow."""
    return times_power_of_two(values, -exponents)
