"""A solution without a factor: that of a lasso, or of more columns than a factor could hold."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core.solver import ColumnRules
from gramfit.estimators.solution import Solution

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.sums.dense import Sums
    from gramfit.support.array_types import Floats, Pieces


class SlopesOnly(Solution):
    """Every term has a coefficient, and none has an error.

    `slopes` (2, p, m) and `rss` (m,) are in the scaled units of `sums`, of which only the means and
    squares are used.
    """

    def __init__(self, sums: Sums, intercept: bool, slopes: Floats, rss: Floats) -> None:
        _, p, m = slopes.shape
        self.sums, slopes = sums.diagonal_only(), slopes.copy()
        rules = ColumnRules(self.sums.table, m, intercept, None, sums.exponents)
        coef, squares = rules.finish(slopes, rss, np.ones(p, bool))
        means = self.sums.table[:, 0].copy()
        means[:, 1:] *= intercept
        self.norms = np.sqrt(rules.squares[:p])
        # How far the terms cancel: a lower bound of the condition number, and all that rows meet.
        terms = np.linalg.norm(slopes[0] * self.norms[:, None], axis=0)
        condition = np.max(terms / np.sqrt(np.where(squares[2] > 0, squares[2], np.inf)), initial=1)
        no_factor = np.empty((0, p, p + m))
        parts = coef, slopes, squares, no_factor, means, float(condition)
        super().__init__(sums.n, intercept, sums.exponents, *parts)

    def __reduce__(self) -> tuple[type[Solution], tuple[Any, ...]]:
        return SlopesOnly, (self.sums, self.intercept, self.slopes, self.scaled_rss)

    @property
    def kept(self) -> NDArray[np.bool_]:
        return np.ones(self.n_regressors, bool)

    @property
    def rank(self) -> int:
        return len(self.coef)

    @cached_property
    def stderr(self) -> Floats:
        return np.full_like(self.coef, np.nan)

    def whiten(self, regressors: Pieces) -> Floats:
        """One column of NaN, so that no row has a leverage."""
        return np.full((len(regressors[0]), 1), np.nan)
