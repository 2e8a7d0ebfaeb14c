"""Moments without names: summing rows into them, and merging them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core import gram
from gramfit.errors import BadRow
from gramfit.support.parallel import checkpoint, count_blocks, count_tasks, thread_count, together

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.support.array_types import Floats, Integers


# From this many columns on, threads share the solve.
WIDE = 256
# Rows × columns², from which a second thread gains more than it costs to wake.
MIN_SHARED_WORK = 3e7
MIN_SHARED_VALUES = 2**19


class BadValue(BadRow):
    """An infinity or a negative weight, at a row and a column (-1 for the weights)."""

    def __init__(self, row: int, column: int, value: float) -> None:
        super().__init__(row, column, value)
        self.row, self.column, self.value = row, column, value

    @classmethod
    def within(
        cls, rows: range, columns: list[NDArray[Any]], weights: NDArray[Any] | None = None
    ) -> BadValue:
        """The first bad value in `rows`."""
        pieces = [np.zeros(rows.stop, np.int8) if weights is None else weights, *columns]
        while True:
            start, rows = rows.start, rows[1024:]
            with np.errstate(over="ignore"):
                values = np.column_stack([piece[start : rows.start] for piece in pieces])
                values = values.astype(np.float64)
            bad = np.isinf(values)
            bad[:, 0] |= values[:, 0] < 0
            if not bad.any() and not rows:  # subtracting the centre overflowed
                bad = np.abs(values) == np.nanmax(np.abs(values))
            for row, column in np.argwhere(bad)[:1].tolist():
                return cls(start + row, column - 1, float(values[row, column]))


class Sums:
    """The weighted means and centred cross-products of k columns, in double-double.

    `table[0] + table[1]` has 1 + k columns. Row 0 holds the total weight, then the means; below it
    is the upper triangle of the cross-products. A table with fewer rows than columns keeps, in its
    last row, only the squares of the remaining columns.

    Entries are scaled, so that none overflows. With e = `exponents`, the total weight is in units
    of 4**e[0], mean j of 2**e[j], and cross-product (i, j) of 2**(2 e[0] + e[i] + e[j]).

    `counts` holds the rows used, the rows dropped, and the missing values in the weights and in
    each column. `factor` is the float64 Cholesky factor, if checking the sums left one to reuse.
    """

    __slots__ = ("counts", "exponents", "factor", "log_weights", "table")

    def __init__(
        self,
        table: Floats,
        exponents: Integers,
        counts: Integers,
        log_weights: float,
        factor: Floats | None = None,
    ) -> None:
        self.table = table
        self.exponents = exponents
        self.counts = counts
        self.log_weights = log_weights
        self.factor = factor

    @classmethod
    def of_no_rows(cls, n_columns: int) -> Sums:
        width = 1 + n_columns
        counts = np.zeros(2 + width, np.int64)
        return cls(np.zeros((2, width, width)), np.zeros(width, np.int64), counts, 0.0)

    @property
    def n(self) -> int:
        return self.counts.item(0)

    @property
    def n_dropped(self) -> int:
        return self.counts.item(1)

    @property
    def missing(self) -> Integers:
        return self.counts[2:]

    @property
    def weight(self) -> float:
        return float(times_power_of_two(self.table[0, 0, 0], 2 * self.exponents[0]))

    @property
    def mean(self) -> Floats:
        return np.ldexp(self.table[0, 0, 1:], self.exponents[1:])

    @property
    def total(self) -> Floats:
        """The weighted sum of each column, correctly rounded."""
        from fractions import Fraction

        weight, *means = (Fraction(hi) + Fraction(lo) for hi, lo in self.table[:, 0].T.tolist())
        totals = np.array([float(weight * mean) for mean in means])
        return times_power_of_two(totals, 2 * self.exponents[0] + self.exponents[1:])

    @property
    def cov(self) -> Floats:
        """The covariance, with weights scaled to a mean of 1 and a divisor of n - 1."""
        with np.errstate(all="ignore"):
            scales = self.exponents[1:]
            return np.ldexp(self._symmetric() / self._divisor(), scales[:, None] + scales)

    @property
    def std(self) -> Floats:
        with np.errstate(all="ignore"):
            variances = self._squares()[0] / self._divisor()
            return np.ldexp(np.sqrt(variances), self.exponents[1:])

    @property
    def corr(self) -> Floats:
        products = self._symmetric()
        with np.errstate(all="ignore"):
            norms = np.sqrt(products.diagonal())
            corr = np.clip(products / np.outer(norms, norms), -1, 1)
            np.fill_diagonal(corr, norms / norms)
        return corr

    def norms(self, columns: NDArray[np.intp]) -> Floats:
        """The root of each of these columns' centred sum of squares, in scaled units."""
        return np.sqrt(np.maximum(self._products(columns, columns), 0))

    def cosines(self, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> Floats:
        """A block of `corr`, with 0 for a constant. A fit's table lacks those of two responses."""
        left, right = (np.where(norms > 0, norms, 1) for norms in map(self.norms, (rows, columns)))
        return self._products(rows[:, None], columns) / np.outer(left, right)

    def _products(self, left: NDArray[np.intp], right: NDArray[np.intp]) -> Floats:
        row = np.minimum(1 + np.minimum(left, right), self.table.shape[1] - 1)
        return self.table[0, row, 1 + np.maximum(left, right)]

    def _divisor(self) -> np.float64:
        return self.table[0, 0, 0] / np.float64(self.n) * (self.n - 1)

    def _symmetric(self) -> Floats:
        upper = self.table[0, 1:, 1:]
        return upper + np.triu(upper, 1).T

    def select(self, columns: Sequence[int] | NDArray[np.integer[Any]]) -> Sums:
        """The sums of these columns of a square table, in this order; -1 is a column of zeros."""
        positions = np.concatenate([[0], np.asarray(columns, dtype=np.intp) + 1])
        present = np.concatenate([[True], positions[1:] > 0])
        table = gram.take(self.table, self.exponents, np.where(present, positions, -1))
        counts = np.concatenate([self.counts[:2], self.missing[positions] * present])
        exponents = self.exponents[positions] * present
        return Sums(table, exponents, counts, self.log_weights)

    def with_responses(self, p: int, responses: NDArray[np.intp]) -> Sums:
        """The first p columns and these of the rest, without the latter's products."""
        columns = np.concatenate([np.arange(1 + p), 1 + p + responses])
        table = np.ascontiguousarray(self.table[:, : p + 2, columns])
        table[:, -1, 1 + p :] = self._squares()[:, p + responses]
        counts = np.concatenate([self.counts[:2], self.missing[columns]])
        return Sums(table, self.exponents[columns], counts, self.log_weights)

    def diagonal_only(self) -> Sums:
        """Just the means and the squares."""
        if self.table.shape[1] == 2:
            return self
        table = np.zeros((2, 2, len(self.exponents)))
        table[:, 0], table[:, 1, 1:] = self.table[:, 0], self._squares()
        return Sums(table, self.exponents, self.counts, self.log_weights)

    def _squares(self) -> Floats:
        columns = np.arange(1, len(self.exponents))
        return self.table[:, np.minimum(columns, self.table.shape[1] - 1), columns]

    def copy(self) -> Sums:
        return Sums(self.table.copy(), self.exponents.copy(), self.counts.copy(), self.log_weights)

    def merge(self, other: Sums) -> None:
        """Add the rows behind `other`, in place."""
        gram.merge(self.table, self.exponents, other.table, other.exponents)
        self.counts += other.counts
        self.log_weights += other.log_weights
        self.factor = None

    def __add__(self, other: Sums) -> Sums:
        total = self.copy()
        total.merge(other)
        return total


def times_power_of_two(values: Floats, exponents: Any) -> Floats:
    """Quietly 0 or infinite past float64's range; `values` itself if nothing needs scaling."""
    if not np.count_nonzero(exponents):  # a fifth of the time of `any`
        return values
    with np.errstate(over="ignore", under="ignore"):
        return np.ldexp(values, exponents)


def block_rows(n_columns: int, n_viewed_rows: int | None = None, n_responses: int = 0) -> int:
    """The fewest rows to ask for in a block.

    `n_viewed_rows` is the length of data whose blocks cost no copy, or None for any others.
    `n_responses` counts the columns whose products with each other are left out.
    """
    if n_viewed_rows is None:  # several rows a column, or no block would be well-conditioned
        return min(8 * n_columns, 2 * n_columns + 4096)
    # Each block is factorised and merged, which must cost little beside summing it.
    height = n_columns - n_responses + 1
    n_rows = max(n_viewed_rows // count_tasks(n_viewed_rows * n_columns), 192 * height)
    if n_viewed_rows * n_columns * height >= MIN_SHARED_WORK:
        n_rows = min(n_rows, max(n_viewed_rows // 2, 16 * height))
    return n_rows


def can_choose_rows(columns: Sequence[Any]) -> bool:
    """Whether the kernel can pick rows from these as it packs them, quicker than a copy would."""
    is_plain = all(type(a) is np.ndarray and a.dtype == float and a.flags.aligned for a in columns)
    tables = [a for a in columns if a.ndim == 2 and a.shape[1] > 1]
    return is_plain and len(columns) <= 3 and all(table.strides[1] == 8 for table in tables)


def accumulate(
    columns: list[NDArray[Any]],
    weights: NDArray[Any] | None = None,
    n_responses: int = 1,
    *,
    exact: bool = False,
    is_judged: bool = True,
    chosen: NDArray[np.intp] | None = None,
    cross_responses: bool = False,
    threads: int = 1,
    n_blocks: int = 1,
) -> Sums:
    """The sums of 1-D and 2-D arrays side by side, regressors first, less the rows with NaN.

    The responses' products with each other are left out unless `cross_responses` is set. `threads`
    share out at least `n_blocks` runs of rows, and the columns if there are enough. Unless
    `is_judged`, the sums are plain however ill-conditioned, and the caller must refine its result.
    `chosen` has the ascending positions of the only rows to sum, if `can_choose_rows`.
    """
    result = gram.sum_rows(
        columns,
        weights,
        n_responses=n_responses,
        cross_responses=cross_responses,
        exact=exact,
        is_judged=is_judged,
        chosen=chosen,
        n_blocks=n_blocks,
        checkpoint=checkpoint,
        together=together,
        threads=threads,
    )
    if isinstance(result, range):
        rows = result if chosen is None else range(chosen[result[0]], chosen[result[-1]] + 1)
        raise BadValue.within(rows, columns, weights)
    return Sums(*result)


def accumulate_whole(
    x: NDArray[Any],
    y: NDArray[Any] | None,
    weights: NDArray[Any] | None,
    cross_responses: bool,
    threads: int | None,
) -> Sums:
    """`accumulate` for all the rows of a fit, which the core cuts into blocks itself.

    With `cross_responses` any column may later be a regressor, so all pass that stricter test.
    """
    columns, n_rows, n_values, m = [x], len(x), x.size, 0
    if y is not None:
        columns, n_values = [x, y], n_values + y.size
        m = 0 if cross_responses else 1 if y.ndim == 1 else y.shape[1]
    if n_values < MIN_SHARED_VALUES and n_values * x.size <= MIN_SHARED_WORK * n_rows:
        # To count the usable CPUs would outlast a small fit, and even one more call would show.
        result = gram.sum_rows(
            columns, weights, n_responses=m, cross_responses=cross_responses, checkpoint=checkpoint
        )
        if not isinstance(result, range):
            return Sums(*result)
    return accumulate(
        columns,
        weights,
        m,
        cross_responses=cross_responses,
        threads=thread_count(threads),
        n_blocks=count_blocks(n_rows, block_rows(n_values // n_rows, n_rows, m)),
    )
