"""The short way for small arrays, which needs no source and no pass."""

from typing import Any

from gramfit._core.precision import rounded_columns
from gramfit.design.arrays import design_of_arrays
from gramfit.design.terms import Design
from gramfit.errors import BadRow
from gramfit.passes.counts import NOTHING_DROPPED, RowCounts
from gramfit.sums.dense import Sums, accumulate, is_one_task


def sum_small_arrays(
    x: Any, y: Any, weights: Any, intercept: bool, cross_responses: bool
) -> tuple[Design, Sums, RowCounts] | None:
    """None leaves anything else to the general path to explain."""
    design = design_of_arrays(x, y, weights, intercept, True)
    if design is None:
        return None
    n_responses = len(design.responses)
    width = len(design.terms) + n_responses
    if not is_one_task(len(x), width, width if cross_responses else len(design.terms)):
        return None
    columns = [x, y] if n_responses else [x]
    if design.dtypes or cross_responses:  # the design takes every coarse column to be rounded
        coarse = [part for part in columns if part.itemsize < 8 and part.dtype.kind == "f"]
        if not all(rounded_columns(part).all() for part in coarse):
            return None
    try:
        judged = 0 if cross_responses else n_responses  # as in `gather`
        sums = accumulate(columns, weights, judged, False, 1, cross_responses)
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
