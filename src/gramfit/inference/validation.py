"""Cross-validation along a path of penalties: other folds' sums train, and a fold's own test."""

from __future__ import annotations

from itertools import chain
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit.errors import GramfitError
from gramfit.estimators.path import Fits, PathOptions, alpha_grid, training_sums
from gramfit.support.parallel import ordered_map, thread_count

if TYPE_CHECKING:
    from gramfit.sums.dense import Sums
    from gramfit.support.array_types import Floats

MAX_ALPHAS = 10_000


class Validation(NamedTuple):
    alphas: Floats
    # Of all the rows.
    fits: Fits
    # (alphas, folds), and each fold's share of the weight.
    fold_mse: Floats
    shares: Floats

    @property
    def mse(self) -> Floats:
        """Over all the rows, each predicted by the fit that left its fold out."""
        return np.einsum("af,f->a", self.fold_mse, self.shares)

    @property
    def stderr(self) -> Floats:
        """Of `mse`, from the spread among the folds."""
        spread = (self.fold_mse - self.mse[:, None]) * np.sqrt(self.shares / (len(self.shares) - 1))
        stderr: Floats = np.hypot.reduce(spread, axis=1)
        return stderr

    @property
    def best(self) -> int:
        return int(self.mse.argmin())

    @property
    def best_1se(self) -> int:
        """The largest alpha whose error is within a standard error of the least."""
        return int((self.mse <= self.mse[self.best] + self.stderr[self.best]).argmax())


def validate(
    total: Sums, folds: list[Sums], alphas: int | Floats, options: PathOptions, threads: int | None
) -> Validation:
    if len(folds) < 2:
        raise GramfitError("cross-validation needs usable rows in two folds or more")
    grid = alpha_grid(total, options, alphas) if isinstance(alphas, int) else alphas

    def work(pair: tuple[Sums, Sums | None]) -> Any:
        training, test = pair
        fits = Fits(training, grid, options, is_refined=test is None)
        return fits if test is None else fits.mse(test)

    pairs = chain([(total, None)], zip(training_sums(folds), folds, strict=True))
    uses_lapack = not (options.l1_ratio or options.positive)  # which has threads of its own
    fits, *errors = ordered_map(work, pairs, 1 if uses_lapack else thread_count(threads))
    units = np.array([2 * (sums.exponents[0] - total.exponents[0]) for sums in folds])
    shares = np.ldexp([sums.table[0, 0, 0] for sums in folds], units) / total.table[0, 0, 0]
    return Validation(grid, fits, np.column_stack(errors), shares)


def checked_alphas(alphas: Any) -> int | Floats:
    """A count, or the values from the largest to the smallest."""
    if isinstance(alphas, Integral) and 1 <= int(alphas) <= MAX_ALPHAS:
        return int(alphas)
    values = np.asarray(alphas)
    is_list = values.dtype.kind in "iuf" and values.ndim == 1 and 1 <= len(values) <= MAX_ALPHAS
    if not (is_list and np.isfinite(values).all() and values.min() >= 0):
        raise GramfitError(
            f"alphas must be a count from 1 to {MAX_ALPHAS:,}, or a list of as many finite "
            "numbers, zero or more"
        )
    return -np.sort(-values.astype(np.float64))


def checked_ratio(l1_ratio: Any) -> float:
    if not isinstance(l1_ratio, Real) or not 0 <= float(l1_ratio) <= 1:
        raise GramfitError(f"l1_ratio must be from 0 (ridge) to 1 (lasso), not {l1_ratio!r}")
    return float(l1_ratio)
