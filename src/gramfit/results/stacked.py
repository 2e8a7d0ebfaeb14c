"""What grouped and rolling fits have in common: statistics with a first axis for the fits."""

from __future__ import annotations

from typing import Any

from gramfit.design.names import counted, listed
from gramfit.inference.statistics import Estimates
from gramfit.support.spelling import unused_name


class StackedFit(Estimates):
    def __len__(self) -> int:
        return len(self.record.solution)

    def __repr__(self) -> str:
        fits = counted(len(self), "group" if self.record.design.by else "window")
        terms = counted(len(self.terms), "term")
        return f"<{type(self).__name__} of {listed(self.responses)}: {fits}, {terms}>"

    def table(self) -> dict[str, Any]:
        """Named columns with a row for each fit, as `pandas.DataFrame` or `polars.DataFrame` take.

        After what identifies a fit come n, the coefficients under their terms' names, their
        standard errors as "stderr[term]", sigma and r2. With several responses, each has such
        columns, named "response: column".
        """
        columns: list[tuple[str, Any]] = [*self._labels().items(), ("n", self.n)]
        names = [*self.terms, *(f"stderr[{term}]" for term in self.terms), "sigma", "r2"]
        statistics = self.coef, self.stderr, self.sigma[:, None], self.r2[:, None]
        values = [column for each in statistics for column in each.swapaxes(0, 1)]
        if self.record.design.flat:
            columns += zip(names, values, strict=True)
        else:
            for at, response in enumerate(self.responses):
                columns += [
                    (f"{response}: {n}", v[:, at]) for n, v in zip(names, values, strict=True)
                ]
        table: dict[str, Any] = {}
        for name, column in columns:
            table[unused_name(name, table)] = column
        return table

    def _labels(self) -> dict[str, Any]:
        """The columns that say which fit is which."""
        raise NotImplementedError
