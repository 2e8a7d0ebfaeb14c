"""What grouped and rolling fits have in common: figures stacked along a first axis."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design.names import counted, listed, unused_name
from gramfit.models.remarks import describe_condition
from gramfit.support.frozen import Frozen, json_ready, read_only

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.design import Design
    from gramfit.estimators.stacked import StackedSolution
    from gramfit.support.array_types import Floats, Integers


_REPORTED = (
    *("responses", "terms", "coef", "stderr", "tvalues", "pvalues", "n", "rank", "df_resid"),
    *("rss", "sigma", "r2", "n_dropped", "missing", "weights", "notes"),
)


class Fits(Frozen):
    """Many fits of one design. Each figure is that of a `Model`, with a first axis for the fits."""

    _design: Design
    _figures: StackedSolution
    # The rows left out for missing values, and how many values each column lacked, in all.
    n_dropped: int
    missing: dict[str, int]
    notes: list[str]

    def __len__(self) -> int:
        return len(self._figures.n)

    @property
    def terms(self) -> list[str]:
        """The name of each coefficient."""
        return list(self._design.names)

    @property
    def responses(self) -> list[str]:
        return [factor.name for factor in self._design.responses]

    @property
    def weights(self) -> str | None:
        """The name of the column of weights."""
        return self._design.weights

    @cached_property
    def n(self) -> Integers:
        """The rows used: those with nothing missing and a weight above zero."""
        return read_only(self._figures.n.astype(np.int64))

    @cached_property
    def rank(self) -> Integers:
        """How many terms have a coefficient."""
        return read_only(np.count_nonzero(~np.isnan(self._figures.coef[..., 0]), axis=1))

    @property
    def df_resid(self) -> Integers:
        return self.n - self.rank

    @property
    def coef(self) -> Floats:
        """(fits, terms)."""
        return self._shaped(self._figures.coef)

    @property
    def stderr(self) -> Floats:
        return self._shaped(self._figures.stderr)

    @cached_property
    def tvalues(self) -> Floats:
        figures = self._figures
        with np.errstate(all="ignore"):
            tvalues = figures.coef / figures.stderr
        return self._shaped(np.where(np.isnan(figures.r2[:, None]), np.nan, tvalues))

    @cached_property
    def pvalues(self) -> Floats:
        """Two-sided, for the hypothesis that a coefficient is zero."""
        from scipy.special import stdtr

        return read_only(2 * stdtr(self.df_resid, -np.abs(self.tvalues.T)).T)

    @property
    def r2(self) -> Floats:
        return self._shaped(self._figures.r2)

    @property
    def sigma(self) -> Floats:
        """The residual standard deviation, √(rss / df_resid)."""
        return self._shaped(self._figures.sigma)

    @property
    def rss(self) -> Floats:
        """The weighted sum of squared residuals."""
        df = self.df_resid[:, None]
        with np.errstate(over="ignore"):
            rss = self._figures.sigma**2 * df
        return self._shaped(np.where((df == 0) & (self.rank > 0)[:, None], 0.0, rss))

    def table(self) -> dict[str, Any]:
        """Named columns with a row for each fit, as `pandas.DataFrame` or `polars.DataFrame` take.

        After what identifies a fit come n, the coefficients under their terms' names, their
        standard errors as "stderr[term]", sigma and r2. With several responses, each has such
        columns, named "response: column".
        """
        figures = self._figures
        columns: list[tuple[str, Any]] = [*self._labels().items(), ("n", self.n)]
        for at, response in enumerate(self.responses):
            names = [*self.terms, *(f"stderr[{term}]" for term in self.terms), "sigma", "r2"]
            if not self._design.flat:
                names = [f"{response}: {name}" for name in names]
            values = [*figures.coef[..., at].T, *figures.stderr[..., at].T]
            values += [figures.sigma[:, at], figures.r2[:, at]]
            columns += zip(names, map(read_only, values), strict=True)
        table: dict[str, Any] = {}
        for name, values in columns:
            table[unused_name(name, list(table))] = values
        return table

    def to_dict(self) -> dict[str, Any]:
        """Every figure under its attribute's name, ready for strict JSON: None where not finite."""
        return {name: json_ready(getattr(self, name)) for name in _REPORTED}

    def _labels(self) -> dict[str, Any]:
        """The columns that say which fit is which."""
        raise NotImplementedError

    def _shaped(self, values: Floats) -> Floats:
        return read_only(values[..., 0] if self._design.flat else values)

    def _describe(self, noun: str) -> str:
        fits, terms = counted(len(self), noun), counted(len(self.terms), "term")
        return f"<{type(self).__name__} of {listed(self.responses)}: {fits}, {terms}>"


def describe_aliased(design: Design, is_aliased: NDArray[np.bool_]) -> str:
    """`is_aliased` is (fits, terms)."""
    names = [design.names[at] for at in np.flatnonzero(is_aliased.any(axis=0))]
    return (
        "terms that the rows cannot tell apart (too few rows, or collinear), "
        f"so left without a coefficient there: {listed(names)}"
    )


def describe_worst_condition(figures: StackedSolution, noun: str) -> list[str]:
    return [f"in at least one {noun}, {text}" for text in describe_condition(figures.condition)]
