"""One block of data, as the columns of a model."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gramfit._core.precision import rounded_columns
from gramfit.design.expressions import evaluate
from gramfit.design.names import listed
from gramfit.design.terms import Design, Factor, Term, coarsest, variables_of
from gramfit.errors import BadRow, RowError
from gramfit.passes.counts import RowCounts
from gramfit.sources.protocol import Block, columns_in
from gramfit.support.sparse import SparseRows

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit._core.dealing import RowOrder
    from gramfit.passes.reader import Reader
    from gramfit.support.array_types import Codes, Floats, Pieces

Result = TypeVar("Result")
# So many entries of a sparse matrix are likely to show that all its columns are rounded.
PROBED_ENTRIES_PER_COLUMN = 32


class Rows:
    """The rows of a block that pass the filter and have their keys.

    Those that lack a number hold NaN there. Like the block, they last only until `work` returns.
    """

    # One column for each term without categories.
    dense: Pieces
    y: Pieces
    weights: NDArray[Any] | None
    # A reduction whose kernel has counted the missing values leaves that here, to save a search.
    counted: RowCounts | None = None
    usable: NDArray[np.bool_] | None = None
    # How many rows the data have before the block, if the reduction needs to know.
    first_row = 0

    @classmethod
    def read(cls, reader: Reader, block: Block, first_row: int, threads: int) -> Rows:
        """The rows of a block, or of its part that starts at `first_row`."""
        span, kept = range(first_row, first_row + block.n_rows), None
        if reader.filter:  # its own columns come last
            columns = {name: column_in(block.numbers, at) for name, at in reader.filtered.items()}
            n_labels = len(block.labels) - len(reader.filter.labels)
            with np.errstate(all="ignore"):
                (kept,) = reader.filter.keeps(columns, block.labels[n_labels:]).nonzero()
            numbers = split(block.numbers, len(reader.numbers))[0]
            block = Block(block.n_rows, numbers, block.labels[:n_labels])
        rows = cls(reader, block, span)
        if kept is not None and len(kept) < block.n_rows:
            rows = rows.take(kept)
        if not reader.needs.every_row and any(codes.min(initial=0) < 0 for codes in rows.keys):
            whole, rows = rows, rows.take(np.flatnonzero(np.min(rows.keys, axis=0) >= 0))
            rows.with_keyless = whole
        rows.threads = threads
        return rows.evaluated()

    def __init__(self, reader: Reader, block: Block, positions: range | NDArray[np.intp]) -> None:
        self.reader, self._block, self.n_rows = reader, block, block.n_rows
        self.design = reader.design
        # Where each row is in the source's block, and which of that block's rows were read.
        self.positions = self.span = positions
        # The level codes of each categorical column, and those of each key column; -1 is missing.
        self.codes = dict(zip(reader.levels, block.labels, strict=False))
        self.keys = block.labels[len(self.codes) :]
        # These rows before any were dropped for lack of a key, if some were.
        self.with_keyless: Rows | None = None
        self.threads = 1
        self._values: dict[Factor, NDArray[Any]] = {}

    def take(self, rows: NDArray[np.intp]) -> Rows:
        """Some of the rows, not yet `evaluated`."""
        taken = Rows(self.reader, self._block.take(rows), self._positions_of(rows))
        taken.span = self.span
        return taken

    def split(self, sorting: RowOrder) -> dict[int, Rows]:
        """The rows that have each code, not yet `evaluated`."""
        block, parts = self._block, {}
        numbers, labels = (list(map(sorting.sorted, a)) for a in (block.numbers, block.labels))
        block, positions = Block(self.n_rows, numbers, labels), self._positions_of(sorting.order)
        for code, run in sorting.runs.items():
            parts[code] = Rows(self.reader, block.take(run), positions[run.start : run.stop])
        return parts

    def _positions_of(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        if isinstance(known := self.positions, range):
            return rows + known.start if known.start else rows
        return known[rows]

    def evaluated(self) -> Rows:
        """Fill in `dense`, `y` and `weights`."""
        reader, design = self.reader, self.design
        if (
            reader.is_plain and design is reader.design
        ):  # a 2-D piece stays whole, which is how it is read fastest
            self.dense, rest = split(self._block.numbers, len(design.terms))
            if reader.request.keeps_sparse:  # only regressors stay so
                rest = list(map(np.asarray, rest))
            self.y, rest = split(rest, len(reader.responses))
            self.weights = columns_in(rest)[0] if rest else None
            return self
        self.weights = None if reader.weights is None else self.columns[reader.weights]
        self.dense = [self.product(term) for term in design.terms if not term.categories]
        self.y = [self._value(factor) for factor in design.responses] if reader.responses else []
        for name, levels in design.levels.items():
            if (codes := self.codes[name]).max(initial=-1) >= len(levels):
                self.codes[name] = self._without_unseen(name, codes)
        return self

    def under(self, design: Design) -> Rows:
        """The same rows as the columns of another design, whose data columns are among these."""
        rows = Rows(self.reader, self._block, self.positions)
        rows.span, rows.design = self.span, design
        return rows.evaluated()

    def replaced(self, x: Pieces, y: Pieces, usable: NDArray[np.bool_] | None = None) -> Rows:
        """With other values in the model's columns. Only `usable` rows then count."""
        rows = copy(self)
        rows.x, rows.dense, rows.y = x, x, y
        rows.usable = self.usable if usable is None else usable
        return rows

    def key(self, name: str) -> Codes:
        return self.keys[self.reader.key_names.index(name)]

    def fitted_codes(self, name: str) -> Codes:
        """Those of an absorbed column, in `design.dictionaries`."""
        return self.reader.to_fitted[name](self.key(name))

    def apply(self, work: Callable[[Rows], Result]) -> Result:
        """`work` on these rows, with a value that a kernel refuses explained."""
        try:
            return work(self)
        except BadRow as bad:
            raise self.fault(bad.row) from None

    def aligned(self, values: NDArray[Any], fill: Any = np.nan) -> NDArray[Any]:
        """Values of these rows, with `fill` in the places of those that were left out."""
        if self.n_rows == len(self.span):
            return values
        spread = np.full((len(self.span), *values.shape[1:]), fill, values.dtype)
        spread[np.subtract(self.positions, self.span[0])] = values
        return spread

    @cached_property
    def columns(self) -> dict[str, NDArray[Any]]:
        """The numeric data columns, by name."""
        return dict(zip(self.reader.numbers, columns_in(self._block.numbers), strict=True))

    @cached_property
    def group_positions(self) -> Codes:
        """Each row's position in `design.groups`: past the end if its key is not there."""
        groups = self.reader.design.groups
        assert groups is not None
        pairs = zip(self.reader.translations, self.keys, strict=False)
        return groups.positions([translate(codes) for translate, codes in pairs])

    @property
    def routing(self) -> tuple[Codes, ...]:
        """What a solution's row maps take after the columns: each row's group, if there are any."""
        if (groups := self.reader.design.groups) is None:
            return ()
        if self.group_positions.max(initial=-1) >= len(groups):
            row = int((self.group_positions >= len(groups)).argmax())
            columns = zip(self.reader.key_levels, self.keys, groups.columns, strict=False)
            key = tuple(levels.values[codes[row]] for levels, codes, _ in columns)
            unknown = f"no group was fitted for the key {key if len(key) > 1 else key[0]!r}"
            raise self.error(row, f"{unknown}; the keys are {listed(groups.keys)}")
        return (self.group_positions,)

    @cached_property
    def x(self) -> Pieces:
        """The model's columns, with categories expanded; NaN where a value is missing."""
        design = self.design
        if not design.categories:
            return self.dense or [np.empty((self.n_rows, 0))]
        if not all(design.levels.values()):  # no row of the data was usable
            return [np.full((self.n_rows, len(design.columns)), np.nan)]
        x = np.zeros((self.n_rows, len(design.columns) + 1))  # cells without a column go last
        rows, dense = np.arange(self.n_rows), iter(self.dense)
        for term, span in zip(design.terms, design.spans, strict=True):
            if term.categories:
                values = self.product(term) if term.numeric else np.ones(self.n_rows)
                x[rows, design.cell_columns[term][self.cells(term)]] = values
                x[np.isnan(values), span] = np.nan
            else:
                x[:, span.start] = next(dense)
        for codes in self.codes.values():
            x[codes < 0] = np.nan
        return [x[:, :-1]]

    @property
    def used(self) -> NDArray[np.bool_]:
        """Which rows count in a fit: those with nothing missing and a weight other than zero."""
        used = np.ones(self.n_rows, bool) if self.weights is None else self.weights != 0
        for piece in self._block.numbers:
            if isinstance(piece, SparseRows):
                used[piece.places_of(np.isnan(piece.values))[0]] = False
            elif piece.dtype.kind == "f" and np.isnan(piece.min(initial=0)):
                used &= ~np.isnan(piece).reshape(self.n_rows, -1).any(axis=1)
        for codes in self.codes.values():
            used &= codes >= 0
        return used if self.usable is None else used & self.usable

    def cells(self, term: Term) -> tuple[NDArray[np.int32], ...]:
        """Each row's cell, as an index into a table with one axis for each category of `term`."""
        return tuple(self.codes[name] for name in term.categories)

    def product(self, term: Term) -> NDArray[Any]:
        """The product of a term's numeric factors."""
        values, *others = map(self._value, term.numeric)
        if not others:
            return values
        with np.errstate(all="ignore"):
            for other in others:
                values = np.multiply(values, other, dtype=np.float64)
        return self._defined(values, term)

    def missing(self) -> dict[str, NDArray[np.bool_]]:
        """For each data column with missing values here, the rows that have them."""
        names, pieces = self.reader.numbers, self._block.numbers
        masks: dict[str, NDArray[np.bool_]] = {}
        if pieces and isinstance(sparse := pieces[0], SparseRows):
            rows, columns = sparse.places_of(np.isnan(sparse.values))
            for at in np.unique(columns).tolist():
                masks[names[at]] = np.bincount(rows[columns == at], minlength=self.n_rows) > 0
            names, pieces = names[sparse.shape[1] :], pieces[1:]
        masks.update(zip(names, map(np.isnan, columns_in(pieces)), strict=True))
        labels = zip([*self.codes, *self.reader.key_names], self._block.labels, strict=True)
        masks.update((name, codes < 0) for name, codes in labels)
        return {name: mask for name, mask in masks.items() if mask.any()}

    def count(self, refuse_missing: bool) -> RowCounts:
        """The missing values and the rounded columns among all the rows that were read."""
        counts = None if self.with_keyless else self.counted
        if counts is None or (counts.dropped and refuse_missing):
            rows = self.with_keyless or self
            masks = rows.missing()
            if masks and refuse_missing:
                name = min(masks, key=lambda name: int(masks[name].argmax()))
                advice = 'missing="drop" leaves such rows out'
                problem = f"column {name!r} has a missing value; {advice}"
                raise rows.error(int(masks[name].argmax()), problem)
            n_dropped = int(np.count_nonzero(np.logical_or.reduce(list(masks.values()))))
            counts = RowCounts(n_dropped, {n: int(np.count_nonzero(m)) for n, m in masks.items()})
        n_filtered = len(self.span) - (self.with_keyless or self).n_rows
        if n_filtered or self.rounded:
            return counts._replace(filtered=n_filtered, rounded=self.rounded)
        return counts

    @cached_property
    def rounded(self) -> dict[str, np.dtype[Any]]:
        """The data columns that hold values rounded to less than float64, with their types."""
        rounded, start = {}, 0
        for piece in self._block.numbers:
            if piece.itemsize < 8 and piece.dtype.kind == "f":
                found = start + np.flatnonzero(_rounded_in(piece))
                names = map(self.reader.numbers.__getitem__, found.tolist())
                rounded.update(dict.fromkeys(names, coarsest([piece.dtype])))
            start += piece.shape[1] if piece.ndim == 2 else 1
        return rounded

    def error(self, row: int, problem: str) -> RowError:
        return RowError(int(self.positions[row]), problem)

    def fault(self, row: int) -> RowError:
        """The error for a row that holds an infinity or a negative weight."""
        if self.weights is not None and self.weights[row] < 0:
            weight = f"{self.weights[row]:g} in column {self.reader.weights!r}"
            return self.error(row, f"weights cannot be negative, but one is {weight}")
        only_row = [np.asarray(piece[row : row + 1]) for piece in self._block.numbers]
        for name, (value,) in zip(self.reader.numbers, columns_in(only_row), strict=True):
            if np.isinf(float(value)):
                return self.error(row, f"column {name!r} is infinite; make it NaN to drop the row")
        return self.error(row, "a value is too large for float64")

    def _value(self, factor: Factor) -> NDArray[Any]:
        if factor not in self._values:
            if isinstance(factor.expression, str):
                self._values[factor] = self.columns[factor.expression]
            else:
                with np.errstate(all="ignore"):
                    values = evaluate(factor.expression, self.columns)
                self._values[factor] = self._defined(values, Term([factor]))
        return self._values[factor]

    def _defined(self, values: Floats, term: Term) -> Floats:
        """The log of a negative number is a mistake to report, not a missing value to drop."""
        if (finite := np.isfinite(values)).all():
            return values
        if (undefined := self.used & ~finite).any():
            row, data = int(undefined.argmax()), self.columns
            inputs = ", ".join(f"{n!r} is {data[n][row]:g}" for n in variables_of(term.numeric))
            raise self.error(row, f"{term.name!r} is infinite or undefined where {inputs}")
        # What remains lacks an input, or is in a row that is left out. Only the first is missing.
        no_input = np.any([np.isnan(self.columns[n]) for n in variables_of(term.numeric)], axis=0)
        return np.where(finite, values, np.where(no_input | self.reader.needs.every_row, np.nan, 0))

    def _without_unseen(self, name: str, codes: Codes) -> Codes:
        """A level that the design lacks is an error, except in a row that is not used."""
        levels = self.reader.design.levels[name]
        is_unseen = codes >= len(levels)
        if (at_fault := is_unseen & self.used).any():
            row = int(at_fault.argmax())
            level = self.reader.levels[name].values[codes[row]]
            unseen = f"column {name!r} has the level {level!r}, which the model has not seen"
            raise self.error(row, f"{unseen}; it knows {listed(levels)}")
        return np.where(is_unseen, np.int32(-1), codes)


def _rounded_in(piece: NDArray[Any] | SparseRows) -> NDArray[np.bool_]:
    if not isinstance(piece, SparseRows):
        return rounded_columns(piece)
    is_rounded = np.zeros(piece.shape[1], bool)
    n_probed = PROBED_ENTRIES_PER_COLUMN * piece.shape[1]
    for entries in (slice(n_probed), slice(n_probed, None)):
        if not is_rounded.all():
            by_entry = rounded_columns(piece.values[None, entries].astype(piece.dtype))
            is_rounded[piece.columns[entries][by_entry]] = True
    return is_rounded


def column_in(pieces: Pieces, position: int) -> NDArray[Any]:
    piece = split(pieces, position)[1][0]
    return piece if piece.ndim == 1 else piece[:, 0]


def split(pieces: Pieces, count: int) -> tuple[Pieces, Pieces]:
    """The first `count` columns, and the rest."""
    for position, piece in enumerate(pieces):
        width = piece.shape[1] if piece.ndim == 2 else 1
        if count == 0:
            return pieces[:position], pieces[position:]
        if count < width:
            before, after = pieces[:position], pieces[position + 1 :]
            return [*before, piece[:, :count]], [piece[:, count:], *after]
        count -= width
    return pieces, []
