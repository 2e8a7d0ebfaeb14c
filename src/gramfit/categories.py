"""Sums for a design with categories, taken from level codes instead of indicator columns.

Every column is a value (a product of numeric factors, or 1) in one cell and zero elsewhere. So the
cross-product of two columns is the sum of their values' product over the rows in both cells. The
values go through `accumulate` as usual; the rest is summed by cell, and laid out as ordinary
`Sums` once every level is known.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit._core import by_code
from gramfit.design import Design, Reader, Rows, Term
from gramfit.design.names import listed
from gramfit.design.terms import check_size
from gramfit.errors import warn
from gramfit.sources.levels import Level, sort_key
from gramfit.sums import BadValue, Sums, accumulate, plan

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Codes = NDArray[np.int32]
    Floats = NDArray[np.float64]

ONE = Term()
# Sums by cell wait to be merged until they have this many rows, or twice those of their total.
MERGE_ROWS = 1 << 12


class Job(NamedTuple):
    """Sums, in each cell of `categories`, of the value at `multiplier` times some other values."""

    categories: tuple[str, ...]
    multiplier: int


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
    by_job: dict[Job, CellSums]
    missing: dict[str, int]


def gather_by_code(
    reader: Reader, refuse_missing: bool, threads: int
) -> tuple[Design, Sums, dict[str, int]]:
    """Read the source once; the result is a `gathering.Gathered`."""
    layout = Layout(reader.design)
    min_rows = max(reader.request.min_rows, plan(len(layout.values), None, threads)[0])
    total = Total(layout)
    for part in reader.scan(lambda rows: layout.sum_block(rows, refuse_missing), threads, min_rows):
        total.add(part)
    found = {name: levels.values for name, levels in reader.levels.items()}
    design, sums = total.finish(found)
    for name, levels in design.levels.items():
        _warn_of_case(name, levels)
    return design, sums, reader.in_order(total.missing)


def distinct_levels(levels: Iterable[Level]) -> tuple[Level, ...]:
    """In sorted order, and one for each name: the number 2 and the text "2" are the same level."""
    by_name: dict[str, Level] = {}
    for level in sorted(levels, key=sort_key):
        by_name.setdefault(str(level), level)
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
        # For each job: the positions of its other values, and the pairs of terms that it serves.
        self.columns: dict[Job, list[int]] = {}
        self.pairs: list[tuple[Term, Term, Job]] = []
        for count, term in enumerate(self.categorical, 1):
            for other in (*self.values, *self.categorical[:count]):
                categories = tuple(sorted({*term.categories, *other.categories}))
                job = Job(categories, self.value_of(term))
                columns = self.columns.setdefault(job, [])
                if self.value_of(other) not in columns:
                    columns.append(self.value_of(other))
                self.pairs.append((other, term, job))

    def value_of(self, term: Term) -> int:
        return self.position[Term(term.numeric)]

    def exponents(self, job: Job, dense: Sums) -> NDArray[np.int64]:
        """The units of a job's sums, which follow those of the dense sums."""
        of_values = np.concatenate([[0], dense.exponents[1:]])
        return 2 * dense.exponents[0] + of_values[job.multiplier] + of_values[self.columns[job]]

    def sum_block(self, rows: Rows, refuse_missing: bool) -> Part:
        values = [_as_doubles(rows.product(value)) for value in self.values[1:]]
        dense = self._dense_sums(rows, values)
        missing = rows.count_missing() if dense.n_dropped else {}
        if missing and refuse_missing:
            rows.refuse_missing()
        if not dense.n:
            return Part(dense, {}, missing)

        codes = rows.codes
        if dense.n < rows.n_rows:
            used = rows.used
            codes = {name: np.where(used, column, np.int32(-1)) for name, column in codes.items()}
        weights = None
        if rows.weights is not None:
            weights = _scaled(_as_doubles(rows.weights), 2 * dense.exponents[0])
        scaled = [None, *map(_scaled, values, dense.exponents[1:])]
        by_job, numbered = {}, {}
        for job, columns in self.columns.items():
            keys = [codes[name] for name in job.categories]
            if job.categories not in numbered:
                numbered[job.categories] = by_code.number_cells(keys)
            cells, firsts = numbered[job.categories]
            sums = by_code.sum_by_cell(
                cells, len(firsts), [scaled[at] for at in columns], scaled[job.multiplier], weights
            )
            cell_codes = np.array([key[firsts] for key in keys])
            by_job[job] = CellSums(cell_codes, sums, self.exponents(job, dense))
        return Part(dense, by_job, missing)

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
        self.dense = accumulate([np.empty((0, max(1, len(layout.values) - 1)))])
        self.missing: Counter[str] = Counter()
        self._waiting: dict[Job, list[CellSums]] = {job: [] for job in layout.columns}
        self._seen: dict[str, set[int]] = {name: set() for name in layout.design.categories}

    def add(self, part: Part) -> None:
        self.dense.absorb(part.dense)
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
            position = {str(level): at for at, level in enumerate(levels[name])}
            recode[name] = np.zeros(max(seen, default=0) + 1, np.int32)
            recode[name][list(seen)] = [position[str(found[name][code])] for code in seen]
        totals = {}
        for job in jobs:
            [total] = self._waiting[job]
            codes = [recode[n][old] for n, old in zip(job.categories, total.codes, strict=True)]
            totals[job] = _merged([total._replace(codes=np.array(codes))], total.exponents)
        return design, _expand(layout, design, self.dense, totals)

    def _merge(self, job: Job) -> None:
        total = _merged(self._waiting[job], self.layout.exponents(job, self.dense))
        self._waiting[job] = [total]
        for name, codes in zip(job.categories, total.codes, strict=True):
            self._seen[name].update(np.flatnonzero(np.bincount(codes)).tolist())


def _merged(parts: list[CellSums], exponents: NDArray[np.int64]) -> CellSums:
    codes = np.concatenate([part.codes for part in parts], axis=1)
    sums = np.concatenate([_scaled(part.sums, exponents - part.exponents) for part in parts])
    cells, firsts = by_code.number_cells(list(codes))
    return CellSums(codes[:, firsts], by_code.merge_by_cell(cells, len(firsts), sums), exponents)


def _expand(layout: Layout, design: Design, dense: Sums, totals: Mapping[Job, CellSums]) -> Sums:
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
        for left, right, job in layout.pairs:
            products = totals[job].sums[:, :, layout.columns[job].index(layout.value_of(left))]
            table[:, columns_of(left, job), columns_of(right, job)] = products.T
        by_code.centre_from(table, n_dense)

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


def _as_doubles(values: NDArray[Any]) -> Floats:
    return np.require(values, np.float64, ["C", "A"])


def _scaled(values: Floats, exponents: Any) -> Floats:
    if not exponents.any():
        return values
    with np.errstate(over="ignore", under="ignore"):  # only rows that are not used can overflow
        return np.ldexp(values, -exponents)


def _warn_of_case(name: str, levels: tuple[Level, ...]) -> None:
    spellings = Counter(str(level).casefold() for level in levels)
    if alike := [level for level in levels if spellings[str(level).casefold()] > 1]:
        warn(f"column {name!r} has levels that differ only in case, kept apart: {listed(alike)}")
