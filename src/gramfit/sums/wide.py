"""The sums of data with more columns than rows: each column's own, and the rows' products."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit._core.dual import subtract_row, uncentre
from gramfit.sums.dense import BadValue, Sums, accumulate, block_rows, times_power_of_two
from gramfit.sums.responses import MAX_ROWS_OF_MORE, accumulate_responses
from gramfit.support.parallel import count_blocks

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.support.array_types import Floats

# A column whose mean is this many standard deviations from zero is worth a copy to shift.
MAX_OFFSET = 32
# No row's square counts as less than this share of the median, so a row of rounding is aliased.
LEAST_ROW_SHARE = 1e-4


def sum_columns(x: NDArray[Any], y: NDArray[Any], weights: Floats | None, threads: int) -> Sums:
    """The means and squares of [x | y], in a table of two rows. A NaN is a `BadValue` here."""
    zeros = [np.zeros(len(x))]  # with this one regressor, lanes suit more rows than usual
    parts = [accumulate_responses(zeros, a, weights, threads, MAX_ROWS_OF_MORE) for a in (x, y)]
    if any(part.n_dropped for part in parts):
        values = np.column_stack([np.zeros(len(x)) if weights is None else weights, x, y])
        row, column = np.argwhere(np.isnan(values))[0].tolist()
        raise BadValue(row, column - 1, np.nan)
    first, second = parts  # each has a column for its regressor, and a row of products with it
    table = [first.table[:, ::2, :1], first.table[:, ::2, 2:], second.table[:, ::2, 2:]]
    exponents = np.concatenate([first.exponents[:1], first.exponents[2:], second.exponents[2:]])
    counts = np.zeros(2 + len(exponents), np.int64)
    counts[0] = first.n
    return Sums(np.concatenate(table, axis=2), exponents, counts, first.log_weights)


def deviations_of(sums: Sums) -> Floats:
    """The root mean square of each column about its mean, from a table of two rows."""
    variances = sums.table[0, 1, 1:].clip(0) / sums.table[0, 0, 0]
    return times_power_of_two(np.sqrt(variances), sums.exponents[1:])


def near_zero(x: NDArray[Any], means: Floats, deviations: Floats) -> NDArray[Any]:
    """`x`, with its distant columns shifted where that is exact. Constants stay as they are."""
    if not (is_far := (np.abs(means) / MAX_OFFSET > deviations) & (deviations > 0)).any():
        return x
    least, most = x.min(axis=0).astype(np.float64), x.max(axis=0).astype(np.float64)
    # Sterbenz's lemma: subtracting a number within a factor of two is exact.
    is_far &= most / 2 - least / 2 <= np.minimum(np.abs(least), np.abs(most)) / 2
    return np.subtract(x, np.where(is_far, least, 0.0), dtype=np.float64)


class RowProducts(NamedTuple):
    """K = Σⱼ dⱼ zⱼ zⱼᵀ over the columns zⱼ: the rows' Gram matrix."""

    # Those of columns with a mean of zero, one for each row of the data.
    sums: Sums
    # The errors of entry (i, j) are relative to the root of squares[i] * squares[j].
    squares: Floats


def sum_row_products(
    z: NDArray[Any], column_weights: Floats | None, origin: int | None, exact: bool, threads: int
) -> RowProducts:
    """With an `origin`, that row is first subtracted from all, which takes an intercept's place."""
    n, p = z.shape
    n_blocks = count_blocks(p, block_rows(n, p))
    sums = accumulate(
        [z.T], column_weights, 0, exact=exact, is_judged=exact, threads=threads, n_blocks=n_blocks
    )
    uncentre(sums.table, sums.exponents)
    if (units := sums.exponents).any():
        sums.table = times_power_of_two(sums.table, 2 * units[0] + units[:, None] + units)
        units[:] = 0
    sums.table[:, 0, 0] = 1, 0
    squares = sums.table[0].diagonal()[1:]
    squares = np.maximum(squares, LEAST_ROW_SHARE * np.sort(squares)[n // 2])
    if origin is not None:
        subtract_row(sums.table, sums.exponents, origin)
        squares += squares[origin]
        squares[origin] = 0
    return RowProducts(sums, squares)
