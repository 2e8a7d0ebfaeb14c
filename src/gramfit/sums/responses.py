"""The sums of many responses on a few regressors, such as a trend for each pixel or gene."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core.responses import ResponseSummer
from gramfit.sums.dense import BadValue, Sums, accumulate, block_rows
from gramfit.support.parallel import count_blocks, count_tasks, even_slices, ordered_map

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.support.array_types import Pieces

# From this many responses on, each may take a lane of a vector.
MANY_RESPONSES = 512
MAX_REGRESSORS = 128
# With more rows, the main kernel's vectors along the rows are quicker. But it keeps a few kilobytes
# for each column that it is given at once, so with more responses than that lanes take more rows.
MAX_ROWS, MAX_RESPONSES_AT_ONCE, MAX_ROWS_OF_MORE = 256, 8192, 2048


def suits_lanes(
    n_rows: int, n_regressors: int, n_responses: int, most_rows: int = MAX_ROWS
) -> bool:
    most_rows = most_rows if n_responses <= MAX_RESPONSES_AT_ONCE else MAX_ROWS_OF_MORE
    is_small = 0 < n_rows <= most_rows and 0 < n_regressors <= MAX_REGRESSORS
    return is_small and n_responses >= MANY_RESPONSES


def slices_of(n_responses: int, values_in_each: int) -> list[slice]:
    """Runs of responses, each worth a task."""
    count = max(count_tasks(n_responses * values_in_each), n_responses // MAX_RESPONSES_AT_ONCE)
    return even_slices(0, n_responses, min(count, n_responses // 2))


def accumulate_responses(
    x: Pieces,
    y: NDArray[Any],
    weights: NDArray[Any] | None,
    threads: int,
    most_rows: int = MAX_ROWS,
) -> Sums:
    """`accumulate`, for an array of many responses."""
    (n_rows, m), p = y.shape, sum(piece[:1].size for piece in x)
    if not suits_lanes(n_rows, p, m, most_rows):
        n_blocks = count_blocks(n_rows, block_rows(p + m, n_rows, m))
        return accumulate([*x, y], weights, m, threads=threads, n_blocks=n_blocks)
    try:
        own = accumulate(x, weights, n_responses=0, exact=True)
    except BadValue:
        raise BadValue.within(range(len(y)), [*x, y], weights) from None
    if own.n_dropped:
        return _without_missing(x, y, weights, threads)
    first, n_responses = len(own.exponents), y.shape[1]
    table = np.zeros((2, first + 1, first + n_responses))
    table[:, :first, :first] = own.table
    exponents, counts = (
        np.zeros(len(a) + n_responses, np.int64) for a in (own.exponents, own.counts)
    )
    exponents[:first], counts[: len(own.counts)] = own.exponents, own.counts
    parts = slices_of(n_responses, len(y))
    if own.n and not own.exponents.any():
        summer = ResponseSummer(x, weights, table)
        done = list(ordered_map(lambda part: summer.sum(y, part), parts, threads))
        parts = [part for part, is_done in zip(parts, done, strict=True) if not is_done]
    with np.errstate(over="ignore"):
        if not all(np.isfinite(y[:, part].astype(float)).all() for part in parts):
            return _without_missing(x, y, weights, threads)
    for part in parts:  # these need scaling
        scaled = accumulate([*x, y[:, part]], weights, part.stop - part.start, exact=True)
        table[..., first:][..., part] = scaled.table[..., first:]
        exponents[first:][part] = scaled.exponents[first:]
    return Sums(table, exponents, counts, own.log_weights)


def _without_missing(
    x: Pieces, y: NDArray[Any], weights: NDArray[Any] | None, threads: int
) -> Sums:
    pieces = [np.zeros(len(y)) if weights is None else weights, *x, y]
    with np.errstate(over="ignore"):
        if any(np.isinf(piece.astype(float, copy=False)).any() for piece in pieces):
            raise BadValue.within(range(len(y)), [*x, y], weights)
    is_missing = np.column_stack([np.isnan(piece) for piece in pieces])
    kept = ~is_missing.any(axis=1)
    x, y = [piece[kept] for piece in x], y[kept]
    sums = accumulate_responses(x, y, None if weights is None else weights[kept], threads)
    sums.counts[1], sums.missing[:] = np.count_nonzero(~kept), is_missing.sum(axis=0)
    return sums
