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
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit._core import by_code
from gramfit.design import Design, Reader, Rows, Term
from gramfit.design.names import listed
from gramfit.design.terms import check_size, level_name
from gramfit.errors import GramfitError, warn
from gramfit.sources.levels import Level, sort_key
from gramfit.sums.dense import BadValue, Sums, accumulate, plan, times_power_of_two
from gramfit.support.spelling import fold

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.support.array_types import Codes, Floats


ONE = Term()
# Sums by cell wait to be merged until they have this many rows, or twice those of their total.
MERGE_ROWS = 1 << 12
# A value gets an origin when its mean is this many standard deviations from zero.
FAR = 1000
# Cells are centred after they are summed, which cancels as much as one outweighs the others.
MAX_WEIGHT_RATIO = 1e20


class Job(NamedTuple):
    """Sums, in each cell of `categories`, of the value at `multiplier` times some other values."""

    categories: tuple[str, ...]
    multiplier: int


class Value(NamedTuple):
    """One of a job's other values: its position, and whether it is taken about its origin."""

    position: int
    shifted: bool = False


class CellSums(NamedTuple):
    """The result of a job, for the cells that have rows."""

    # (categories, cells): the level codes that make each cell.
    codes: Codes
    # (cells, 2, values): high and low parts, in units of 2 ** exponents.
    sums: Floats
    exponents: NDArray[np.int64]


class Part(NamedTuple):
    """The sums of one block."""

    dense: Sums
    origins: Floats
    by_job: dict[Job, CellSums]
    missing: dict[str, int]


def gather_by_code(
    reader: Reader, refuse_missing: bool, threads: int
) -> tuple[Design, Sums, dict[str, int]]:
    """Read the source once; the result is a `NamedSums`."""
    layout = Layout(reader.design)
    min_rows = max(reader.request.min_rows, plan(len(layout.values), None, threads)[0])
    total = Total(layout)
    for part in reader.scan(lambda rows: layout.sum_block(rows, refuse_missing), threads, min_rows):
        total.add(part)
    found = {name: levels.values for name, levels in reader.levels.items()}
    design, sums = total.finish(found)
    if design.weights is not None:
        _check_weights(design, sums)
    for name, levels in design.levels.items():
        warn_of_case(name, levels)
    return design, sums, reader.in_order(total.missing)


def _check_weights(design: Design, sums: Sums) -> None:
    weight, means, squares = sums.table[0, 0, 0], sums.table[0, 0, 1:], sums.table[0].diagonal()[1:]
    cancels = weight * means**2 > MAX_WEIGHT_RATIO * squares
    for column in compress(design.all_columns, cancels):
        if math.prod(design.shape_of(column.term)) > 1:
            raise GramfitError(
                f"the rows of {column.name!r} outweigh all the others by more than "
                f"{MAX_WEIGHT_RATIO:.0e}, the limit for a category; use less extreme weights"
            )


def distinct_levels(levels: Iterable[Level]) -> tuple[Level, ...]:
    """In sorted order, and one for each name: the number 2 and the text "2" are the same level."""
    by_name: dict[str, Level] = {}
    for level in sorted(levels, key=sort_key):
        by_name.setdefault(level_name(level), level)
    return tuple(by_name.values())


class Layout:
    """Which sums a design needs."""

    def __init__(self, design: Design) -> None:
        self.design = design
        terms = [*design.terms, *design.response_terms]
        self.categorical = [term for term in terms if term.categories]
        # Positions here are positions in the dense sums' table, whose column 0 is the ones.
        self.values = list(dict.fromkeys([ONE, *(Term(term.numeric) for term in terms)]))
        self.position = {value: at for at, value in enumerate(self.values)}
        self.columns: dict[Job, list[Value]] = {}
        # Every pair of terms, with the job and the column of it that give their cross-products.
        self.pairs: list[tuple[Term, Term, Job, int]] = []
        for count, term in enumerate(self.categorical, 1):
            for other in (*self.values, *self.categorical[:count]):
                categories = tuple(sorted({*term.categories, *other.categories}))
                job = Job(categories, self.value_of(term))
                columns = self.columns.setdefault(job, [])
                value = Value(self.value_of(other), other != ONE and not other.categories)
                if value not in columns:
                    columns.append(value)
                self.pairs.append((other, term, job, columns.index(value)))

    def value_of(self, term: Term) -> int:
        return self.position[Term(term.numeric)]

    def exponents(self, job: Job, dense: Sums) -> NDArray[np.int64]:
        """The units of a job's sums, which follow those of the dense sums."""
        of_values = np.concatenate([[0], dense.exponents[1:]])
        positions = [value.position for value in self.columns[job]]
        return 2 * dense.exponents[0] + of_values[job.multiplier] + of_values[positions]

    def sum_block(self, rows: Rows, refuse_missing: bool) -> Part:
        values = [as_doubles(rows.product(value)) for value in self.values[1:]]
        dense = self._dense_sums(rows, values)
        missing = rows.count_missing() if dense.n_dropped else {}
        if missing and refuse_missing:
            rows.refuse_missing()
        used = rows.used if dense.n < rows.n_rows else True
        origins = _origins(dense, values, used)
        if not dense.n:
            return Part(dense, origins, {}, missing)
        shifted = values
        if origins.any():
            shifted = [v - at if at else v for v, at in zip(values, origins[1:], strict=True)]
            dense = self._dense_sums(rows, shifted)

        codes = rows.codes
        if dense.n < rows.n_rows:
            codes = {name: np.where(used, column, np.int32(-1)) for name, column in codes.items()}
        weights = None
        if rows.weights is not None:
            weights = _scaled(as_doubles(rows.weights), 2 * dense.exponents[0])
        scaled = [[None, *map(_scaled, each, dense.exponents[1:])] for each in (values, shifted)]
        by_job, numbered = {}, {}
        for job, columns in self.columns.items():
            keys = [codes[name] for name in job.categories]
            if job.categories not in numbered:
                numbered[job.categories] = by_code.number_cells(keys)
            cells, firsts = numbered[job.categories]
            others = [scaled[value.shifted][value.position] for value in columns]
            multiplier = scaled[False][job.multiplier]
            sums = by_code.sum_by_cell(cells, len(firsts), others, multiplier, weights)
            cell_codes = np.array([key[firsts] for key in keys])
            by_job[job] = CellSums(cell_codes, sums, self.exponents(job, dense))
        return Part(dense, origins, by_job, missing)

    def _dense_sums(self, rows: Rows, values: list[Floats]) -> Sums:
        """The sums of the values, over the rows that have every level too."""
        first, *rest = values or [np.zeros(rows.n_rows)]
        for codes in rows.codes.values():
            if codes.min(initial=0) < 0:
                first = np.where(codes < 0, np.nan, first)
        try:
            return accumulate([first, *rest], rows.weights, exact=True)
        except BadValue as bad:
            raise rows.fault(bad.row) from None


class Total:
    """Adds up blocks, in order."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.dense = Sums.of_no_rows(max(1, len(layout.values) - 1))
        self.origins = np.zeros(len(self.dense.exponents))
        self.missing: Counter[str] = Counter()
        self._waiting: dict[Job, list[CellSums]] = {job: [] for job in layout.columns}
        self._seen: dict[str, set[int]] = {name: set() for name in layout.design.categories}

    def add(self, part: Part) -> None:
        if not self.dense.n:
            self.origins = part.origins
        elif part.dense.n and (part.origins != self.origins).any():
            self._move_origins(part)
        self.dense.merge(part.dense)
        self.missing.update(part.missing)
        for job, cell_sums in part.by_job.items():
            waiting = self._waiting[job]
            waiting.append(cell_sums)
            n_rows = sum(len(each.sums) for each in waiting)
            if n_rows > max(MERGE_ROWS, 2 * len(waiting[0].sums)) or len(waiting) > 64:
                self._merge(job)
                check_size(self.layout.design.terms, {n: len(s) for n, s in self._seen.items()})

    def finish(self, found: Mapping[str, list[Level]]) -> tuple[Design, Sums]:
        """The design with the levels that the rows in use had, and its sums."""
        layout = self.layout
        jobs = list(self._waiting) if self.dense.n else []
        for job in jobs:
            self._merge(job)
        levels = {n: distinct_levels(found[n][code] for code in s) for n, s in self._seen.items()}
        check_size(layout.design.terms, {name: len(each) for name, each in levels.items()})
        design = replace(layout.design, levels=levels)

        recode = {}
        for name, seen in self._seen.items():
            position = {level_name(level): at for at, level in enumerate(levels[name])}
            recode[name] = np.zeros(max(seen, default=0) + 1, np.int32)
            recode[name][list(seen)] = [position[level_name(found[name][code])] for code in seen]
        totals = {}
        for job in jobs:
            [total] = self._waiting[job]
            codes = [recode[n][old] for n, old in zip(job.categories, total.codes, strict=True)]
            totals[job] = _merged([total._replace(codes=np.array(codes))], total.exponents)
        return design, _expand(layout, design, self.dense, self.origins, totals)

    def _move_origins(self, part: Part) -> None:
        """Restate a block's sums about the origins of the total."""
        old, new = (_scaled(each, part.dense.exponents) for each in (part.origins, self.origins))
        _move_means(part.dense.table, old, new)
        for job, cell_sums in part.by_job.items():
            columns = self.layout.columns[job]
            if any(value.shifted for value in columns):
                at = [value.position if value.shifted else 0 for value in columns]
                by_code.move_origin(cell_sums.sums, columns.index(Value(0)), old[at], new[at])

    def _merge(self, job: Job) -> None:
        total = _merged(self._waiting[job], self.layout.exponents(job, self.dense))
        self._waiting[job] = [total]
        for name, codes in zip(job.categories, total.codes, strict=True):
            self._seen[name].update(np.flatnonzero(np.bincount(codes)).tolist())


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


def _merged(parts: list[CellSums], exponents: NDArray[np.int64]) -> CellSums:
    codes = np.concatenate([part.codes for part in parts], axis=1)
    sums = np.concatenate([_scaled(part.sums, exponents - part.exponents) for part in parts])
    cells, firsts = by_code.number_cells(list(codes))
    return CellSums(codes[:, firsts], by_code.merge_by_cell(cells, len(firsts), sums), exponents)


def _expand(
    layout: Layout, design: Design, dense: Sums, origins: Floats, totals: Mapping[Job, CellSums]
) -> Sums:
    """The sums of `design.all_columns` and the responses."""
    # The table first holds the values, then the cells of each term with categories.
    starts, width = {value: at for at, value in enumerate(layout.values)}, len(layout.values)
    exponents = dense.exponents[:width].tolist()
    for term in layout.categorical:
        starts[term], n_cells = width, math.prod(design.shape_of(term))
        exponents += [exponents[layout.value_of(term)] if term.numeric else 0] * n_cells
        width += n_cells
    n_dense = len(layout.values)
    table = np.zeros((2, width, width))
    table[:, :n_dense, :n_dense] = dense.table[:, :n_dense, :n_dense]

    def columns_of(term: Term, job: Job) -> Any:
        if not term.categories:
            return np.full(len(totals[job].sums), starts[term])
        codes = tuple(totals[job].codes[job.categories.index(name)] for name in term.categories)
        return starts[term] + np.ravel_multi_index(codes, design.shape_of(term), order="F")

    if dense.n:
        for left, right, job, column in layout.pairs:
            products = totals[job].sums[:, :, column]
            table[:, columns_of(left, job), columns_of(right, job)] = products.T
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
    return Sums(table, np.array(exponents, np.int64), counts, dense.log_weights).take(order)


def as_doubles(values: NDArray[Any]) -> Floats:
    """As `by_code` takes its values."""
    return np.require(values, np.float64, ["C", "A"])


def _scaled(values: Floats, exponents: Any) -> Floats:
    """In units of 2 ** exponents. Only rows that are not used can overflow."""
    return times_power_of_two(values, -exponents)


def warn_of_case(name: str, levels: Iterable[Level]) -> None:
    folded = {level: fold(str(level)) for level in levels}
    spellings = Counter(folded.values())
    if alike := [level for level in folded if spellings[folded[level]] > 1]:
        warn(
            f"column {name!r} has levels that differ only in case, spacing or character width, "
            f"kept apart: {listed(alike)}"
        )
