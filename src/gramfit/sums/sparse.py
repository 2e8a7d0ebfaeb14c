"""The sums of sparse regressors. `_core/sparse_gram.pyx` has the method and its terms."""

from __future__ import annotations

from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core.sparse_gram import SparseSummer, survey
from gramfit.sums.dense import BadValue, Sums, accumulate, block_rows
from gramfit.support.parallel import checkpoint, count_blocks, even_slices, spread
from gramfit.support.sparse import SparseRows, side_by_side

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.support.array_types import Floats, Integers, Pieces

# The dense kernel takes as long over p columns as this one does over so many times p real entries,
# whole entries, or columns of the border.
REAL_PAR, WHOLE_PAR, BORDER_PAR = 0.12, 0.3, 0.6
# A column whose entries have more of the weight joins the border. Up to 1/2, centring a thin
# column costs at most a bit.
MAX_THIN_SHARE = 0.3
EXPANDED_VALUES = 1 << 19
# A block has so many stored entries for each entry of its table, to pay for making and merging it.
ENTRIES_PER_PRODUCT = 12
MIN_BLOCK_ENTRIES = 1 << 16
MAX_WHOLE_SUM = 2e9  # below 2 ** 31, with room for the rounding of its estimate
# As in _core/one_fit/scaling.pxd.
UNSCALED_EXPONENTS, LEAST_EXPONENT = 100, -1000


def sparse_block_rows(n_regressors: int, n_others: int, entries_per_row: float) -> int:
    """The fewest rows to ask for in a block that also has `n_others` dense columns."""
    n_entries = ENTRIES_PER_PRODUCT * n_regressors * (n_regressors + n_others)
    return int(max(n_entries, MIN_BLOCK_ENTRIES) / (entries_per_row + n_others + 1)) + 1


def accumulate_sparse(
    x: SparseRows, y: Pieces, weights: NDArray[Any] | None, cross_responses: bool, threads: int
) -> Sums:
    """`accumulate`, at a cost that follows the square of each row's number of stored entries."""
    responses = side_by_side(y) if y else np.empty((len(x), 0))
    weights = None if weights is None else side_by_side([weights])[:, 0]
    with np.errstate(all="ignore"):  # in units of the largest weight, no sum of them overflows
        relative = None if weights is None else weights / weights.max(initial=0)
    shares, largest, fractions = survey(x, relative).T
    all_weigh = weights is None or ((weights > 0) & (weights < np.inf)).all()
    if not (all_weigh and np.isfinite(fractions).all() and np.isfinite(responses).all()):
        return _of_usable_rows(x, responses, weights, cross_responses, threads)

    total = len(x) if relative is None else relative.sum()
    is_thin = shares < MAX_THIN_SHARE * total
    of_dense = partial(_dense_sums, x, responses, weights, cross_responses, threads)
    if not is_thin.any():
        return of_dense(np.arange(x.shape[1]), exact=False)
    shares, in_border = shares[is_thin], np.flatnonzero(~is_thin)
    is_whole = not fractions[is_thin].any() and _fit_int32(largest[is_thin], shares, weights)
    thin_size = shares.sum() / total / (WHOLE_PAR if is_whole else REAL_PAR)
    if np.hypot(thin_size, len(in_border) / BORDER_PAR) > x.shape[1]:
        return of_dense(np.arange(x.shape[1]), exact=False)

    # Exact, because the dense kernel cannot judge its rounding without the thin columns.
    border = of_dense(in_border, exact=True)
    sums = _with_thin_columns(border, is_thin, largest, cross_responses)
    summer = SparseSummer(
        x,
        responses,
        weights,
        in_border=~is_thin,
        border_table=border.table,
        exponents=sums.exponents,
        is_whole=is_whole,
    )
    spread(lambda band: summer.sum_band(*band, checkpoint), _bands(shares, threads), threads)
    summer.write(sums.table)
    return sums


def _with_thin_columns(
    border: Sums, is_thin: NDArray[np.bool_], largest: Floats, cross_responses: bool
) -> Sums:
    """The scales and counts of all the columns, with a table of zeros."""
    p, width = len(is_thin), len(border.exponents) + int(is_thin.sum())
    exponents, in_border = np.zeros(width, np.int64), np.ones(width, bool)
    own = np.maximum(np.frexp(largest)[1], LEAST_EXPONENT)
    exponents[1 : 1 + p], in_border[1 : 1 + p] = own * (abs(own) > UNSCALED_EXPONENTS), ~is_thin
    exponents[in_border] = border.exponents
    counts = np.zeros(2 + width, np.int64)
    counts[0] = border.n
    table = np.zeros((2, width if cross_responses else min(width, p + 2), width))
    return Sums(table, exponents, counts, border.log_weights)


def _fit_int32(largest: Floats, shares: Floats, weights: Floats | None) -> bool:
    """Whether the weights are whole, and each Σ w a² is small. `shares` are in largest weights."""
    unit = 1 if weights is None else weights.max()
    if max(unit, largest.max()) > MAX_WHOLE_SUM:
        return False
    is_small = (largest**2 * shares).max() * unit <= MAX_WHOLE_SUM
    return bool(is_small and (weights is None or (weights == np.rint(weights)).all()))


def _dense_sums(
    x: SparseRows,
    y: Floats,
    weights: Floats | None,
    cross_responses: bool,
    threads: int,
    chosen: Integers,
    exact: bool,
) -> Sums:
    """Those of the chosen columns, expanded a few rows at a time, and of the responses."""

    def of_rows(rows: slice) -> Sums:
        return accumulate(
            [x[rows].expand(chosen), y[rows]] if len(chosen) else [y[rows]],
            None if weights is None else weights[rows],
            0 if cross_responses else y.shape[1],
            exact=exact,
            cross_responses=cross_responses,
            threads=threads,
        )

    min_rows = max(EXPANDED_VALUES // (1 + len(chosen)), block_rows(len(chosen)))
    return reduce(add, map(of_rows, even_slices(0, len(x), count_blocks(len(x), min_rows))))


def _bands(shares: Floats, count: int) -> list[tuple[int, int]]:
    """Runs of thin columns with about equal work: each is multiplied by those that follow it."""
    work = np.cumsum(shares * np.cumsum(shares[::-1])[::-1])
    edges = np.searchsorted(work, work[-1] * np.arange(1, count) / count).tolist()
    return list(pairwise(sorted({0, *edges, len(shares)})))


def _of_usable_rows(
    x: SparseRows, y: Floats, weights: Floats | None, cross_responses: bool, threads: int
) -> Sums:
    """Refuse bad values, count the missing ones, and sum the rows that are left."""
    each_weight = np.ones(len(x)) if weights is None else weights
    is_bad = np.isinf(y).any(axis=1) | np.isinf(each_weight) | (each_weight < 0)
    is_bad[x.places_of(np.isinf(x.values))[0]] = True
    if is_bad.any():
        pieces: list[Any] = [x, y]
        raise BadValue.within(range(row := int(is_bad.argmax()), row + 1), pieces, weights)
    rows, columns = x.places_of(np.isnan(x.values))
    is_dropped = np.isnan(y).any(axis=1) | np.isnan(each_weight)
    is_dropped[rows] = True
    used = np.flatnonzero(~is_dropped & (each_weight > 0))
    kept_weights = None if weights is None else weights[used]
    sums = accumulate_sparse(x[used], [y[used]], kept_weights, cross_responses, threads)
    in_x = np.bincount(columns, minlength=x.shape[1])
    sums.counts[1:] = is_dropped.sum(), np.isnan(each_weight).sum(), *in_x, *np.isnan(y).sum(axis=0)
    return sums
