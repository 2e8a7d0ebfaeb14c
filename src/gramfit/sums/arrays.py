"""The short way for NumPy arrays, which needs no source and no pass."""

from typing import Any

import numpy as np

from gramfit._core.precision import rounded_columns
from gramfit.design.arrays import design_of_arrays
from gramfit.design.terms import Design
from gramfit.errors import BadRow
from gramfit.passes.counts import NOTHING_DROPPED, RowCounts
from gramfit.sums.dense import Sums, accumulate_whole
from gramfit.sums.responses import MANY_RESPONSES, accumulate_responses
from gramfit.support.parallel import thread_count

# Arrays of many responses are one block up to here, and naming their columns would take long.
MAX_ROWS_OF_MANY = 1 << 16
PROBED_ROWS = 4096


def sum_arrays(
    x: Any, y: Any, weights: Any, intercept: bool, cross_responses: bool, threads: int | None
) -> tuple[Design, Sums, RowCounts] | None:
    """None leaves anything else to the general path to explain."""
    design = design_of_arrays(x, y, weights, intercept, True) if type(x) is np.ndarray else None
    if design is None:
        return None
    if threads is not None:
        threads = thread_count(threads)
    m = len(design.responses)
    is_many = m >= MANY_RESPONSES and not cross_responses and len(x) <= MAX_ROWS_OF_MANY
    columns = [x, y] if m else [x]
    if design.dtypes or cross_responses:  # the design takes every coarse column to be rounded
        judged = columns if cross_responses else [x]
        coarse = [part for part in judged if part.itemsize < 8 and part.dtype.kind == "f"]
        if not all(rounded_columns(part[:PROBED_ROWS]).all() for part in coarse):
            return None
    try:
        if is_many:
            sums = accumulate_responses([x], y, weights, thread_count(threads))
        else:
            sums = accumulate_whole(x, y if m else None, weights, cross_responses, threads)
    except BadRow:
        return None
    if not sums.n_dropped:
        return design, sums, NOTHING_DROPPED
    names = [*design.variables, *design.response_variables, "weights"]
    return design, sums, counts_of(sums, names)


def counts_of(sums: Sums, names: list[str]) -> RowCounts:
    """What a kernel found missing in the columns of these names, and then in the weights."""
    in_weights, *in_columns = sums.missing.tolist()
    counts = zip(names, [*in_columns, in_weights], strict=False)
    return RowCounts(sums.n_dropped, {name: count for name, count in counts if count})
