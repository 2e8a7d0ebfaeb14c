"""The fits along a path of penalties, with their cross-validated errors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design.names import counted
from gramfit.inference.tables import Result
from gramfit.support.frozen import json_ready
from gramfit.support.spelling import unused_name
from gramfit.support.tables import Part, Report, TextTable, number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gramfit.results.model import Model
    from gramfit.support.array_types import Floats, Integers

# A summary shows the chosen alphas, and about this many others.
ROWS_SHOWN = 12


class PathFit(Result):
    """Arrays have a row for each alpha, from the largest to the smallest.

    Attributes:
        coef: The coefficients of `terms`, fitted on all the rows.
        cv_mse: The mean squared error of the rows, each predicted without its own fold.
        cv_stderr: Its standard error, from the spread of `fold_mse`.
        alpha, best: The alpha with the least `cv_mse`, and its model.
        alpha_1se, best_1se: The largest alpha within a standard error of that, and its model.
    """

    l1_ratio: float
    alphas: Floats
    coef: Floats
    cv_mse: Floats
    cv_stderr: Floats
    fold_mse: Floats
    alpha: float
    alpha_1se: float
    best: Model
    best_1se: Model

    @property
    def terms(self) -> list[str]:
        return self.best.terms

    @property
    def slopes(self) -> Floats:
        """`coef` without the intercept."""
        return self.coef[:, self.best.record.design.intercept :]

    @property
    def n_nonzero(self) -> Integers:
        """How many slopes each fit has."""
        counts: Integers = np.count_nonzero(self.slopes, axis=1)
        return counts

    @property
    def notes(self) -> list[str]:
        at_end = self.alpha == self.alphas[-1] > 0 and len(self.alphas) > 1
        hint = "the least error is at the smallest alpha, so less penalty or none may do better"
        return self.best.notes + [hint] * int(at_end)

    @property
    def title(self) -> str:
        kind = {0.0: "Ridge", 1.0: "Lasso"}.get(self.l1_ratio, "Elastic-net")
        return f"{kind} path of {self.best.responses[0]}"

    def table(self) -> dict[str, Any]:
        """Columns for a data frame: each alpha, its errors, and its coefficients."""
        own = {"alpha": self.alphas, "cv_mse": self.cv_mse, "cv_stderr": self.cv_stderr}
        table: dict[str, Any] = {**own, "n_nonzero": self.n_nonzero}
        for term, column in zip(self.terms, self.coef.T, strict=True):
            table[unused_name(term, table)] = column
        return table

    def summary(self, *, notes: bool = True) -> Report:
        """The errors along the path, and the two chosen fits."""
        return Report(*self.parts(), [f"Note: {note}" for note in self.notes if notes])

    def plot(self, *, ax: Any = None) -> Figure:
        """The slopes and the error against alpha. `ax` takes two axes."""
        from gramfit.report.plots.path import draw_path

        return draw_path(self, ax)

    def to_dict(self) -> dict[str, Any]:
        models = {"best": self.best.to_dict(), "best_1se": self.best_1se.to_dict()}
        names = [name for name in PathFit.__annotations__ if name not in models]
        names += ["terms", "n_nonzero", "notes"]
        return {name: json_ready(getattr(self, name)) for name in names} | models

    def parts(self) -> list[Part]:
        best, count = self.best, len(self.alphas)
        facts = [counted(best.n, "row"), counted(self.fold_mse.shape[1], "fold")]
        facts += [counted(count, "alpha")] + ["standardised"] * best.standardize
        facts += [f"l1_ratio {number(self.l1_ratio)}"] * (0 < self.l1_ratio < 1)
        marks = {self.alpha_1se: "1 se", self.alpha: "best"}
        is_shown = np.isin(self.alphas, list(marks))
        is_shown[np.linspace(0, count - 1, ROWS_SHOWN).astype(int)] = True
        columns = self.alphas, self.n_nonzero, self.cv_mse, self.cv_stderr
        rows = [
            [marks.get(self.alphas[at], ""), *(column[at] for column in columns)]
            for at in np.flatnonzero(is_shown)
        ]
        both = zip(self.terms, best.coef, self.best_1se.coef, strict=True)
        chosen = [row for row in both if row[1] or row[2]]
        n_zero = len(self.terms) - len(chosen)
        return [
            [self.title, ", ".join(facts)],
            TextTable(["", "alpha", "Slopes", "CV MSE", "Std. error"], rows),
            TextTable(["", "Best", "1 se"], chosen),
            f"{counted(n_zero, 'other term')} at zero in both" if n_zero else "",
        ]
