"""A second pass over the rows of a fit: their residuals, and proof that they are the same rows."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit.estimators.affine import MAX_PLAIN_CANCELLATION
from gramfit.inference.covariance import per_fit
from gramfit.passes.run import Reduction, Settings, merged, run
from gramfit.sources.protocol import columns_in

if TYPE_CHECKING:
    from gramfit.inference.record import FitRecord
    from gramfit.passes.rows import Rows
    from gramfit.sources.protocol import Source
    from gramfit.support.array_types import Codes, Floats


# A leverage this close to 1 is 1: the row is fitted exactly, whatever its response.
LEVERAGE_RESOLUTION = 1e-10
# How far the residuals' norm may differ between passes: as a share of itself, and of the terms.
NORM_TOLERANCE, TERMS_TOLERANCE = 1e-9, 1e-12


class OtherRows(Exception):
    """The second pass met rows that are not those of the fit."""


class Lookup:
    """Predicts with one coefficient for each row and term, however many levels the term has."""

    def __init__(self, record: FitRecord) -> None:
        self._record, design, solution = record, record.design, record.solution
        dense = [at for at, column in enumerate(design.columns) if not column.cell]
        self._dense_part = solution.partial_prediction(dense)
        slopes = np.vstack([solution.coef[design.intercept :], np.zeros(len(design.responses))])
        slopes[np.isnan(slopes)] = 0
        # A last entry of NaN on each axis answers the code of a missing level, -1.
        self._tables = {
            term: np.pad(slopes[cells], [(0, 1)] * cells.ndim + [(0, 0)], constant_values=np.nan)
            for term, cells in design.cell_columns.items()
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return Lookup, (self._record,)

    def predict(self, rows: Rows) -> Floats:
        fit = self._dense_part(rows.dense or [np.empty((rows.n_rows, 0))])
        for term, table in self._tables.items():
            cells = rows.cells(term)
            part = table.take(cells[0], axis=0) if len(cells) == 1 else table[cells]
            if term.numeric:
                values = rows.product(term)
                if (infinite := np.isinf(values)).any():
                    raise rows.fault(int(infinite.argmax()))
                part *= values[:, None]
            fit += part
        return fit


class ResidualMap:
    """From rows to their residuals, by the quickest way that keeps their digits."""

    def __init__(self, record: FitRecord) -> None:
        self.solution = solution = record.solution
        self.units = np.ldexp(1.0, solution.response_units)
        self.has_units = bool(np.count_nonzero(solution.response_units))
        # The norms of the centred response and of each term, added up: what residuals cancel.
        self.term_sizes = np.sqrt(solution.scaled_tss)
        self.lookup, self._is_grouped, self._record = None, bool(record.design.by), record
        if record.effects:  # they are known to ten digits of the columns themselves
            p, norms = solution.n_regressors, record.by_fit(record.effects.norms)[..., None]
            sizes = norms[..., p:, 0] + np.nansum(norms[..., :p, :] * abs(solution.coef), axis=-2)
            self.term_sizes += 100 * sizes / self.units
        stages = record.instrumented.first_stages if record.instrumented else ()
        self._first_stages = list(map(ResidualMap, stages))
        if record.design.by:
            self.term_sizes *= 1 + solution.condition
            return
        self.term_sizes += solution.norms @ np.abs(solution.slopes[0])
        if not (record.design.categories and record.is_least_squares):
            return
        # Whether y minus a float64 prediction leaves the residuals enough digits.
        weight, centres = solution.means[0, 0], solution.means[0, 1 + solution.n_regressors :]
        sizes = self.term_sizes + np.sqrt(weight) * np.abs(centres)
        if np.all(sizes < 10 * MAX_PLAIN_CANCELLATION * np.sqrt(solution.scaled_rss)):
            self.lookup = Lookup(record)

    def routing(self, rows: Rows) -> tuple[Codes, ...]:
        """A picture may sort a single fit's rows by key too, which its maps must not see."""
        return rows.routing if self._is_grouped else ()

    def demeaned(self, rows: Rows) -> Rows:
        """The rows as the solution takes them: with the model's own columns, less any effects."""
        record = self._record
        if len(rows.design.terms) != len(record.design.terms):
            rows = rows.under(record.design)
        if record.effects is None:
            return rows
        x, y, is_known, _ = record.effects.demean(rows)
        return rows.replaced([x], [y], is_known)

    def raw(self, demeaned: Rows) -> Floats:
        """Observed minus fitted, with a column for each response."""
        if self.lookup:
            return np.column_stack(demeaned.y) - self.lookup.predict(demeaned)
        return self.solution.residuals([*demeaned.x, *demeaned.y], *self.routing(demeaned))

    def projected(self, rows: Rows, demeaned: Rows) -> Rows:
        """With each endogenous column replaced by its first stage's fit, as scores need them."""
        if not (stages := self._first_stages):
            return demeaned
        x = columns_in(demeaned.x)
        for at, stage in enumerate(stages, len(x) - len(stages)):
            x[at] = x[at] - stage.raw(stage.demeaned(rows))[:, 0]
        return demeaned.replaced(x, demeaned.y)


class Residuals:
    """One block's rows with their residuals, a column for each response."""

    def __init__(self, residual_map: ResidualMap, rows: Rows) -> None:
        demeaned, self._solution = residual_map.demeaned(rows), residual_map.solution
        self.raw, self._routing = residual_map.raw(demeaned), residual_map.routing(rows)
        self.rows = rows = residual_map.projected(rows, demeaned)
        # √w e, in the map's `units` so that squares cannot overflow; 0 in rows that are not used.
        self.scaled = self.raw
        if residual_map.has_units:
            self.scaled = self.raw / residual_map.units[self._routing]
        self.root_weights = None
        if rows.weights is not None:
            self.root_weights = np.sqrt(rows.weights, dtype=np.float64)[:, None]
            self.scaled = self.scaled * self.root_weights
        self.squares = np.einsum("ij,ij->j", self.scaled, self.scaled)
        # Which rows count; None if all do.
        self.used = None
        has_zeros = rows.weights is not None and rows.weights.min(initial=1) == 0
        may_lack_instruments = rows is not demeaned and not rows.used.all()
        if has_zeros or may_lack_instruments or np.isnan(self.squares).any():
            self.used = rows.used
            self.scaled = np.where(self.used[:, None], self.scaled, 0)
            self.squares = np.einsum("ij,ij->j", self.scaled, self.scaled)
        self.n = rows.n_rows if self.used is None else int(np.count_nonzero(self.used))

    def weighted(self) -> Floats:
        """w e, with 0 in rows that are not used. It takes over the memory of `scaled`."""
        if self.root_weights is not None:
            where = True if self.used is None else self.used[:, None]
            np.multiply(self.scaled, self.root_weights, out=self.scaled, where=where)
        return self.scaled

    def whitened(self) -> Floats:
        """√w z of each row. Its squared length is the row's leverage."""
        whitened = self._solution.whiten(self.rows.x, *self._routing)
        if self.root_weights is not None:
            whitened *= self.root_weights
        return whitened

    def in_use(self) -> tuple[Floats, Floats, Codes | None]:
        """√w z, √w e and the group, if there are groups, of the rows that count."""
        whitened, used, groups = self.whitened(), self.used, next(iter(self._routing), None)
        if used is None:
            return whitened, self.scaled, groups
        groups = None if groups is None else groups[used]
        return whitened.T.compress(used, axis=1).T, self.scaled[used], groups


class Tally(NamedTuple):
    n: int
    squares: Floats
    state: Any


class SecondPass(Reduction[Tally]):
    """A reduction of the residuals of a fit's own rows."""

    def __init__(self, record: FitRecord) -> None:
        self.record, self.map = record, ResidualMap(record)

    @abstractmethod
    def of_residuals(self, residuals: Residuals) -> Any: ...

    def merge_states(self, earlier: Any, later: Any) -> Any:
        return merged(earlier, later)

    def of_rows(self, rows: Rows) -> Tally:
        with np.errstate(all="ignore"):
            residuals = Residuals(self.map, rows)
            return Tally(residuals.n, residuals.squares, self.of_residuals(residuals))

    def merge(self, earlier: Tally, later: Tally) -> Tally:
        state = self.merge_states(earlier.state, later.state)
        return Tally(earlier.n + later.n, earlier.squares + later.squares, state)

    def total(self, source: Source, settings: Settings) -> Any:
        """Raises `OtherRows` unless the rows have the fit's count and residual sum of squares."""
        design = (self.record.instrumented or self.record).design
        tally, _ = run(source, design, self, settings)
        solution = self.record.solution
        n, rss, terms = self.record.n, solution.scaled_rss, np.square(self.map.term_sizes)
        if self.record.design.by:
            n, rss, terms = np.sum(n), np.nansum(rss, axis=0), np.nansum(terms, axis=0)
        if tally.n != n:
            raise OtherRows(f"they have {tally.n:,} usable rows, but the fit had {n:,}")
        tolerance = NORM_TOLERANCE * np.sqrt(rss) + TERMS_TOLERANCE * np.sqrt(terms)
        if not (np.abs(np.sqrt(tally.squares) - np.sqrt(rss)) <= tolerance).all():
            raise OtherRows("their residual sum of squares is not that of the fit")
        return tally.state


def leverage_of(whitened: Floats) -> Floats:
    leverage = np.einsum("ij,ij->i", whitened, whitened)
    leverage[leverage > 1 - LEVERAGE_RESOLUTION] = 1
    return leverage


def influence_of(record: FitRecord, scaled: Floats, leverage: Floats) -> tuple[Floats, Floats]:
    """The standardized residuals and Cook's distances, from `Residuals.scaled`."""
    solution = record.solution
    df = per_fit(solution.df_resid * record.covariance.exists)
    variance = np.where(solution.scaled_rss > 0, solution.scaled_rss / df, np.nan)
    remainder = (1 - leverage)[:, None]
    remainder[remainder == 0] = np.nan
    standardized = scaled / np.sqrt(remainder * variance)
    return standardized, np.square(standardized) * (leverage[:, None] / (remainder * solution.rank))
