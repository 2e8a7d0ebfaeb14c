"""A second pass over the rows of a fit: their residuals, and proof that they are the same rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

import numpy as np

from gramfit.design import Reader, Rows
from gramfit.estimators.solution import MAX_PLAIN_CANCELLATION
from gramfit.models.prediction import Lookup
from gramfit.sums.dense import BadValue

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.models.model import Model
    from gramfit.sources.protocol import Block
    from gramfit.support.array_types import Floats


# A leverage this close to 1 is 1: the row is fitted exactly, whatever its response.
LEVERAGE_RESOLUTION = 1e-10
# How far the residuals' norm may differ between passes: as a share of itself, and of the terms.
NORM_TOLERANCE, TERMS_TOLERANCE = 1e-9, 1e-12


class Part(Protocol):
    """What some consecutive rows add up to."""

    def merge(self, later: Self) -> None: ...


Total = TypeVar("Total", bound=Part)


class Several(list[Total]):
    """Parts side by side, such as one for each response."""

    def merge(self, later: Self) -> None:
        for part, more in zip(self, later, strict=True):
            part.merge(more)


class OtherRows(Exception):
    """The second pass met rows that are not those of the fit."""


class Residuals:
    """One block's rows with their residuals, a column for each response."""

    def __init__(self, fit: SecondPass, rows: Rows) -> None:
        self.rows, self._solution = rows, fit.solution
        if fit.lookup:
            self.raw = np.column_stack(rows.y) - fit.lookup.predict(rows)
        else:
            self.raw = fit.solution.residuals([*self.x, *rows.y])
        # √w e, in `SecondPass.units` so that squares cannot overflow; 0 in rows that are not used.
        self.scaled = self.raw / fit.units if fit.has_units else self.raw
        self.root_weights = None
        if rows.weights is not None:
            self.root_weights = np.sqrt(rows.weights, dtype=np.float64)[:, None]
            self.scaled = self.scaled * self.root_weights
        self.squares = np.einsum("ij,ij->j", self.scaled, self.scaled)
        # Which rows count; None if all do.
        self.used = None
        has_zeros = rows.weights is not None and rows.weights.min(initial=1) == 0
        if has_zeros or np.isnan(self.squares).any():
            self.used = rows.used
            self.scaled = np.where(self.used[:, None], self.scaled, 0)
            self.squares = np.einsum("ij,ij->j", self.scaled, self.scaled)
        self.n = rows.n_rows if self.used is None else int(np.count_nonzero(self.used))

    @cached_property
    def x(self) -> list[NDArray[Any]]:
        return self.rows.x or [np.empty((self.rows.n_rows, 0))]

    def weighted(self) -> Floats:
        """w e, with 0 in rows that are not used. It takes over the memory of `scaled`."""
        if self.root_weights is not None:
            where = True if self.used is None else self.used[:, None]
            np.multiply(self.scaled, self.root_weights, out=self.scaled, where=where)
        return self.scaled

    def whitened(self) -> Floats:
        """√w z of each row. Its squared length is the row's leverage."""
        whitened = self._solution.whiten(self.x)
        if self.root_weights is not None:
            whitened *= self.root_weights
        return whitened


class SecondPass:
    """Adds up some work on the residuals of a model's rows, in row order."""

    def __init__(self, model: Model, reader: Reader) -> None:
        self.reader, self.solution = reader, model._solution
        self.units = np.ldexp(1.0, self.solution.response_units)
        self.has_units = bool(self.solution.response_units.any())
        self.lookup = Lookup(model) if reader.design.categories and self._is_mild() else None

    def total(
        self, work: Callable[[Residuals], Total], threads: int, min_rows: int, expands: bool = True
    ) -> Total:
        """Raises `OtherRows` unless the rows have the fit's count and residual sum of squares.

        `expands` says whether `work` reads `Residuals.x`, and so needs the rows in short pieces.
        """
        reader = self.reader

        def of_block(block: Block) -> _Tally:
            tally = _Tally()

            def add(rows: Rows) -> None:
                try:
                    with np.errstate(all="ignore"):
                        residuals = Residuals(self, rows)
                        tally.add(residuals.n, residuals.squares, work(residuals))
                except BadValue as bad:
                    raise rows.fault(bad.row) from None

            if self.lookup and not expands:
                add(Rows(reader, block))
            else:
                reader.apply(add, block)
            return tally

        whole = _Tally()
        request = reader.request._replace(min_rows=min_rows)
        for tally in reader.source.scan(request, of_block, threads):
            whole.add(tally.n, tally.squares, tally.part)
        self._check(whole)
        total: Total = whole.part
        return total

    def _check(self, whole: _Tally) -> None:
        solution = self.solution
        if whole.n != solution.n:
            raise OtherRows(f"they have {whole.n:,} usable rows, but the fit had {solution.n:,}")
        norm = np.sqrt(solution.squares[0])
        tolerance = NORM_TOLERANCE * norm + TERMS_TOLERANCE * self._term_sizes()
        if not np.all(np.abs(np.sqrt(whole.squares) - norm) <= tolerance):
            raise OtherRows("their residual sum of squares is not that of the fit")

    def _term_sizes(self) -> Floats:
        """The norms of the centred response and of each term, added up: what residuals cancel."""
        solution = self.solution
        norms = np.linalg.norm(solution.factor[0, :, : solution.n_regressors], axis=0)
        sizes: Floats = np.sqrt(solution.squares[2]) + norms @ np.abs(solution.slopes[0])
        return sizes

    def _is_mild(self) -> bool:
        """Whether y minus a float64 prediction leaves the residuals enough digits."""
        solution = self.solution
        weight, centres = solution.means[0, 0], solution.means[0, 1 + solution.n_regressors :]
        sizes = self._term_sizes() + np.sqrt(weight) * np.abs(centres)
        return bool(np.all(sizes < 10 * MAX_PLAIN_CANCELLATION * np.sqrt(solution.squares[0])))


class _Tally:
    def __init__(self) -> None:
        self.n = 0
        self.squares: Any = 0.0
        self.part: Any = None

    def add(self, n: int, squares: Floats, part: Part | None) -> None:
        self.n += n
        self.squares = self.squares + squares
        if self.part is None:
            self.part = part
        elif part is not None:
            self.part.merge(part)


def leverage_of(whitened: Floats) -> Floats:
    leverage = np.einsum("ij,ij->i", whitened, whitened)
    leverage[leverage > 1 - LEVERAGE_RESOLUTION] = 1
    return leverage


def influence_of(model: Model, scaled: Floats, leverage: Floats) -> tuple[Floats, Floats]:
    """The standardized residuals and Cook's distances, from `Residuals.scaled`."""
    squares, df = model._solution.squares[0], np.nan if model.ridge else model._df
    variance = np.where(squares > 0, squares / df, np.nan)
    remainder = (1 - leverage)[:, None]
    remainder[remainder == 0] = np.nan
    standardized = scaled / np.sqrt(remainder * variance)
    return standardized, np.square(standardized) * (leverage[:, None] / (remainder * model.rank))
