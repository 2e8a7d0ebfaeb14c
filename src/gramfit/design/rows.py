"""One block of data, as the columns of a model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design.expressions import evaluate
from gramfit.design.names import listed
from gramfit.design.terms import Factor, Term, level_name, variables_of
from gramfit.errors import RowError, missing_value

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from gramfit.design.reader import Reader
    from gramfit.sources.protocol import Block

    # 1-D and 2-D arrays of any real dtype and stride, standing for their columns side by side.
    Pieces = list[NDArray[Any]]


class Rows:
    """Every row of a block, used or not. Like the block, it is valid only until `work` returns."""

    n_rows: int
    # One column for each term without categories.
    dense: Pieces
    y: Pieces
    weights: NDArray[Any] | None
    # The level codes of each categorical column; -1 is missing.
    codes: dict[str, NDArray[np.int32]]
    # The codes of the further `labels` that the reader was given.
    labels: Sequence[NDArray[np.int32]]

    def __init__(self, reader: Reader, block: Block) -> None:
        design = reader.design
        self._reader, self._numbers, self.n_rows = reader, block.numbers, block.n_rows
        self._values: dict[Factor, NDArray[Any]] = {}
        self._columns: dict[str, NDArray[Any]] = {}
        self.codes = dict(zip(design.categories, block.labels, strict=False))
        self.labels = block.labels[len(self.codes) :]
        if reader.is_plain:  # a 2-D piece stays whole, which is how it is read fastest
            self.dense, rest = _split(block.numbers, len(design.terms))
            self.y, rest = _split(rest, len(reader.responses))
            self.weights = columns_in(rest)[0] if rest else None
            return
        self.weights = None if design.weights is None else self._data()[design.weights]
        self.dense = [self.product(term) for term in design.terms if not term.categories]
        self.y = [self._value(factor) for factor in reader.responses]
        for name, levels in design.levels.items():
            if self.codes[name].max(initial=-1) >= len(levels):
                self.codes[name] = self._known_codes(name)

    @property
    def x(self) -> Pieces:
        """The model's columns, with categories expanded; NaN where a value is missing."""
        design = self._reader.design
        if not design.categories:
            return self.dense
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
        for piece in self._numbers:
            if piece.dtype.kind == "f" and np.isnan(piece.min(initial=0)):
                used &= ~np.isnan(piece).reshape(self.n_rows, -1).any(axis=1)
        for codes in self.codes.values():
            used &= codes >= 0
        return used

    def column(self, name: str) -> NDArray[Any]:
        """One of the numeric data columns."""
        return self._data()[name]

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
        masks = {name: np.isnan(values) for name, values in self._data().items()}
        masks.update((name, codes < 0) for name, codes in self.codes.items())
        return {name: mask for name, mask in masks.items() if mask.any()}

    def count_missing(self) -> dict[str, int]:
        return {name: int(np.count_nonzero(mask)) for name, mask in self.missing().items()}

    def refuse_missing(self) -> None:
        """Raise for the first missing value, if there is one."""
        firsts = {name: int(mask.argmax()) for name, mask in self.missing().items()}
        if firsts:
            name = min(firsts, key=firsts.__getitem__)
            raise missing_value(firsts[name], name)

    def fault(self, row: int) -> RowError:
        """The error for a row that holds an infinity or a negative weight."""
        design = self._reader.design
        if self.weights is not None and self.weights[row] < 0:
            weight = f"{self.weights[row]:g} in column {design.weights!r}"
            return RowError(row, f"weights cannot be negative, but one is {weight}")
        for name, values in self._data().items():
            if np.isinf(float(values[row])):
                return RowError(row, f"column {name!r} is infinite; make it NaN to drop the row")
        return RowError(row, "a value is too large for float64")

    def _data(self) -> dict[str, NDArray[Any]]:
        """The numeric data columns, by name."""
        if not self._columns:
            self._columns = dict(zip(self._reader.numbers, columns_in(self._numbers), strict=True))
        return self._columns

    def _value(self, factor: Factor) -> NDArray[Any]:
        if factor not in self._values:
            if isinstance(factor.expression, str):
                self._values[factor] = self._data()[factor.expression]
            else:
                with np.errstate(all="ignore"):
                    values = evaluate(factor.expression, self._data())
                self._values[factor] = self._defined(values, Term([factor]))
        return self._values[factor]

    def _defined(self, values: NDArray[np.float64], term: Term) -> NDArray[np.float64]:
        """The log of a negative number is a mistake to report, not a missing value to drop."""
        if (finite := np.isfinite(values)).all():
            return values
        if (undefined := self.used & ~finite).any():
            row, data = int(undefined.argmax()), self._data()
            inputs = ", ".join(f"{n!r} is {data[n][row]:g}" for n in variables_of(term.numeric))
            raise RowError(row, f"{term.name!r} is infinite or undefined where {inputs}")
        # What remains lacks an input, or is in a row that is left out. Only the first is missing.
        lacking = np.any([np.isnan(self.column(n)) for n in variables_of(term.numeric)], axis=0)
        return np.where(finite, values, np.where(lacking | self._reader.predicting, np.nan, 0))

    def _known_codes(self, name: str) -> NDArray[np.int32]:
        """Codes in the design's levels. Levels match by name, so the text "2" is the number 2."""
        levels, codes = self._reader.design.levels[name], self.codes[name]
        found = self._reader.levels[name].values[: codes.max() + 1]
        position = {level_name(level): code for code, level in enumerate(levels)}
        known = np.array([*(position.get(level_name(level), -1) for level in found), -1], np.int32)[
            codes
        ]
        if (unseen := (known < 0) & self.used).any():
            row = int(unseen.argmax())
            raise RowError(
                row,
                f"column {name!r} has the level {found[codes[row]]!r}, which the model has not "
                f"seen; it knows {listed(levels)}",
            )
        return known


def columns_in(pieces: Pieces) -> list[NDArray[Any]]:
    return [column for piece in pieces for column in (piece.T if piece.ndim == 2 else [piece])]


def _split(pieces: Pieces, count: int) -> tuple[Pieces, Pieces]:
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
